"""The trained network, run on one pair from coarse to fine."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.compute import beside, in_blocks
from doseconfidence.numerics.learning.devices import CPU, on_gpu, sent
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import resample
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.network.model import QueryPhi, read_network
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan, features_of
from doseconfidence.runtime.progress import Progress
from doseconfidence.space import Affine, Array, Composite, DisplacementField, Grid, SirenDeformation
from doseconfidence.space.in_torch.siren import mapping_of
from doseconfidence.space.siren import OUTPUTS, Flow, Siren

WEIGHTS_FILE = Path(__file__).with_name("queryphi.safetensors")
RIM_KNOTS = 2
"""A flow's outer coefficients are repeated so far, so that it levels off smoothly."""
_POINTS_PER_GPU_BLOCK, _POINTS_PER_SLAB = 1 << 19, 1 << 19


@lru_cache(maxsize=1)
def _loaded(path: Path, modified_ns: int) -> QueryPhi:
    return read_network(path).requires_grad_(False)


def network_in(name: str | None) -> QueryPhi:
    """The shipped one for None."""
    path = Path(name) if name else WEIGHTS_FILE
    return _loaded(path, path.stat().st_mtime_ns if path.is_file() else 0)


def through(values: Tensor) -> Tensor:
    """The coefficients of a cubic B-spline that nearly passes through these values at its knots."""
    return Separable.convolution(values.shape[:3], (-1 / 6, 4 / 3, -1 / 6))(values)


def _mapped_in_torch(points_mm: Tensor, flows: Sequence[Flow]) -> Tensor:
    for mapping in (mapping_of(each, points_mm.device) for each in flows):
        points_mm = torch.cat([mapping(each) for each in points_mm.split(_POINTS_PER_GPU_BLOCK)])
    return points_mm


@on_gpu(_mapped_in_torch)
def mapped(points_mm: Tensor, flows: Sequence[Flow]) -> Tensor:
    """(n, 3) points, after the flows in turn."""
    own, whole = points_mm.numpy().astype(float), Composite(tuple(flows))
    blocks = in_blocks(lambda start, stop: whole.map_points(own[start:stop]), len(own), 8192)
    return sent(np.concatenate(blocks), points_mm.device)


def displacement_on(knots: Grid, flows: Sequence[Flow], device: torch.device) -> Tensor:
    """As coefficients in knot units, with four channels."""
    points_mm = sent(knots.points_mm(), device)
    offsets = (mapped(points_mm, flows) - points_mm) @ sent(knots.lps_to_index[:3, :3].T, device)
    return through(functional.pad(offsets, (0, 1)).view(*knots.shape, 4))


def dvf_of(deformation: SirenDeformation, device: torch.device, progress: Progress) -> DisplacementField:
    """On its domain."""
    grid, (depth, rows, columns) = deformation.domain, deformation.domain.shape
    offsets_mm, slices = np.empty((*grid.shape, 3), np.float32), _POINTS_PER_SLAB // (rows * columns) + 1
    for first in range(0, depth, slices):
        progress(first / depth, "Sampling the deformation")
        slab_mm = offsets_mm[first : first + slices]
        points_mm = grid.window((0, 0, first), slab_mm.shape[:3]).points_mm()
        moved_mm = mapped(sent(points_mm, device), deformation.flows).cpu().numpy()
        slab_mm[...] = (deformation.affine.map_points(moved_mm) - points_mm).reshape(slab_mm.shape)
    return DisplacementField(offsets_mm, grid)


def _velocity_coefficients(flow: Flow) -> Array:
    """Of a spline through its velocities at its knots, in their units and with four channels."""
    # On a lattice of its own, since the last digits of a geometry differ between a file and its node.
    knots = Grid.of(flow.knots.shape, 1.0)
    velocities = knots.evaluate(Flow(flow.siren, flow.coefficients, knots).velocity_mm, (3,))
    return through(functional.pad(sent(velocities, CPU), (0, 1))).numpy()


def flows_between(
    fixed: Scan,
    moving: Scan,
    affine: Affine,
    passes: Sequence[tuple[Level, int]],
    network: QueryPhi,
    progress: Progress,
) -> list[Flow]:
    """One for each pass at each level, in the order in which they move a point: the finest first.

    Each pass sees the moving scan as the earlier ones have deformed it.
    """
    flows: list[Flow] = []
    siren, device = Siren(*(each.cpu().numpy() for each in network.decoder.as_siren().layers)), fixed.device
    work, done = sum(level.grid.voxel_count * count for level, count in passes), 0

    def flow_of(own: list[Field], other: list[Field], level: Level, drift: Array | float = 0) -> Flow:
        knots = level.blocks.window(-RIM_KNOTS, tuple(size + 2 * RIM_KNOTS for size in level.blocks.shape))
        found = network(own, other, level.grid.shape).coefficients.cpu().numpy()
        coefficients = np.pad(found, [(RIM_KNOTS, RIM_KNOTS)] * 3 + [(0, 0)], "edge")
        coefficients[..., :OUTPUTS] -= drift
        return Flow(siren, coefficients, knots)

    for level, count in passes:
        own, other = beside(partial(fixed.own_features, level.grid), partial(moving.image, level.with_margin, affine))
        for number in range(count):
            progress(done / work, f"Running the network at {level.spacing_mm:.1f} mm")
            displacement = level.spline_at_voxels()(displacement_on(level.knots, flows, device))
            intensity, in_view = resample(displacement, torch.ones(level.grid.shape, device=device), other)
            if not number:
                # Both scans get one weight, or the end of one's field of view would be matched to the other's skin.
                encoded = network.encoder(own, weight := own[..., WEIGHT] * in_view)
                # What the network finds between a scan and itself would add up over the passes.
                drift = _velocity_coefficients(flow_of(encoded, encoded, level))
            warped = network.encoder(features_of(intensity, weight), weight)
            flows.insert(0, flow_of(encoded, warped, level, drift))
            done += level.grid.voxel_count
    return flows

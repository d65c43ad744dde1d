"""The trained network's estimate for one pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch.nn import functional

from doseconfidence.numerics.compute import in_blocks
from doseconfidence.numerics.learning.devices import on_best_device
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.network.model import QueryPhi, read_network
from doseconfidence.registration.pyramid import VOXELS_PER_KNOT, Level
from doseconfidence.registration.scan import Scan
from doseconfidence.space import Affine

WEIGHTS_FILE = Path(__file__).with_name("queryphi.safetensors")


@lru_cache(maxsize=1)
def _loaded(path: Path, modified_ns: int) -> QueryPhi:
    return read_network(path).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def network_in(name: str | None) -> QueryPhi:
    """The shipped one for None."""
    path = Path(name) if name else WEIGHTS_FILE
    return _loaded(path, path.stat().st_mtime_ns if path.is_file() else 0)


def _both_ways(
    features: Sequence[torch.Tensor], positions: torch.Tensor, network: QueryPhi, device: torch.device
) -> list[tuple[Field, torch.Tensor, torch.Tensor]]:
    """The two images, and then the two directions, are work for one core each."""

    @torch.no_grad()
    def encoded(number: int, _: int) -> list[Field]:
        return network.encoder(features[number].to(device))

    @torch.no_grad()
    def output_of(number: int, _: int) -> tuple[Field, torch.Tensor, torch.Tensor]:
        output = network(encodings[number], encodings[1 - number], positions.to(device))
        coarse = Field(output.stages[-1].values.cpu(), output.stages[-1].stride)
        return coarse, output.velocity.cpu(), output.log_precision.cpu()

    encodings = in_blocks(encoded, 2, 1)
    return in_blocks(output_of, 2, 1)


@dataclass(frozen=True, eq=False)
class NetworkEstimate:
    """At the knots of `level`."""

    level: Level
    velocity: torch.Tensor
    """In knot units, with four channels."""
    uncertainties_mm: tuple[torch.Tensor, torch.Tensor]
    """The inverse of its precision, and how far a point ends from its start that it sends there and back."""

    @classmethod
    def of(cls, network: QueryPhi, fixed: Scan, moving: Scan, affine: Affine, level: Level) -> "NetworkEstimate":
        positions = level.knot_positions()
        features = fixed.features(level.grid, anatomy_only=True), moving.features(level.grid, affine, True)
        (forth, velocity, log_precision), (back, _, _) = on_best_device(
            network, partial(_both_ways, features, positions)
        )
        there = forth.flow_from(positions)
        inconsistency = (there + back.flow_from(positions + there)).norm(dim=3)
        uncertainties_mm = level.spacing_mm * (-log_precision).exp(), level.spacing_mm * inconsistency
        return cls(level, functional.pad(velocity / VOXELS_PER_KNOT, (0, 1)), uncertainties_mm)

"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from doseconfidence.errors import InputError, concerning
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.evidence import Evidence, evidence_of
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.guidance_loss import Guides, Surface
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.network.inference import NetworkEstimate, network_in
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import Level, levels_for
from doseconfidence.registration.refinement import refine
from doseconfidence.registration.scan import Scan
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import IDENTITY, Affine, Deformation, Volume

SQUARINGS = 10
_LEAST_SEARCHED_VOXELS = 16


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """torch's idle threads spin, which takes the cores from our kernels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_torch_thread()
def fit(
    fixed_image: Volume,
    moving_image: Volume,
    settings: RegistrationSettings,
    progress: Progress,
    counterparts: Counterparts = Counterparts(),
    start: Start = Start(),
) -> tuple[Deformation, Evidence]:
    preset, network = PRESETS[settings.preset], network_in(settings.weights)
    with concerning("the fixed image"):
        fixed = Scan(fixed_image, start.fixed_mask)
    with concerning("the moving image"):
        moving = Scan(moving_image, start.moving_mask)
    pairs, landmarks = counterparts.guiding(settings)
    surfaces = [(Surface.of(own, fixed), Surface.of(other, moving)) for own, other in pairs]
    guides = Guides(surfaces, landmarks, fixed, moving) if surfaces or landmarks else None
    levels = levels_for(fixed, preset.working_voxels)
    initial = start.transform if isinstance(start.transform, Affine) else None
    affine = initial or IDENTITY
    if settings.alignment != "none":
        if not initial and min(max(each.grid.shape) for each in (fixed, moving)) < _LEAST_SEARCHED_VOXELS:
            raise InputError(
                f"a scan under {_LEAST_SEARCHED_VOXELS} voxels across would fit in many places; give an initial "
                "transform, or the alignment none"
            )
        # A stretch that fits a small region would be carried over the whole scan.
        is_rigid = bool(settings.alignment == "rigid" or start.fixed_mask or start.moving_mask)
        affine = align(fixed, moving, levels, is_rigid, span(progress, 0, 0.15), initial)
    require_common_anatomy(fixed, moving, affine, levels[0])
    progress(0.15, "Running the network")
    estimate = NetworkEstimate.of(network, fixed, moving, affine, levels[0])
    refined = refine(fixed, moving, affine, levels, estimate.velocity, preset, guides, span(progress, 0.2, 0.95))

    def deformation(velocity: torch.Tensor, level: Level, squarings: int) -> Deformation:
        coefficients = (each.numpy()[..., :3] for each in (velocity, exponential(velocity, squarings)))
        return Deformation.on_knots(affine, next(coefficients), next(coefficients), level.knots, fixed_image.grid)

    progress(0.95, "Estimating the error")
    found = deformation(refined.velocity, levels[-1], SQUARINGS)
    earlier = deformation(refined.rougher, levels[-1], 3), deformation(estimate.velocity, levels[0], 3)
    return found, evidence_of(*refined.matched, found.displacement, [each.displacement for each in earlier], estimate)

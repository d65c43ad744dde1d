"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from doseconfidence.errors import InputError, concerning
from doseconfidence.numerics.compute import beside
from doseconfidence.registration.alignment import align, is_partly_at_rest, require_common_anatomy
from doseconfidence.registration.evidence import Evidence, evidence_of
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.guidance_loss import Guides, Surface
from doseconfidence.registration.network.inference import estimated_velocity, network_in
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import levels_for
from doseconfidence.registration.refinement import deformation_of, refine
from doseconfidence.registration.scan import Scan
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import IDENTITY, Affine, Deformation, Structure, Volume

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


def _scan(image: Volume, mask: Structure | None, side: str) -> Scan:
    with concerning(f"the {side} image"):
        return Scan(image, mask)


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
    fixed, moving = beside(
        lambda: _scan(fixed_image, start.fixed_mask, "fixed"), lambda: _scan(moving_image, start.moving_mask, "moving")
    )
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
        is_rigid = bool(settings.is_rigid or settings.alignment == "rigid" or start.fixed_mask or start.moving_mask)
        affine = align(fixed, moving, levels, is_rigid, span(progress, 0, 0.15), initial)
        if not (initial or settings.is_rigid) and is_partly_at_rest(
            fixed, moving, affine, preset.searched_level(levels)
        ):
            affine = IDENTITY
    require_common_anatomy(fixed, moving, affine, levels[0])
    if settings.is_rigid:
        levels = levels[: levels.index(preset.searched_level(levels)) + 1]
    progress(0.15, "Running the network")
    estimate = estimated_velocity(network, fixed, moving, affine, levels[0])
    refined = refine(fixed, moving, affine, levels, estimate, preset, guides, span(progress, 0.2, 0.95))

    progress(0.95, "Estimating the error")
    found = deformation_of(refined.velocity, levels[-1], affine, fixed_image.grid, SQUARINGS)
    of_network = deformation_of(estimate, levels[0], affine, fixed_image.grid, 3)
    evidence = evidence_of(refined, found.displacement, of_network.displacement)
    if settings.is_rigid:  # the deformation served only to show how far from rigid the pair is
        found = deformation_of(torch.zeros_like(estimate), levels[0], affine, fixed_image.grid, 0)
    return found, evidence

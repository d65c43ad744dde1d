"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from doseconfidence.errors import InputError, concerning
from doseconfidence.numerics.compute import beside
from doseconfidence.numerics.learning.devices import on_best_device
from doseconfidence.registration.alignment import align, is_partly_at_rest, require_common_anatomy
from doseconfidence.registration.evidence import Evidence, evidence_of
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.guidance_loss import Guides, Surface
from doseconfidence.registration.kernels.exponential import velocity_for
from doseconfidence.registration.network.inference import displacement_on, dvf_of, flows_between, network_in
from doseconfidence.registration.network.model import QueryPhi
from doseconfidence.registration.presets import PRESETS, Preset, for_levels
from doseconfidence.registration.pyramid import Level, levels_for
from doseconfidence.registration.refinement import deformation_of, refine
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import (
    IDENTITY,
    Affine,
    Composite,
    Deformation,
    DisplacementField,
    SirenDeformation,
    Structure,
    Volume,
)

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


def _scan(image: Volume, mask: Structure | None, side: str, device: torch.device) -> Scan:
    with concerning(f"the {side} image"):
        return Scan(image, mask, device)


def _usual_levels(fixed: Scan, preset: Preset) -> list[Level]:
    """No finer than the default's. Other levels would give a finer preset another alignment, on a CBCT a worse one."""
    return levels_for(fixed, min(preset.working_voxels, PRESETS["default"].working_voxels))


def _alignment(fixed: Scan, moving: Scan, settings: RegistrationSettings, start: Start, progress: Progress) -> Affine:
    levels = _usual_levels(fixed, preset := PRESETS[settings.preset])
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
        affine = align(fixed, moving, levels, is_rigid, progress, initial)
        if not (initial or settings.is_rigid) and is_partly_at_rest(
            fixed, moving, affine, preset.searched_level(levels)
        ):
            affine = IDENTITY
    require_common_anatomy(fixed, moving, affine, levels[0])
    return affine


def _passes(fixed: Scan, moving: Scan, affine: Affine, levels: list[Level], preset: Preset) -> list[tuple[Level, int]]:
    """The network's. Alone, it would follow a cone beam's shading and gas on the coarse levels, and never return."""
    if not preset.passes:
        return [(levels[0], 1)]
    if not Similarity.of(fixed, moving, affine, _usual_levels(fixed, preset)[0]).shows_like_contrast():
        levels = levels[levels.index(preset.searched_level(levels)) :]
    return list(zip(levels, for_levels(preset.passes, levels), strict=True))


def _fit_on(
    fixed_image: Volume,
    moving_image: Volume,
    settings: RegistrationSettings,
    progress: Progress,
    counterparts: Counterparts,
    start: Start,
    network: QueryPhi,
    device: torch.device,
) -> tuple[Deformation, DisplacementField, Evidence]:
    fixed, moving = beside(
        lambda: _scan(fixed_image, start.fixed_mask, "fixed", device),
        lambda: _scan(moving_image, start.moving_mask, "moving", device),
    )
    (pairs, landmarks), preset, domain = counterparts.guiding(settings), PRESETS[settings.preset], fixed_image.grid
    surfaces = [(Surface.of(own, fixed), Surface.of(other, moving)) for own, other in pairs]
    guides = Guides(surfaces, landmarks, fixed, moving) if surfaces or landmarks else None
    levels = levels_for(fixed, preset.working_voxels)
    affine = _alignment(fixed, moving, settings, start, span(progress, 0, 0.05 if preset.passes else 0.15))

    passes = _passes(fixed, moving, affine, levels, preset)
    ends = (0.05, 0.6, 0.7) if preset.passes else (0.15, 0.2, 0.95)
    flows = flows_between(fixed, moving, affine, passes, network, span(progress, *ends[:2]))
    first = flows[-passes[0][1] :]
    if settings.is_rigid or preset.passes:  # the refinement then only shows how far off the result may be
        levels = levels[: levels.index(preset.searched_level(levels)) + 1]
    estimate = velocity_for(displacement_on(levels[0].knots, first, device))
    refined = refine(fixed, moving, affine, levels, estimate, preset, guides, span(progress, *ends[1:]))
    progress(ends[2], "Estimating the error")
    found = deformation_of(refined.velocity, levels[-1], affine, domain, SQUARINGS)

    result: Deformation = found
    if preset.passes:
        result = SirenDeformation(affine, domain, tuple(flows))
    elif settings.is_rigid:
        result = deformation_of(torch.zeros_like(estimate), levels[0], affine, domain, 0)
    evidence = evidence_of(
        refined, found.deformable, Composite(tuple(first)), None if result is found else result.deformable
    )
    if isinstance(result, SirenDeformation):
        return result, dvf_of(result, device, span(progress, ends[2], 1)), evidence
    return result, result.as_field(domain), evidence


@_one_torch_thread()
def fit(
    fixed: Volume,
    moving: Volume,
    settings: RegistrationSettings,
    progress: Progress,
    counterparts: Counterparts = Counterparts(),
    start: Start = Start(),
) -> tuple[Deformation, DisplacementField, Evidence]:
    """The DVF is the deformation on the fixed grid."""
    on_device = partial(_fit_on, fixed, moving, settings, progress, counterparts, start)
    return on_best_device(network_in(settings.weights), on_device)

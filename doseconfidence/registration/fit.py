"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from doseconfidence.errors import concerning
from doseconfidence.progress import Progress, span
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.evidence import Evidence, evidence_of
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import levels_for
from doseconfidence.registration.refinement import COST_VOLUME_MAX_VOXELS, refine
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import IDENTITY, Deformation, Volume

SQUARINGS = 10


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
    fixed_image: Volume, moving_image: Volume, settings: RegistrationSettings, progress: Progress
) -> tuple[Deformation, Evidence]:
    with concerning("the fixed image"):
        fixed = Scan(fixed_image)
    with concerning("the moving image"):
        moving = Scan(moving_image)
    preset = PRESETS[settings.preset]
    levels = levels_for(fixed, preset.working_voxels)
    affine = IDENTITY
    if settings.alignment != "none":
        affine = align(fixed, moving, levels, settings.alignment == "rigid", span(progress, 0, 0.15))
    require_common_anatomy(fixed, moving, affine, levels[0])
    at_rest = torch.zeros(*levels[0].knots.shape, 4)
    velocities = refine(fixed, moving, affine, levels, at_rest, preset.iterations, span(progress, 0.15, 0.95))
    rougher, found = (
        Deformation.on_knots(
            affine,
            each.numpy()[..., :3],
            exponential(each, SQUARINGS).numpy()[..., :3],
            levels[-1].knots,
            fixed_image.grid,
        )
        for each in velocities
    )
    progress(0.95, "Estimating the error")
    level = [levels[0], *(each for each in levels if each.grid.voxel_count <= COST_VOLUME_MAX_VOXELS)][-1]
    return found, evidence_of(Similarity(fixed, moving, affine, level), level, found.displacement, rougher.displacement)

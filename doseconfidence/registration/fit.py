"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from doseconfidence.errors import concerning
from doseconfidence.progress import Progress, span
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import levels_for
from doseconfidence.registration.refinement import refine
from doseconfidence.registration.scan import Scan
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
def fit(fixed_image: Volume, moving_image: Volume, settings: RegistrationSettings, progress: Progress) -> Deformation:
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
    velocity = refine(fixed, moving, affine, levels, at_rest, preset.iterations, span(progress, 0.15, 1))
    displacement = exponential(velocity, SQUARINGS)
    return Deformation.on_knots(
        affine, velocity.numpy()[..., :3], displacement.numpy()[..., :3], levels[-1].knots, fixed_image.grid
    )

"""From two images to a deformation. This is the door to everything that needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from doseconfidence.errors import concerning
from doseconfidence.progress import Progress, span
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.evidence import Evidence, evidence_of
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.network.inference import Guess, network_in
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pull import Guides, Surface
from doseconfidence.registration.pyramid import levels_for, matching_level
from doseconfidence.registration.refinement import refine
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import IDENTITY, Affine, Deformation, Volume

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
    fixed_image: Volume,
    moving_image: Volume,
    settings: RegistrationSettings,
    progress: Progress,
    counterparts: Counterparts = Counterparts(),
    start: Start = Start(),
) -> tuple[Deformation, Evidence]:
    preset = PRESETS[settings.preset]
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
        affine = align(fixed, moving, levels, settings.alignment == "rigid", span(progress, 0, 0.15), initial)
    require_common_anatomy(fixed, moving, affine, levels[0])
    level = matching_level(levels)
    if preset.net:
        progress(0.15, "Running the network")
        own = level if preset.net == 1 else levels[0]
        guess = Guess.of(network_in(settings.weights), fixed, moving, affine, own)
        levels, velocity = levels[levels.index(own) :], guess.velocity
    else:
        velocity = torch.zeros(*levels[0].knots.shape, 4)
    velocities = refine(fixed, moving, affine, levels, velocity, preset.iterations, guides, span(progress, 0.25, 0.95))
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
    return found, evidence_of(Similarity.of(fixed, moving, affine, level), level, found.displacement, rougher.displacement)

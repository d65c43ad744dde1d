"""Rigid and affine alignment: a search for the pose, then descent."""

from functools import partial

import numpy as np
import torch

from doseconfidence.errors import InputError
from doseconfidence.numerics.compute import beside
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.descent import descend
from doseconfidence.registration.pose import FLIPS, GlobalMatch, ShiftSearch, agreement, best_local_correlation, turns
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.space import IDENTITY, Affine

_MAX_VOXELS = 400_000
# Aligned scans of one patient correlate by 0.4 to 0.9, and noise by 0.01. Two body parts reach 0.6 in a small overlap.
_LEAST_CORRELATION, _PLAIN_CORRELATION, _PLAIN_OVERLAP = 0.15, 0.6, 0.6
_FINE_CORRELATION = 0.65
"""At the second level. It vouches for a phantom that is too plain to have distinct matches."""
# The `agreement` of a CT with a poor CBCT is over 0.1, and of two CTs over 0.3. That of a wrong pose is under 0.07.
_LEAST_AGREEMENT, _CHANCE_BLOCKS, _MOST_ASKED_AGREEMENT = 0.05, 60, 0.3
_SURE_MARGIN = 0.04
_TURNS_TRIED = 3
_RIVAL_RATIO = 1.02
"""A body's outline also fits when it is flipped, but then less significantly than when it is right."""
_SMALL_OVERLAP = 0.25
_MOST_BREATHING_MM = 25


def _refined(fixed: Scan, moving: Scan, affine: Affine, level: Level, rigid: bool, steps: int, step: float) -> Affine:
    similarity = Similarity.of(fixed, moving, affine, level)
    indices = level.grid.to_index(level.grid.points_mm())
    weights = similarity.fixed_weight.cpu().numpy().ravel() + 1e-9
    centre = np.average(indices, 0, weights)
    radius = float(np.sqrt(np.average(((indices - centre) ** 2).sum(1), 0, weights)))
    positions = sent(np.column_stack([indices - centre, np.ones(len(indices))]), fixed.device)

    def change(parameters: torch.Tensor) -> torch.Tensor:
        """The 4x4 matrix less the identity. A unit of any parameter moves a typical voxel by about one."""
        linear = parameters[:, :3] / radius
        linear = torch.linalg.matrix_exp((linear - linear.T) / 2 if rigid else linear) - torch.eye(3)
        return torch.nn.functional.pad(torch.cat([linear, parameters[:, 3:]], 1), (0, 0, 0, 1))

    def loss(parameters: torch.Tensor, completion: float) -> torch.Tensor:
        return similarity((positions @ change(parameters).T.to(fixed.device)).view(*level.grid.shape, 4))

    found = np.eye(4) + change(descend(loss, torch.zeros(3, 4), steps, step)).double().numpy()
    centred = level.grid.window(centre, level.grid.shape)
    return Affine(affine.matrix @ centred.index_to_lps @ found @ centred.lps_to_index)


def _margin(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> float:
    """By which the scans agree better than a wrong pose could."""
    proportion, blocks = agreement(fixed, moving, affine, level)
    return proportion - min(_LEAST_AGREEMENT + _CHANCE_BLOCKS / max(blocks, 1), _MOST_ASKED_AGREEMENT)


def _pose(fixed: Scan, moving: Scan, levels: list[Level], progress: Progress) -> Affine:
    """The scans' own orientation is taken wherever it convinces, so that a symmetric phantom is not turned."""
    coarse, fine, search = levels[0], levels[:2][-1], ShiftSearch(fixed, moving, levels[0])

    def refined(affine: Affine) -> Affine:
        return _refined(fixed, moving, affine, coarse, True, 40, 0.4)

    significance, start = (shifts := search.after()).best()
    first, flips = beside(lambda: refined(start), lambda: [search.after(each).best()[0] for each in FLIPS])
    match, is_unrivalled = GlobalMatch.of(fixed, moving, first, coarse), max(flips) < _RIVAL_RATIO * significance
    is_plain = match.correlation > _PLAIN_CORRELATION and match.overlap > _PLAIN_OVERLAP
    if is_plain and is_unrivalled:
        return first
    margins = {first: _margin(fixed, moving, first, fine)}
    is_plain = is_plain or GlobalMatch.of(fixed, moving, first, fine).correlation > _FINE_CORRELATION
    if is_plain:
        margins[first] = max(margins[first], 2 * _SURE_MARGIN)
    if margins[first] > _SURE_MARGIN and is_unrivalled:
        return first
    turned: list[tuple[float, Affine]] = []
    for turn in (every_turn := list(turns())):
        progress(0.7 * len(turned) / len(every_turn), "Searching for the pose")
        turned.append(search.after(turn).best())
    likeliest = sorted(turned, key=lambda each: -each[0])[:_TURNS_TRIED]
    for number, each in enumerate(others := [*shifts.with_small_overlap(), *(refined(each) for _, each in likeliest)]):
        progress(0.7 + 0.3 * number / len(others), "Searching for the pose")
        margins[each] = _margin(fixed, moving, each, fine) - _SURE_MARGIN  # the best of many may be chance
    if margins[best := max(margins, key=lambda each: margins[each])] <= 0:
        raise InputError(
            "the two images have no anatomy in common that matches in any pose; if they do share some, "
            "give an initial transform, or the alignment none"
        )
    return _refined(fixed, moving, best, fine if fine.grid.voxel_count <= _MAX_VOXELS else coarse, True, 40, 0.4)


def align(
    fixed: Scan, moving: Scan, levels: list[Level], rigid: bool, progress: Progress, start: Affine | None = None
) -> Affine:
    progress(0, "Aligning")
    if start:
        affine = _refined(fixed, moving, start, levels[0], True, 40, 0.4)
    else:
        affine = _pose(fixed, moving, levels, span(progress, 0, 0.5))
    fixed.end_at(moving.grid.moved(np.linalg.inv(affine.matrix)))
    moving.end_at(fixed.grid.moved(affine.matrix))
    # A stretch that fits a small overlap would be carried over the whole scan, and its coarse level says little.
    is_small = GlobalMatch.of(fixed, moving, affine, levels[0]).overlap < _SMALL_OVERLAP
    for number, level in list(enumerate(levels[:2]))[is_small:]:
        progress((number + 2) / 4, "Aligning")
        if level.grid.voxel_count <= _MAX_VOXELS:
            steps = 25 if rigid or is_small or not number else 12  # the deformation mends what an affine leaves
            affine = _refined(fixed, moving, affine, level, rigid or is_small, steps, 0.15)
    return affine


def is_partly_at_rest(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> bool:
    """Whether some anatomy matches better as the scans lie than any does under `affine`.

    So it is with the spine in two phases of breathing. An alignment follows the liver, and leaves nothing in its place.
    """
    centre_mm = fixed.anatomy.points_mm().mean(0, keepdims=True)
    if np.linalg.norm(affine.map_points(centre_mm) - centre_mm) > _MOST_BREATHING_MM:
        return False
    as_they_lie, aligned = beside(
        *(partial(best_local_correlation, fixed, moving, each, level) for each in (IDENTITY, affine))
    )
    return as_they_lie > aligned


def require_common_anatomy(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> None:
    """The least that is asked even of scans that the user has aligned."""
    match = GlobalMatch.of(fixed, moving, affine, level)
    if not match.overlap:
        raise InputError("the two images do not overlap as they are positioned; let them be aligned first")
    if match.correlation < _LEAST_CORRELATION:
        raise InputError("the two images have no anatomy in common, or one holds only noise")

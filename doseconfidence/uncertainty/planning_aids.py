"""What the planner of a re-irradiation gets from the earlier courses' upper bound."""

import math
from collections.abc import Sequence

import numpy as np

from doseconfidence.dvh.metric import physical_gy
from doseconfidence.space import Array, Dose, Grid, Structure, Volume
from doseconfidence.space.structure import bounding_box
from doseconfidence.uncertainty.budget import Allowance

AVOIDED_PROPORTION = 0.5
"""Of its limit. Where an organ has had as much, it is to be avoided."""
_MOST_ISODOSES = 6
_STEPS_GY = (1, 2, 5, 10, 20, 50, 100, 200)


def isodose_levels_gy(top_gy: float) -> list[float]:
    step_gy = next((each for each in _STEPS_GY if top_gy / each < _MOST_ISODOSES + 1), _STEPS_GY[-1])
    return [float(step_gy * number) for number in range(1, math.floor(top_gy / step_gy) + 1)]


def isodoses(upper: Dose, levels_gy: Sequence[float], grid: Grid) -> dict[float, Structure]:
    """On `grid`. Names that start with z are for planning only (TG-263)."""
    if not levels_gy:
        return {}
    box = bounding_box(upper.gy >= min(levels_gy))
    ends = [(each.start - 1, each.stop) for each in box[::-1]]
    window = grid.box_around(upper.grid.to_lps(np.stack(np.meshgrid(*ends), 3)))[1]
    gy = Volume(upper.gy, upper.grid).resampled(window, outside=0).values
    return {each: Structure(f"zPrior_{each:g}Gy", gy >= each, window) for each in levels_gy}


def avoidances(allowances: Sequence[Allowance], grid: Grid) -> list[Structure]:
    """One for each organ that has such a part. Where the earlier dose is unknown, it counts as high."""
    found = []
    for organ in dict.fromkeys(each.organ for each in allowances):
        window = grid.box_around(organ.grid.corners_mm)[1]

        def is_avoided(points_mm: Array, organ: Structure = organ) -> Array:
            own = (each for each in allowances if each.organ is organ)
            is_free = [each.used_gy(points_mm) < AVOIDED_PROPORTION * each.budget.limit.limit for each in own]
            return organ.contains(points_mm) & ~np.all(is_free, 0)

        found.append(Structure(f"zAvoid_{organ.name}", window.evaluate(is_avoided) > 0, window, organ.colour))
    return [each for each in found if each.volume_cc]


def remaining_dose(allowances: Sequence[Allowance], grid: Grid) -> tuple[Volume, Array]:
    """The physical dose that each voxel of those organs may still get, and where that is stated."""
    gy = np.full(grid.shape, np.inf, np.float32)
    for each in allowances:
        (box, window), budget = grid.box_around(each.organ.grid.corners_mm), each.budget
        left_gy = np.maximum(budget.limit.limit - window.evaluate(each.used_gy), 0)
        own_gy = physical_gy(left_gy, budget.new_fractions, budget.alpha_beta_gy)
        np.minimum(gy[box], own_gy, out=gy[box], where=each.organ.mask_on(window))
    is_stated = np.isfinite(gy)
    return Volume(np.where(is_stated, gy, np.float32(0)), grid), is_stated.astype(np.float32)

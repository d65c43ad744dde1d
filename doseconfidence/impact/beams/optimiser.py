"""Accelerated projected descent on a fluence."""

from collections.abc import Callable

import numpy as np

from doseconfidence.impact.beams.beamlets import Beamlets
from doseconfidence.space import Array


def optimised(
    beamlets: Beamlets,
    slope: Callable[[Array], Array],
    curvature: Array,
    start: Array,
    freedom: Array,
    steps: int,
    lowest: Array | float = 0.0,
    cost: Array | float = 0.0,
) -> Array:
    """Lower an objective whose derivative by each voxel's dose is `slope(dose)`, and changes by at most `curvature`.

    Each beamlet moves in proportion to its `freedom`, stays above `lowest`, and adds `cost` for each unit of fluence.
    """
    freedom = freedom.astype(np.float32)
    # The map has no negative entry, so these row sums bound the Hessian, and no step can overshoot.
    bound = beamlets.back(curvature * beamlets.dose(freedom))
    rate = freedom / (bound + np.float32(0.02 * np.average(bound, weights=freedom + 1e-12) + 1e-30))
    fluence = ahead = start.astype(np.float32)
    for step in range(steps):
        previous, gradient = fluence, beamlets.back(slope(beamlets.dose(ahead))) + cost
        fluence = np.maximum(ahead - rate * gradient, lowest)
        ahead = fluence + np.float32(step / (step + 3)) * (fluence - previous)
    return fluence

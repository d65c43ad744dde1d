"""The objectives behind a plan, found from the fact that the plan is their optimum.

They are the usual ones: a target's squared deviation from its dose, and the squared excess of an organ or of normal
tissue over each of a few thresholds. What is unknown is how much each counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # `scipy.optimize` is slow to load, and so loads on first use
from scipy import ndimage

from doseconfidence.impact.replanning.plan import FittedPlan
from doseconfidence.space import Array

_TISSUE_THRESHOLDS = (0.15, 0.3, 0.45, 0.6, 0.75)
"""Of the highest target's dose."""
_ORGAN_THRESHOLDS = (0, 0.25, 0.5, 0.75)
"""Of the organ's maximum."""
# What is expected of the weights before the plan is seen. They are means over a structure, relative to a target's.
_TISSUE_WEIGHT = 0.1
_PARALLEL_WEIGHTS = (0.04, 0.04, 0.04, 0.04)
_SERIAL_WEIGHTS = (0.004, 0.006, 0.008, 0.012)
_PRIOR_STRENGTH = 0.07
_SPARING_BOOST = 1.3
"""A noisy fit leaves the weights too small."""
_STEADINESS = 0.002
"""Holds the dose of normal tissue where no objective does."""
_OVERLAP_EVIDENCE = 0.85
_LEAST_VOXELS = 50
_BLUR_BEAMLETS = 0.7
_DOSE_UNIT = 1 / 70
"""Of the highest target's dose: about what a target's aim may lie off its median."""
_WITHIN_REACH = 15


@dataclass(frozen=True, eq=False)
class Layout:
    """The proportion of each of the dose's voxels in each structure."""

    targets: list[Array]
    """A voxel counts for the hottest target that has it."""
    oars: list[Array]
    untreated: Array

    @classmethod
    def of(cls, targets: Sequence[Array], oars: Sequence[Array]) -> "Layout":
        untreated, own = np.ones_like(targets[0]), []
        for each in targets:
            own.append(np.minimum(each, untreated))
            untreated = untreated - own[-1]
        return cls(own, list(oars), untreated)

    def __getitem__(self, voxels: slice) -> "Layout":
        return Layout(
            [each[voxels] for each in self.targets], [each[voxels] for each in self.oars], self.untreated[voxels]
        )

    def spared(self, organ: int | None, also_in_targets: bool) -> Array:
        """Normal tissue for None."""
        if organ is None:
            return self.untreated
        return self.oars[organ] if also_in_targets else self.oars[organ] * self.untreated


@dataclass(frozen=True)
class _Cap:
    organ: int | None
    threshold_gy: float
    expected_weight: float


def _caps(layout: Layout, gy: Array, top_gy: float, target_voxels: float, are_serial: Sequence[bool]) -> list[_Cap]:
    weight = _TISSUE_WEIGHT / len(_TISSUE_THRESHOLDS) * target_voxels / len(gy)
    caps = [_Cap(None, proportion * top_gy, weight) for proportion in _TISSUE_THRESHOLDS]
    for number, organ in enumerate(layout.oars):
        if (outside := layout.spared(number, False) > 0).any():
            per_voxel = target_voxels / max(float(organ.sum()), _LEAST_VOXELS)
            expected = zip(_ORGAN_THRESHOLDS, _SERIAL_WEIGHTS if are_serial[number] else _PARALLEL_WEIGHTS, strict=True)
            caps += [
                _Cap(number, proportion * float(gy[outside].max()), weight * per_voxel)
                for proportion, weight in expected
            ]
    return caps


@dataclass(frozen=True, eq=False)
class Objectives:
    aims_gy: Array
    target_weights: Array
    caps: list[_Cap]
    cap_weights: Array
    spares_overlaps: bool
    """Whether an organ's objectives also hold where a target overlaps it."""

    @classmethod
    def of(cls, plan: FittedPlan, gy: Array, layout: Layout, are_serial: Sequence[bool]) -> "Objectives":
        """At an optimum, no local rescaling of the fluence gains anything. That is linear in the weights."""
        medians_gy = np.array([np.median(gy[each > 0]) if each.any() else gy.max() for each in layout.targets])
        sizes = np.array([max(float(each.sum()), _LEAST_VOXELS) for each in layout.targets])
        count = len(sizes)
        caps = _caps(layout, gy, medians_gy[0], sizes[0], are_serial)
        unit_gy = _DOSE_UNIT * medians_gy[0]

        def gains(slope: Array) -> Array:
            blurred = ndimage.gaussian_filter(
                plan.beamlets.back(slope) * plan.fluence, (_BLUR_BEAMLETS, 0, _BLUR_BEAMLETS)
            )
            return blurred[::2, :, ::2].ravel().astype(float)

        noise = np.sqrt(gains(gy).clip(min=0))
        noise += 0.3 * noise.mean() + 1e-12
        of_targets = [gains(each * (gy - median)) for each, median in zip(layout.targets, medians_gy, strict=True)]
        of_targets += [gains(-unit_gy * each) for each in layout.targets]
        # The unknowns: each target's weight, that times its aim above its median, and each cap's weight.
        weights, expected_caps = (sizes[0] / sizes) ** 0.75, np.array([each.expected_weight for each in caps])
        expected = np.concatenate([weights, 0.3 * weights, expected_caps])
        spreads = np.concatenate([[1e-4], 1.5 * weights[1:], weights, 4 * expected_caps])
        least = np.concatenate([0.2 * weights, np.full(count, -np.inf), 0 * expected_caps])

        def fitted(also_in_targets: bool) -> "scipy.optimize.OptimizeResult":
            of_caps = [
                gains(layout.spared(each.organ, also_in_targets) * (gy - each.threshold_gy).clip(min=0))
                for each in caps
            ]
            matrix = np.transpose([*of_targets, *of_caps]) / noise[:, None]
            matrix /= np.linalg.norm(matrix[:, 0] + 0.3 * matrix[:, count]) + 1e-12
            rows = np.vstack([matrix * spreads, np.sqrt(_PRIOR_STRENGTH) * np.eye(len(expected))])
            wanted = np.concatenate([-matrix @ expected, 0 * expected])
            return scipy.optimize.lsq_linear(rows, wanted, ((least - expected) / spreads, np.inf), "bvls")

        apart, overlapping = fitted(False), fitted(True)
        spares_overlaps = bool(overlapping.cost < _OVERLAP_EVIDENCE * apart.cost)
        found = expected + spreads * (overlapping if spares_overlaps else apart).x
        weights, raises, cap_weights = np.split(found, [count, 2 * count])
        return cls(
            medians_gy + unit_gy * raises / weights, weights, caps, _SPARING_BOOST * cap_weights, spares_overlaps
        )


class Penalty:
    """The objectives for one layout, as a function of the dose's change from `gy`."""

    def __init__(self, objectives: Objectives, layout: Layout, gy: Array) -> None:
        partial_volumes, weights = np.array(layout.targets), objectives.target_weights.astype(np.float32)
        self._gradient_at_plan = (weights @ partial_volumes) * gy - (
            weights * objectives.aims_gy.astype(np.float32)
        ) @ partial_volumes
        self._stiffness = weights @ partial_volumes + np.float32(_STEADINESS) * layout.untreated
        self.curvature, self._caps = self._stiffness.copy(), []
        for cap, weight in zip(objectives.caps, objectives.cap_weights, strict=True):
            own = layout.spared(cap.organ, objectives.spares_overlaps) * np.float32(weight)
            voxels = slice(None) if cap.organ is None else np.flatnonzero(own)
            if weight > 0:
                excess_gy = gy[voxels] - np.float32(cap.threshold_gy)
                self._caps.append((voxels, own[voxels], excess_gy))
                self.curvature[voxels] += own[voxels] * (
                    excess_gy > -_WITHIN_REACH * _DOSE_UNIT * objectives.aims_gy[0]
                )

    def slope(self, change_gy: Array) -> Array:
        slope = self._stiffness * change_gy + self._gradient_at_plan
        for voxels, weights, excess_gy in self._caps:
            slope[voxels] += weights * np.maximum(excess_gy + change_gy[voxels], 0)
        return slope

"""The uncertainty of a finished propagation or sum, for contours and limits that it was not given.

Its own figures count wherever it has them. For all else, the same error fields are drawn again on its nominal dose, and
each point's deviations are scaled to the standard deviation that was found there.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from doseconfidence.dvh import Constraint, Dvh, Interval, Measurement, Metric, matching
from doseconfidence.dvh.sampling import contour_samples, mask_samples
from doseconfidence.errors import InputError
from doseconfidence.runtime.progress import silent
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array, CertaintyMap, Dose, DoseMetadata, Structure, Volume
from doseconfidence.uncertainty.intervals import central_of, interval_over, spanning_unbiased
from doseconfidence.uncertainty.kernels import HEAVY_TAILED
from doseconfidence.uncertainty.mapped import Mapped
from doseconfidence.uncertainty.model import Course, ErrorModel
from doseconfidence.uncertainty.points import PointProperties, ReferencePoints
from doseconfidence.uncertainty.realisations import realised_doses

_FIRST_RADIUS_MM, _MOST_RADIUS_MM = 3.0, 30.0
_FITTED_POINTS = 2000
_FLAT_GY = 1e-3
_MOST_SCALING = 3.0

Drawn = dict[Metric, list[Measurement]]
"""In each realisation."""


def _shifted(drawn: Sequence[Measurement], shifts: Array) -> list[Measurement]:
    def moved(each: Measurement, shift: float) -> Measurement:
        values = {name: getattr(each, name) for name in ("value", "covered_value", "lowest", "highest", "known_value")}
        known: dict[str, Any] = {name: max(value + shift, 0) for name, value in values.items() if value is not None}
        return replace(each, **known)

    return list(map(moved, drawn, shifts.tolist()))


def _ranked(drawn: Sequence[Measurement]) -> list[Measurement]:
    return sorted(drawn, key=lambda each: each.lowest)


@dataclass(frozen=True, eq=False)
class StoredUncertainty:
    nominal: Dose
    mean: Dose
    std: Volume
    settings: PropagationSettings
    rows: Sequence[Mapping[str, Any]]
    """Its judged constraints, with numbers or None as `limit`, `nominal`, `lower`, `upper` and `p_violated`."""
    _drawn: dict[tuple[Structure, tuple[Metric, ...]], Drawn] = field(default_factory=dict, compare=False)

    def require_of(self, dose: Dose) -> None:
        if not any(np.array_equal(dose.gy, each.gy) for each in (self.nominal, self.mean)):
            raise InputError("the bounds must be the result whose nominal or mean dose is the dose")

    def _mapped(self, gy: Array, points_mm: Array, radius_mm: float) -> Mapped:
        corners_mm = np.array([points_mm.min(0), points_mm.max(0)]) + np.outer([-1, 1], [_MOST_RADIUS_MM] * 3)
        box, grid = self.nominal.grid.box_around(np.stack(np.meshgrid(*corners_mm.T), -1).reshape(-1, 3))
        dose = Dose(gy[box], grid, None, DoseMetadata(has_source_peaks=True))
        return Mapped(ErrorModel.of(Course(dose, CertaintyMap(radius_mm)), grid, (), self.settings), self.settings)

    def _std_gy(self, places: ReferencePoints, radius_mm: float) -> Array:
        source = self._mapped(self.nominal.known_part.extended_gy, places.points_mm, radius_mm)
        return source.statistics(lambda start, stop: places[start:stop], len(places), silent).std_gy

    def _radius_and_scaling(self, places: ReferencePoints) -> tuple[float, Array]:
        std_gy, radius_mm = np.nan_to_num(self.std.at(places.points_mm)), _FIRST_RADIUS_MM
        some = slice(None, None, len(places) // _FITTED_POINTS + 1)
        for _ in range(2):
            ratio = std_gy[some].mean() / max(self._std_gy(places[some], radius_mm).mean(), _FLAT_GY)
            radius_mm = min(radius_mm * float(ratio), _MOST_RADIUS_MM)
        own_gy = self._std_gy(places, radius_mm)
        return radius_mm, np.where(own_gy > _FLAT_GY, std_gy / own_gy.clip(min=_FLAT_GY), 1).clip(max=_MOST_SCALING)

    def _draw(
        self, structure: Structure, metrics: Sequence[Metric], prescription_gy: float | None, change_gy: Array | float
    ) -> Drawn:
        nominal = self.nominal
        if structure.is_contoured:
            samples = contour_samples(structure, nominal.known_part.at, nominal.peaks_mm)[0]
        else:
            samples = mask_samples(structure, nominal.grid)
        places = PointProperties.of((), self.settings).at(samples.points_mm)
        (radius_mm, scaling), (_, coverage, missing_gy) = (
            self._radius_and_scaling(places),
            self.mean.bounded_at(places.points_mm),
        )
        model = self._mapped(
            (nominal.known_part.extended_gy + change_gy).clip(min=0), places.points_mm, radius_mm
        ).model
        central_gy = np.nan_to_num(model.nominal_at(places.points_mm)[0])
        has_dose = (coverage > 0) | nominal.is_partial_sum
        drawn: Drawn = {metric: [] for metric in metrics}
        for batch in realised_doses(model, self.settings, places):
            for gy in batch:
                scaled_gy = (central_gy + np.where(gy < 0, 0, gy - central_gy) * scaling).clip(min=0) * has_dose
                fractions = nominal.metadata.physical_fractions
                dvh = Dvh(
                    scaled_gy.astype(np.float32), coverage, samples.sample_cc, fractions, samples.strata, "", missing_gy
                )
                for metric, found in drawn.items():
                    found.append(metric.measure(dvh, prescription_gy))
        return drawn

    def _row(self, constraint: Constraint, structure: Structure, nominal: Measurement) -> Mapping[str, Any] | None:
        """Of this metric in this structure, and of this limit if there is one."""
        rows = [
            row
            for row in self.rows
            if row["metric"] == str(constraint.metric)
            and matching(row["structure"], [structure])
            and _are_alike(row["nominal"], nominal.central)
        ]
        return max(rows, key=lambda row: _has_limit_of(row, constraint), default=None)

    def intervals(
        self,
        constraints: Sequence[Constraint],
        structure: Structure,
        prescription_gy: float | None,
        tails: tuple[float, float],
        edited: Structure | None = None,
        change_gy: Array | float = 0,
        shifts: Mapping[Constraint, Array] = {},
    ) -> list[Interval]:
        """Of constraints on one structure, or on its `edited` shape under the dose plus `change_gy`.

        `shifts` are added to a constraint's metric, one in each realisation.
        """
        if not (edited or structure).volume_cc or not structure.volume_cc:
            return [Interval()] * len(constraints)
        metrics, dvh = tuple(dict.fromkeys(each.metric for each in constraints)), Dvh.of(self.nominal, structure)
        after = edited and self._draw(edited, metrics, prescription_gy, change_gy)
        intervals = []
        for each in constraints:
            nominal = each.metric.measure(dvh, prescription_gy)
            row, is_changed = self._row(each, structure, nominal), bool(edited) or each in shifts
            is_own = row and not is_changed and _has_limit_of(row, each)
            if row and is_own and np.allclose(tails, self.settings.tails):
                intervals.append(Interval(row["lower"], row["upper"], row["p_violated"]))
                continue
            if (structure, metrics) not in self._drawn:
                self._drawn[structure, metrics] = self._draw(structure, metrics, prescription_gy, 0)
            before = _ranked(self._drawn[structure, metrics][each.metric])
            offsets = self._offsets(each, nominal, before, row) + shifts.get(each, 0)
            drawn = _shifted(_ranked(after[each.metric]) if after else before, offsets)
            found = interval_over(each, drawn[len(drawn) // 2], drawn, tails)
            if self.settings.kernel == HEAVY_TAILED and not row and nominal.central is not None:
                central = central_of(drawn)
                found = spanning_unbiased(found, each.metric, central + nominal.central - central_of(before), central)
            intervals.append(replace(found, p_violated=row["p_violated"]) if row and is_own else found)
        return intervals

    def _offsets(
        self, constraint: Constraint, nominal: Measurement, ranked: Sequence[Measurement], row: Mapping[str, Any] | None
    ) -> Array:
        """That bring these realisations to the result's own interval."""
        own = interval_over(constraint, nominal, ranked, self.settings.tails)
        if not row or row["lower"] is None or own.lower is None or own.upper is None:
            return np.zeros(len(ranked))
        ends = row["lower"] - own.lower, row["upper"] - own.upper
        return np.interp([each.lowest for each in ranked], (own.lower, own.upper), ends)


def _has_limit_of(row: Mapping[str, Any], constraint: Constraint) -> bool:
    return (row["relation"], row["limit"]) == (constraint.relation, constraint.limit)


def _are_alike(stored: float | None, measured: float | None) -> bool:
    """By its nominal metric a structure is known again, though that was measured before any resampling."""
    return stored is None or measured is None or math.isclose(stored, measured, rel_tol=0.03, abs_tol=0.05)

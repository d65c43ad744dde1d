"""The doses that a structure receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from doseconfidence.dvh.ranking import Ranking
from doseconfidence.dvh.sampling import Strata, contour_samples, mask_samples, read_at
from doseconfidence.errors import InputError
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.grid import require_same_frame


def curve_levels_gy(*doses: Dose) -> Array:
    return levels_up_to(max(float(dose.gy.max()) for dose in doses))


def levels_up_to(top_gy: float) -> Array:
    """Round doses at which to draw DVHs: 200 to 500 of them, from 0 to past `top_gy`."""
    top_gy = max(top_gy, 1e-3)
    decade_gy = 10.0 ** np.floor(np.log10(top_gy / 200))
    step_gy = next(step * decade_gy for step in (5, 2, 1) if top_gy / (step * decade_gy) >= 199)
    return np.round(np.arange(top_gy // step_gy + 3) * step_gy, 9)


def require_overlap(uncovered_proportions: Sequence[float]) -> None:
    """`uncovered_proportions` are those of the structures that are not empty."""
    if uncovered_proportions and min(uncovered_proportions) == 1:
        raise InputError("the structures do not overlap the dose")


@dataclass(frozen=True, eq=False)
class Curve:
    """A cumulative DVH."""

    structure: Structure
    levels_gy: Array
    percent: Array
    """Of the whole structure, known to receive at least each level. Tissue whose dose is unknown is not counted."""
    uncovered_proportion: float


@dataclass(frozen=True, eq=False)
class Dvh:
    """Unbinned: one dose for each of many small volumes."""

    gy: Array
    """Meaningless where the coverage is 0."""
    coverage: Array
    sample_cc: float
    fractions: int | None = None
    """Over which the dose may be converted to EQD2."""
    strata: Strata = ()
    fault: str = ""
    """Of its structure."""

    @classmethod
    def of(cls, dose: Dose, structure: Structure) -> "Dvh":
        remedy = "map the dose with propagate and a transform"
        require_same_frame(dose.grid, structure.grid, f"the dose and {structure.name}", remedy)
        if structure.is_contoured:
            samples, gy, coverage = contour_samples(structure, dose.at, dose.peaks_mm)
        else:
            samples = mask_samples(structure, dose.grid)
            gy, coverage = read_at(samples.points_mm, dose.at)
        return cls(gy, coverage, samples.sample_cc, dose.metadata.physical_fractions, samples.strata, structure.fault)

    @cached_property
    def _runs(self) -> list[tuple[slice, int]]:
        strata = self.strata or ((len(self.gy), 1),)
        stops = accumulate(count for count, _ in strata)
        return [(slice(stop - count, stop), repeats) for stop, (count, repeats) in zip(stops, strata, strict=True)]

    @property
    def count(self) -> int:
        return sum((run.stop - run.start) * repeats for run, repeats in self._runs)

    @property
    def volume_cc(self) -> float:
        return self.count * self.sample_cc

    @cached_property
    def uncovered_proportion(self) -> float:
        covered = sum(float(self.coverage[run].sum(dtype=np.float64)) * repeats for run, repeats in self._runs)
        return 1 - covered / self.count if self.count else 0.0

    def _ranking(self, chosen: Array | None) -> Ranking:
        runs = [(self.gy[run] if chosen is None else self.gy[run][chosen[run]], repeats) for run, repeats in self._runs]
        return Ranking([(np.sort(gy), repeats) for gy, repeats in runs])

    @cached_property
    def covered(self) -> Ranking:
        return self._ranking(self.coverage > 0 if self.uncovered_proportion else None)

    @cached_property
    def bounding(self) -> tuple[Ranking, Ranking]:
        """All samples, had the unknown part received nothing, and had it received any dose."""
        known = self.coverage == 1
        ranking = self.covered if np.array_equal(known, self.coverage > 0) else self._ranking(known)
        return ranking.with_more(0, self.count - ranking.count), ranking.with_more(np.inf, self.count - ranking.count)

    def percent_receiving(self, levels_gy: Array) -> tuple[Array, Array]:
        """The least and the most of the structure that may receive each level. They differ by the uncovered part."""
        below, whole = self.covered.count_below(levels_gy.astype(np.float32)), max(self.count, 1)
        return 100 * (self.covered.count - below) / whole, 100 * (self.count - below) / whole

    def curve(self, structure: Structure, levels_gy: Array) -> Curve:
        return Curve(structure, levels_gy, self.percent_receiving(levels_gy)[0], self.uncovered_proportion)

"""The distribution of a sum of doses. Only one course is in memory at a time, so each pass reads them all again."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from doseconfidence.numerics.compute import in_blocks, vectorised
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import AccumulationSettings
from doseconfidence.settings.limits import REALISATIONS
from doseconfidence.space import Array
from doseconfidence.uncertainty.coupling import partly_shared, unrelated_orders
from doseconfidence.uncertainty.courses import Term
from doseconfidence.uncertainty.extremes import extremes_gy
from doseconfidence.uncertainty.kernels import KERNELS, OFFSET_COUNT
from doseconfidence.uncertainty.mapped import points_per_task
from doseconfidence.uncertainty.model import ErrorModel
from doseconfidence.uncertainty.points import PointsIn, ReferencePoints, gathered
from doseconfidence.uncertainty.realisations import BATCH, UNKNOWN_GY, realised_doses
from doseconfidence.uncertainty.sample_sums import SampleSums, add_course, record_central, summarise, survey_course
from doseconfidence.uncertainty.sampling import Pattern, empty_samples
from doseconfidence.uncertainty.statistics import Queue, Statistics

BYTES_PER_PASS = 1_800_000_000


def _counted(gy: Array | float, factors: tuple[Array, Array]) -> Array:
    return gy * (factors[0] + factors[1] * gy)


def _counted_more(gy: Array, more_gy: Array, factors: tuple[Array, Array]) -> Array:
    """What `more_gy` on top of `gy` adds. It may be infinite."""
    return more_gy * (factors[0] + factors[1] * (2 * gy + np.minimum(more_gy, np.float32(1e12))))


@vectorised
def _add_realisations(
    start: int, stop: int, gy: Array, factors: tuple[Array, Array], rows: Array, sums_gy: Array
) -> None:
    (linear, quadratic), unknown = factors, np.float32(UNKNOWN_GY)
    for row in range(start, stop):
        added, summed = gy[row], sums_gy[rows[row]]
        for n in range(len(added)):
            own_gy, before_gy = max(added[n], unknown - added[n]), max(summed[n], unknown - summed[n])
            after_gy = before_gy + own_gy * (linear[n] + quadratic[n] * own_gy)
            summed[n] = unknown - after_gy if min(added[n], summed[n]) < 0 else after_gy


@dataclass(frozen=True, eq=False)
class Summed:
    model_of: Callable[[int], ErrorModel]
    terms: list[Term]
    settings: AccumulationSettings

    @property
    def _couplings(self) -> int:
        """With no stated proportion, errors are summed both as wholly systematic and as wholly random."""
        return 2 if self.settings.systematic_share is None and len(self.terms) > 1 else 1

    @property
    def _systematic_proportion(self) -> float:
        proportion = self.settings.systematic_share
        return 1 if proportion is None or len(self.terms) == 1 else proportion

    @cached_property
    def _orders(self) -> list[Array]:
        orders = islice(unrelated_orders(KERNELS[self.settings.kernel]), len(self.terms))
        return [each.astype(np.uint8) for each in (np.arange(OFFSET_COUNT), *orders)]

    def _models(self, progress: Progress, stage: str) -> Iterator[tuple[int, ErrorModel]]:
        for number in range(len(self.terms)):
            progress(number / len(self.terms), stage)
            yield number, self.model_of(number)

    def statistics(self, points_in: PointsIn, count: int, progress: Progress) -> Statistics:
        """Samples take the memory, so a first pass finds the points that need any."""
        found, needs_samples = self._surveyed(points_in, count, span(progress, 0, 0.2))
        certain = np.flatnonzero(~needs_samples & (found.mean_gy > 0))
        record_central(certain, Queue.of(self.settings).thresholds_gy, found)
        sampled = np.flatnonzero(needs_samples)
        passes = math.ceil(len(sampled) * self._couplings * OFFSET_COUNT * 2 / BYTES_PER_PASS)
        for done, points in enumerate(np.array_split(sampled, passes) if passes else ()):
            own, stage = found.at(points), span(span(progress, 0.2, 1), done / passes, (done + 1) / passes)
            self._fill(gathered(points_in, points), own, stage)
            for whole, part in zip(found, own, strict=True):
                whole[..., points] = part
        return found

    def _surveyed(self, points_in: PointsIn, count: int, progress: Progress) -> tuple[Statistics, Array]:
        found, needs_samples = Statistics.zeros(count, self.settings), np.zeros(count, bool)
        found.coverage[:] = found.nominal_coverage[:] = 1

        def add(number: int, model: ErrorModel, start: int, stop: int) -> None:
            places, run = points_in(start, stop), slice(start, stop)
            balls = model.balls_at(places)
            factors = self.terms[number].factors(self.settings.scale, places.alpha_beta_gy)
            counted_gy, short = _counted(balls.nominal_gy, factors), model.shortfall_of(balls)
            found.nominal_gy[run] += counted_gy
            found.mean_gy[run] += counted_gy * (balls.radii_mm >= 0)
            is_short = (balls.nominal_coverage < 1) | short.is_partial_at_centre
            found.nominal_missing_gy[run] += _counted_more(
                balls.nominal_gy, np.where(is_short, short.nominal_gy, 0), factors
            )
            found.missing_gy[run] += _counted_more(balls.nominal_gy, short.gy, factors)
            found.nominal_coverage[run][short.is_partial_at_centre] = found.coverage[run][short.is_partial] = 0
            np.minimum(found.nominal_coverage[run], balls.nominal_coverage, out=found.nominal_coverage[run])
            survey_course(model.packed, model.pattern, balls, found.coverage[run], needs_samples[run])
            if self.settings.extremes:
                own_gy = extremes_gy(model, balls)
                own_gy[0, balls.nominal_coverage == 0] = 0
                found.extremes_gy[:, run] += _counted(own_gy, factors)

        for number, model in self._models(progress, "Mapping doses"):
            in_blocks(partial(add, number, model), count, points_per_task(self.settings))
        return found, needs_samples

    def _fill(self, places: ReferencePoints, found: Statistics, progress: Progress) -> None:
        kinds_gy = np.unique(places.alpha_beta_gy)
        top_gy = sum(_counted(term.highest_gy, term.factors(self.settings.scale, kinds_gy)) for term in self.terms)
        sums = SampleSums.of(found.mean_gy, self._couplings, float(np.max(top_gy)))
        for number, model in self._models(progress, "Summing doses"):
            self._add(number, model, places, sums, found)
        in_blocks(
            lambda start, stop: summarise(sums, start, stop, empty_samples().gy, Queue.of(self.settings), found),
            len(places),
        )

    def _add(
        self, number: int, model: ErrorModel, places: ReferencePoints, sums: SampleSums, found: Statistics
    ) -> None:
        pattern = model.pattern
        if self._systematic_proportion < 1:
            offsets = partly_shared(model.kernel, self._systematic_proportion, self._orders[number + 1])
            spares = np.roll(model.kernel.spares, 8 * int(self._orders[number + 1][0]), 0)
            pattern = Pattern.of(offsets, spares, model.voxels_per_mm)

        def add(start: int, stop: int) -> None:
            balls = model.balls_at(places[start:stop])
            factors = self.terms[number].factors(self.settings.scale, places.alpha_beta_gy[start:stop])
            order, room = self._orders[number], (empty_samples(), np.empty((2, OFFSET_COUNT), np.int16))
            add_course(model.packed, model.rule, pattern, balls, factors, order, *room, sums, found, start)

        in_blocks(add, len(places), points_per_task(self.settings))

    def _passes(self, groups: Sequence[ReferencePoints]) -> list[list[tuple[int, range]]]:
        """Each group's batches of realisations, packed into passes."""
        passes: list[list[tuple[int, range]]] = []
        free_bytes = 0
        for number, places in enumerate(groups):
            batch_bytes, batches = 4 * BATCH * self._couplings * len(places), range(REALISATIONS // BATCH)
            at_once = max(BYTES_PER_PASS // batch_bytes, 1)
            for part in (batches[start : start + at_once] for start in batches[::at_once]):
                if not passes or batch_bytes * len(part) > free_bytes:
                    passes.append([])
                    free_bytes = BYTES_PER_PASS
                passes[-1].append((number, part))
                free_bytes -= batch_bytes * len(part)
        return passes

    def realised(self, groups: Sequence[ReferencePoints], progress: Progress) -> Iterator[tuple[int, int, Array]]:
        """As `Mapped.realised`."""
        passes = self._passes(groups)
        for done, parts in enumerate(passes):
            sums_gy = [np.zeros((self._couplings, BATCH * len(part), len(groups[n])), np.float32) for n, part in parts]
            stage = span(progress, done / len(passes), (done + 1) / len(passes))
            for number, model in self._models(stage, "Drawing error fields"):
                for (group, part), summed_gy in zip(parts, sums_gy, strict=True):
                    self._add_drawn(number, model, groups[group], part, summed_gy)
            for group, _ in parts:
                for coupling, summed_gy in enumerate(sums_gy.pop(0)):
                    yield group, coupling, summed_gy

    def _add_drawn(
        self, number: int, model: ErrorModel, places: ReferencePoints, batches: range, sums_gy: Array
    ) -> None:
        factors = self.terms[number].factors(self.settings.scale, places.alpha_beta_gy)
        plain = np.arange(sums_gy.shape[1])
        rows = np.stack([plain, np.random.default_rng(number).permutation(plain)]).reshape(2, -1, BATCH)
        for done, gy in enumerate(
            realised_doses(model, self.settings, places, batches, self._systematic_proportion, number)
        ):

            def add(start: int, stop: int, gy: Array = gy, done: int = done) -> None:
                for coupling, summed_gy in enumerate(sums_gy):
                    _add_realisations(start, stop, gy, factors, rows[coupling, done], summed_gy)

            in_blocks(add, BATCH, BATCH // 4)

"""The distribution of one dose through one transform."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from doseconfidence.numerics.compute import borrowing, in_blocks
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array
from doseconfidence.uncertainty.ball import PackedDose
from doseconfidence.uncertainty.confinement import Confinement
from doseconfidence.uncertainty.extremes import extremes_gy
from doseconfidence.uncertainty.kernels import OFFSET_COUNT
from doseconfidence.uncertainty.model import Balls, ErrorModel
from doseconfidence.uncertainty.points import PointsIn, ReferencePoints
from doseconfidence.uncertainty.realisations import realised_doses
from doseconfidence.uncertainty.sampling import Pattern, Samples, empty_samples, sample_ball, survey
from doseconfidence.uncertainty.statistics import Queue, Statistics, flush, is_full, record, record_certain


def points_per_task(settings: PropagationSettings) -> int:
    """A task cannot be cancelled, and a search for extremes may take a millisecond a point."""
    return 1 << (12 if settings.extremes else 15)


@borrowing
def _fill(
    dose: PackedDose,
    rule: Confinement,
    pattern: Pattern,
    balls: Balls,
    samples: Samples,
    queue: Queue,
    found: Statistics,
    first: int,
) -> None:
    gy, coverage, slope = samples.gy, samples.coverage, samples.slope
    for n in range(len(balls.centres)):
        point, radius_mm = first + n, balls.radii_mm[n]
        if radius_mm == 0:
            found.coverage[point] = balls.nominal_coverage[n]
            record_certain(balls.nominal_gy[n], point, queue.thresholds_gy, found)
        if radius_mm <= 0:
            continue
        centre = balls.centres[n, 0], balls.centres[n, 1], balls.centres[n, 2]
        known, off_grid, irradiated = survey(dose, pattern.reach, centre, radius_mm)
        if off_grid or (known and not irradiated):
            found.coverage[point] = known
            continue
        slope[:] = 0
        found.coverage[point], is_waived = sample_ball(
            dose, rule, pattern, centre, radius_mm, balls.memberships[n], known, irradiated, slope, samples
        )
        if found.coverage[point] == 0 or not irradiated:
            continue
        if is_waived:
            found.waived[0, point] = 1
        count = OFFSET_COUNT
        if not known:
            count = 0
            for each in range(OFFSET_COUNT):
                gy[count] = gy[each]
                count += coverage[each] > 0
        record(gy, count, point, queue, found)
        if is_full(queue):
            flush(queue, found)
    flush(queue, found)


@dataclass(frozen=True, eq=False)
class Mapped:
    model: ErrorModel
    settings: PropagationSettings

    def statistics(self, points_in: PointsIn, count: int, progress: Progress) -> Statistics:
        model, found = self.model, Statistics.zeros(count, self.settings)

        def fill(start: int, stop: int) -> None:
            balls = model.balls_at(points_in(start, stop))
            found.nominal_gy[start:stop], found.nominal_coverage[start:stop] = balls.nominal_gy, balls.nominal_coverage
            _fill(
                model.packed, model.rule, model.pattern, balls, empty_samples(), Queue.of(self.settings), found, start
            )
            if self.settings.extremes:
                found.extremes_gy[:, start:stop] = extremes_gy(model, balls)
            short = model.shortfall_of(balls)
            found.nominal_missing_gy[start:stop], found.missing_gy[start:stop] = short.nominal_gy, short.gy
            found.nominal_coverage[start:stop][short.is_partial_at_centre] = 0
            found.coverage[start:stop][short.is_partial] = 0

        in_blocks(fill, count, points_per_task(self.settings), progress, "Propagating dose")
        return found

    def realised(self, groups: Sequence[ReferencePoints], progress: Progress) -> Iterator[tuple[int, int, Array]]:
        """The number of a group, that of a way to couple fractions, and some realisations of the group's doses."""
        for number, places in enumerate(groups):
            for batch in realised_doses(self.model, self.settings, places):
                progress(number / len(groups), "Drawing error fields")
                yield number, 0, batch

"""The DVH job: metrics of every structure under one dose."""

from collections.abc import Sequence
from dataclasses import dataclass

from doseconfidence.dvh.histogram import Dvh, require_overlap
from doseconfidence.dvh.metric import Measurement, Metric
from doseconfidence.dvh.naming import prescription_gy_of
from doseconfidence.progress import Progress, silent
from doseconfidence.space import Dose, Structure


@dataclass(frozen=True)
class StructureMetric:
    structure: str
    metric: Metric
    measurement: Measurement


def measure_structures(
    dose: Dose,
    structures: Sequence[Structure],
    metrics: Sequence[Metric],
    prescription_gy: float | None = None,
    progress: Progress = silent,
) -> list[StructureMetric]:
    results, uncovered_shares = [], []
    for number, structure in enumerate(structures):
        dvh, own_gy = Dvh.of(dose, structure), prescription_gy_of(structure.name, structures, prescription_gy)
        results += [StructureMetric(structure.name, metric, metric.measure(dvh, own_gy)) for metric in metrics]
        if dvh.volume_cc:
            uncovered_shares.append(dvh.uncovered_share)
        progress((number + 1) / len(structures), "Measuring structures")
    require_overlap(uncovered_shares)
    return results

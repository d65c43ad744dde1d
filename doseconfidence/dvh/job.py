"""The DVH job: curves, metrics and constraints of every structure under one dose."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from doseconfidence.dvh.completeness import reservation_about, with_reservation
from doseconfidence.dvh.constraint import Constraint, Judgement, judge
from doseconfidence.dvh.histogram import Curve, Dvh, curve_levels_gy, require_overlap
from doseconfidence.dvh.metric import Measurement, Metric
from doseconfidence.dvh.naming import prescriptions_gy_of, sole_match
from doseconfidence.findings import Code, Finding
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import DvhSettings
from doseconfidence.space import Dose, Structure


@dataclass(frozen=True)
class StructureMetric:
    structure: str
    metric: Metric
    measurement: Measurement


@dataclass(frozen=True, eq=False)
class Evaluation:
    dose: Dose
    settings: DvhSettings
    prescriptions_gy: dict[Structure, float | None]
    curves: list[Curve]
    metrics: list[StructureMetric]
    """Structure after structure, each with all metrics in the order given."""
    constraints: list[tuple[Constraint, Judgement]]
    cautions: list[Finding]
    """On the dose, and on what was assumed of it."""


def as_fractionated(dose: Dose, settings: DvhSettings) -> Dose:
    stated = dose.metadata.with_fractions(settings.fractions, settings.whole_course)
    return dose if stated == dose.metadata else replace(dose, metadata=stated)


def as_capped(structures: Sequence[Structure], settings: DvhSettings) -> list[Structure]:
    return [each.uncapped() if settings.end_caps == "none" else each for each in structures]


def bounds_assumed(measured: Iterable[tuple[str, Measurement]]) -> list[Finding]:
    """By the names of the measurements' structures."""
    names = dict.fromkeys(name for name, each in measured if each.known_value is not None)
    return [Code.UNKNOWN_DOSE_BOUNDED(structures=", ".join(names))] if names else []


def evaluate(
    dose: Dose,
    structures: Sequence[Structure],
    metrics: Sequence[Metric] = (),
    constraints: Sequence[Constraint] = (),
    settings: DvhSettings = DvhSettings(),
    progress: Progress = silent,
) -> Evaluation:
    dose, structures = as_fractionated(dose, settings), as_capped(structures, settings)
    prescriptions_gy = prescriptions_gy_of(structures, settings.prescription_gy, dose.metadata)
    curves, results, levels_gy = [], [], curve_levels_gy(dose)
    matches = {constraint: sole_match(constraint.structure, structures) for constraint in constraints}
    found = {constraint: Measurement(None, match) for constraint, match in matches.items() if isinstance(match, str)}
    for number, structure in enumerate(structures):
        dvh = Dvh.of(dose, structure)
        own_gy = prescriptions_gy[structure]
        curves.append(dvh.curve(structure, levels_gy))
        results += [StructureMetric(structure.name, metric, metric.measure(dvh, own_gy)) for metric in metrics]
        found |= {each: each.metric.measure(dvh, own_gy) for each, match in matches.items() if match is structure}
        progress((number + 1) / len(structures), "Measuring structures")
    require_overlap([bool(curve.percent[0]) for curve in curves if curve.structure.volume_cc])
    reservation = reservation_about(dose, structures, settings) if constraints else None
    judged = [(constraint, judge(constraint, found[constraint], reservation)) for constraint in constraints]
    measured = [(each.structure, each.measurement) for each in results]
    measured += [(each.structure, measurement) for each, measurement in found.items()]
    cautions = with_reservation(dose.metadata.cautions, reservation) + bounds_assumed(measured)
    if constraints and dose.metadata.is_mapped:
        cautions.append(Code.NO_DOSE_UNCERTAINTY())
    return Evaluation(dose, settings, prescriptions_gy, curves, results, judged, cautions)

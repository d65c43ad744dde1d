"""The contour-impact job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from doseconfidence.dvh import (
    Constraint,
    Curve,
    Dvh,
    Measurement,
    Metric,
    as_capped,
    as_fractionated,
    curve_levels_gy,
    is_target,
    judge,
    matching,
    prescriptions_gy_of,
    sole_match,
)
from doseconfidence.errors import InputError
from doseconfidence.impact.edits import Edit, paired_edits, sliced_like_originals
from doseconfidence.impact.verdict import ConstraintChange, Verdict, constraint_rule, relative_rule, verdict_of
from doseconfidence.progress import Progress, silent
from doseconfidence.settings import ImpactSettings
from doseconfidence.space import Dose, Structure
from doseconfidence.space.grid import require_same_frame

_MAXIMUM = Metric.parse("Max[Gy]")


class DoseSource(StrEnum):
    SAME = "the same dose"
    REPLAN = "a supplied re-plan"


@dataclass(frozen=True, eq=False)
class Impact:
    settings: ImpactSettings
    verdict: Verdict
    reason: str
    changes: list[ConstraintChange]
    absent: list[str]
    """Constrained organs that the case lacks."""
    score: int
    constraint_rule: Verdict
    relative_rule: Verdict
    edits: list[Edit]
    dose_source: DoseSource
    dose_after: Dose
    """On the plan's grid."""
    prescriptions_gy: dict[Structure, float | None]
    curves: list[tuple[Curve, Curve]] = field(default_factory=list)
    """Before and after, of each constrained structure."""


def _targets(
    structures: Sequence[Structure], constraints: Sequence[Constraint], named: Sequence[str]
) -> set[Structure]:
    if unknown := [name for name in named if not matching(name, structures)]:
        raise InputError(f"no structure is named '{unknown[0]}', so it cannot be a target")
    names = [*named, *(constraint.structure for constraint in constraints if constraint.demands_dose)]
    by_name = {structure for structure in structures if is_target(structure.name)}
    return by_name.union(*(matching(name, structures) for name in names))


def _require_alike(dose: Dose, replanned_dose: Dose | None, structures: Sequence[Structure]) -> None:
    for each in structures:
        require_same_frame(dose.grid, each.grid, f"the dose and {each.name}")
    if replanned_dose:
        require_same_frame(dose.grid, replanned_dose.grid, "the plan's dose and the re-planned one")
        if dose.delivery.is_effective != replanned_dose.delivery.is_effective:
            raise InputError("one of the two doses is physical and the other effective, so they cannot be compared")
        if bool(dose.delivery.part) != bool(replanned_dose.delivery.part):
            part = dose.delivery.part or replanned_dose.delivery.part
            raise InputError(f"only one of the two doses is that of {part}, so they cannot be compared")


def _require_overlap(dose: Dose, dose_after: Dose, structures: Sequence[Structure], edits: Sequence[Edit]) -> None:
    def is_reached(structure: Structure) -> bool:
        return bool(dose.at(structure.points_mm())[1].any())

    if not any(map(is_reached, structures)):
        raise InputError("the structures do not overlap the dose")
    if dose_after.coverage is not None and not dose_after.coverage.any():
        raise InputError("the re-planned dose does not overlap the plan's dose")
    for edit in edits:
        if edit.after.volume_cc and not is_reached(edit.after) and is_reached(edit.before):
            raise InputError(f"the edited {edit.before.name} does not overlap the dose, though the original does")


def assess_edits(
    dose: Dose,
    structures: Sequence[Structure],
    edited: Sequence[Structure],
    constraints: Sequence[Constraint],
    replanned_dose: Dose | None = None,
    settings: ImpactSettings = ImpactSettings(),
    progress: Progress = silent,
) -> Impact:
    """Judge `edited`, which replace the `structures` of the same names. The others stay as they are."""
    if not constraints:
        raise InputError("there are no constraints to judge the edit by")
    if not edited and replanned_dose is None:
        raise InputError("there is nothing to judge: give an edit, a re-planned dose, or both")
    dose, structures, edited = (
        as_fractionated(dose, settings),
        as_capped(structures, settings),
        as_capped(sliced_like_originals(structures, edited), settings),
    )
    replanned_dose = replanned_dose and as_fractionated(replanned_dose, settings)
    _require_alike(dose, replanned_dose, [*structures, *edited])
    targets = _targets(structures, constraints, settings.targets)
    edits = paired_edits(structures, edited, targets)
    if replanned_dose is None and (moved := [edit.before.name for edit in edits if edit.is_target]):
        raise InputError(f"{moved[0]} is a target, so editing it changes the plan: give the re-planned dose")

    dose_after = replanned_dose.resampled(dose.grid) if replanned_dose else dose
    _require_overlap(dose, dose_after, structures, edits)

    after_edit = {edit.before: edit.after for edit in edits}
    present = [constraint for constraint in constraints if matching(constraint.structure, structures)]
    matches = [sole_match(constraint.structure, structures) for constraint in present]
    dvhs: dict[Structure, tuple[Dvh, Dvh]] = {}
    for number, match in enumerate(matches):
        progress(number / len(matches), "Measuring structures")
        if isinstance(match, Structure) and match not in dvhs:
            before = Dvh.of(dose, match)
            unchanged = replanned_dose is None and match not in after_edit
            dvhs[match] = before, before if unchanged else Dvh.of(replanned_dose or dose, after_edit.get(match, match))

    prescriptions_gy = prescriptions_gy_of(structures, settings.prescription_gy, dose.delivery.prescription_gy)
    changes = []
    for constraint, match in zip(present, matches, strict=True):
        if isinstance(match, str):
            unjudged = judge(constraint, Measurement(None, match))
            changes.append(ConstraintChange(constraint, constraint.structure, False, unjudged, unjudged))
            continue
        judgements = (judge(constraint, constraint.metric.measure(dvh, prescriptions_gy[match])) for dvh in dvhs[match])
        changes.append(ConstraintChange(constraint, match.name, match in targets, *judgements))
    maxima_gy = [
        (None, None)
        if isinstance(match, str)
        else (_MAXIMUM.measure(dvhs[match][0]).value, _MAXIMUM.measure(dvhs[match][1]).value)
        for match in matches
        if match not in targets
    ]
    verdict, reason = verdict_of(changes)
    absent = list(dict.fromkeys(constraint.structure for constraint in constraints if constraint not in present))
    if absent:
        reason += f" Not in this case: {', '.join(absent)}."
    levels_gy = curve_levels_gy(dose, dose_after)
    curves = [
        (before.curve(each, levels_gy), after.curve(after_edit.get(each, each), levels_gy))
        for each, (before, after) in dvhs.items()
    ]
    progress(1, "Done")
    source = DoseSource.REPLAN if replanned_dose else DoseSource.SAME
    return Impact(
        settings,
        verdict,
        reason,
        changes,
        absent,
        *constraint_rule(changes),
        relative_rule(maxima_gy),
        edits,
        source,
        dose_after,
        prescriptions_gy,
        curves,
    )

"""One patient, made ready to judge any number of edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from doseconfidence.dvh import (
    Constraint,
    Dvh,
    Measurement,
    as_capped,
    as_fractionated,
    judge,
    matching,
    prescriptions_gy_of,
    sole_match,
)
from doseconfidence.dvh.naming import is_helper
from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.findings.outcomes import figures
from doseconfidence.impact.beams.lattice import occupancy, require_hounsfield
from doseconfidence.impact.edits import Edit
from doseconfidence.impact.intervals import DoseBounds, Probe, Reach, Spread, estimate_reach
from doseconfidence.impact.replanning.replanner import Estimate, Replanner
from doseconfidence.impact.verdict import ConstraintChange
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import ImpactSettings
from doseconfidence.space import Dose, Structure, Volume
from doseconfidence.space.grid import require_same_frame

_CALIBRATED_UP_TO_CC = 30.0
_NOTABLE_PROPORTION = 0.1
_MOST_UNKNOWN_PROPORTION = 0.05
"""Of an edited target."""


class DoseSource(StrEnum):
    SAME = "the same dose"
    REPLAN = "a supplied re-plan"
    ESTIMATE = "an estimate from the plan itself"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The dose after some edits."""

    source: DoseSource
    dose: Dose
    estimate: Estimate | None = None
    assumptions: tuple[Finding, ...] = ()
    followers: tuple[Edit, ...] = ()
    """PTVs that moved with the CTV in them, in the beam model's voxels."""
    obstacle: Finding | None = None
    """Why there is no such dose. `dose` is then unknown everywhere."""

    @classmethod
    def blocked(cls, source: DoseSource, plan: Dose, obstacle: Finding) -> "Outcome":
        nothing = np.zeros(plan.grid.shape, np.float32)
        return cls(source, Dose(nothing, plan.grid, nothing, plan.metadata), obstacle=obstacle)


def _targets_among(
    structures: Sequence[Structure], constraints: Sequence[Constraint], named: Sequence[str]
) -> list[Structure]:
    if unknown := [name for name in named if not matching(name, structures)]:
        raise InputError(f"no structure is named '{unknown[0]}', so it cannot be a target")
    names = [*named, *(constraint.structure for constraint in constraints if constraint.demands_dose)]
    stated = {each for name in names for each in matching(name, structures)}
    return [each for each in structures if each in stated or each.is_target]


class Review:
    """The beams are fitted at the first target edit, or by `replanner`."""

    def __init__(
        self,
        dose: Dose,
        structures: Sequence[Structure],
        constraints: Sequence[Constraint],
        settings: ImpactSettings = ImpactSettings(),
        ct: Volume | None = None,
        bounds: DoseBounds | None = None,
    ) -> None:
        if not constraints:
            raise InputError("there are no constraints to judge the edit by")
        self.dose, self.structures = as_fractionated(dose, settings), as_capped(structures, settings)
        self.settings, self.ct, self._bounds = settings, ct, bounds
        for each in self.structures:
            require_same_frame(dose.grid, each.grid, f"the dose and {each.name}")
        if not any(map(self.reaches, self.structures)):
            raise InputError("the structures do not overlap the dose")
        self.targets = _targets_among(self.structures, constraints, settings.targets)
        names = [dict(settings.matches).get(each.structure, each.structure) for each in constraints]
        for wanted, name in settings.matches:
            if wanted not in (each.structure for each in constraints) or not matching(name, self.structures):
                raise InputError(f"{wanted}={name} must name the structure of a constraint, and then one of the case")
        pairs = list(zip(constraints, names, strict=True))
        self.matches = [
            (each, sole_match(name, self.structures)) for each, name in pairs if matching(name, self.structures)
        ]
        self.absent = list(dict.fromkeys(name for name in names if not matching(name, self.structures)))
        self.prescriptions_gy = prescriptions_gy_of(
            self.structures, settings.prescription_gy, self.dose.metadata.prescription_gy
        )
        self.constrained = list(dict.fromkeys(match for _, match in self.matches if isinstance(match, Structure)))
        self.dvhs = {each: Dvh.of(self.dose, each) for each in self.constrained}
        self._replanner: Replanner | None = None

    def reaches(self, structure: Structure) -> bool:
        return bool(self.dose.at(structure.points_mm())[1].any())

    def replanner(self, progress: Progress = silent) -> Replanner:
        if self.dose.metadata.is_effective or self.dose.metadata.is_bound or self.dose.metadata.is_of_beams:
            raise InputError("only a physical dose of whole fractions can be planned again")
        if not self._replanner:
            if self.ct:
                require_hounsfield(self.ct)
            oars = dict.fromkeys([*self.constrained, *self.structures], False)
            for each in self.constrained:
                oars[each] = all(own.metric.is_of_hot_spot for own, match in self.matches if match is each)
            oars = {each: is_serial for each, is_serial in oars.items() if each not in self.targets}
            stated = [each for name in self.settings.targets for each in matching(name, self.structures)]
            covered = [each for each in self.targets if each in stated or not is_helper(each.name)]
            self._replanner = Replanner(self.dose, self.ct, covered, oars, progress)
        return self._replanner

    def outcome(self, edits: Sequence[Edit], progress: Progress = silent) -> Outcome:
        """Without a re-plan. A target edit is never judged on the unchanged dose."""
        if not any(each.is_target for each in edits):
            return Outcome(DoseSource.SAME, self.dose)
        try:
            return self._estimated(edits, progress)
        except InputError as error:
            return Outcome.blocked(DoseSource.ESTIMATE, self.dose, Code.NO_ESTIMATE(reason=str(error)))

    def _estimated(self, edits: Sequence[Edit], progress: Progress) -> Outcome:
        moved = [each for each in edits if each.is_target]
        for each in moved:
            if not (each.before.volume_cc and each.after.volume_cc):
                raise InputError(
                    f"{each.before.name} is empty {'after' if each.before.volume_cc else 'before'} the edit"
                )
            before, after = (float(np.mean(self.dose.at(own.points_mm())[1] == 0)) for own in (each.before, each.after))
            if before > _MOST_UNKNOWN_PROPORTION or after > before + 0.002:
                raise InputError(f"part of {each.before.name} lies where the plan's dose is unknown")
        replanner, edited = self.replanner(progress), {}
        lattice, changed_cc, unreached_cc = replanner.dose_voxels.lattice, 0.0, 0.0
        planned = {own for each in replanner.targets for own in (each.structure, *each.inner)}
        for each in edits:
            original = each.original
            if each.is_target and original not in planned:
                raise InputError(f"the plan does not treat {each.before.name}, or its name marks it as a helper")
            if original in replanner.partial_volumes:
                change = occupancy(each.after, lattice) - occupancy(each.comparable, lattice)
                edited[original] = (replanner.partial_volumes[original] + change).clip(0, 1)
            if each.is_target:
                added = change.clip(min=0)
                changed_cc += float(np.abs(change).sum()) * lattice.voxel_cc
                unreached_cc += float(added.sum() - replanner.dose_voxels.of_volume(added).sum()) * lattice.voxel_cc
        estimate = replanner.estimate(edited)
        assumptions = [finding for each in replanner.targets for finding in each.assumptions(edited)]
        if changed_cc > _CALIBRATED_UP_TO_CC:
            assumptions.append(Code.LARGE_EDIT(volume_cc=changed_cc))
        if unreached_cc > _NOTABLE_PROPORTION * changed_cc:
            assumptions.append(Code.ADDED_BEYOND_DOSE(volume=figures(unreached_cc)))
        if any(match in self.targets for _, match in self.matches):
            assumptions.append(Code.COVERAGE_NEEDS_REPLAN())
        shapes = [
            Edit(replanner.shape_of(each, {}), replanner.shape_of(each, edited), True, each.structure)
            for each in replanner.targets
            if each.structure.is_ptv and each.structure not in edited and each.inner.keys() & edited.keys()
        ]
        followers = tuple(each for each in shapes if not each.before.same_region_as(each.after))
        return Outcome(
            DoseSource.ESTIMATE, replanner.applied(estimate), estimate, (*assumptions, *replanner.cautions), followers
        )

    def dvh_pairs(self, edits: Sequence[Edit], outcome: Outcome) -> dict[Structure, tuple[Dvh, Dvh]]:
        """Before and after, for each constrained structure."""
        by_original, pairs = {each.original: each for each in (*edits, *outcome.followers)}, {}
        for each in self.constrained:
            edit = by_original.get(each)
            before = Dvh.of(self.dose, edit.before) if edit and edit.before is not each else self.dvhs[each]
            is_same = edit is None and outcome.dose is self.dose
            pairs[each] = before, before if is_same else Dvh.of(outcome.dose, edit.measured if edit else each)
        return pairs

    def has_bounds(self, outcome: Outcome) -> bool:
        return self._bounds is not None and outcome.source is not DoseSource.REPLAN

    def changes(
        self, edits: Sequence[Edit], outcome: Outcome, dvhs: dict[Structure, tuple[Dvh, Dvh]]
    ) -> list[ConstraintChange]:
        after_edit = {each.original: each.after for each in (*edits, *outcome.followers)}
        changes, probes = [], {}
        # A predicted plan is off by more than either interval says.
        has_spread = (outcome.estimate or self.has_bounds(outcome)) and not self.dose.metadata.predicted_by
        for constraint, match in self.matches:
            if isinstance(match, str):
                unjudged = judge(constraint, Measurement(None, match))
                changes.append(ConstraintChange(constraint, constraint.structure, False, unjudged, unjudged))
                continue
            prescription_gy = self.prescriptions_gy[match]
            before, after = (constraint.metric.measure(each, prescription_gy) for each in dvhs[match])
            if outcome.obstacle:
                after = Measurement(None, "there is no dose")
            change = ConstraintChange(
                constraint, match.name, match in self.targets, judge(constraint, before), judge(constraint, after)
            )
            if has_spread and after.value is not None:
                if match not in probes:
                    probes[match] = Probe.of(after_edit.get(match, match), outcome.dose, prescription_gy)
                reaches: list[Reach] = []
                if outcome.estimate:
                    reaches.append(estimate_reach(probes[match], constraint.metric, outcome.estimate))
                if self._bounds:
                    planned = Probe.of(match, self.dose, prescription_gy)
                    reaches.append(self._bounds.reach(constraint, before.value or 0, planned, probes[match], self.dose))
                change = replace(change, spread=Spread.of(constraint, after.value, reaches))
            changes.append(change)
        return changes

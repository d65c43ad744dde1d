"""What was measured of a transform, against the tolerances of AAPM TG-132."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.dvh import Status
from doseconfidence.findings import Code, Finding
from doseconfidence.findings.measures import Measure
from doseconfidence.registration.instruments import Continuity
from doseconfidence.space import Array, LandmarkPairs, TransformMetadata
from doseconfidence.space.certainty import ESTIMATED_CONTAINMENT
from doseconfidence.space.overlap import Overlap

LEAST_DICE = 0.8
CHECK_ADVICE = "Matching images do not prove a right mapping: check it on contours or landmarks."
_LEAST_SEEN_PROPORTION = 0.5
_MOST_MISMATCH_MM = 100.0
"""Also that of a structure which has no surface left to compare."""
_DEPENDENT = "not independent: it guided the registration"
_UNPAIRED = "the other scan has no structure of this name"


@dataclass(frozen=True)
class StructureCheck:
    name: str
    is_independent: bool
    before: Overlap | None
    after: Overlap | None
    """Both are taken where the two scans overlap. None where they cannot be; `note` then says why."""
    seen_proportion: float = 0.0
    """Of the fixed structure, what the transform leads into the moving scan."""
    note: str = ""
    mean_jacobian: float | None = None
    """In the fixed structure: the factor by which the transform changes its volume."""
    volume_ratio: float | None = None
    """Of the moving structure to the fixed one, as they are drawn."""
    box_mm: tuple[float, ...] = ()
    """Around the fixed structure: the lowest L, P and S, then the highest."""


@dataclass(frozen=True, eq=False)
class LandmarkCheck:
    pairs: LandmarkPairs
    is_independent: bool
    before_mm: Array
    after_mm: Array
    """The TREs. NaN where the mapping is unknown."""


@dataclass(frozen=True)
class ToleranceCheck:
    """One figure against its tolerance."""

    check: Measure
    subject: str
    before: float | None
    after: float | None
    tolerance: str
    status: Status
    note: str = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.check}".strip()


def failures_among(checks: Sequence[ToleranceCheck]) -> list[Finding]:
    failed = (each for each in checks if each.status is Status.VIOLATED)
    return [Code.OUT_OF_TOLERANCE(check=str(each), value=each.after or 0, tolerance=each.tolerance) for each in failed]


@dataclass(frozen=True, eq=False)
class Quality:
    tolerance_mm: float
    """The largest side of a voxel of either scan."""
    jacobian_range: tuple[float, float]
    folded_voxels: int
    unknown_proportion: float
    """Of the fixed scan, where the mapping is unknown."""
    structures: list[StructureCheck]
    unpaired: list[str]
    """Structures that only one of the scans has."""
    landmarks: LandmarkCheck | None
    round_trip_mm: tuple[float, float] | None
    """The mean and the 95th percentile of inverse consistency, with a second transform that leads back."""
    continuity: Continuity
    against_known: Sequence[ToleranceCheck] = ()

    def _checked(
        self, check: Measure, subject: str, values: Sequence[float | None], notes: list[str], can_pass: bool
    ) -> ToleranceCheck:
        """What guided, or is seen only in part, can still fail."""
        (before, after), is_dice, status = values, check is Measure.DSC, Status.NOT_EVALUATED
        if after is not None and not (after >= LEAST_DICE if is_dice else after <= self.tolerance_mm):
            status = Status.VIOLATED
        elif after is not None and can_pass:
            status = Status.MET
        tolerance = f"≥ {LEAST_DICE}" if is_dice else f"≤ {self.tolerance_mm:.2g}"
        return ToleranceCheck(check, subject, before, after, tolerance, status, "; ".join(filter(None, notes)))

    def _of_structure(self, own: StructureCheck) -> list[ToleranceCheck]:
        part = f"only {own.seen_proportion:.0%} of it lies in the view that the scans share"
        notes = [own.note or (part if own.seen_proportion < 0.99 else ""), "" if own.is_independent else _DEPENDENT]
        can_pass = own.is_independent and own.seen_proportion >= _LEAST_SEEN_PROPORTION
        dice, mean_mm, most_mm = (
            [getattr(each, name, None) for each in (own.before, own.after)]
            for name in ("dice", "mean_mm", "percentile_95_mm")
        )
        tail = "" if most_mm[1] is None else f"95% within {most_mm[1]:.1f} mm"
        return [
            self._checked(Measure.DSC, own.name, dice, notes, can_pass),
            self._checked(Measure.MDA, own.name, mean_mm, [tail, *notes], can_pass),
        ]

    def _of_landmarks(self) -> ToleranceCheck:
        check, own = Measure.TRE, self.landmarks
        if not own:
            return self._checked(check, "", [None, None], ["no landmarks were given"], False)
        known_mm = own.after_mm[~np.isnan(own.after_mm)]
        beyond = len(own.after_mm) - len(known_mm)
        notes = [
            f"{beyond} of {len(own.after_mm)} lie where the mapping is unknown" if beyond else "",
            "" if own.is_independent else _DEPENDENT,
        ]
        values = [float(own.before_mm.mean()), float(known_mm.mean()) if len(known_mm) else None]
        return self._checked(check, "", values, notes, own.is_independent and not beyond)

    @property
    def checks(self) -> list[ToleranceCheck]:
        notes = ["Jacobian determinant {:.2f} to {:.2f}".format(*self.jacobian_range)]
        if self.unknown_proportion:
            notes.append(f"the mapping is unknown in {self.unknown_proportion:.1%} of the fixed scan")
        unpaired = self._checked(Measure.DSC, ", ".join(self.unpaired), [None, None], [_UNPAIRED], False)
        mean_mm, most_mm = self.round_trip_mm or (None, None)
        trip = "it needs a registration the other way" if most_mm is None else f"95% within {most_mm:.2f} mm"
        return [
            ToleranceCheck(
                Measure.FOLDING,
                "",
                None,
                self.folded_voxels,
                "0",
                Status.VIOLATED if self.folded_voxels else Status.MET,
                "; ".join(notes),
            ),
            *(check for each in self.structures for check in self._of_structure(each)),
            *([unpaired] if self.unpaired else []),
            self._of_landmarks(),
            self._checked(Measure.CONSISTENCY, "", [None, mean_mm], [trip], True),
            *self.against_known,
        ]

    @property
    def failures(self) -> list[Finding]:
        return failures_among(self.checks)

    @property
    def mismatches_mm(self) -> dict[str, float]:
        """What failed, and how large its errors are at least: by structure, and under "" for the landmarks."""
        failed = {(each.check, each.subject) for each in self.checks if each.status is Status.VIOLATED}
        found = {
            each.name: each.after.percentile_95_mm
            for each in self.structures
            if each.after and failed & {(Measure.DSC, each.name), (Measure.MDA, each.name)}
        }
        if self.landmarks and (Measure.TRE, "") in failed:
            found[""] = float(np.nanquantile(self.landmarks.after_mm, ESTIMATED_CONTAINMENT))
        return {name: min(round(mm or np.inf, 2), _MOST_MISMATCH_MM) for name, mm in found.items()}

    def noted_in(self, metadata: TransformMetadata) -> TransformMetadata:
        """An earlier failure stays, since these checks may have been made on other contours."""
        passed, failed = (
            dict.fromkeys([*earlier, *(str(each) for each in self.checks if each.status is status)])
            for earlier, status in ((metadata.passed_checks, Status.MET), (metadata.failed_checks, Status.VIOLATED))
        )
        boxes_mm = {each.name: each.box_mm for each in self.structures if each.name in self.mismatches_mm}
        return replace(
            metadata,
            passed_checks=tuple(each for each in passed if each not in failed),
            failed_checks=tuple(failed),
            mismatches_mm=tuple(dict(sorted([*metadata.mismatches_mm, *self.mismatches_mm.items()])).items()),
            boxes_mm=tuple((dict(metadata.boxes_mm) | boxes_mm).items()),
        )

    @property
    def is_checked_on_anatomy(self) -> bool:
        """Folding and inverse consistency say nothing of whether the right tissues were matched."""
        return sum(each.status is not Status.NOT_EVALUATED for each in self.checks) > 1 + bool(self.round_trip_mm)

    @property
    def summary(self) -> str:
        counts = Counter(each.status for each in self.checks)
        counted = f"Checks: {', '.join(f'{counts[each]} {each}' for each in Status)}."
        return counted if self.is_checked_on_anatomy else f"{counted} {CHECK_ADVICE}"

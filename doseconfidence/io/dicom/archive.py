"""From a file or folder that a user names to the DICOM object that is meant, and on to its content."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom import datasets, rtdose
from doseconfidence.io.dicom.catalogue import Entry, Kind, catalogue, choose, entry_in, plans_of
from doseconfidence.io.dicom.datasets import read_dataset, word
from doseconfidence.io.dicom.reg import read_reg
from doseconfidence.io.dicom.rtstruct import read_rtstruct
from doseconfidence.io.dicom.series import read_series
from doseconfidence.io.files import FileName, reading
from doseconfidence.io.search import dicom_files_in
from doseconfidence.space import Dose, Structure, Transform, Volume


def _single(path: Path, *kinds: Kind) -> Entry:
    entry = entry_in(path)
    if entry.kind not in kinds:
        found = entry.kind or f"{word(entry.header, 'Modality')} object of another kind"
        raise InputError(f"expected {' or '.join(kinds)}, but this is a DICOM {found}")
    return entry


class Archive:
    parsing = staticmethod(datasets.parsing)

    def __init__(self) -> None:
        self._catalogues: dict[tuple[Path, bool, bool], list[Entry]] = {}

    def entries_at(self, path: Path, strict: bool = False) -> list[Entry]:
        """All under a folder, or those beside a file. Among the latter, only `strict` minds a damaged one."""
        key = folder, deep, strict = (path, True, True) if path.is_dir() else (path.parent, False, strict)
        if key not in self._catalogues:
            self._catalogues[key] = catalogue(dicom_files_in(folder, deep), strict)
        return self._catalogues[key]

    def _find(self, path: Path, kind: Kind, *preferences: Callable[[Entry], bool]) -> Entry:
        return choose(kind, self.entries_at(path), path, preferences) if path.is_dir() else _single(path, kind)

    def find_image(self, path: Path, frame: str) -> Entry:
        if path.is_dir():
            kinds = {each.kind for each in self.entries_at(path)}
            kind = Kind.DOSE if Kind.DOSE in kinds and Kind.IMAGE not in kinds else Kind.IMAGE
            return self._find(path, kind, lambda each: frame in each.frames)
        entry = _single(path, Kind.IMAGE, Kind.DOSE)
        if entry.kind is Kind.DOSE:
            return entry
        # A damaged neighbour may be one of its slices.
        series = [each for each in self.entries_at(path, strict=True) if each.kind is Kind.IMAGE]
        return next((each for each in series if each.series == entry.series), entry)

    def _named_plans(self, path: Path, plan: FileName) -> list[Entry]:
        if Path(plan).is_file():
            with reading(plan) as file, datasets.parsing():
                return [_single(file, Kind.PLAN)]
        plans = [each for each in self.entries_at(path) if each.kind is Kind.PLAN]
        named = [each for each in plans if each.label == str(plan)]
        if not (named := named or [each for each in plans if each.label.casefold() == str(plan).casefold()]):
            labels = ", ".join(f"'{each.label}'" for each in plans) or "none"
            raise InputError(f"'{plan}' is no file, and no plan's label; the plans here are: {labels}")
        return named

    def find_dose(self, path: Path, plan: FileName | None) -> Entry:
        plans = self._named_plans(path, plan) if plan else []
        doses = [each for each in self.entries_at(path) if each.kind is Kind.DOSE] if path.is_dir() else []
        is_one_plan = bool(plan) or len({each.plan_uids for each in doses}) == 1
        dose = self._find(
            path, Kind.DOSE, lambda each: bool(plans_of(each, plans)), lambda each: is_one_plan and each.is_planned_dose
        )
        if plan and not plans_of(dose, plans):
            raise InputError(f"the dose does not belong to the plan {plan}")
        return dose

    def all_doses(self, folder: Path, plan: FileName | None) -> list[Entry]:
        """Those with voxels, of one patient; whole plans first."""
        if not folder.is_dir():
            raise InputError("expected a folder of DICOM files")
        entries, plans = self.entries_at(folder), self._named_plans(folder, plan) if plan else []
        doses = [each for each in entries if each.kind is Kind.DOSE and "Rows" in each.header]
        if not (doses := [each for each in doses if not plan or plans_of(each, plans)]):
            raise InputError(f"the folder holds no RTDOSE of the plan {plan}" if plan else "the folder holds no RTDOSE")
        if len({word(each.header, "PatientID") for each in doses}) > 1:
            raise InputError("the folder holds the doses of several patients; give each a folder and a report")
        return sorted(doses, key=lambda each: not each.is_planned_dose)

    def contoured(self, folder: Path, doses: list[Entry]) -> list[Entry]:
        """The doses in the frame of some structure set, unlike that of a QA plan; all if none is."""
        frames = {frame for each in self.entries_at(folder) if each.kind is Kind.STRUCTURES for frame in each.frames}
        return [each for each in doses if each.frames <= frames] or doses

    def backdrop(self, folder: Path, frame: str, structures: Entry | None) -> Entry | None:
        """The series in `frame` that the structures were drawn on, or else the only one there."""
        found = [each for each in self.entries_at(folder) if each.kind is Kind.IMAGE and frame in each.frames]
        with datasets.parsing():
            found = [each for each in found if structures and each.series in structures.drawn_on] or found
        return found[0] if len(found) == 1 else None

    def find_plan(self, path: Path, dose: Entry, plan: FileName | None) -> Entry | None:
        if len(datasets.items(dose.header, "ReferencedRTPlanSequence")) != 1:
            return None
        found = plans_of(dose, self._named_plans(path, plan) if plan else self.entries_at(path))
        stated = [
            [each.header.get(key) for key in ("DoseReferenceSequence", "FractionGroupSequence")] for each in found
        ]
        if any(each != stated[0] for each in stated):
            raise InputError("its plan was exported more than once, and the copies differ; give one with --plan FILE")
        return found[0] if found else None

    def has_structures(self, folder: Path) -> bool:
        return any(each.kind is Kind.STRUCTURES for each in catalogue(dicom_files_in(folder, deep=False), strict=False))

    def find_structures(self, path: Path, frame: str, owners: Sequence[Entry]) -> Entry:
        return self._find(
            path,
            Kind.STRUCTURES,
            lambda each: frame in each.frames,
            lambda each: any(owner.refers_to(each) for owner in owners),
        )

    def find_registration(self, path: Path, frames: set[str]) -> Entry:
        return self._find(path, Kind.REGISTRATION, lambda each: frames <= each.frames)

    def image(self, entry: Entry, geometry_only: bool, findings: list[Finding]) -> Volume:
        if entry.kind is Kind.IMAGE:
            return read_series(entry, findings)
        grid, dataset = rtdose.stack_of(entry.header).grid, read_dataset(entry.files[0])
        if geometry_only and not dataset.get("PixelData"):
            return Volume(np.zeros(grid.shape, np.uint8), grid)
        return rtdose.read_scaled(dataset, findings)

    def dose(self, entry: Entry, plan: Entry | None, stated: dict[str, Any], findings: list[Finding]) -> Dose:
        rtdose.stack_of(entry.header)  # refuses too many voxels before any is read
        dataset = read_dataset(entry.files[0])
        with concerning("its plan"):
            planned = read_dataset(plan.files[0]) if plan else None
        return rtdose.read_rtdose(dataset, replace(rtdose.metadata_of(dataset, planned, findings), **stated), findings)

    def structures(self, entry: Entry, frame: str, owners: Sequence[Entry], findings: list[Finding]) -> list[Structure]:
        """`owners` are the dose and plan that it is to be used with."""
        referring = [each for each in owners if datasets.items(each.header, "ReferencedStructureSetSequence")]
        if referring and not any(each.refers_to(entry) for each in referring):
            findings.append(Code.OTHER_STRUCTURE_SET())
        if any(word(each.header, "PatientID") != word(entry.header, "PatientID") for each in owners):
            findings.append(Code.OTHER_PATIENT_ID())
        return read_rtstruct(read_dataset(entry.files[0]), frame, findings)

    def transform(self, entry: Entry, fixed_frame: str, moving_frame: str, findings: list[Finding]) -> Transform:
        return read_reg(read_dataset(entry.files[0]), fixed_frame, moving_frame, findings)

"""From a file or folder that a user names to the DICOM object that is meant, and on to its content."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom import datasets, rtdose
from doseconfidence.io.dicom.catalogue import Entry, Kind, catalogue, choose, entry_in, plans_of, require_undamaged
from doseconfidence.io.dicom.datasets import read_dataset, read_header, word
from doseconfidence.io.dicom.reg import read_reg
from doseconfidence.io.dicom.rtplan import as_found
from doseconfidence.io.dicom.rtstruct import read_rtstruct
from doseconfidence.io.dicom.seg import read_seg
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


def _dose_files(entry: Entry) -> list[Dataset]:
    rtdose.stack_of(list(map(read_header, entry.files)))  # refuses too many voxels before any is read
    return list(map(read_dataset, entry.files))


class Archive:
    parsing = staticmethod(datasets.parsing)

    def __init__(self) -> None:
        self._catalogues: dict[tuple[Path, bool], list[Entry]] = {}

    def entries_at(self, path: Path) -> list[Entry]:
        """All under a folder, or those beside a file."""
        key = (path, True) if path.is_dir() else (path.parent, False)
        if key not in self._catalogues:
            self._catalogues[key] = catalogue(dicom_files_in(*key))
        return self._catalogues[key]

    def _whole(self, path: Path, entry: Entry) -> Entry:
        """With the other files of its volume."""
        if not entry.stack:
            return entry
        entries, folder = self.entries_at(path), entry.files[0].parent
        # A damaged neighbour may be one of its slices.
        require_undamaged(entries, lambda each: each.kind in (None, entry.kind) and each.files[0].parent == folder)
        return next((each for each in entries if not each.fault and each.stack == entry.stack), entry)

    def _find(self, path: Path, kind: Kind, *preferences: Callable[[Entry], bool]) -> Entry:
        found = choose(kind, self.entries_at(path), path, preferences) if path.is_dir() else _single(path, kind)
        return found if found.parts else self._whole(path, found)

    def find_image(self, path: Path, frame: str) -> Entry:
        if not path.is_dir():
            return self._whole(path, _single(path, Kind.IMAGE, Kind.DOSE))
        entries = self.entries_at(path)
        kinds = {each.kind for each in entries}
        if Kind.DOSE in kinds and Kind.IMAGE not in kinds:
            return self._find(path, Kind.DOSE, lambda each: frame in each.frames, lambda each: each.is_planned_dose)
        drawn_on = {series for each in entries if each.kind is Kind.STRUCTURES for series in each.drawn_on}
        # Only a frame says that the planning CT is meant, rather than a daily or a diagnostic scan beside it.
        return self._find(
            path,
            Kind.IMAGE,
            lambda each: frame in each.frames,
            lambda each: frame in each.frames and each.series in drawn_on,
        )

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

    def find_dose(self, path: Path, plan: FileName | None, frame: str = "") -> Entry:
        plans = self._named_plans(path, plan) if plan else []
        doses = [each for each in self.entries_at(path) if each.holds_dose] if path.is_dir() else []
        is_one_plan = (
            bool(plan)
            or len({each.plan_uids for each in doses if each.plan_uids or not rtdose.derivation_of(each.header)}) == 1
        )
        dose = self._find(
            path,
            Kind.DOSE,
            lambda each: each.holds_dose,
            lambda each: bool(plans_of(each, plans)),
            lambda each: frame in each.frames,
            lambda each: is_one_plan and each.is_planned_dose,
        )
        if plan and not plans_of(dose, plans):
            raise InputError(f"the dose does not belong to the plan {plan}")
        return dose

    def all_doses(self, folder: Path, plan: FileName | None) -> list[Entry]:
        """Those with voxels, of one patient; whole plans first."""
        if not folder.is_dir():
            raise InputError("expected a folder of DICOM files")
        entries, plans = self.entries_at(folder), self._named_plans(folder, plan) if plan else []
        require_undamaged(entries, lambda each: each.kind is Kind.DOSE)
        doses = [each for each in entries if each.holds_dose and "Rows" in each.header]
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
        require_undamaged(found, lambda each: True)
        stated = [
            [each.header.get(key) for key in ("DoseReferenceSequence", "FractionGroupSequence")] for each in found
        ]
        if any(each != stated[0] for each in stated):
            raise InputError("its plan was exported more than once, and the copies differ; give one with --plan FILE")
        return found[0] if found else None

    def has_structures(self, folder: Path) -> bool:
        return any(each.kind is Kind.STRUCTURES for each in catalogue(dicom_files_in(folder, deep=False)))

    def holds_in_frame(self, folder: Path, frame: str) -> tuple[bool, bool]:
        """An image, and structures."""
        kinds = {each.kind for each in self.entries_at(folder) if frame in each.frames}
        return Kind.IMAGE in kinds, Kind.STRUCTURES in kinds

    def links(self, folder: Path, frames: set[str]) -> bool:
        return any(each.kind is Kind.REGISTRATION and frames <= each.frames for each in self.entries_at(folder))

    def find_structures(self, path: Path, frame: str, owners: Sequence[Entry]) -> Entry:
        return self._find(
            path,
            Kind.STRUCTURES,
            lambda each: frame in each.frames,
            lambda each: any(owner.refers_to(each) for owner in owners),
            lambda each: each.summary != "SEG",
        )

    def find_registration(self, path: Path, frames: set[str]) -> Entry:
        return self._find(path, Kind.REGISTRATION, lambda each: frames <= each.frames)

    def image(self, entry: Entry, geometry_only: bool, findings: list[Finding]) -> Volume:
        if entry.kind is Kind.IMAGE:
            return read_series(entry, findings)
        files = _dose_files(entry.parts[0] if entry.parts else entry)
        if geometry_only and not files[0].get("PixelData"):
            grid = rtdose.stack_of(files).grid
            return Volume(np.zeros(grid.shape, np.uint8), grid)
        return rtdose.read_scaled(files, findings)

    def dose(self, entry: Entry, plan: Entry | None, prescription_gy: float | None, findings: list[Finding]) -> Dose:
        """`prescription_gy` is for a relative dose whose plan gives none, or another."""
        with concerning("its plan"):
            planned = read_dataset(plan.files[0]) if plan else None
        parts = entry.parts or [entry]
        metadata = rtdose.metadata_of([each.header for each in parts], planned, findings)
        is_relative = word(entry.header, "DoseUnits").upper() == "RELATIVE"
        if is_relative:
            if entry.parts:
                raise InputError(
                    "the doses of its plan's beams are relative, so they cannot be summed; export them in Gy"
                )
            metadata = replace(metadata, prescription_gy=prescription_gy or metadata.prescription_gy)
        doses = [rtdose.read_rtdose(_dose_files(each), metadata, findings) for each in parts]
        findings += [Code.PARTS_SUMMED(count=len(parts))] if entry.parts else []
        dose = rtdose.summed(doses) if entry.parts else doses[0]
        return as_found(dose, planned, findings) if planned and not is_relative else dose

    def structures(self, entry: Entry, frame: str, owners: Sequence[Entry], findings: list[Finding]) -> list[Structure]:
        """`owners` are the dose and plan that it is to be used with."""
        referring = [each for each in owners if datasets.items(each.header, "ReferencedStructureSetSequence")]
        if referring and not any(each.refers_to(entry) for each in referring):
            findings.append(Code.OTHER_STRUCTURE_SET())
        if any(word(each.header, "PatientID") != word(entry.header, "PatientID") for each in owners):
            findings.append(Code.OTHER_PATIENT_ID())
        dataset = read_dataset(entry.files[0])
        return read_seg(dataset) if entry.summary == "SEG" else read_rtstruct(dataset, frame, findings)

    def transform(self, entry: Entry, fixed_frame: str, moving_frame: str, findings: list[Finding]) -> Transform:
        return read_reg(read_dataset(entry.files[0]), fixed_frame, moving_frame, findings)

"""What a folder of DICOM files holds, and which of it is meant."""

import filecmp
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pydicom import Dataset

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.dicom.datasets import frame_of, items, parsing, read_header, required, word
from doseconfidence.io.dicom.rtdose import derivation_of
from doseconfidence.io.search import is_marked_dicom


class Kind(StrEnum):
    IMAGE = "image series"
    DOSE = "RTDOSE"
    STRUCTURES = "RTSTRUCT"
    PLAN = "RTPLAN"
    REGISTRATION = "REG"


_STORAGE = "1.2.840.10008.5.1.4.1.1."
# CT, MR and PET. Screenshots and dose reports carry the same modalities.
_SLICE_CLASSES = {_STORAGE + ending for ending in ("2", "4", "128")}
_ENHANCED_CLASSES = {_STORAGE + ending for ending in ("2.1", "2.2", "4.1", "4.4", "128.1", "130")}
_MOST_LISTED = 12
# People type names and record numbers into a plan's label, in any spelling. Only these words are known to be neither.
_PLAIN_WORD = re.compile(
    r"[a-z]|\d{1,2}|(?:re)?plan|crt|imrt|vmat|arc|sbrt|srs|sib|boost|phase|ph|sum|qa|gy|fx|adapt(?:ed|ive)?|lt|rt|left|"
    r"right|brain|hn|neck|breast|lung|liver|spine|pelvis|prostate|rectum|cervix|bladder"
)


@dataclass(eq=False)
class Entry:
    """One RT object, or one series of slices."""

    kind: Kind | None
    header: Dataset
    files: list[Path] = field(default_factory=list)

    @property
    def uid(self) -> str:
        return word(self.header, "SOPInstanceUID")

    @property
    def series(self) -> str:
        return str(required(self.header, "SeriesInstanceUID"))

    @property
    def frames(self) -> set[str]:
        """The frames of reference that it lies in or links."""
        within = {
            "StructureSetROISequence": "ReferencedFrameOfReferenceUID",
            "RegistrationSequence": "FrameOfReferenceUID",
            "DeformableRegistrationSequence": "SourceFrameOfReferenceUID",
        }
        found = {frame_of(item, keyword) for name, keyword in within.items() for item in items(self.header, name)}
        return (found | {frame_of(self.header)}) - {""}

    @property
    def drawn_on(self) -> set[str]:
        """The series that a structure set refers to."""
        return {
            word(series, "SeriesInstanceUID")
            for frame in items(self.header, "ReferencedFrameOfReferenceSequence")
            for study in items(frame, "RTReferencedStudySequence")
            for series in items(study, "RTReferencedSeriesSequence")
        }

    @property
    def label(self) -> str:
        keywords = ("RTPlanLabel", "StructureSetLabel", "SeriesDescription")
        return next(filter(None, (word(self.header, keyword) for keyword in keywords)), "")

    @property
    def has_plain_label(self) -> bool:
        words = re.findall(r"\d+|[^\W\d_]+", self.label.casefold())
        is_brief = len(words) > 0 and sum(len(each) < 3 for each in words) <= 2  # more may be initials or a date
        return is_brief and all(_PLAIN_WORD.fullmatch(each) for each in words)

    @property
    def patient(self) -> str:
        return f"{word(self.header, 'PatientName').replace('^', ' ').strip()} ({word(self.header, 'PatientID')})"

    @property
    def summary(self) -> str:
        """For a report, and so without anything that could name the patient."""
        if self.kind is Kind.IMAGE:
            return f"{word(self.header, 'Modality')}, {len(self.files)} slice{'s' if self.files[1:] else ''}"
        if self.kind is Kind.DOSE:
            stated = (word(self.header, f"Dose{each}") for each in ("Type", "SummationType", "Units"))
            return ", ".join([self.kind, *filter(None, (*stated, derivation_of(self.header)))])
        return str(self.kind)

    @property
    def is_planned_dose(self) -> bool:
        """A whole plan's, as the planning system calculated it."""
        return word(self.header, "DoseSummationType") == "PLAN" and not derivation_of(self.header)

    @property
    def plan_uids(self) -> frozenset[str]:
        return frozenset(
            word(each, "ReferencedSOPInstanceUID") for each in items(self.header, "ReferencedRTPlanSequence")
        )

    def require_study(self) -> None:
        if missing := [each for each in ("StudyInstanceUID", "FrameOfReferenceUID") if not word(self.header, each)]:
            raise InputError(f"{self.files[0]}: it has no {missing[0]}, so DICOM output cannot refer to it")

    def refers_to(self, other: "Entry") -> bool:
        sequence = "ReferencedRTPlanSequence" if other.kind is Kind.PLAN else "ReferencedStructureSetSequence"
        return any(word(each, "ReferencedSOPInstanceUID") == other.uid for each in items(self.header, sequence))


def _kind_of(header: Dataset) -> Kind | None:
    storage = word(header, "SOPClassUID")
    if storage in _SLICE_CLASSES | _ENHANCED_CLASSES:
        return None if "LOCALIZER" in (header.get("ImageType") or ()) else Kind.IMAGE
    is_foreign = "SOPInstanceUID" in header and not storage.startswith(_STORAGE) and "Modality" not in header
    if is_foreign or "FileSetID" in header or "DirectoryRecordSequence" in header:
        return None
    return {kind.value: kind for kind in Kind}.get(required(header, "Modality"))


def entry_in(path: Path) -> Entry:
    header = read_header(path)
    return Entry(_kind_of(header), header, [path])


def catalogue(files: Iterable[Path], strict: bool = True) -> list[Entry]:
    """Copies of one file count once. Unless `strict`, damaged files are passed over."""
    entries: list[Entry] = []
    series: dict[str, Entry] = {}
    files_by_uid: dict[tuple[str, str], list[Path]] = {}
    for path in files:
        try:
            with concerning(path.name), parsing():
                entry = entry_in(path)
                owner = series.setdefault(entry.series, entry) if entry.kind is Kind.IMAGE else entry
        except InputError:
            if strict and is_marked_dicom(path):
                raise
            continue
        is_slice = entry.kind is Kind.IMAGE and bool(entry.uid)
        namesakes = files_by_uid.setdefault((entry.uid, word(entry.header, "ImagePositionPatient")), [])
        # An edited RT object may keep its UID, so only its bytes show a copy.
        if not any(is_slice or filecmp.cmp(path, other, shallow=False) for other in namesakes[:_MOST_LISTED]):
            namesakes.append(path)
            if owner is entry:
                entries.append(entry)
            else:
                owner.files.append(path)
    return entries


def plans_of(dose: Entry, entries: Sequence[Entry]) -> list[Entry]:
    return [each for each in entries if each.kind is Kind.PLAN and dose.refers_to(each)]


def _description(entry: Entry, entries: Sequence[Entry], folder: Path) -> str:
    labels = [f"plan '{plan.label}'" for plan in plans_of(entry, entries)]
    if entry.label and not labels:
        labels = [f"'{entry.label}'"]
    return f"{entry.files[0].relative_to(folder)} ({', '.join([entry.summary, *labels])})"


def choose(
    kind: Kind, entries: Sequence[Entry], folder: Path, preferences: Iterable[Callable[[Entry], bool]] = ()
) -> Entry:
    """The only entry of its kind, or the only one left by the `preferences` that any of them meets."""
    found = [each for each in entries if each.kind is kind]
    if not found:
        raise InputError(f"the folder holds no {kind}")
    for is_preferred in preferences:
        found = list(filter(is_preferred, found)) or found
    if len(found) == 1:
        return found[0]
    listed = [_description(each, entries, folder) for each in found[:_MOST_LISTED]]
    if len(found) > _MOST_LISTED:
        listed.append(f"and {len(found) - _MOST_LISTED} more")
    has_plans = kind is Kind.DOSE and len({plan for each in found for plan in plans_of(each, entries)}) > 1
    raise InputError(
        f"the folder holds {len(found)} candidates for the {kind}: {'; '.join(listed)}. "
        f"Give one of these files in place of the folder{', or add --plan LABEL' if has_plans else ''}"
    )

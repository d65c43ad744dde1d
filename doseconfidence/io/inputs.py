"""A job's inputs from files or folders of any format, with a record of what was read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from doseconfidence.dvh import Constraint
from doseconfidence.errors import InputError
from doseconfidence.io import constraints, landmarks, structures, transforms, volumes
from doseconfidence.io.files import FileName, reading
from doseconfidence.io.images import files_of, image_suffix
from doseconfidence.io.provenance import Source, files_sha256
from doseconfidence.io.search import dicom_files_in, is_dicom
from doseconfidence.settings import PROTOCOLS
from doseconfidence.space import CertaintyMap, Delivery, Dose, Landmarks, Structure, Transform, Volume

if TYPE_CHECKING:
    from doseconfidence.io.dicom.archive import Archive
    from doseconfidence.io.dicom.catalogue import Entry


class Inputs:
    """Each input is read under a role, such as "dose". Folders are searched once."""

    def __init__(self, archive: "Archive | None" = None) -> None:
        self.files: dict[str, list[Path]] = {}
        self.entries: dict[str, Entry] = {}
        """Of the inputs that are DICOM. One that is put here beforehand is read in place of a search."""
        self.notes: dict[str, list[str]] = {}
        self._archive = archive

    @property
    def archive(self) -> "Archive":
        from doseconfidence.io.dicom.archive import Archive

        self._archive = self._archive or Archive()
        return self._archive

    def sources(self, identify: bool = False) -> list[Source]:
        sources = []
        for role, files in self.files.items():
            entry = self.entries.get(role)
            description = entry.summary if entry else "file" if len(files) == 1 else f"{len(files)} files"
            source = Source(role, description, files_sha256(files), self.notes.get(role, []))
            if identify:
                label = f" '{entry.label}'" if entry and entry.label else ""
                source = replace(source, name=files[0].name + label, patient=entry.patient if entry else "")
            sources.append(source)
        return sources

    @contextmanager
    def _reading(self, role: str, name: FileName, read_as: Callable[[Path], "Entry"]) -> Iterator["Entry | None"]:
        """Yields the DICOM object that `read_as` finds, or None for another format."""
        self.notes[role] = []
        with reading(name) as path:
            in_dicom = bool(dicom_files_in(path)) if path.is_dir() else not image_suffix(path) and is_dicom(path)
            if in_dicom:
                with self.archive.parsing():
                    yield self._keep(role, self.entries.get(role) or read_as(path))
                return
        yield None
        self.files[role] = files_of(path)

    def _keep(self, role: str, entry: "Entry") -> "Entry":
        self.entries[role], self.files[role] = entry, entry.files
        return entry

    def image(self, name: FileName, role: str = "image", frame: str = "", geometry_only: bool = False) -> Volume:
        """Of several series in a folder, one in `frame` is preferred."""
        with self._reading(role, name, lambda path: self.archive.find_image(path, frame)) as entry:
            if entry:
                return self.archive.image(entry, geometry_only, self.notes[role])
            return volumes.read_reference(name) if geometry_only else volumes.read_volume(name)

    def dose(
        self,
        name: FileName,
        role: str = "dose",
        plan: FileName | None = None,
        prescription_gy: float | None = None,
        fractions: int | None = None,
    ) -> Dose:
        """`plan` is an RTPLAN file, or the label of one that lies with the dose. What is stated outranks the plan."""
        stated: dict[str, Any] = {"prescription_gy": prescription_gy, "fractions": fractions}
        stated = {key: value for key, value in stated.items() if value is not None}
        Delivery(**stated)
        with self._reading(role, name, lambda path: self.archive.find_dose(path, plan)) as entry:
            if entry:
                if found := self.archive.find_plan(Path(name), entry, plan):
                    self._keep(f"plan of the {role}", found)
                return self.archive.dose(entry, found, stated, self.notes[role])
            if plan:
                raise InputError(f"{name}: a plan belongs to an RTDOSE; give --prescription and --fractions instead")
            dose = volumes.read_dose(name)
            return replace(dose, delivery=replace(dose.delivery, **stated))

    def structures(self, name: FileName, role: str = "structures", frame: str = "", of: str = "") -> list[Structure]:
        """Of several sets in a folder, one in `frame` is preferred, and then the one that the dose `of` was made on."""
        if masks := Path(name).is_dir() and structures.mask_files_in(Path(name)):
            with reading(name) as path:
                if dicom_files_in(path, deep=False) and self.archive.has_structures(path):
                    raise InputError("the folder holds both masks and an RTSTRUCT; give the file, or separate them")
            self.files[role] = masks
            return structures.read_structures(name)
        owners = [self.entries[each] for each in (of, f"plan of the {of}") if each in self.entries]
        with self._reading(role, name, lambda path: self.archive.find_structures(path, frame, owners)) as entry:
            if entry:
                return self.archive.structures(entry, frame, owners, self.notes[role])
            return structures.read_structures(name)

    def mask(self, name: FileName, structure_name: str, frame: str = "") -> Structure:
        """The file's only structure, or the one of that name among several."""
        found = self.structures(name, f"edit of {structure_name}", frame)
        with reading(name):
            return structures.only_one(found, structure_name)

    def transform(
        self, name: FileName, fixed_frame: str = "", moving_frame: str = "", role: str = "transform"
    ) -> Transform:
        """The frames are those of the reference and of the dose, by which a DICOM registration is turned round."""
        frames = {fixed_frame, moving_frame} - {""}
        with self._reading(role, name, lambda path: self.archive.find_registration(path, frames)) as entry:
            if entry:
                return self.archive.transform(entry, fixed_frame, moving_frame, self.notes[role])
            return transforms.read_transform(name)

    def certainty(self, name: FileName, role: str = "radius") -> CertaintyMap:
        with self._reading(role, name, lambda path: self.archive.find_image(path, "")) as entry:
            if entry:
                return CertaintyMap(self.archive.image(entry, False, self.notes[role]))
            return volumes.read_certainty(name)

    def constraints(self, name: FileName) -> list[Constraint]:
        self.files["constraints"] = [Path(constraints.constraints_file(name))]
        if protocol := constraints.protocol_named(name):
            self.notes["constraints"] = [f"the protocol {protocol} is for {PROTOCOLS[protocol]}"]
        return constraints.read_constraints(name)

    def landmarks(self, name: FileName, role: str) -> Landmarks:
        self.files[role] = [Path(name)]
        return landmarks.read_landmarks(name)

    def dicom(self, role: str) -> "Entry":
        """An input that DICOM output can refer to."""
        if role not in self.entries:
            raise InputError(f"DICOM output takes its patient, study and frame from the {role}, which is not DICOM")
        self.entries[role].require_study()
        return self.entries[role]


def read_volume(name: FileName) -> Volume:
    return Inputs().image(name)


def read_reference(name: FileName) -> Volume:
    """An image wanted for its geometry. Its values are only a backdrop for pictures, so any will do."""
    return Inputs().image(name, geometry_only=True)


def read_dose(
    name: FileName, plan: FileName | None = None, prescription_gy: float | None = None, fractions: int | None = None
) -> Dose:
    return Inputs().dose(name, "dose", plan, prescription_gy, fractions)


def read_structures(name: FileName) -> list[Structure]:
    return Inputs().structures(name)


def read_mask(name: FileName, structure_name: str) -> Structure:
    return Inputs().mask(name, structure_name)


def read_transform(name: FileName, fixed_frame: str = "", moving_frame: str = "") -> Transform:
    return Inputs().transform(name, fixed_frame, moving_frame)

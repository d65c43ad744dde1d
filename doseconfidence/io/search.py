"""Finding DICOM files, without pydicom."""

import os
from pathlib import Path

from doseconfidence.errors import InputError

MAX_FILES = 20_000
_PREAMBLE_BYTES = 128
# Without a preamble, a file starts with an element of the meta or the identifying group.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


def is_marked_dicom(path: Path) -> bool:
    """By its preamble or its suffix. Other files may only happen to start like DICOM."""
    with path.open("rb") as stream:
        return stream.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM" or path.suffix.lower() == ".dcm"


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(4)
    return (start[:2] in _FIRST_GROUPS and start[3:] == b"\0") or is_marked_dicom(path)


def dicom_files_in(folder: Path, deep: bool = True) -> list[Path]:
    """Hidden files and folders are passed over."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if deep and not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"its folder holds more than {MAX_FILES:,} files, which is the limit; narrow it down")
    return sorted(path for path in files if path.is_file() and is_dicom(path))

"""Finding DICOM files, without pydicom."""

import os
from pathlib import Path

from doseconfidence.errors import InputError

MAX_FILES = 20_000
_PREAMBLE_BYTES = 128
# Without a preamble, a file starts with an element of the meta or the identifying group.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


def is_dicom(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(_PREAMBLE_BYTES + 4)
    is_bare = start[:2] in _FIRST_GROUPS and start[3:4] == b"\0"
    return start[_PREAMBLE_BYTES:] == b"DICM" or is_bare or path.suffix.lower() == ".dcm"


def dicom_files_in(folder: Path, deep: bool = True) -> list[Path]:
    """Hidden files and folders are passed over."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if deep and not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"its folder holds more than {MAX_FILES:,} files, which is the limit; narrow it down")
    return sorted(path for path in files if path.is_file() and is_dicom(path))

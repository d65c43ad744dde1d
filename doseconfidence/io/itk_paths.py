"""File names that ITK can open. On Windows those are only ASCII ones, so other files pass through a scratch folder."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from doseconfidence.errors import InputError
from doseconfidence.io.files import valid_text
from doseconfidence.runtime.folders import OWNER_ONLY, can_write_in, scratch_folder

_ASCII_ONLY = sys.platform == "win32"
DETACHED_SUFFIXES = (".mhd", ".nhdr")


def _suits_itk(path: Path) -> bool:
    if valid_text(str(path)) != str(path):
        raise InputError("its path is not UTF-8; rename it")
    return not _ASCII_ONLY or str(path.absolute()).isascii()


def _ascii_folder() -> AbstractContextManager[Path]:
    """The temporary folder has the user's name in it."""
    for parent in filter(None, (tempfile.gettempdir(), os.environ.get("PROGRAMDATA"))):
        if parent.isascii() and can_write_in(Path(parent)):
            return scratch_folder(Path(parent), OWNER_ONLY)
    raise InputError("neither its path nor the temporary folder's is plain ASCII, which ITK needs; move it")


def _ascii_name(path: Path) -> str:
    return path.name.encode("ascii", "replace").decode().replace("?", "_")


@contextmanager
def for_reading(path: Path, voxel_files: Sequence[Path] = ()) -> Iterator[str]:
    """`voxel_files` are those that a detached header names."""
    if all(map(_suits_itk, (path, *voxel_files))):
        yield str(path)
        return
    if any(each.parent != path.parent or not each.name.isascii() for each in voxel_files):
        raise InputError("its file of voxels must lie beside it and have a plain ASCII name; save it as .nrrd")
    with _ascii_folder() as folder:
        for each in (path, *voxel_files):
            shutil.copyfile(each, folder / _ascii_name(each))
        yield str(folder / _ascii_name(path))


@contextmanager
def for_writing(path: Path) -> Iterator[str]:
    if _suits_itk(path):
        yield str(path)
        return
    if path.suffix.lower() in DETACHED_SUFFIXES:
        raise InputError(f"{path}: a {path.suffix} file needs a plain ASCII path; write it as .nrrd")
    with _ascii_folder() as folder:
        yield str(folder / _ascii_name(path))
        shutil.copyfile(folder / _ascii_name(path), path)  # a move would bring the scratch folder's rights along


@contextmanager
def holding(content: bytes, suffix: str) -> Iterator[str]:
    with _ascii_folder() as folder:
        (path := folder / f"content{suffix}").write_bytes(content)
        yield str(path)

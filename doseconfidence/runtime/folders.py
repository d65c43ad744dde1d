"""Finding and making folders to write in.

On Windows, `tempfile` takes a refusal for a clash of names and tries two billion more, so it is not used here.
"""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

INHERITED_RIGHTS, OWNER_ONLY = 0o777, 0o700
_PREFIX, _LOCK_NAME = ".doseconfidence-", "in-use"


def _lock(file: IO[bytes]) -> None:
    """Raises `OSError` if another process holds it. On Windows, holding it open is enough."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(parent: Path) -> None:
    """The scratch folders of jobs that were killed."""
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK_NAME}"):
        with suppress(OSError):
            with lock.open("r+b") as file:
                _lock(file)
            lock.unlink()
            shutil.rmtree(lock.parent)


@contextmanager
def scratch_folder(parent: Path, mode: int = INHERITED_RIGHTS) -> Iterator[Path]:
    """On Windows, a file keeps the rights of the folder that it was made in, wherever it is moved."""
    _remove_abandoned(parent)
    (folder := parent / f"{_PREFIX}{secrets.token_hex(4)}").mkdir(mode)
    try:
        with (folder / ("new" if os.name == "posix" else _LOCK_NAME)).open("wb") as file:
            with suppress(OSError):  # where the disk has no locks, no other job takes it for abandoned
                _lock(file)
                (folder / "new").rename(folder / _LOCK_NAME)
            (folder / "files").mkdir(mode)
            yield folder / "files"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def can_write_in(folder: Path) -> bool:
    """Makes the folder if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder):
            return True
    except OSError:
        return False

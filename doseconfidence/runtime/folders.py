"""Finding and making folders to write in.

On Windows, `tempfile` takes a refusal for a clash of names and tries two billion more, so it is not used here.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

INHERITED_RIGHTS, OWNER_ONLY = 0o777, 0o700


@contextmanager
def scratch_folder(parent: Path, mode: int = INHERITED_RIGHTS) -> Iterator[Path]:
    """On Windows, a file keeps the rights of the folder that it was made in, wherever it is moved."""
    (folder := parent / f".doseconfidence-{secrets.token_hex(4)}").mkdir(mode)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def can_write_in(folder: Path) -> bool:
    """Makes the folder if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder):
            return True
    except OSError:
        return False

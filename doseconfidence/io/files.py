"""What holds for reading a file of any format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from doseconfidence.errors import InputError, concerning

FileName = str | os.PathLike[str]

MAX_BYTES = 1 << 32


def require_bytes(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"it holds {size_bytes:,} bytes; the limit is {MAX_BYTES:,}")


def valid_text(text: str) -> str:
    """Bytes that were not UTF-8 would stop every file that names them from being written."""
    return text.encode(errors="replace").decode()


@contextmanager
def reading(name: FileName) -> Iterator[Path]:
    """Whatever goes wrong inside is reported with the file's name."""
    path = Path(name)
    with concerning(path):
        if not path.exists():
            raise InputError("no such file")
        try:
            yield path
        except OSError as error:
            other = f"{error.filename} " if error.filename and Path(error.filename) != path else ""
            raise InputError(f"{other}cannot be read: {error.strerror or error}") from None
        except MemoryError:
            raise InputError("there is not enough memory to read it") from None

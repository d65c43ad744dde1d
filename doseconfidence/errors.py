"""The two ways in which a job ends without a result."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_INSTALLED_BY_US = "torch|numba|llvmlite|safetensors|openpyxl"
# In a traceback, or in the one that faulthandler prints when a truncated library crashes the process.
_FAILED_IMPORT = re.compile(
    rf"""[/\\]({_INSTALLED_BY_US})[/\\]__init__\.py", line \d+,? in <module>"""
    rf"|(?:No module named|cannot import name '\w+' from|AttributeError: module) '({_INSTALLED_BY_US})\b"
)


class InputError(ValueError):
    """The user can fix this. The message is one sentence that names the cause."""


class Cancelled(Exception):
    """Raised by a progress callback to stop its job."""


def problem_of(error: Exception) -> str:
    return "there is not enough memory for this job" if isinstance(error, MemoryError) else str(error)


def damaged_package(log: str) -> str | None:
    """The package that a traceback shows to be damaged or only partly installed."""
    found = _FAILED_IMPORT.findall(log)
    return "".join(found[-1]) if found else None


@contextmanager
def concerning(source: object) -> Iterator[None]:
    """Put the file, row or node at fault in front of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None

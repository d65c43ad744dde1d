"""The two ways in which a job ends without a result."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user can fix this. The message is one sentence that names the cause."""


class Cancelled(Exception):
    """Raised by a progress callback to stop its job."""


def problem_of(error: Exception) -> str:
    return "there is not enough memory for this job" if isinstance(error, MemoryError) else str(error)


@contextmanager
def concerning(source: object) -> Iterator[None]:
    """Put the file, row or node at fault in front of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def require_choice(setting: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"the {setting} must be one of {', '.join(choices)}, not '{value}'")

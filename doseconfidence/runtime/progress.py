"""Progress reporting. A callback cancels its job by raising `Cancelled`."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called on the job's own thread with its completion (0 to 1) and the current stage."""


def silent(completion: float, stage: str) -> None:
    """The default callback."""


def span(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a step that fills `start` to `end` of the whole job."""
    return lambda completion, stage: progress(start + (end - start) * completion, stage)

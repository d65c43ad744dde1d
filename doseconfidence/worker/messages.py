"""What the worker is sent, and what it sends back. It imports nothing heavy."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from doseconfidence.runtime.progress import Progress

Outcome_co = TypeVar("Outcome_co", covariant=True)


class Task(Protocol[Outcome_co]):
    """A job, or any other dataclass of ours that can run."""

    def run(self, progress: Progress) -> Outcome_co: ...


@dataclass(frozen=True)
class Progressed:
    completion: float
    stage: str


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Done:
    outcome: object


@dataclass(frozen=True)
class Refused:
    cause: str


@dataclass(frozen=True)
class Failed:
    log: str


Message = Progressed | Notice | Done | Refused | Failed
"""Any number of the first two come before one of the last three."""

"""Work on a scene, as a generator: it copies its inputs, yields one task, and stores what is sent back.

So the console, which runs the task itself, and a panel, which hands it to the worker, have every line in common.
"""

from collections.abc import Generator
from contextlib import closing
from typing import TypeVar, cast

from doseconfidence.runtime.progress import Progress
from doseconfidence.worker.messages import Task

Outcome = TypeVar("Outcome")
Steps = Generator[Task[object], object, Outcome]


def outcome_of(task: Task[Outcome]) -> Steps[Outcome]:
    """For `yield from`."""
    return cast(Outcome, (yield task))


def finish(steps: Steps[Outcome], outcome: object) -> Outcome:
    try:
        steps.send(outcome)
    except StopIteration as end:
        return end.value
    raise RuntimeError("steps yield only one task")


def run_here(steps: Steps[Outcome], progress: Progress) -> Outcome:
    with closing(steps):
        return finish(steps, next(steps).run(progress))

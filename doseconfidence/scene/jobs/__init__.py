"""Each job from nodes to nodes, as a generator: it copies its inputs, yields a task, and stores what is sent back.

So the console, which runs the task itself, and a panel, which hands it to the worker, share every line.
"""

from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar

from doseconfidence.progress import Progress

Outcome = TypeVar("Outcome")
Job = Generator[Any, Any, Outcome]


def finish(job: Job[Outcome], result: object) -> Outcome:
    try:
        job.send(result)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a job yields only one task")


def run_here(job: Job[Outcome], progress: Progress) -> Outcome:
    with closing(job):
        return finish(job, next(job).run(progress))

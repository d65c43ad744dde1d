"""Running a job while Slicer stays responsive."""

import logging
import queue
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import qt
import slicer

from doseconfidence.errors import InputError, problem_of
from doseconfidence.host.steps import Steps, finish
from doseconfidence.runtime.progress import Progress
from doseconfidence.worker.messages import Done, Failed, Notice, Progressed, Refused

if TYPE_CHECKING:
    from doseconfidence.worker.process import Worker

# Slicer's main thread keeps Python's lock while Qt idles, so the worker's pipes move only while we wait for them.
_TICK_MS, _WAIT_SECONDS = 5, 0.015

_idle_workers: list["Worker"] = []
"""At most one, shared by all modules, and warm: its imports and compiled loops are loaded."""


def stop_idle_worker() -> None:
    while _idle_workers:
        _idle_workers.pop().stop()


def problem_text(error: Exception) -> str:
    """For the user. What is not their fault also goes to the log in full."""
    from doseconfidence.host.panels.dependencies import repair_advice

    if advice := repair_advice(error):
        logging.info("A package cannot be imported", exc_info=error)
        return advice
    if not isinstance(error, InputError):
        logging.error("DoseConfidence failed", exc_info=error)
    return problem_of(error).strip().rpartition("\n")[2] or type(error).__name__


class Background:
    """One job at a time. Nodes are written only when its result has arrived, and never after the scene was closed."""

    def __init__(self, on_progress: Progress, on_end: Callable[[str], None]) -> None:
        """`on_end` gets the problem, which is empty after success and after `cancel`."""
        self._on_progress, self._on_end = on_progress, on_end
        self.worker: Worker | None = None
        self.notices: list[str] = []
        """What the last job had to say beside its result."""
        self._steps: Steps[Any] | None = None
        self._timer = qt.QTimer()
        self._timer.setInterval(_TICK_MS)

    @property
    def is_busy(self) -> bool:
        return self.worker is not None

    def start(self, make_steps: Callable[[], Steps[Any]], on_done: Callable[[Any], None]) -> None:
        from doseconfidence.worker.process import Worker  # not while Slicer starts

        self.notices = []
        if _idle_workers and not _idle_workers[0].is_alive:
            stop_idle_worker()
        self.worker, self._on_done = _idle_workers.pop() if _idle_workers else Worker(), on_done
        self._observer = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, lambda *_: self.cancel())
        self._timer.connect("timeout()", self._poll)
        try:
            self._steps = make_steps()
            self.worker.submit(next(self._steps))
        except Exception as error:
            self._end(problem_text(error))
        else:
            self._timer.start()

    def cancel(self) -> None:
        if self.worker:
            self.worker.stop()
            self._end("")

    def _poll(self) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while self.worker and self._steps and (left_seconds := deadline - time.monotonic()) > 0:
            try:
                message = self.worker.messages.get(timeout=left_seconds)
            except queue.Empty:
                return
            if isinstance(message, Progressed):
                self._on_progress(message.completion, message.stage)
            elif isinstance(message, Notice):
                self.notices.append(message.text)
            else:
                self._timer.stop()
                self._end(self._problem_in_finishing(self.worker, self._steps, message))

    def _problem_in_finishing(self, worker: "Worker", steps: Steps[Any], last: Done | Refused | Failed) -> str:
        try:
            if isinstance(last, Failed):
                worker.stop()
                raise RuntimeError(last.log)
            if isinstance(last, Refused):
                raise InputError(last.cause)
            self._steps = None
            self._on_done(finish(steps, last.outcome))
        except Exception as error:
            return problem_text(error)
        return ""

    def _end(self, problem: str) -> None:
        worker, steps, self.worker, self._steps = self.worker, self._steps, None, None
        if not worker:
            return
        self._timer.stop()
        self._timer.disconnect("timeout()", self._poll)
        slicer.mrmlScene.RemoveObserver(self._observer)
        if steps:
            steps.close()
        if worker.is_alive:
            stop_idle_worker()
            _idle_workers.append(worker)
        self._on_end(problem)

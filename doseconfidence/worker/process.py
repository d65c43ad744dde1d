"""The application's side of the worker process."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any, cast

from doseconfidence.worker.messages import Failed, Message, Notice, Progressed, Task

GREETING = b"DoseConfidence worker "
"""Followed by its process ID. In Slicer, `sys.executable` is only a launcher, and killing that leaves it running."""


class Worker:
    def __init__(self) -> None:
        self.messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.pid: int | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("__main__.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=1 << 20,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._exchange = threading.Thread()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, task: Task[object]) -> None:
        self._exchange = threading.Thread(target=self._converse, args=(task,), daemon=True)
        self._exchange.start()

    def _converse(self, task: Task[object]) -> None:
        from doseconfidence.worker.codec import receive, send

        try:
            while self.pid is None:
                line = self._process.stdout.readline()
                if not line:
                    raise EOFError
                if line.startswith(GREETING):
                    self.pid = int(line.removeprefix(GREETING))
            arrays = send(self._process.stdin, task)
            while isinstance(message := cast(Message, receive(self._process.stdout, arrays)[0]), Progressed | Notice):
                self.messages.put(message)
        except (EOFError, OSError):
            self._log.seek(0)
            output = self._log.read().decode(errors="replace")
            message = Failed(f"{output}\nThe background process ended early; it may have run out of memory.")
        except Exception:
            message = Failed(traceback.format_exc())
        self.messages.put(message)

    def stop(self) -> None:
        """At once, whatever it is doing."""
        if self.pid is not None and self.is_alive:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        self._process.kill()
        self._process.wait()
        if self._exchange.is_alive():
            self._exchange.join(0.5)
        if not self._exchange.is_alive():
            self._process.stdout.close()
            self._log.close()

"""The worker process. It runs one task after another, and ends the moment that its input closes."""

import faulthandler
import logging
import os
import queue
import sys
import threading
import traceback
from pathlib import Path
from typing import IO, cast


def _private_copy(descriptor: int, mode: str, replacement: int) -> IO[bytes]:
    """Libraries must not print into our pipe, and on Windows some hang on loading while stdin is being read."""
    stream = os.fdopen(os.dup(descriptor), mode)
    os.dup2(replacement, descriptor)
    return stream


def serve() -> None:
    faulthandler.enable()
    requests = _private_copy(sys.stdin.fileno(), "rb", os.open(os.devnull, os.O_RDONLY))
    replies = _private_copy(sys.stdout.fileno(), "wb", sys.stderr.fileno())
    sys.path[0] = str(Path(__file__).resolve().parents[2])  # Slicer's module paths do not reach a child
    from doseconfidence.worker.process import GREETING

    replies.write(b"\n%s%d\n" % (GREETING, os.getpid()))
    replies.flush()
    from doseconfidence.errors import InputError
    from doseconfidence.worker.codec import receive, send
    from doseconfidence.worker.messages import Done, Failed, Message, Notice, Progressed, Refused, Task

    tasks: queue.SimpleQueue[tuple[object, list[object]]] = queue.SimpleQueue()

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(replies, Notice(record.getMessage()))

    logging.getLogger("doseconfidence").addHandler(Notices(logging.WARNING))

    def listen() -> None:
        try:
            while True:
                tasks.put(receive(requests))
        except Exception:
            traceback.print_exc()
            os._exit(1)

    def reply_to(task: Task[object]) -> Message:
        def progress(completion: float, stage: str) -> None:
            send(replies, Progressed(completion, stage))

        try:
            return Done(task.run(progress))
        except InputError as error:
            return Refused(str(error))
        except Exception:
            return Failed(traceback.format_exc())

    def serve_one(task: object, arrays: list[object]) -> None:
        send(replies, reply_to(cast(Task[object], task)), arrays)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        serve_one(*tasks.get())


if __name__ == "__main__":
    serve()

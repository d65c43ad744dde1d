"""The entry point: bad input is one line on stderr and exit status 2."""

import gc
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr

from doseconfidence.cli.arguments import parser
from doseconfidence.errors import InputError, damaged_package, problem_of
from doseconfidence.progress import silent

_STDERR = 2
_MODULES = {
    "demo": "demo",
    **dict.fromkeys(("register", "check"), "registration"),
    **dict.fromkeys(("certainty", "propagate", "accumulate"), "uncertainty"),
    **dict.fromkeys(("dvh", "report"), "evaluation"),
    **dict.fromkeys(("impact", "impact-map", "predict"), "impact"),
    "train": "training",
}
"""Where each command's `run_` function is."""


@contextmanager
def _without_itk_chatter() -> Iterator[None]:
    """ITK's readers print their own complaints from C++, ahead of our one line. Python's stderr is kept."""
    with os.fdopen(os.dup(_STDERR), "w", buffering=1, errors="replace") as kept, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            with redirect_stderr(kept):
                yield
        finally:
            os.dup2(kept.fileno(), _STDERR)


def _show_progress(share_done: float, stage: str) -> None:
    # The cursor returns to the start of the line, where whatever is printed next replaces this.
    line = f"{share_done:4.0%} {stage}" if share_done < 1 else ""
    print(f"\x1b[K{line}\r", end="", file=sys.stderr, flush=True)


def run(arguments: Sequence[str] | None = None) -> int:
    progress = _show_progress if sys.stderr.isatty() else silent
    try:
        options = parser().parse_args(arguments)
        # Only now, so that --help answers at once and each command loads only what it needs.
        commands = importlib.import_module(f"doseconfidence.cli.{_MODULES[options.command]}")
        getattr(commands, f"run_{options.command.replace('-', '_')}")(options, progress)
    except Exception as error:
        progress(1, "")
        if package := damaged_package(traceback.format_exc()):
            remedy = f"python -m pip install --ignore-installed {package}"
            print(f"error: {package} is damaged or only partly installed; repair it with: {remedy}", file=sys.stderr)
            return 1
        if not isinstance(error, InputError | OSError | MemoryError):
            raise
        print("error:", *problem_of(error).splitlines(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a terminated job removes its scratch folder too
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # as our files are, whatever the locale
    # Importing torch and numba makes a million objects; collecting among them, and again at exit, took a second.
    gc.set_threshold(100_000)
    with _without_itk_chatter():
        status = run()
    gc.freeze()
    return status

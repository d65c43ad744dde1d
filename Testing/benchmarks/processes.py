"""Whole processes, ours and the peer's, timed from start to exit."""

import re
import subprocess
import sys
import time
from pathlib import Path

from support import ROOT

PEER_PYTHON = ROOT / ".venv/peers/bin/python"


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _process_seconds(*arguments, environment=None):
    return seconds(lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True, env=environment))


def ours(*arguments, environment=None):
    return _process_seconds(sys.executable, "-m", "doseconfidence", *arguments, environment=environment)


def peak_gb(status):
    """From /proc/PID/status. Linux's VmHWM starts anew with a program, unlike the peak in its resource usage."""
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9


def ours_with_peak_gb(*arguments):
    code = "from doseconfidence.cli.main import main; assert not main()"
    code += "; print(open('/proc/self/status').read())"
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True)
    return time.perf_counter() - start, peak_gb(printed)


def peer(name, *arguments):
    return _process_seconds(PEER_PYTHON, Path(__file__).with_name("peers.py"), name, *arguments)

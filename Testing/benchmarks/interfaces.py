"""Every feature through every interface, on a small and a large case, with peak memory; and first use."""

import contextlib
import gc
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.processes import ours, ours_with_peak_gb, peak_gb, seconds

FEATURES = os.environ.get("FEATURES", ",".join(workload.COMMANDS)).split(",")
WARM_INTERFACES = ("call", "Logic", "panel", "files")


def _as_commands_in_this_process():
    """The call with its reading and writing: a command, less the start of its process."""
    from doseconfidence.cli.main import run

    def command(line):
        with contextlib.redirect_stdout(io.StringIO()):
            assert not run(line.split())

    return {name: lambda line=line: command(line) for name, line in workload.COMMANDS.items() if line}


def _measured(work, ticks):
    """Memory is how far the peaks of this process and its worker rise, since earlier results stay in the scene."""
    shutil.rmtree("out", ignore_errors=True)
    gc.collect()
    processes = [os.getpid(), *Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]

    def peaks_gb():
        return sum(peak_gb(Path(f"/proc/{each}/status").read_text()) for each in processes)

    for each in processes:
        Path(f"/proc/{each}/clear_refs").write_text("5")  # the peak starts anew
    before_gb, ticks[:] = peaks_gb(), [time.perf_counter()]
    taken_s = seconds(work)
    return {"s": taken_s, "pause": np.diff([*ticks, time.perf_counter()]).max(), "gb": peaks_gb() - before_gb}


def _in_one_process(interface, folder):
    """The small case runs twice, so that imports and compiled loops are loaded."""
    ticks, figures, arguments = [], {}, []
    if interface in ("Logic", "panel"):
        import host

        arguments, clock = [host.Application(folder)], sys.modules["qt"].QTimer()
        clock.connect("timeout()", lambda: ticks.append(time.perf_counter()))
        clock.start(20)
    makers = workload.as_calls, workload.as_logic_calls, workload.as_clicks, _as_commands_in_this_process
    for size in ("small", *workload.SHAPES):
        with contextlib.chdir(Path(folder, size)):
            features = makers[WARM_INTERFACES.index(interface)](*arguments)
            figures[size] = {name: _measured(features[name], ticks) for name in FEATURES if name in features}
    for app in arguments:
        app.close()
    print(json.dumps(figures))


def _commands(folder):
    figures = {}
    for size in workload.SHAPES:
        with contextlib.chdir(Path(folder, size)):
            for name in filter(workload.COMMANDS.get, FEATURES):
                shutil.rmtree("out", ignore_errors=True)
                taken_s, gb = ours_with_peak_gb(*workload.COMMANDS[name].split())
                figures.setdefault(size, {})[name] = {"s": taken_s, "gb": gb}
    return figures


def all_figures():
    with tempfile.TemporaryDirectory() as folder:
        workload.write_cases(folder)
        figures = {}
        for interface in WARM_INTERFACES:
            printed = subprocess.check_output([sys.executable, "-m", __name__, interface, folder])
            figures[interface] = json.loads(printed.splitlines()[-1])
        figures["command"] = _commands(folder)
    for size, shape in workload.SHAPES.items():
        print(f"\n{np.prod(shape):,} voxels: seconds (GB)\n\n| Feature | {' | '.join(figures)} | Longest pause |")
        for name in FEATURES:
            found = {interface: own[size].get(name) for interface, own in figures.items()}
            cells = ["{s:.1f} ({gb:.1f})".format(**each) if each else "" for each in found.values()]
            pause = f"{found['panel']['pause']:.1f}" if found["panel"] else ""
            print(f"| {name} | {' | '.join(cells)} | {pause} |")


def first_use():
    """Each command on the small case as after a new installation, when it compiles all of its loops."""
    with tempfile.TemporaryDirectory() as folder:
        workload.write_cases(folder, ["small"])
        with contextlib.chdir(Path(folder, "small")):
            for name in filter(workload.COMMANDS.get, FEATURES):
                shutil.rmtree("out", ignore_errors=True)
                cold = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, name))}
                print(f"{name}: {ours(*workload.COMMANDS[name].split(), environment=cold):.0f} s", flush=True)


if __name__ == "__main__":
    _in_one_process(*sys.argv[1:])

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
from support import ROOT

from benchmarks import workload
from benchmarks.processes import ours, ours_with_peak_gb, peak_gb, seconds


def _as_commands_in_this_process():
    """The call with its reading and writing: a command, less the start of its process."""
    from doseconfidence.cli.main import run

    def command(line):
        with contextlib.redirect_stdout(io.StringIO()):
            assert not run(line.split())

    return {name: lambda line=line: command(line) for name, line in workload.COMMANDS.items() if line}


WARM_INTERFACES = {
    "call": workload.as_calls,
    "Logic": workload.as_logic_calls,
    "panel": workload.as_clicks,
    "call with files": _as_commands_in_this_process,
}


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
    return {"s": taken_s, "pause": np.diff([*ticks, time.perf_counter()]).max(), "gb": max(peaks_gb() - before_gb, 0)}


def _best(measure_all):
    """For each size and feature, the faster of two runs. Sizes alternate, so that no patient stays prepared."""
    best = {size: {} for size in workload.SHAPES}
    for size in [*reversed(workload.SHAPES)] * 2:
        with contextlib.chdir(size):
            for name, found in measure_all().items():
                best[size][name] = min(found, best[size].get(name, found), key=lambda each: each["s"])
    return best


def _in_one_process(interface):
    ticks, arguments = [], []
    if interface in ("Logic", "panel"):
        import slicer_host

        arguments, clock = [slicer_host.Application(Path.cwd())], sys.modules["qt"].QTimer()
        clock.connect("timeout()", lambda: ticks.append(time.perf_counter()))
        clock.start(20)

    def measure_all():
        features = WARM_INTERFACES[interface](*arguments)
        return {name: _measured(features[name], ticks) for name in workload.COMMANDS if name in features}

    with contextlib.chdir("small"):
        measure_all()  # loads the imports and the compiled loops
    print(json.dumps(_best(measure_all)))
    for app in arguments:
        app.close()


def _command_lines():
    for name, line in workload.COMMANDS.items():
        if line:
            shutil.rmtree("out", ignore_errors=True)
            yield name, line.split()


def _as_processes():
    return {name: dict(zip(("s", "gb"), ours_with_peak_gb(*line), strict=True)) for name, line in _command_lines()}


def all_figures():
    figures, environment = {}, os.environ | {"PYTHONPATH": str(ROOT / "Testing")}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        workload.write_cases()
        for interface in WARM_INTERFACES:
            printed = subprocess.check_output([sys.executable, "-m", __name__, interface], env=environment)
            figures[interface] = json.loads(printed.splitlines()[-1])
        figures["command"] = _best(_as_processes)
    for size, shape in workload.SHAPES.items():
        print(f"\n{np.prod(shape):,} voxels: seconds (GB)\n\n| Feature | {' | '.join(figures)} | Longest pause |")
        for name in workload.COMMANDS:
            found = {interface: own[size].get(name) for interface, own in figures.items()}
            cells = ["{s:.1f} ({gb:.1f})".format(**each) if each else "" for each in found.values()]
            pause = f"{found['panel']['pause']:.1f}" if found["panel"] else ""
            print(f"| {name} | {' | '.join(cells)} | {pause} |")


def first_use():
    """Each command on the small case as after a new installation, when it compiles all of its loops."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        workload.write_cases(["small"])
        os.chdir("small")
        for name, line in _command_lines():
            cold = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, name))}
            print(f"{name}: {ours(*line, environment=cold):.0f} s", flush=True)


if __name__ == "__main__":
    _in_one_process(sys.argv[1])

"""Whole processes, ours and the peer's, timed from start to exit."""

import re
import subprocess
import sys
import time

from support import ROOT

PEER_PYTHON = ROOT / ".venv/peers/bin/python"
# An affine and then a deformable registration, both by local correlation, and the same two outputs as ours.
GREEDY = """
import sys
from picsl_greedy import Greedy3D
fixed, moving, folder = sys.argv[1:]
common = f"-V 0 -float -m NCC 2x2x2 -i {fixed} {moving}"
Greedy3D().execute(f"{common} -a -dof 12 -ia-identity -n 100x50x0 -o {folder}/affine.mat")
Greedy3D().execute(f"{common} -it {folder}/affine.mat -n 100x100x50x10 -o {folder}/warp.nrrd")
chain = f"-r {folder}/warp.nrrd {folder}/affine.mat"
Greedy3D().execute(f"-V 0 -float -rf {fixed} -rm {moving} {folder}/warped.nrrd -rc {folder}/transform.nrrd {chain}")
"""


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _process_seconds(*arguments, environment=None):
    return seconds(lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True, env=environment))


def ours(*arguments, environment=None):
    return _process_seconds(sys.executable, "-m", "doseconfidence", *arguments, environment=environment)


def ours_with_peak_gb(*arguments):
    """Linux's VmHWM starts anew with the program, unlike the peak in its resource usage."""
    code = "import sys; from doseconfidence.cli.main import run; assert not run(sys.argv[1:])"
    code += "; print(open('/proc/self/status').read())"
    start, printed = (
        time.perf_counter(),
        subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], text=True),
    )
    return time.perf_counter() - start, int(re.search(r"VmHWM:\s*(\d+)", printed)[1]) * 1024 / 1e9


def greedy(fixed, moving, folder):
    return _process_seconds(PEER_PYTHON, "-c", GREEDY, fixed, moving, folder)


def preset(name):
    return lambda fixed, moving, folder: ours("register", fixed, moving, "-o", folder, "--preset", name)


REGISTRARS = {"fast": preset("fast"), "default": preset("default"), "greedy": greedy}
"""Each writes transform.nrrd into the folder, and returns its seconds."""

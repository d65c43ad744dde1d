"""Install the archive into a scratch folder of a real Slicer, and run the tests in it: `make test-slicer`."""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_MOST_SECONDS = 3600


def slicer_runs(script, options, environment, *more):
    """With settings of its own, so that the user's stay as they are."""
    command = [options.slicer, "--no-splash", "--disable-settings", "--ignore-slicerrc"]
    script = ["--python-script", HERE / script]
    return subprocess.run([*command, *more, *script], env=environment, timeout=_MOST_SECONDS).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slicer")
    parser.add_argument("--pytest", type=Path, required=True, help="a folder that holds only pytest and what it needs")
    parser.add_argument("--only", default="")
    parser.add_argument("--modules", nargs="*", default=[], help="the module folders of other extensions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="Zoë ") as scratch:
        archive = runpy.run_path(str(ROOT / "tools/package.py"))["write_archives"](Path(scratch))[1]
        environment = os.environ | {
            "TEST_SCRATCH": scratch,
            "TEST_ARCHIVE": archive,
            "TEST_ONLY": options.only,
            "TEST_PATH": os.pathsep.join(map(str, (options.pytest.resolve(), HERE, HERE.parent))),
        }
        modules, passed = Path(scratch, "modules.txt"), Path(scratch, "passed")
        if slicer_runs("install.py", options, environment) or not modules.exists():
            return "The Extension Manager did not install the archive."
        paths = modules.read_text(encoding="utf-8").splitlines()
        status = slicer_runs("session.py", options, environment, "--additional-module-paths", *paths, *options.modules)
        if not passed.exists():
            return "The tests failed."
        return status and f"The tests passed, but Slicer ended with the status {status}."


if __name__ == "__main__":
    sys.exit(main())

"""The figures in docs/dvh.md."""

import subprocess
import sys
import tempfile

import numpy as np
from commissioning import DICOM, breast_errors_percent, nelms_errors_percent, prostate_agreement
from slicer_host import Application
from support import ROOT

# It needs numpy 1 and pydicom 2, so it has an environment of its own.
PEER_PYTHON = ROOT / ".venv/dvh-peer/bin/python"
_TIMED = """
import sys, time
{imports}
def work(dose_file, structures_file):
{work}
for _ in range(2):
    cpu, wall = time.process_time(), time.perf_counter()
    work(*sys.argv[1:])
    print(time.process_time() - cpu, time.perf_counter() - wall)
"""
OURS = _TIMED.format(
    imports="import pydicom; from doseconfidence import dvh, io",
    work="    dvh.evaluate(io.read_dose(dose_file), io.read_structures(structures_file))",
)
DICOMPYLER = _TIMED.format(
    imports="import pydicom; from dicompylercore import dvhcalc",
    work="""    dose, structures = pydicom.dcmread(dose_file), pydicom.dcmread(structures_file)
    for roi in structures.StructureSetROISequence:
        dvhcalc.get_dvh(structures, dose, roi.ROINumber)""",
)


def accuracy():
    names, errors = zip(*nelms_errors_percent(), strict=True)
    errors = np.abs(errors)
    print(f"Nelms, {len(names)} cases: worst mean dose {errors[:, 0].max():.2f}%;", end=" ")
    print(
        f"{(errors[:, 1:] > 3).sum()} of {errors[:, 1:].size} values off by over 3%, worst {errors[:, 1:].max():.1f}%"
    )
    for name, row in zip(names, errors, strict=True):
        if row.max() > 3:
            print(f"  {name}: D95, D5, D0.03cc off by {row[1:].round(1)}%")
    for rule, capped in (("half-slice", True), ("none", False)):
        for name, (cc, volume, mean) in breast_errors_percent(capped).items():
            print(f"breast, end caps {rule}, {name} ({cc:g} cc): volume {volume:+.2f}%, mean dose {mean:+.2f}%")
    with tempfile.TemporaryDirectory() as folder:
        agreement = prostate_agreement(Application(folder))
    for name, agrees in (agreement | {"all": np.concatenate(list(agreement.values()))}).items():
        print(f"prostate, {name}: {agrees.mean():.2%} of {len(agrees)} points agree with Eclipse")


def speed():
    """From the two files to every curve, after the imports. The first call of a process also loads compiled code."""
    files = DICOM / "breast/rtdose.dcm", DICOM / "breast/rtss.dcm"
    for name, python, script in (("ours", sys.executable, OURS), ("dicompyler-core", PEER_PYTHON, DICOMPYLER)):
        printed = [subprocess.check_output([python, "-c", script, *files], text=True).split() for _ in range(3)]
        first_cpu, first_wall, cpu, wall = np.array(printed, float).min(0)
        print(f"breast, {name}: first {first_cpu:.2f} CPU-s ({first_wall:.2f} s), then {cpu:.2f} CPU-s ({wall:.2f} s)")


def all_figures():
    accuracy()
    speed()

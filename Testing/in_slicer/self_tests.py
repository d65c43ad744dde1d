"""Run by the real application, through --python-script."""

import traceback

import slicer

try:
    for name in ("QueryPhiRegistration", "DoseUncertainty", "ContourImpact"):
        slicer.util.selectModule(name)
        slicer.selfTests[name]()
        print(f"{name} passed", flush=True)
except Exception:
    traceback.print_exc()
    slicer.util.exit(1)
else:
    slicer.util.exit(0)

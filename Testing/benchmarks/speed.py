"""Each job through each interface, on a small and a large case; and the hot kernel beside torch's."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from host import Application

from benchmarks.processes import ours, seconds
from doseconfidence import io
from doseconfidence.dvh import Metric, evaluate
from doseconfidence.impact import assess_edits
from doseconfidence.phantom import pelvic_case
from doseconfidence.registration import register
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.space import CertaintyMap
from doseconfidence.uncertainty import PropagationSettings, propagate


def best_seconds(work):
    return min(seconds(work) for _ in range(2))


def _panel_timing(app, name, choices):
    """From the click to the shown result, in a warm worker; and the longest that the interface then stood still."""
    panel, ticks, clock = app.open(name), [], sys.modules["qt"].QTimer()
    parameters = panel.logic.getParameterNode()
    for key in choices.keys() & parameters.allParameters.keys():
        parameters.setValue(key, choices[key])
    app.click(panel)
    clock.connect("timeout()", lambda: ticks.append(time.perf_counter()))
    clock.start(20)
    ticks.append(time.perf_counter())
    total = seconds(lambda: app.click(panel))
    clock.stop()
    assert not panel.ui.statusLabel.text, panel.ui.statusLabel.text
    return f"{total:.2f} s (longest pause {np.diff([*ticks, time.perf_counter()]).max():.2f} s)"


def start_up():
    """What loading the three modules adds to a process that has Slicer's own parts, and how soon Cancel acts."""
    code = (
        "import host, time; t = time.perf_counter(); host.load_modules(host.CHECKOUT); print(time.perf_counter() - t)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL)) for _ in range(5)]
    print(f"loading the modules: {1000 * np.median(times):.0f} ms")
    with tempfile.TemporaryDirectory() as folder:
        app = Application(folder)
        app.logic("DoseUncertainty").load_phantom()
        panel = app.open("QueryPhiRegistration")
        panel.ui.applyButton.click()
        app.wait_until(lambda: panel.ui.progressBar.value > 50)
        print(f"cancel: {seconds(panel.ui.cancelButton.click):.2f} s")
        app.close()


def _phantom_interfaces(voxel_mm):
    case, app, here = pelvic_case(voxel_mm), Application(Path.cwd()), Path.cwd()
    fixed, grid = case.planning_ct, case.planning_ct.grid
    io.write_volume("fixed.nrrd", fixed)
    io.write_volume("moving.nrrd", case.daily_ct)
    io.write_dose("dose.nrrd", case.dose)
    io.write_structures("s.seg.nrrd", case.structures, grid)
    io.write_structures("e.seg.nrrd", [case.edited_rectum], grid)
    io.write_constraints("c.csv", case.constraints)
    fixed_node, moving, dose = (app.load_volume(here / f"{name}.nrrd") for name in ("fixed", "moving", "dose"))
    structures, edited = (app.load_segmentation(here / f"{name}.seg.nrrd") for name in "se")
    registered = app.logic("QueryPhiRegistration").register(fixed_node, moving)
    field, settings = registered.result.field, PropagationSettings(thresholds_gy=(70,))
    common = "--dose dose.nrrd --structures s.seg.nrrd"
    jobs = {
        "register": (
            lambda: register(fixed, case.daily_ct),
            lambda: app.logic("QueryPhiRegistration").register(fixed_node, moving),
            "fixed.nrrd moving.nrrd -o r",
        ),
        "propagate": (
            lambda: propagate(case.dose, grid, CertaintyMap(3), field, case.structures, case.constraints, settings),
            lambda: app.logic("DoseUncertainty").propagate(
                dose, fixed_node, 3, registered.transform, structures, case.constraints, thresholds_gy=[70]
            ),
            f"{common} --constraints c.csv --reference fixed.nrrd --transform r/transform.nrrd --radius 3 "
            "--threshold 70 -o p",
        ),
        "impact": (
            lambda: assess_edits(case.dose, case.structures, [case.edited_rectum], case.constraints),
            lambda: app.logic("ContourImpact").assess(dose, structures, case.constraints, edited),
            f"{common} --constraints c.csv --edited-structures e.seg.nrrd -o i",
        ),
        "dvh": (
            lambda: evaluate(case.dose, case.structures, [Metric.parse("D95%[Gy]")]),
            None,
            f"{common} --metric D95%[Gy]",
        ),
    }
    panels = {"register": "QueryPhiRegistration", "propagate": "DoseUncertainty", "impact": "ContourImpact"}
    limits = app.logic("ContourImpact").load_constraints("c.csv")
    choices = {"fixed": fixed_node, "moving": moving, "reference": fixed_node, "transform": registered.transform}
    choices |= {"dose": dose, "structures": structures, "edited": edited, "constraints": limits, "thresholds": "70"}
    for job, (call, logic, options) in jobs.items():
        panel_text = _panel_timing(app, panels[job], choices) if job in panels else "none"
        logic_text = f"{best_seconds(logic):.2f} s" if logic else "none"
        command_seconds = min(ours(job, *options.split()) for _ in range(2))
        call_seconds = best_seconds(call)
        print(f"{grid.voxel_count:,} voxels, {job}:", end=" ")
        print(f"call {call_seconds:.2f} s, Logic {logic_text}, panel {panel_text}, command {command_seconds:.2f} s")
    app.close()


def interfaces():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        cold = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder) / "cache")}
        print(f"demo: first use {ours('demo', environment=cold):.1f} s, then {ours('demo', environment=cold):.1f} s")
        for voxel_mm in (2.0, 0.9):
            _phantom_interfaces(voxel_mm)


def kernels():
    """Five squarings of a 64-cubed field, forward and backward."""
    velocity = torch.nn.functional.pad(torch.randn(64, 64, 64, 3), (0, 1)).requires_grad_()
    identity = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, 64)] * 3, indexing="ij")[::-1], 3)[None]

    def by_torch():
        field = velocity[..., :3].permute(3, 0, 1, 2)[None].contiguous() / 32
        for _ in range(5):
            where = identity + field.permute(0, 2, 3, 4, 1) * (2 / 63)
            field = field + torch.nn.functional.grid_sample(field, where, padding_mode="border", align_corners=True)
        field.sum().backward()

    torch_seconds = best_seconds(by_torch)
    torch.set_num_threads(1)
    our_seconds = best_seconds(lambda: exponential(velocity, 5).sum().backward())
    print(f"squarings: ours {our_seconds:.3f} s, torch {torch_seconds:.3f} s")

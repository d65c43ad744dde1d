"""Loading the modules, cancelling a job, and the hot kernel beside torch's."""

import subprocess
import sys
import tempfile

import numpy as np
import torch
from slicer_host import Application

from benchmarks.processes import seconds
from doseconfidence.registration.kernels.exponential import exponential


def best_seconds(work):
    return min(seconds(work) for _ in range(2))


def start_up():
    """What loading the three modules adds to a process that has Slicer's own parts, and how soon Cancel acts."""
    code = "from slicer_host import *; import timeit; print(timeit.timeit(lambda: load_modules(CHECKOUT), number=1))"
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

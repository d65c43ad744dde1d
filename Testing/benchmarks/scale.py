"""Propagation beside a script that resamples, a sum of 35 fractions, and memory."""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from known_deformation import random_field
from support import DATA

from benchmarks.processes import ours, ours_with_peak_gb, seconds
from doseconfidence import io
from doseconfidence.space import CertaintyMap, Dose
from doseconfidence.uncertainty import PropagationSettings, propagate

PATIENT = DATA / "openkbp/validation/pt_202"


def _resampling_baseline(dose_file, reference_file):
    """What a script would do: 100 shifted resamplings, then numpy's statistics."""
    dose, reference = sitk.ReadImage(dose_file), sitk.ReadImage(reference_file)
    shifts = [sitk.TranslationTransform(3, each) for each in np.random.default_rng(0).normal(0, 1.3, (100, 3)).tolist()]
    stack = np.stack([sitk.GetArrayFromImage(sitk.Resample(dose, reference, shift)) for shift in shifts])
    return stack.mean(0), stack.std(0), np.quantile(stack, (0.05, 0.95), axis=0), (stack >= 70).mean(0)


def _write_reference(shape, around):
    """With this many voxels in the box `around`."""
    step = around.size / shape[::-1]
    grid = around.window((step - 1) / 2, shape, step)
    io.write_volume("reference.nrrd", io.read_volume(PATIENT / "ct.nrrd").resampled(grid))
    return grid


def _both_clocks(work):
    start = time.process_time()
    return seconds(work), time.process_time() - start


def _beside_the_baseline(name, dose, around):
    grid, settings = _write_reference((128, 160, 160), around), PropagationSettings(thresholds_gy=(70,))
    io.write_dose("dose.nrrd", dose)
    call = min(_both_clocks(lambda: propagate(dose, grid, CertaintyMap(3), settings=settings)) for _ in range(3))
    line = "propagate --dose dose.nrrd --reference reference.nrrd --radius 3 --threshold 70 -o p"
    command = min(ours(*line.split()) for _ in range(3))
    baseline = _both_clocks(lambda: _resampling_baseline("dose.nrrd", "reference.nrrd"))
    print(f"{name}: call {call[0]:.2f} s ({call[1]:.2f} CPU-s), command {command:.2f} s,", end=" ")
    print(f"baseline {baseline[0]:.1f} s ({baseline[1]:.1f} CPU-s)")


def _sums(dose):
    grid, rows = _write_reference((128, 160, 160), dose.grid), ["dose,transform,radius"]
    field = random_field(sitk.ReadImage("reference.nrrd"), dose.resampled(grid).gy > 0, 0, rms_mm=3)
    for number in range(35):
        io.write_dose(f"dose{number}.nrrd", replace(dose, gy=dose.gy * (1 + number / 1000) / 35))
        moved = sitk.GetImageFromArray(sitk.GetArrayFromImage(field) * np.cos(number), isVector=True)
        moved.CopyInformation(field)
        sitk.WriteImage(moved, f"field{number}.nrrd")
        rows.append(f"dose{number}.nrrd,field{number}.nrrd,3")
    Path("limits.csv").write_text("structure,metric,relation,limit\nPTV70,D95%[Gy],>,66\nBrainstem,D0.1cc[Gy],<,50\n")
    judged = "--structures", PATIENT / "structures.seg.nrrd", "--constraints", "limits.csv"
    for count, options in ((3, ()), (3, ()), (35, ()), (35, judged)):
        Path("courses.csv").write_text("\n".join(rows[: count + 1]))
        taken, peak_gb = ours_with_peak_gb(
            "accumulate", "courses.csv", "--reference", "reference.nrrd", *options, "-o", "sum"
        )
        print(f"{count} fractions{' with structures' * bool(options)}: {taken:.1f} s, {peak_gb:.2f} GB")


def all_figures():
    dose = io.read_dose(PATIENT / "dose.nrrd")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _beside_the_baseline("the whole scan", dose, dose.grid)
        box = np.argwhere(dose.gy > 0)[:, ::-1]
        around = dose.grid.window(box.min(0), tuple(np.ptp(box, axis=0)[::-1] + 1))
        _beside_the_baseline("cropped to the dose", dose, around)
        _beside_the_baseline("irradiated everywhere", Dose(dose.gy + 0.1, dose.grid), around)
        _sums(dose)
        grid = _write_reference((200, 512, 512), dose.grid)
        io.write_dvf("field.nrrd", io.read_transform("field0.nrrd").as_field(grid))
        line = "propagate --dose dose.nrrd --reference reference.nrrd --transform field.nrrd --radius 3"
        line += " --threshold 70 -o p"
        io.write_dose("dose.nrrd", dose)
        print("512 x 512 x 200: {:.1f} s, {:.2f} GB".format(*ours_with_peak_gb(*line.split())))

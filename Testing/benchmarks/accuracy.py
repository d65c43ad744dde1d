"""Accuracy on public patients. docs/validation.md says which of them are held out."""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from known_deformation import deformed_patient, errors_mm, jacobians
from scipy import ndimage
from support import DATA, pancreas_dice

from benchmarks.processes import REGISTRARS, preset
from doseconfidence import io
from doseconfidence.space import CertaintyMap
from doseconfidence.uncertainty import PropagationSettings, propagate


def patients():
    return sorted((DATA / "openkbp/validation").iterdir())


def _found_field(folder):
    return sitk.ReadImage(folder / "transform.nrrd", sitk.sitkVectorFloat64)


def known_deformations():
    scores = {name: [] for name in REGISTRARS}
    for number, patient in enumerate(patients()):
        fixed, moving, field, true_gy = deformed_patient(patient, seed=1000 + 10 * number)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            sitk.WriteImage(fixed, folder / "fixed.nrrd")
            sitk.WriteImage(moving, folder / "moving.nrrd")
            for method, run in REGISTRARS.items():
                seconds = run(folder / "fixed.nrrd", folder / "moving.nrrd", folder)
                found = _found_field(folder)
                error_mm = errors_mm(sitk.GetArrayFromImage(found), field, true_gy > 5).mean()
                scores[method].append((error_mm, (jacobians(found) <= 0).sum(), seconds))
    for method, rows in scores.items():
        errors, folds, seconds = np.transpose(rows)
        print(
            f"{method}: {len(rows)} patients, mean error {errors.mean():.2f} mm, worst {errors.max():.2f} mm, "
            f"{folds.sum():.0f} folded voxels, median {np.median(seconds):.1f} s"
        )


def pancreas():
    data = DATA / "registration/pancreas"
    for cbct in ("cbct02", "cbct07"):
        print(cbct, "unregistered: Dice", np.round(pancreas_dice(cbct, sitk.Transform()), 3))
        for method, run in (REGISTRARS | {"accurate": preset("accurate")}).items():
            with tempfile.TemporaryDirectory() as name:
                seconds = run(data / "plan_ct.nrrd", data / f"{cbct}.nrrd", name)
                found = _found_field(Path(name))
            folds = (jacobians(found) <= 0).sum()
            scores = np.round(pancreas_dice(cbct, sitk.DisplacementFieldTransform(found)), 3)
            print(f"{cbct} {method}: Dice {scores}, {folds} folded voxels, {seconds:.1f} s")


def sampling(radius_mm=10, threshold_gy=50):
    """256 offsets against 100,000 random ones, at 200 voxels in a gradient of each of five patients."""
    generator, errors = np.random.default_rng(0), []
    cube = generator.uniform(-1, 1, (191_000, 3))
    offsets_mm = radius_mm * cube[np.linalg.norm(cube, axis=1) <= 1]
    for patient in patients()[:5]:
        dose, settings = io.read_dose(patient / "dose.nrrd"), PropagationSettings(thresholds_gy=(threshold_gy,))
        result = propagate(dose, dose.grid, CertaintyMap(radius_mm), settings=settings)
        ours = [result.mean.gy, result.std.values, result.lower.gy, result.upper.gy]
        ours.append(result.probabilities[threshold_gy].values)
        for voxel in generator.choice(np.argwhere((result.std.values > 2) & (result.coverage.values == 1)), 200):
            indices = voxel + offsets_mm / dose.grid.spacing_mm[::-1]
            gy = ndimage.map_coordinates(dose.gy, indices.T, order=1, mode="nearest")
            exact = gy.mean(), gy.std(), *np.quantile(gy, (0.05, 0.95)), (gy >= threshold_gy).mean()
            errors.append([abs(each[tuple(voxel)] - value) for each, value in zip(ours, exact, strict=True)])
    names = ("mean", "std", "5% bound", "95% bound", "probability")
    print("mean absolute error:", dict(zip(names, np.mean(errors, 0).round(4).tolist(), strict=True)))

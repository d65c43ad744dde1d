"""Accuracy on public patients. docs/validation.md says which of them are held out."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from support import DATA, DENSITIES, array_in

from doseconfidence import io
from doseconfidence.registration import register
from doseconfidence.space import CertaintyMap
from doseconfidence.uncertainty import PropagationSettings, propagate


def patients():
    return sorted((DATA / "openkbp/validation").iterdir())


def _surface(mask):
    return mask & ~ndimage.binary_erosion(mask)


def real_radius():
    """On real pairs. A surface's distance is a lower bound of the error, and labels have errors of their own."""
    measured = {}
    folder = DATA / "registration/pancreas"
    planned, inside = sitk.ReadImage(folder / "plan_ct_labels.nrrd"), array_in(folder / "plan_ct_roi.nrrd") > 0
    for cbct in ("cbct02", "cbct07"):
        found = register(io.read_volume(folder / "plan_ct.nrrd"), io.read_volume(folder / f"{cbct}.nrrd"))
        field, pairs = sitk.GetImageFromArray(found.dvf.displacement_mm.astype(float), isVector=True), []
        field.CopyInformation(planned)
        labels = sitk.ReadImage(folder / f"{cbct}_labels.nrrd")
        mapped = sitk.Resample(labels, planned, sitk.DisplacementFieldTransform(field), sitk.sitkNearestNeighbor)
        for label in (1, 2):
            own, other = (_surface(sitk.GetArrayFromImage(each) == label) for each in (planned, mapped))
            apart_mm = ndimage.distance_transform_edt(~other, planned.GetSpacing()[::-1])
            pairs.append((apart_mm[own & inside], found.certainty.volume.values[own & inside]))
        measured[f"{cbct} surfaces"] = np.concatenate(pairs, 1)
    for name, (errors_mm, radii_mm) in measured.items():
        print(f"{name}: mean error {errors_mm.mean():.1f} mm, median radius {np.median(radii_mm):.1f} mm,", end=" ")
        print(f"{(errors_mm <= radii_mm).mean():.0%} held")


def sampling(radius_mm=10, threshold_gy=50):
    """256 offsets against 100,000 random ones, at 100 voxels in a gradient of each of five patients."""
    generator, cube = np.random.default_rng(0), np.random.default_rng(1).uniform(-1, 1, (191_000, 3))
    in_ball = cube[np.linalg.norm(cube, axis=1) <= 1]
    lengths = np.linalg.norm(in_ball, axis=1)
    dense = radius_mm * np.concatenate([in_ball, in_ball / lengths[:, None]])
    errors = {kernel: [] for kernel in DENSITIES}
    for patient in patients()[:5]:
        dose, chosen = io.read_dose(patient / "dose.nrrd"), {"thresholds_gy": (threshold_gy,), "extremes": True}
        results = {
            each: propagate(
                dose, dose.grid, CertaintyMap(radius_mm), settings=PropagationSettings(kernel=each, **chosen)
            )
            for each in errors
        }
        in_gradient = (results["uniform"].std.values > 2) & (results["uniform"].coverage.values == 1)
        for voxel in map(tuple, generator.choice(np.argwhere(in_gradient), 100)):
            all_gy = ndimage.map_coordinates(
                dose.gy, (voxel + dense / dose.grid.spacing_mm[::-1]).T, order=1, mode="nearest"
            )
            order = all_gy[: len(lengths)].argsort()
            for kernel, result in results.items():
                gy, weights = all_gy[order], DENSITIES[kernel](lengths[order]) * np.ones(len(order))
                bounds_gy = np.interp((0.05, 0.95), weights.cumsum() / weights.sum(), gy)
                exact = (
                    np.average(gy, 0, weights),
                    *bounds_gy,
                    np.average(gy >= threshold_gy, 0, weights),
                    all_gy.min(),
                    all_gy.max(),
                )
                ours = [each.gy for each in (result.mean, result.lower, result.upper)]
                ours += [result.probabilities[threshold_gy].values, *(each.gy for each in result.extremes)]
                errors[kernel].append([abs(each[voxel] - value) for each, value in zip(ours, exact, strict=True)])
    names = ("mean", "5% bound", "95% bound", "probability", "minimum", "maximum")
    for kernel, rows in errors.items():
        print(f"{kernel}, mean absolute error:", dict(zip(names, np.mean(rows, 0).round(4).tolist(), strict=True)))

"""How often the intervals hold the truth. Errors and true doses come from scipy and SimpleITK, not from the product."""

import itertools

import numpy as np
import SimpleITK as sitk
from known_deformation import deformed_patient, through
from scipy import ndimage, stats
from support import ROOT, masks_in

from benchmarks.accuracy import patients
from benchmarks.charts import coverage_chart
from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.io.images import grid_of
from doseconfidence.registration import register
from doseconfidence.space import CertaintyMap, Structure, Volume
from doseconfidence.uncertainty import PropagationSettings, propagate
from tools.hard_pairs import hard_pair

RADIUS_MM = 5.0
FIELDS_PER_PATIENT = 12
STATED = (0.2, 0.4, 0.6, 0.8, 0.9, 0.98)
METRICS = {"D95%[Gy]": lambda gy, cc: np.percentile(gy, 5), "Mean[Gy]": lambda gy, cc: gy.mean()}
METRICS["D0.1cc[Gy]"] = lambda gy, cc: np.quantile(gy, 1 - 0.1 / (cc * len(gy)))
_LEAST_GY = 5


def _gaussian_vectors(generator, grid, correlation_mm):
    """With unit variance, and the correlation exp(-d² / 2 correlation_mm²)."""
    if np.isinf(correlation_mm):
        return np.broadcast_to(generator.standard_normal((3, 1, 1, 1)), (3, *grid.shape))
    sigmas = correlation_mm / np.sqrt(2) / grid.spacing_mm[::-1]
    response = ndimage.fourier_gaussian(np.ones(grid.shape, np.float32), sigmas)
    half = response[..., : grid.shape[2] // 2 + 1] / np.sqrt(np.mean(response**2))
    noise = generator.standard_normal((3, *grid.shape), np.float32)
    return np.fft.irfftn(np.fft.rfftn(noise, axes=(1, 2, 3)) * half, grid.shape, (1, 2, 3))


def _with_lengths(quantile_mm):
    """From Gaussian vectors to errors in the same directions whose lengths have this quantile function."""

    def errors_mm(vectors):
        lengths = np.linspace(1e-3, 7, 2000)
        return vectors * np.interp(
            np.linalg.norm(vectors, axis=0), lengths, quantile_mm(stats.chi.cdf(lengths, 3)) / lengths
        )

    return errors_mm


_UNIFORM = _with_lengths(lambda proportion: RADIUS_MM * np.cbrt(proportion))
# For each: its errors, their correlation length, and the proportion of them within RADIUS_MM, which the job is told.
ERRORS = {
    "our model": (_UNIFORM, 20, 1),
    "correlation 10 mm": (_UNIFORM, 10, 1),
    "correlation 40 mm": (_UNIFORM, 40, 1),
    "rigid shift": (_UNIFORM, np.inf, 1),
    "Gaussian": (lambda vectors: vectors * RADIUS_MM / stats.chi.ppf(0.9, 3), 20, 0.9),
    "exponential lengths": (_with_lengths(lambda proportion: RADIUS_MM * np.log1p(-proportion) / np.log(0.1)), 20, 0.9),
    "twice the radius": (lambda vectors: 2 * _UNIFORM(vectors), 20, 1),
}


def _constraints(masks):
    return [Constraint.of(name, metric, "<", 1) for name, metric in itertools.product(masks, METRICS)]


def _held_metrics(result, masks, true_gy):
    """(metric, whether it is held), leaving out those that no error moves and those in unknown dose."""
    for each in result.constraints:
        lower, upper, metric = each.interval.lower, each.interval.upper, str(each.constraint.metric)
        if each.interval.p_violated is not None and lower is not None and lower < upper and lower > 0:
            value = METRICS[metric](true_gy[masks[each.constraint.structure]], result.mean.grid.voxel_cc)
            yield metric, lower <= value <= upper


def _proportions(held):
    return {
        metric: np.mean([is_held for each, is_held in held if each == metric]).round(3).item() for metric in METRICS
    }


def known_errors():
    quantiles = sorted({round((1 + sign * stated) / 2, 3) for stated in STATED for sign in (-1, 1)})
    voxels, metrics, curves = ({name: [] for name in ERRORS} for _ in range(3))
    for number, patient in enumerate(patients()):
        dose, structures = io.read_dose(patient / "dose.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
        masks, settings = (
            masks_in(patient / "structures.seg.nrrd"),
            PropagationSettings(kernel="uniform", quantiles=quantiles),
        )
        inputs = {"structures": structures, "constraints": _constraints(masks), "settings": settings}
        results = {
            proportion: propagate(dose, dose.grid, CertaintyMap(RADIUS_MM, proportion), **inputs)
            for proportion in (1, 0.9)
        }
        region = (dose.gy > _LEAST_GY) & (results[0.9].coverage.values == 1)
        needed, generator = np.any([region, *masks.values()], 0), np.random.default_rng(number)
        for _ in range(FIELDS_PER_PATIENT):
            vectors = {mm: _gaussian_vectors(generator, dose.grid, mm)[:, needed] for mm in (10, 20, 40, np.inf)}
            for name, (errors_mm, correlation_mm, proportion) in ERRORS.items():
                result, true_gy = results[proportion], np.zeros(dose.grid.shape)
                indices = np.nonzero(needed) + errors_mm(vectors[correlation_mm]) / dose.grid.spacing_mm[::-1, None]
                true_gy[needed] = ndimage.map_coordinates(dose.gy, indices, order=1, mode="nearest")
                below = np.array([true_gy[region] < each.gy[region] for each in result.quantiles.values()]).mean(1)
                voxels[name].append(below[len(STATED) :] - below[len(STATED) - 1 :: -1])
                metrics[name] += _held_metrics(result, masks, true_gy)
                for each in result.dvhs:
                    gy, (lower, upper) = np.sort(true_gy[masks[each.structure.name]]), each.calibrated
                    percent, is_open = 100 - 100 * gy.searchsorted(each.levels_gy) / len(gy), upper - lower > 1
                    curves[name] += list(((lower - 1e-6 <= percent) & (percent <= upper + 1e-6))[is_open])
    observed = {name: np.mean(rows, 0) for name, rows in voxels.items()}
    for name in ERRORS:
        print(
            f"{name}: voxels {observed[name][STATED.index(0.9)]:.3f}, DVH points {np.mean(curves[name]):.3f},", end=" "
        )
        print(_proportions(metrics[name]), f"of {len(metrics[name])}")
    drawn = ("our model", "Gaussian", "exponential lengths", "twice the radius")
    (ROOT / "docs/images/coverage.svg").write_text(coverage_chart(STATED, {name: observed[name] for name in drawn}))


def refinement():
    """The intervals' widths on a grid of eight times as many voxels, over those on the patient's own."""
    ratios = {metric: [] for metric in METRICS}
    for patient in patients()[::4]:
        dose, structures = io.read_dose(patient / "dose.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
        limits = _constraints([each.name for each in structures])
        coarse, fine = (
            propagate(dose, grid, CertaintyMap(RADIUS_MM), structures=structures, constraints=limits).constraints
            for grid in (dose.grid, dose.grid.subdivided((2, 2, 2)))
        )
        for first, second in zip(coarse, fine, strict=True):
            widths = [each.interval.upper - each.interval.lower for each in (first, second) if each.interval.lower]
            if len(widths) == 2:
                ratios[str(first.constraint.metric)].append(widths[1] / widths[0])
    print("median ratio:", {metric: round(float(np.median(found)), 2) for metric, found in ratios.items()})


def _smooth_case(patient, seed):
    fixed, moving, field, _ = deformed_patient(patient, seed)
    return *(Volume(sitk.GetArrayFromImage(each), grid_of(each)) for each in (fixed, moving)), field


def _hard_case(patient, seed):
    pair = hard_pair(io.read_volume(patient / "ct.nrrd"), seed)
    grid, field = pair.fixed.grid, pair.truth.as_field(pair.fixed.grid)
    image = sitk.GetImageFromArray(field.displacement_mm.astype(float), isVector=True)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    return pair.fixed, pair.moving, image


def end_to_end():
    """Our registration, with its own radius."""
    for kind, case in (("smooth", _smooth_case), ("hard", _hard_case)):
        rows, held = [], []
        for number, patient in list(enumerate(patients()))[::3]:
            fixed, moving, field = case(patient, 1000 + 10 * number)
            found = register(fixed, moving)
            true_gy = sitk.GetArrayFromImage(through(sitk.ReadImage(patient / "dose.nrrd"), field))
            like, masks = sitk.ReadImage(patient / "dose.nrrd"), {}
            for name, mask in masks_in(patient / "structures.seg.nrrd").items():
                image = sitk.GetImageFromArray(mask.astype(np.float32))
                image.CopyInformation(like)
                masks[name] = sitk.GetArrayFromImage(through(image, field)) > 0.5
            inputs = found.certainty, found.dvf, [Structure(*each, fixed.grid) for each in masks.items()]
            result = propagate(io.read_dose(patient / "dose.nrrd"), fixed.grid, *inputs, _constraints(masks))
            region = (true_gy > _LEAST_GY) & (result.coverage.values > 0)
            errors_mm = np.linalg.norm(found.dvf.displacement_mm - sitk.GetArrayFromImage(field), axis=3)[region]
            radii_mm = found.certainty.volume.values[region]
            is_held = (result.lower.gy <= true_gy) & (true_gy <= result.upper.gy)
            rows.append((errors_mm.mean(), np.median(radii_mm), (errors_mm <= radii_mm).mean(), is_held[region].mean()))
            held += _held_metrics(result, masks, true_gy)
        names = "mean error (mm)", "median radius (mm)", "TREs held", "voxel doses held"
        spans = zip(names, np.mean(rows, 0), np.min(rows, 0), np.max(rows, 0), strict=True)
        print(
            kind,
            "; ".join(f"{name} {mean:.3f} ({low:.3f} to {high:.3f})" for name, mean, low, high in spans),
            _proportions(held),
        )

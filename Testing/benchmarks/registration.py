"""Our presets beside six peers, whole process against whole process. docs/validation.md says what is held out."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk
from known_deformation import deformed_patient, errors_mm, jacobians
from scipy import stats
from support import DATA, array_in, dice, pancreas_dice

from benchmarks.accuracy import patients
from benchmarks.processes import ours, ours_with_peak_gb, peer
from doseconfidence import io
from doseconfidence.io.images import as_image
from doseconfidence.phantom import pelvic_case
from doseconfidence.registration import RegistrationSettings, discrete, fit, register
from doseconfidence.registration.presets import PRESETS
from doseconfidence.space import Volume
from tools import real_pairs

PEERS = os.environ.get("PEERS", "greedy convexadam elastix fireants plastimatch ants").split()
OURS = os.environ.get("OURS", "network fast default accurate").split()
SLOW = os.environ.get("SLOW", "elastix fireants plastimatch ants").split()
"""These run on fewer pairs."""
PAIRS, SLOW_PAIRS = (int(os.environ.get(name, default)) for name, default in (("PAIRS", 6), ("SLOW_PAIRS", 1)))
BRAINS = (
    (1000, 1001),
    (1002, 1003),
    (1004, 1006),
    (1007, 1008),
    (1023, 1000),
    (1001, 1024),
    (1006, 1002),
    (1008, 1004),
)
HEARTS = (10, 18, 25, 33, 41, 50)
"""None of the patients that settings were chosen on: 1, 5, 22, 27, 43 and 47."""
PUBLIC_SETS = Path(os.environ.get("PUBLIC_SETS", DATA))
_LEAST_LABEL_VOXELS = 100
_LEAST_TESTED_PAIRS = 6


@dataclass
class Pair:
    fixed: Path
    moving: Path
    scores: Callable[[sitk.Image], dict[str, float]]
    """Of a displacement field, for each structure or landmark."""


def _as_transform(field):
    return sitk.DisplacementFieldTransform(sitk.Image(field))


def _mapped(labels, field):
    return sitk.GetArrayFromImage(
        sitk.Resample(sitk.ReadImage(labels), field, _as_transform(field), sitk.sitkNearestNeighbor)
    )


def _brains(scratch):
    def scores(field, fixed, moving):
        own, other = array_in(fixed).astype(int).ravel(), _mapped(moving, field).astype(int).ravel()
        sizes, found, shared, there = (
            np.bincount(each, minlength=256)
            for each in (own, other, own[own == other], array_in(moving).astype(int).ravel())
        )
        labels = np.flatnonzero(np.minimum(sizes, there) >= _LEAST_LABEL_VOXELS)[1:]
        return {str(label): 2 * shared[label] / (sizes[label] + found[label]) for label in labels}

    for pair in BRAINS:
        scans, labels = ([DATA / f"registration/brain/{n}_{kind}.nii.gz" for n in pair] for kind in ("t1", "labels"))
        yield Pair(*scans, lambda field, labels=labels: scores(field, *labels))


def _lung(scratch):
    folder = DATA / "registration/lung"

    def scores(field):
        lungs = dice(array_in(folder / "baseline_labels.nrrd") > 0, _mapped(folder / "followup_labels.nrrd", field) > 0)
        print(f"  (lung Dice {lungs:.3f})")
        return _tre_mm(field, real_pairs.lung(DATA))

    yield Pair(folder / "baseline.nrrd", folder / "followup.nrrd", scores)


def _pancreas(scratch):
    folder, names = DATA / "registration/pancreas", ("stomach and duodenum", "small bowel")
    for cbct in ("cbct02", "cbct07"):
        yield Pair(
            folder / "plan_ct.nrrd",
            folder / f"{cbct}.nrrd",
            lambda field, cbct=cbct: dict(zip(names, pancreas_dice(cbct, _as_transform(field)), strict=True)),
        )


def _known(scratch):
    for number, patient in enumerate(patients()):
        fixed, moving, truth, true_gy = deformed_patient(patient, seed=1000 + 10 * number)
        yield Pair(
            *_written(scratch, fixed, moving),
            lambda field, truth=truth, dosed=true_gy > 5: {
                "all": errors_mm(sitk.GetArrayFromImage(field), truth, dosed).mean()
            },
        )


def _written(scratch, *images):
    for image, path in zip(images, paths := [scratch / "fixed.nrrd", scratch / "moving.nrrd"], strict=True):
        sitk.WriteImage(image, path)
    return paths


def _tre_mm(field, pair):
    found_mm = np.array(list(map(_as_transform(field).TransformPoint, pair.fixed_mm)))
    return dict(enumerate(np.linalg.norm(found_mm - pair.moving_mm, axis=1)))


def _liver(scratch):
    for pair in real_pairs.livers(PUBLIC_SETS):
        yield Pair(*_written(scratch, pair.fixed, pair.moving), partial(_tre_mm, pair=pair))


def _heart(scratch):
    def scores(field, own, other):
        mapped = sitk.Resample(other, field, _as_transform(field), sitk.sitkNearestNeighbor)
        first, second = map(sitk.GetArrayFromImage, (own, mapped))
        return {name: dice(first == n, second == n) for n, name in enumerate(("RV", "myocardium", "LV"), 1)}

    for fixed, own, moving, other in real_pairs.hearts(PUBLIC_SETS, HEARTS):
        yield Pair(*_written(scratch, fixed, moving), partial(scores, own=own, other=other))


SETS = {"brain": _brains, "liver": _liver, "lung": _lung, "pancreas": _pancreas, "heart": _heart, "known": _known}


def _start_of(method, name):
    """Scans of one sitting get no affine alignment, which follows the organ that moves, unless a peer needs it."""
    if name in ("brain", "lung"):
        return "centres"
    return "identity" if name == "known" or (name == "liver" and method in ("fireants", "ants")) else "none"


def _pairs(name, scratch, count):
    return (pair for _, pair in zip(range(count), SETS[name](scratch), strict=False))


def _summary(rows):
    """`rows` has the scores, the proportion of folded voxels and the seconds of each method on each pair."""
    means = {method: np.array([np.mean(list(scores.values())) for scores, _, _ in own]) for method, own in rows.items()}
    for method, own in rows.items():
        found, (_, folded, seconds) = means[method], zip(*own, strict=True)
        margin = stats.sem(found) * stats.t.ppf(0.975, len(found) - 1) if len(found) > 2 else np.nan
        print(
            f"{method}: {len(found)} pairs, {found.mean():.3f} ± {margin:.3f}, "
            f"folded {max(folded):.5%} at most, median {np.median(seconds):.1f} s"
        )
    tested = [each for each in PEERS if len(means[each]) >= _LEAST_TESTED_PAIRS]
    p_values = {each: stats.wilcoxon(means["default"], means[each]).pvalue for each in tested}
    ordered = sorted(tested, key=p_values.get)
    holm = np.maximum.accumulate([min((len(ordered) - rank) * p_values[each], 1) for rank, each in enumerate(ordered)])
    for each, p_value in zip(ordered, holm, strict=True):
        apart = means["default"] - means[each]
        margin = stats.sem(apart) * stats.t.ppf(0.975, len(apart) - 1)
        print(f"default less {each}: {apart.mean():+.4f} ± {margin:.4f}, Wilcoxon-Holm p = {p_value:.3f}")
    print("structure", *rows, sep=",")
    for key in dict.fromkeys(key for scores, _, _ in rows["default"] for key in scores):
        own = ([scores[key] for scores, _, _ in each if key in scores] for each in rows.values())
        print(key, *(f"{np.mean(each):.3f}" if each else "" for each in own), sep=",")


def _aligned_only(pair, folder):
    """The score of a registration's affine part, which a gain is counted from."""
    deformation = io.read_transform(folder / "deformation.safetensors")
    field = deformation.affine.as_field(deformation.domain)
    return np.mean(list(pair.scores(as_image(field.displacement_mm.astype(float), field.grid)).values()))


def against_peers(name):
    rows = {method: [] for method in (*OURS, *PEERS)}
    with tempfile.TemporaryDirectory() as scratch:
        for number, pair in enumerate(_pairs(name, Path(scratch), PAIRS)):
            for method in (each for each in rows if each not in SLOW or number < SLOW_PAIRS):
                with tempfile.TemporaryDirectory() as folder:
                    if method in PRESETS:
                        seconds = ours("register", pair.fixed, pair.moving, "-o", folder, "--preset", method)
                    else:
                        seconds = peer(method, pair.fixed, pair.moving, folder, _start_of(method, name))
                    field = sitk.ReadImage(Path(folder, "transform.nrrd"), sitk.sitkVectorFloat64)
                    if method == "default" and name == "brain":
                        aligned_only = _aligned_only(pair, Path(folder))
                scores, folded = pair.scores(field), (jacobians(field) <= 0).mean()
                rows[method].append((scores, folded, seconds))
                shown = np.round(list(scores.values()), 3) if len(scores) == 2 else ""
                print(
                    f"  pair {number}, {method}: {np.mean(list(scores.values())):.3f} {shown}, "
                    f"folded {folded:.5%}, {seconds:.1f} s",
                    flush=True,
                )
            if name == "brain" and "default" in OURS:
                print(f"  pair {number}, aligned only: {aligned_only:.3f}")
    _summary(rows)


def large_scans():
    """The phantom's two CTs on 512 x 512 x 300 voxels."""
    case = pelvic_case()
    grid = case.planning_ct.grid.with_spacing(
        case.planning_ct.grid.size * case.planning_ct.grid.spacing_mm / (512, 512, 300)
    )
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("fixed.nrrd", "moving.nrrd")]
        for file, scan in zip(files, (case.planning_ct, case.daily_ct), strict=True):
            io.write_volume(file, Volume(scan.resampled(grid).values.astype(np.int16), grid), compress=False)
        print(
            grid.shape, "{:.0f} s, {:.1f} GB".format(*ours_with_peak_gb("register", *files, "-o", Path(folder, "out")))
        )


def _mean_scores(name, scratch, count, variants):
    """`variants` has a context and the settings for each. Returns each one's score and seconds on each pair."""
    found = {variant: [] for variant in variants}
    for pair in _pairs(name, scratch, count):
        scans = io.read_volume(pair.fixed), io.read_volume(pair.moving)
        for variant, (patch, settings) in variants.items():
            with patch:
                began_s, field = time.perf_counter(), register(*scans, settings).dvf
                seconds = time.perf_counter() - began_s
            scores = pair.scores(as_image(field.displacement_mm.astype(float), field.grid))
            found[variant].append((np.mean(list(scores.values())), seconds))
    return found


def compare(variants, counts):
    for name, count in counts.items():
        with tempfile.TemporaryDirectory() as scratch:
            for variant, own in _mean_scores(name, Path(scratch), count, variants).items():
                scores, seconds = np.transpose(own)
                print(
                    f"{name}, {variant}: {scores.mean():.4f} {scores.round(4)}, median {np.median(seconds):.1f} s",
                    flush=True,
                )


def ablation():
    patches = {
        "all": contextlib.nullcontext(),
        "without the network": mock.patch.object(fit, "flows_between", return_value=[]),
        "without the search": mock.patch.object(discrete, "fused", lambda _, __, descended, ___: descended),
    }
    variants = {name: (each, RegistrationSettings()) for name, each in patches.items()}
    compare(variants, {"brain": 2, "liver": 2, "known": 2})

"""`make radius-weights`: write radius_weights.json, and print how well it holds patients that are left out."""

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import optimize
from scipy.spatial import distance

from doseconfidence import io
from doseconfidence.registration.fit import fit
from doseconfidence.registration.radius import CHANGE, REAL_SCANS, WEIGHTS_FILE, lengths_mm_of
from doseconfidence.runtime.progress import silent
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Array, Volume
from doseconfidence.space.certainty import ESTIMATED_CONTAINMENT as CONTAINMENT
from tools.hard_pairs import hard_pair
from tools.real_pairs import livers, lung

_FITTED_PROPORTION = 0.92
"""A little more than the radius claims, since a new patient is held less often than those of the fit."""
_SHRINKAGE = 2e-4
"""Shares the weight among lengths that rise together."""
_IMPORTANCE = {"simulated": 0.15, "lung": 0.3}
"""Against 1 for each other patient. The lung has only ten landmarks."""
_LEAST_WEIGHTS = {"distance from the descent": 0.5}
"""Inside a region that is wrong as a whole, only disagreement tells. The real pairs have too few to teach that."""
_APART_MM = np.arange(4, 104, 4)
_SIMULATED_PATIENTS, _SIMULATED_POINTS = slice(10, 26), 2000
_LARGE_ERROR_MM = 5


def lengths_and_tre(
    fixed: Volume, moving: Volume, fixed_mm: Array, moving_mm: Array, preset: str
) -> tuple[dict[str, Array], Array]:
    deformation, _, evidence = fit(fixed, moving, RegistrationSettings(preset=preset), silent)
    lengths_mm = lengths_mm_of(evidence, fixed.grid, moving.grid)
    found = {name: Volume(each, evidence.grid).at(fixed_mm) for name, each in lengths_mm.items()}
    errors_mm = deformation.map_points(fixed_mm) - moving_mm
    found |= {CHANGE: evidence.change_mm.at(fixed_mm), "TRE": np.linalg.norm(errors_mm, axis=1)}
    is_known = np.isfinite(sum(found.values()))
    return {name: each[is_known] for name, each in found.items()}, likeness(fixed_mm[is_known], errors_mm[is_known])


def likeness(points_mm: Array, errors_mm: Array) -> Array:
    """For each of `_APART_MM`: the summed cosines between the errors of points that far apart, and their number."""
    apart_mm, cosines = distance.pdist(points_mm), 1 - distance.pdist(errors_mm, "cosine")
    edges_mm = np.append(_APART_MM - 2, _APART_MM[-1] + 2)
    return np.array([np.histogram(apart_mm, edges_mm, weights=each)[0] for each in (cosines, None)])


def correlation_model(sums: Array, counts: Array) -> str:
    def model(apart_mm: Array, local: float, length_mm: float, shared: float) -> Array:
        return shared + local * np.exp(-0.5 * (apart_mm / length_mm) ** 2)

    # The mean cosine of two Gaussian vectors is about 0.85 times their correlation.
    correlations, sigmas = sums / counts.clip(min=1) / 0.85, 1 / np.sqrt(counts + 1e-9) + 0.01
    fitted, _ = optimize.curve_fit(model, _APART_MM, correlations, (0.5, 15, 0.1), sigmas)
    return "errors: {:.2f} of the variance has a correlation length of {:.0f} mm, and {:.2f} is shared".format(*fitted)


def weights_for(names: Sequence[str], rows: Mapping[str, Array]) -> Array:
    """By the pinball loss. The last column of each patient's rows is the TRE."""
    importance = np.concatenate([np.full(len(own), _IMPORTANCE.get(name, 1) / len(own)) for name, own in rows.items()])
    squares, tre_mm = np.concatenate(list(rows.values()))[:, :-1] ** 2, np.concatenate(list(rows.values()))[:, -1]
    typical = np.average(squares, 0, importance)

    def loss(weights: Array) -> float:
        excess_mm = tre_mm - np.sqrt(squares @ weights**2)
        pinball = np.maximum(_FITTED_PROPORTION * excess_mm, (_FITTED_PROPORTION - 1) * excess_mm)
        return float(importance @ pinball + _SHRINKAGE * np.square(typical * weights**2).sum())

    bounds = [(_LEAST_WEIGHTS.get(name, 0.01), None) for name in names]
    return optimize.minimize(loss, np.full(len(typical), 0.5), bounds=bounds).x


def scores(tre_mm: Array, radii_mm: Array) -> str:
    def pinball(radii_mm: Array) -> float:
        return float(np.maximum(CONTAINMENT * (tre_mm - radii_mm), (CONTAINMENT - 1) * (tre_mm - radii_mm)).mean())

    is_held, is_large = tre_mm <= radii_mm, tre_mm > _LARGE_ERROR_MM
    return (
        f"{len(tre_mm)} points, mean TRE {tre_mm.mean():.2f} mm, median radius {np.median(radii_mm):.1f} mm, held "
        f"{is_held.mean():.0%}, and {is_held[is_large].sum()} of {is_large.sum()} over {_LARGE_ERROR_MM} mm; pinball "
        f"{pinball(radii_mm):.2f}, {pinball(radii_mm) / pinball(np.quantile(tre_mm, [CONTAINMENT])):.2f} relative"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("public", type=Path)
    options, runs, likenesses = parser.parse_args(), defaultdict(list), defaultdict(list)
    for pair in (*livers(options.public), lung(options.data)):
        for own in (pair, pair.swapped):
            for preset in ("default", "fast"):
                scans = io.read_volume(own.fixed), io.read_volume(own.moving)
                found, alike = lengths_and_tre(*scans, own.fixed_mm, own.moving_mm, preset)
                runs[own.patient, preset].append(found)
                likenesses["real", preset].append(alike)
    for seed, path in enumerate(sorted(options.data.glob("openkbp/train/*/ct.nrrd"))[_SIMULATED_PATIENTS]):
        hard, preset = hard_pair(io.read_volume(path), seed), "fast" if seed % 4 == 3 else "default"
        points_mm = np.random.default_rng(0).choice(hard.fixed.grid.points_mm()[hard.body.ravel()], _SIMULATED_POINTS)
        found, alike = lengths_and_tre(hard.fixed, hard.moving, points_mm, hard.truth.map_points(points_mm), preset)
        runs["simulated", preset].append(found | {name: 0 * found[name] for name in REAL_SCANS})
        likenesses["simulated", preset].append(alike)
    for key, own_likenesses in likenesses.items():
        print(*key, correlation_model(*np.sum(own_likenesses, 0)))
    names = list(found)[:-1]
    rows = {key: np.concatenate([np.column_stack(list(each.values())) for each in own]) for key, own in runs.items()}
    by_patient = {name: np.concatenate([rows[name, each] for each in ("default", "fast")]) for name, _ in rows}
    left_out = defaultdict(list)
    for (name, preset), own_rows in rows.items():
        if name != "simulated":
            weights = weights_for(names, {other: each for other, each in by_patient.items() if other != name})
            left_out[name.split()[0], preset].append([own_rows[:, -1], np.sqrt(own_rows[:, :-1] ** 2 @ weights**2)])
    for key, parts in left_out.items():
        print(*key, scores(*np.concatenate(parts, 1)))
    fitted = dict(zip(names, weights_for(names, by_patient).round(3).tolist(), strict=True))
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=1) + "\n", encoding="utf-8")

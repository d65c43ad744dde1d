"""`make radius-weights`: write radius_weights.json, and print how well it holds patients that are left out."""

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import optimize

from doseconfidence import io
from doseconfidence.registration.fit import fit
from doseconfidence.registration.radius import REAL_SCANS, WEIGHTS_FILE, lengths_mm_of
from doseconfidence.runtime.progress import silent
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Array, Volume
from doseconfidence.space.certainty import ESTIMATED_CONTAINMENT as CONTAINMENT
from tools.hard_pairs import hard_pair
from tools.real_pairs import livers, lung

_FITTED_PROPORTION = 0.92
"""A little more than the radius claims, since a new patient is held less often than those of the fit."""
_SHRINKAGE = 1e-3
"""Shares the weight among lengths that rise together."""
_IMPORTANCE = {"simulated": 0.5, "lung": 0.3}
"""Against 1 for each other patient. The lung has only ten landmarks."""
_SIMULATED_PATIENTS, _SIMULATED_POINTS = slice(10, 26), 2000
_LARGE_ERROR_MM = 5


def lengths_and_tre(fixed: Volume, moving: Volume, fixed_mm: Array, moving_mm: Array, preset: str) -> dict[str, Array]:
    deformation, evidence = fit(fixed, moving, RegistrationSettings(preset=preset), silent)
    lengths_mm = lengths_mm_of(evidence, fixed.grid, moving.grid)
    found = {name: Volume(each, evidence.grid).at(fixed_mm) for name, each in lengths_mm.items()}
    found["TRE"] = np.linalg.norm(deformation.map_points(fixed_mm) - moving_mm, axis=1)
    return {name: each[np.isfinite(sum(found.values()))] for name, each in found.items()}


def weights_for(rows: Mapping[str, Array]) -> Array:
    """By the pinball loss. The last column of each patient's rows is the TRE."""
    importance = np.concatenate([np.full(len(own), _IMPORTANCE.get(name, 1) / len(own)) for name, own in rows.items()])
    squares, tre_mm = np.concatenate(list(rows.values()))[:, :-1] ** 2, np.concatenate(list(rows.values()))[:, -1]
    typical = np.average(squares, 0, importance)

    def loss(weights: Array) -> float:
        excess_mm = tre_mm - np.sqrt(squares @ weights**2)
        pinball = np.maximum(_FITTED_PROPORTION * excess_mm, (_FITTED_PROPORTION - 1) * excess_mm)
        return float(importance @ pinball + _SHRINKAGE * np.square(typical * weights**2).sum())

    return np.abs(optimize.minimize(loss, np.full(len(typical), 0.4), method="L-BFGS-B").x)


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
    options, runs = parser.parse_args(), defaultdict(list)
    for pair in (*livers(options.public), lung(options.data)):
        for own in (pair, pair.swapped):
            for preset in ("default", "fast"):
                scans = io.read_volume(own.fixed), io.read_volume(own.moving)
                runs[own.patient, preset].append(lengths_and_tre(*scans, own.fixed_mm, own.moving_mm, preset))
    for seed, path in enumerate(sorted(options.data.glob("openkbp/train/*/ct.nrrd"))[_SIMULATED_PATIENTS]):
        hard, preset = hard_pair(io.read_volume(path), seed), "fast" if seed % 4 == 3 else "default"
        points_mm = np.random.default_rng(0).choice(hard.fixed.grid.points_mm()[hard.body.ravel()], _SIMULATED_POINTS)
        found = lengths_and_tre(hard.fixed, hard.moving, points_mm, hard.truth.map_points(points_mm), preset)
        runs["simulated", preset].append(found | {name: 0 * found[name] for name in REAL_SCANS})
    rows = {key: np.concatenate([np.column_stack(list(each.values())) for each in own]) for key, own in runs.items()}
    by_patient = {name: np.concatenate([rows[name, each] for each in ("default", "fast")]) for name, _ in rows}
    left_out = defaultdict(list)
    for (name, preset), own_rows in rows.items():
        if name != "simulated":
            weights = weights_for({other: each for other, each in by_patient.items() if other != name})
            left_out[name.split()[0], preset].append([own_rows[:, -1], np.sqrt(own_rows[:, :-1] ** 2 @ weights**2)])
    for key, parts in left_out.items():
        print(*key, scores(*np.concatenate(parts, 1)))
    fitted = dict(zip(found, weights_for(by_patient).round(3).tolist(), strict=False))
    WEIGHTS_FILE.write_text(json.dumps(fitted, indent=1) + "\n", encoding="utf-8")

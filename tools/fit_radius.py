"""Write registration/radius_weights.json: `make radius-weights`, or `python -m tools.fit_radius CT... --mr T1...`."""

import argparse
import json
from dataclasses import replace

import numpy as np
import torch

from doseconfidence import io
from doseconfidence.phantom import pelvic_case
from doseconfidence.registration.fit import fit
from doseconfidence.registration.radius import CONTAINMENT, WEIGHTS_FILE
from doseconfidence.runtime.progress import silent
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Array, Volume
from doseconfidence.space.interpolation import nearest
from tools.hard_pairs import hard_pair

_BLOCKS_PER_PAIR = 4000
_SHRINKAGE = 3e-3


def features_and_tre(image: Volume, seed: int, is_clean: bool) -> tuple[list[str], Array]:
    """The features' names, and their values in some blocks of the body. A last column is the TRE in mm."""
    pair = hard_pair(image, seed, is_clean)
    settings = RegistrationSettings(preset="fast" if seed % 3 == 2 and not is_clean else "default")
    deformation, evidence = fit(pair.fixed, pair.moving, settings, silent)
    points_mm = evidence.grid.points_mm()
    errors_mm = np.linalg.norm(deformation.map_points(points_mm) - pair.truth.map_points(points_mm), axis=1)
    usable = (nearest(pair.body, pair.fixed.grid.to_index(points_mm)) > 0) & np.isfinite(errors_mm)
    rows = np.column_stack([*map(np.ravel, evidence.features.values()), errors_mm])[usable]
    return list(evidence.features), np.random.default_rng(seed).choice(rows, _BLOCKS_PER_PAIR)


def quantile_regression(rows: Array) -> Array:
    mean, spread = rows[:, :-1].mean(0), rows[:, :-1].std(0)
    features, target = torch.from_numpy((rows[:, :-1] - mean) / spread), torch.from_numpy(np.log(rows[:, -1] + 1e-3))
    weights = torch.zeros(1 + len(mean), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        excess = target - weights[0] - features @ weights[1:]
        pinball = torch.maximum(CONTAINMENT * excess, (CONTAINMENT - 1) * excess).mean()
        total = pinball + _SHRINKAGE * weights[1:].square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    slopes = weights.detach().numpy()[1:] / spread
    return np.append(weights[0].item() - mean @ slopes, slopes)


def like_ct(image: Volume) -> Volume:
    return replace(image, values=image.values / np.percentile(image.values, 99) * 1500 - 1000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", nargs="+")
    parser.add_argument("--mr", nargs="*", default=[])
    options = parser.parse_args()
    images = [*map(io.read_volume, options.ct), *[like_ct(io.read_volume(each)) for each in options.mr] * 2]
    images += [pelvic_case().planning_ct] * 6
    cases = [(image, False) for image in images] + [(image, True) for image in images[: len(options.ct) // 3]]
    names, rows = zip(
        *(features_and_tre(image, seed, is_clean) for seed, (image, is_clean) in enumerate(cases)), strict=True
    )
    weights = zip(["constant", *names[0]], quantile_regression(np.concatenate(rows)).round(6).tolist(), strict=True)
    WEIGHTS_FILE.write_text(json.dumps(dict(weights), indent=1) + "\n", encoding="utf-8")

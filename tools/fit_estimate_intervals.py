"""Write impact/estimate_intervals.json: `make estimate-intervals`.

Its arguments are the output of make_replans.py, and the folder of the patients that were re-planned.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import optimize

from doseconfidence import io
from doseconfidence.dvh import Constraint, Metric, named
from doseconfidence.impact import Edit, Review
from doseconfidence.impact.edits import Trimming
from doseconfidence.impact.fitted import CONSTANTS_FILE, TrimmedMeanError, VoxelError
from doseconfidence.impact.intervals import CONFIDENCE, Probe
from doseconfidence.space import Array

_AT_MOST = ("Brainstem", "SpinalCord", "Mandible")
_LEAST_ERROR_OF_TARGET_DOSE = 0.007
"""For all metrics but means: half a Gy in 70, by which two runs of an optimiser can differ."""
_NOTABLE_CHANGE_GY = 0.5


def errors_and_terms(replans: Path, patient: Path) -> Iterator[tuple[str, Array]]:
    """For each organ and edit: the true and the estimated change of its metric, and its reach by each term."""
    dose, structures = io.read_dose(replans / "dose.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
    organs = [each for each in structures if each.volume_cc and not each.name.startswith("PTV")]
    metrics = {each: Metric.parse("Max[Gy]" if each.name in _AT_MOST else "Mean[Gy]") for each in organs}
    constraints = [Constraint(each.name, metric, "<=", 50) for each, metric in metrics.items()]
    review = Review(dose, structures, constraints, ct=io.read_volume(patient / "ct.nrrd"))
    for mask in sorted(replans.glob("edit*_PTV70.nrrd")):
        edit = Edit(named("PTV70", review.structures, "an edit"), io.read_mask(mask, "PTV70"), True)
        outcome = review.outcome([edit])
        replanned = io.read_dose(mask.with_name(mask.name.replace("PTV70", "dose")))
        true, found = (Trimming.of(edit, dose, each, False) for each in (replanned, outcome.dose))
        if true and found and (old_gy := true.mean_before_gy) and true.mean_after_gy and found.mean_after_gy:
            fall_gy = old_gy - found.mean_after_gy
            yield "trimmed", np.array([max(old_gy - true.mean_after_gy, fall_gy), fall_gy, old_gy, max(fall_gy, 0)])
        for organ, metric in metrics.items():
            before, after = Probe.of(organ, dose, None), Probe.of(organ, outcome.dose, None)
            if outcome.estimate and before.dvh.gy.any():
                shifts = [
                    before.shift(metric, gy - before.dvh.gy) for gy in (replanned.at(before.points_mm)[0], after.dvh.gy)
                ]
                terms_gy = after.error_terms_gy(outcome.estimate) * outcome.estimate.misfit_ratio
                reaches = [
                    np.mean(after.reach(metric, size * gy, size * gy)) / size
                    for gy, size in zip(terms_gy.T, (0.01, 1, 1), strict=True)
                ]
                yield "mean" if metric.kind == "Mean" else "other", np.array([*shifts, *reaches])


def quantile_weights(rows: Array, proportion: float) -> Array:
    """Non-negative, by the pinball loss, as a linear programme."""
    count, terms = len(rows), rows[:, 2:]
    costs = np.concatenate([np.zeros(terms.shape[1]), np.full(count, proportion), np.full(count, 1 - proportion)])
    found = optimize.linprog(
        costs, A_eq=np.hstack([terms, np.eye(count), -np.eye(count)]), b_eq=np.abs(rows[:, 0] - rows[:, 1])
    )
    return found.x[: terms.shape[1]].round(4)


def calibrated_weights(patients: list[Array], proportion: float, least: Array | float = 0) -> Array:
    """Widened until they also hold `proportion` of the notable changes in each patient who is left out of the fit."""

    def fitted_on(some: list[Array]) -> Array:
        return np.maximum(quantile_weights(np.concatenate(some), proportion), least)

    ratios = []
    for number, rows in enumerate(patients):
        notable = rows[np.abs(rows[:, 0]) > _NOTABLE_CHANGE_GY]
        reach_gy = notable[:, 2:] @ fitted_on(patients[:number] + patients[number + 1 :])
        ratios += list(np.abs(notable[:, 0] - notable[:, 1]) / (reach_gy + 1e-9))
    return (fitted_on(patients) * max(np.quantile(ratios, proportion), 1)).round(4)


if __name__ == "__main__":
    by_kind: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for folder in sorted(Path(sys.argv[1]).iterdir()):
        for kind, row in errors_and_terms(folder, Path(sys.argv[2], folder.name)):
            by_kind[kind][folder.name].append(row)
    mean, other, trimmed = (list(map(np.array, by_kind[kind].values())) for kind in ("mean", "other", "trimmed"))
    fitted: dict[str, VoxelError | TrimmedMeanError] = {
        "mean": VoxelError(*calibrated_weights(mean, CONFIDENCE)),
        "other": VoxelError(*calibrated_weights(other, CONFIDENCE, np.array([_LEAST_ERROR_OF_TARGET_DOSE, 0, 0]))),
        "trimmed": TrimmedMeanError(*calibrated_weights(trimmed, (1 + CONFIDENCE) / 2)),
    }
    named_values = {kind: each._asdict() for kind, each in fitted.items()}
    CONSTANTS_FILE.write_text(json.dumps(named_values, indent=1) + "\n", encoding="utf-8")

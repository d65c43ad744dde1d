"""Contour Impact on public re-plans and plans. Nothing was fitted to or chosen on these patients."""

import itertools
import time

import numpy as np
from support import DATA, array_in, masks_in, rows_in

from doseconfidence import io
from doseconfidence.dvh import matching
from doseconfidence.impact import PredictionSettings, Review, Verdict, assess, impact_map, predict
from doseconfidence.space import Structure

NOISE_GY = 0.5


def _timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def _review(folder):
    patient = DATA / "openkbp/validation" / folder.name
    inputs = io.read_dose(folder / "dose.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
    return Review(*inputs, io.read_constraints(folder / "constraints.csv"), ct=io.read_volume(patient / "ct.nrrd"))


def _precision_and_recall(truth, called):
    return f"precision {np.sum(truth & called) / max(called.sum(), 1):.2f}, recall {called[truth].mean():.2f}"


def replans():
    rows, edits, seconds = [], [], {"prepare": [], "target edit": [], "organ edit": []}
    for number, folder in enumerate(sorted((DATA / "replans").iterdir())):
        review, reading_s = _timed(_review, folder)
        seconds["prepare"].append(reading_s + _timed(review.replanner)[1])
        for edit, truths in itertools.groupby(rows_in(folder / "truth.csv"), lambda row: row["edit"]):
            result, taken_s = _timed(assess, review, [io.read_mask(folder / f"edit{edit}_PTV70.nrrd", "PTV70")])
            seconds["target edit"].append(taken_s)
            own = np.array(
                [
                    (number, *(float(truth[key]) for key in ("limit", "reference_gy", "replanned_gy")), *found)
                    for truth, each in zip(truths, result.changes, strict=True)
                    for found in [(each.after.measurement.value, *vars(each.spread).values())]
                ]
            )
            _, limit, before, after, _, _, _, p_violated = own.T
            crosses, is_worse = (before <= limit) & (after > limit), result.verdict in (Verdict.WORSE, Verdict.MIXED)
            flagged = (p_violated[before <= limit] >= 0.1).any()
            edits.append(((crosses & (after - before >= NOISE_GY)).any(), crosses.any(), is_worse, flagged))
            rows.extend(own)
        organ = review.constrained[0]
        seconds["organ edit"].append(_timed(assess, review, [organ.moved(np.eye(4) + np.eye(4, k=3) * 4)])[1])
    patient, _, before, after, estimate, lower, upper, _ = np.transpose(rows)
    change, error = np.abs(after - before), np.abs(after - estimate)
    drawn = np.random.default_rng(0).integers(patient.max() + 1, size=(2000, int(patient.max() + 1)))
    ratios = np.divide(*(np.bincount(patient.astype(int), each)[drawn].sum(1) for each in (error, change)))
    print(f"{len(edits)} edits, {len(rows)} metrics: error {error.mean():.3f} Gy, no change {change.mean():.3f} Gy")
    print(f"ratio {error.sum() / change.sum():.3f}, 95% interval over patients {np.percentile(ratios, (2.5, 97.5))}")
    held = (lower <= after) & (after <= upper)
    for least, most in ((0, np.inf), (0, 0.25), (0.25, 0.5), (0.5, 1), (1, 2), (2, np.inf)):
        own = (change >= least) & (change < most)
        print(
            f"changes of {least} to {most} Gy: {own.sum()}, error {error[own].mean():.2f} Gy, "
            f"ratio {error[own].sum() / change[own].sum():.2f}, intervals hold {held[own].mean():.1%}"
        )
    harmful, crossing, *calls = np.transpose(edits)
    for name, called in zip(("worse or mixed", "or near its limit"), calls, strict=True):
        print(f"{name}: {called[harmful].sum()} of {harmful.sum()} harmful edits,", end=" ")
        print(f"{called[~crossing].sum()} of {(~crossing).sum()} without a breach;", end=" ")
        print("against any new breach,", _precision_and_recall(crossing, called))
    for name, own in seconds.items():
        print(f"{name}: median {np.median(own):.2f} s, greatest but the first {max(own[1:]):.2f} s")


def oncologists():
    """On the contour-edit study's edits, against a new breach of its limits."""
    limits, breached = io.read_constraints("glioblastoma"), set()
    for row in rows_in(DATA / "gbm-edits/organ_doses.csv"):
        limit = next(each for each in limits if matching(each.structure, [Structure.empty(row["organ"])]))
        before, after = (float(row[f"plan_{limit.metric.kind.lower()}_{when}"]) for when in ("before", "after"))
        breached |= {(row["case"], row["edit"])} if limit.allows(before) and not limit.allows(after) else set()
    rows = rows_in(DATA / "gbm-edits/verdicts.csv")
    truth = np.array([(row["case"], row["edit"]) in breached for row in rows])
    for column in (each for each in rows[0] if each.startswith("oncologist")):
        print(
            f"{column}, {truth.sum()} breaches:",
            _precision_and_recall(truth, np.array([row[column] == "worse" for row in rows])),
        )


def maps():
    folders = sorted((DATA / "replans").iterdir())[::3]
    found = [_timed(lambda folder: impact_map(_review(folder)), each) for each in folders]
    print("seconds with preparation, places:", [(round(seconds, 1), len(result.patches)) for result, seconds in found])


def _dvh_errors(masks, true_gy, found_gy, voxel_cc):
    """The challenge's metrics."""
    for name, mask in masks.items():
        if mask.any():
            hottest = 100 - 100 * max(round(0.1 / voxel_cc), 1) / mask.sum()
            percentiles = (99, 5, 1) if name.startswith("PTV") else (hottest,)
            yield from np.abs(np.percentile(true_gy[mask], percentiles) - np.percentile(found_gy[mask], percentiles))
            yield from [abs(true_gy[mask].mean() - found_gy[mask].mean())] * (not name.startswith("PTV"))


def predictor():
    for method in ("auto", "beams"):
        dose_errors, dvh_errors, seconds, methods, held, stated_gy = [], [], [], [], [], []
        for patient in sorted((DATA / "openkbp/validation").iterdir()):
            ct, structures = io.read_volume(patient / "ct.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
            mask = io.read_mask(patient / "dose_mask.nrrd", "mask")
            result, taken_s = _timed(predict, ct, structures, mask, PredictionSettings(method=method))
            true_gy, masks = array_in(patient / "dose.nrrd"), masks_in(patient / "structures.seg.nrrd")
            inside = array_in(patient / "dose_mask.nrrd") > 0
            errors_gy = np.abs(result.dose.gy - true_gy)[inside]
            dose_errors.append(errors_gy.mean())
            if result.error_gy:
                held.append(np.mean(errors_gy <= result.error_gy.values[inside]))
                stated_gy.append(result.error_gy.values[inside].mean())
            dvh_errors += _dvh_errors(masks, true_gy, result.dose.gy, ct.grid.voxel_cc)
            seconds.append(taken_s)
            methods.append(result.method)
        print(
            f"{method}: dose score {np.mean(dose_errors):.3f} ± {np.std(dose_errors) / len(dose_errors) ** 0.5:.2f}, "
            f"DVH score {np.mean(dvh_errors):.3f}, the network for {methods.count('network')} of {len(methods)}, "
            f"median {np.median(seconds):.1f} s, greatest but the first {max(seconds[1:]):.1f} s"
        )
        if held:
            print(
                f"  its 90% intervals hold {np.mean(held):.1%} ({min(held):.1%} to {max(held):.1%} by patient), "
                f"with a mean half-width of {np.mean(stated_gy):.2f} Gy"
            )

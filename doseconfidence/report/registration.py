"""The report of a registration."""

from dataclasses import asdict
from typing import Any

import numpy as np

from doseconfidence.dvh import Status
from doseconfidence.registration import Registration
from doseconfidence.report.certainty import radius_picture
from doseconfidence.report.document import Html, Report, assumptions, badge, number, settings_table, table, tag
from doseconfidence.report.pictures import Framing, Painter, grey, slices
from doseconfidence.space import IDENTITY, LandmarkPairs, Volume

_ASSUMPTIONS = (
    "The transform leads from each point of the fixed image to its partner in the moving one, and is unknown beyond "
    "the fixed image.",
    "The anatomy deforms smoothly: tissue that slides, appears or vanishes is not modelled.",
    "Matching images do not prove a right mapping: check it on landmarks or contours.",
    "The radius is calibrated on simulated deformations, and may be too small on real scans. Take the larger of it and "
    "a margin, or rescale it to landmarks.",
)


def _outcome(is_met: bool) -> Html:
    return badge(Status.MET if is_met else Status.VIOLATED)


def _overlay(fixed: Painter, moving: Painter) -> Painter:
    return lambda points_mm: fixed(points_mm) * [1, 0, 1] + moving(points_mm) * [0, 1, 0]


def _landmark_checks(
    result: Registration, landmarks: LandmarkPairs, voxel_mm: float
) -> tuple[list[tuple[object, ...]], list[dict[str, Any]]]:
    before_mm, after_mm = landmarks.errors_mm(IDENTITY), landmarks.errors_mm(result.deformation)
    radii_mm, keys = result.certainty.at(landmarks.fixed_mm), ("before_mm", "after_mm", "radius_mm")
    pairs: list[dict[str, Any]] = [
        {"label": label} | {key: None if np.isnan(mm) else float(mm) for key, mm in zip(keys, row, strict=True)}
        for label, *row in zip(landmarks.labels, before_mm, after_mm, radii_mm, strict=True)
    ]
    expected = f"at most {voxel_mm:.2g} mm, the largest voxel side"
    if beyond := int(np.isnan(after_mm).sum()):
        found = f"{beyond} of {len(pairs)} lie beyond the fixed image"
        return [("Mean landmark error", found, expected, badge(Status.NOT_EVALUATED))], pairs
    found = f"{after_mm.mean():.2f} mm (worst {after_mm.max():.2f}; unregistered {before_mm.mean():.2f})"
    return [("Mean landmark error", found, expected, _outcome(after_mm.mean() <= voxel_mm))], pairs


def registration_report(
    result: Registration, fixed: Volume, moving: Volume, landmarks: LandmarkPairs | None = None
) -> Report:
    least, greatest = result.jacobian_range
    framing = Framing.around(fixed.values > fixed.values.mean(dtype=np.float64), fixed.grid)
    voxel_mm = float(max(fixed.grid.spacing_mm.max(), moving.grid.spacing_mm.max()))
    unchecked = [("Mean landmark error", "no landmarks were given", "", badge(Status.NOT_EVALUATED))]
    checks, pairs = _landmark_checks(result, landmarks, voxel_mm) if landmarks else (unchecked, [])
    folds = [
        ("Folded voxels", result.folded_voxels, "none", _outcome(not result.folded_voxels)),
        ("Jacobian determinant", f"{least:.2f} to {greatest:.2f}", "above 0", _outcome(least > 0)),
    ]
    rows = [
        (each["label"], number(each["before_mm"]), number(each["after_mm"]), number(each["radius_mm"]))
        for each in pairs
    ]
    body = [
        tag("h2", "Checks"),
        table(("Check", "Result", "Expected, after AAPM TG-132", ""), [*folds, *checks]),
        slices(_overlay(grey(fixed), grey(moving)), framing, "Before: fixed in magenta, moving in green."),
        slices(_overlay(grey(fixed), grey(result.warped)), framing, "After. Where like scans agree, they are grey."),
        radius_picture(result.certainty, grey(fixed), framing),
        *[table(("Landmark", "Unregistered (mm)", "Registered (mm)", "Radius (mm)"), rows)] * bool(rows),
        *assumptions(_ASSUMPTIONS),
        *settings_table(asdict(result.settings)),
    ]
    data = {
        "settings": asdict(result.settings),
        "affine_lps": result.deformation.affine.matrix.tolist(),
        "folded_voxels": result.folded_voxels,
        "jacobian_min": least,
        "jacobian_max": greatest,
        "landmarks": pairs,
    }
    return Report("register", "Registration", data, body)

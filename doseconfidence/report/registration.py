"""The reports of a registration, and of the checks of any transform."""

from dataclasses import asdict
from typing import Any

import numpy as np

from doseconfidence.registration import Check, Quality, Registration
from doseconfidence.registration.instruments import STEPS_VOXELS
from doseconfidence.report.certainty import radius_picture
from doseconfidence.report.conclusions import quality_conclusion
from doseconfidence.report.document import Html, Report, assumptions, badge, banner, number, settings_table, table, tag
from doseconfidence.report.pictures import CHANGE_COLOURS, Framing, Painter, Wash, grey, slices
from doseconfidence.report.wording import without_folders
from doseconfidence.space import CertaintyMap, Volume

_ASSUMPTIONS = (
    "The transform leads from each point of the fixed image to its partner in the moving one, and is unknown beyond "
    "the fixed image.",
    "The anatomy deforms smoothly: tissue that slides, appears or vanishes is not modelled.",
    "Matching images do not prove a right mapping: check it on landmarks or contours.",
    "The radius is calibrated on simulated deformations, and may be too small on real scans. Take the larger of it and "
    "a margin, or rescale it to landmarks.",
)


def _overlay(fixed: Painter, moving: Painter) -> Painter:
    return lambda points_mm: fixed(points_mm) * [1, 0, 1] + moving(points_mm) * [0, 1, 0]


def _landmark_data(quality: Quality, certainty: CertaintyMap | None) -> list[dict[str, Any]]:
    if not (own := quality.landmarks):
        return []
    radii_mm = certainty.at(own.pairs.fixed_mm) if certainty else own.after_mm * np.nan
    keys = ("before_mm", "after_mm", "radius_mm")
    return [
        {"label": label} | {key: None if np.isnan(mm) else float(mm) for key, mm in zip(keys, row, strict=True)}
        for label, *row in zip(own.pairs.labels, own.before_mm, own.after_mm, radii_mm, strict=True)
    ]


def _quality_data(quality: Quality, certainty: CertaintyMap | None = None) -> dict[str, Any]:
    return {
        "checks": list(map(asdict, quality.findings)),
        "folded_voxels": quality.folded_voxels,
        "jacobian_min": quality.jacobian_range[0],
        "jacobian_max": quality.jacobian_range[1],
        "structures": list(map(asdict, quality.structures)),
        "landmarks": _landmark_data(quality, certainty),
        "continuity": asdict(quality.continuity),
    }


def _checks(quality: Quality) -> list[Html]:
    def shown(value: float | None) -> object:
        return value if isinstance(value, int) else number(value)

    rows = [
        (each.check, each.subject, shown(each.before), shown(each.after), each.tolerance, badge(each.status), each.note)
        for each in quality.findings
    ]
    columns = "Check", "Of", "Before", "After", "After AAPM TG-132", "", ""
    return [banner(quality_conclusion(quality)), tag("h2", "Checks"), table(columns, rows)]


def _before_and_after(fixed: Volume, moving: Volume, warped: Volume, framing: Framing) -> list[Html]:
    backdrop = grey(fixed)
    return [
        slices(_overlay(backdrop, grey(moving)), framing, "Before: fixed in magenta, moving in green."),
        slices(_overlay(backdrop, grey(warped)), framing, "After. Where like scans agree, they are grey."),
    ]


def _details(quality: Quality, pairs: list[dict[str, Any]]) -> list[Html]:
    surfaces = [
        (
            each.name,
            number(each.before.percentile_95_mm if each.before else None),
            number(each.after.percentile_95_mm),
            number(each.after.max_mm),
        )
        for each in quality.structures
        if each.after
    ]
    points = [(each["label"], *map(number, list(each.values())[1:])) for each in pairs]
    found = quality.continuity
    instruments = [
        ("Divergence from the interpolation of its own voxel values", f"{found.divergence_mm:.2g} mm"),
        ("Energy above the grid's Nyquist frequency", f"{found.super_nyquist_share:.2g}"),
        *(
            (f"Error of the Jacobian by differences over ±{step:g} voxels", f"{error:.2g}")
            for step, error in zip(STEPS_VOXELS, found.jacobian_errors or (), strict=False)
        ),
    ]
    return [
        *[table(("Structure", "95% distance before (mm)", "After (mm)", "Greatest after (mm)"), surfaces)]
        * bool(surfaces),
        *[table(("Landmark", "Unregistered (mm)", "Registered (mm)", "Radius (mm)"), points)] * bool(points),
        table(("Continuity", ""), instruments),
    ]


def registration_report(result: Registration, fixed: Volume, moving: Volume) -> Report:
    framing, settings = Framing.on_anatomy(fixed), without_folders(result.settings)
    data = {"settings": settings, "affine_lps": result.deformation.affine.matrix.tolist()}
    data |= _quality_data(result.quality, result.certainty)
    body = [
        *_checks(result.quality),
        *_before_and_after(fixed, moving, result.warped, framing),
        radius_picture(result.certainty, fixed, framing),
        *_details(result.quality, _landmark_data(result.quality, result.certainty)),
        *assumptions(_ASSUMPTIONS),
        *settings_table(settings),
    ]
    return Report("register", "Registration", data, body)


def check_report(result: Check, fixed: Volume, moving: Volume) -> Report:
    framing, data, known = Framing.on_anatomy(fixed), _quality_data(result.quality), result.known
    growth = Volume(np.where(True if known is None else known > 0, result.jacobian.values - 1, 0), fixed.grid)
    wash = Wash(grey(fixed), growth, 1, "", CHANGE_COLOURS, known, is_signed=True)
    body = [
        *_checks(result.quality),
        *_before_and_after(fixed, moving, result.warped, framing),
        slices(wash, framing, "The Jacobian determinant less 1; at −1, tissue folds: ", wash.scale),
        *_details(result.quality, data["landmarks"]),
    ]
    return Report("check", "Checks of a transform", data, body)

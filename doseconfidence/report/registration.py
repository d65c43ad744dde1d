"""The report of a registration."""

from dataclasses import asdict

import numpy as np

from doseconfidence.registration import Registration
from doseconfidence.report.document import Report, table, tag
from doseconfidence.report.pictures import Framing, Painter, grey, slices
from doseconfidence.space import Volume


def _overlay(fixed: Painter, moving: Painter) -> Painter:
    return lambda points_mm: fixed(points_mm) * [1, 0, 1] + moving(points_mm) * [0, 1, 0]


def registration_report(result: Registration, fixed: Volume, moving: Volume) -> Report:
    least, greatest = result.jacobian_range
    framing = Framing.around(fixed.values > fixed.values.mean(dtype=np.float64), fixed.grid)
    checks = [
        ("Preset, alignment", f"{result.settings.preset}, {result.settings.alignment}"),
        ("Folded voxels", result.folded_voxels),
        ("Jacobian determinant", f"{least:.2f} to {greatest:.2f}"),
    ]
    body = [
        table(("Check", "Result"), checks),
        slices(_overlay(grey(fixed), grey(moving)), framing, "Before: fixed in magenta, moving in green."),
        slices(_overlay(grey(fixed), grey(result.warped)), framing, "After. Where like scans agree, they are grey."),
        tag("p", "Matching images do not prove a right mapping: check it on landmarks or contours.", class_="note"),
    ]
    data = {
        "settings": asdict(result.settings),
        "affine_lps": result.deformation.affine.matrix.tolist(),
        "folded_voxels": result.folded_voxels,
        "jacobian_min": least,
        "jacobian_max": greatest,
    }
    return Report("register", "Registration", data, body)

"""Transforms in text that is not ITK's: a plain matrix, and the files of elastix and plastimatch."""

import re
from pathlib import Path

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space import Affine
from doseconfidence.space.grid import FLIP_VECTORS

_START_BYTES = 1 << 16
_CONVERSIONS = {
    r'\(Transform\s+"|\((NumberOf|Transform)Parameters\s': ("elastix", "transformix -def all -tp {} -out ."),
    r"\AMGH_GPUIT_BSP": ("plastimatch", "plastimatch xf-convert --input {} --output-type vf --output field.nrrd"),
}


def read_foreign(path: Path) -> Affine | None:
    """None if it is none of these."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(_START_BYTES)
    for pattern, (program, command) in _CONVERSIONS.items():
        if re.search(pattern, text):
            raise InputError(
                f"it is {program}'s own file; give the field that this writes: {command.format(path.name)}"
            )
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    try:
        matrix = np.array([re.split(r"[\s,;]+", line) for line in lines if not line.startswith("#")], float)
    except ValueError:
        return None
    if matrix.shape != (4, 4):
        return None
    if not (np.isfinite(matrix).all() and np.allclose(matrix[3], (0, 0, 0, 1))):
        raise InputError("its matrix is not affine: the last row must be 0 0 0 1")
    systems = set(re.findall(r"\b(LPS|RAS)\b", text.upper()))
    if len(systems) != 1:
        raise InputError(
            "a plain matrix does not say whether it is in LPS, as ITK's are, or in RAS, as Slicer's, greedy's and "
            "NiftyReg's are; if it leads from the reference to the moving image in mm, add a line '# LPS' or '# RAS'"
        )
    flip = np.diag([*FLIP_VECTORS, 1]) if systems == {"RAS"} else np.eye(4)
    return Affine(flip @ matrix @ flip)

"""The stored form of a deformation, from which it can be queried again at any point."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from doseconfidence.errors import InputError
from doseconfidence.io.images import FileName, reading
from doseconfidence.space import Affine, BSpline, Deformation, Grid

FORMAT_VERSION = 1


def write_deformation(name: FileName, deformation: Deformation) -> None:
    stored = {
        "format_version": np.array([FORMAT_VERSION]),
        "affine": deformation.affine.matrix,
        "velocity_mm": deformation.velocity.coefficients_mm.astype(np.float32),
        "displacement_mm": deformation.displacement.coefficients_mm.astype(np.float32),
        "knots_index_to_lps": deformation.displacement.knots.index_to_lps,
        "domain_index_to_lps": deformation.domain.index_to_lps,
        "domain_shape": np.array(deformation.domain.shape),
        "fixed_frame": np.frombuffer(deformation.domain.frame.encode(), np.uint8),
        "moving_frame": np.frombuffer(deformation.moving_frame.encode(), np.uint8),
    }
    Path(name).write_bytes(safetensors.numpy.save(stored))


def read_deformation(name: FileName) -> Deformation:
    with reading(name) as path:
        try:
            stored = safetensors.numpy.load(path.read_bytes())
            if stored["format_version"][0] > FORMAT_VERSION:
                raise InputError("it was written by a newer DoseConfidence")
            knots = Grid(stored["velocity_mm"].shape[:3], stored["knots_index_to_lps"])
            return Deformation(
                Affine(stored["affine"]),
                BSpline(stored["velocity_mm"], knots),
                BSpline(stored["displacement_mm"], knots),
                Grid(
                    tuple(stored["domain_shape"]),
                    stored["domain_index_to_lps"],
                    stored["fixed_frame"].tobytes().decode(),
                ),
                stored["moving_frame"].tobytes().decode(),
            )
        except (safetensors.SafetensorError, KeyError, UnicodeDecodeError):
            raise InputError("not a stored deformation: it is truncated, damaged or holds something else") from None

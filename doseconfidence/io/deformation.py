"""The stored form of a deformation, from which it can be queried again at any point."""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import numpy as np
import safetensors.numpy

from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName, reading, require_bytes
from doseconfidence.io.images import require_size
from doseconfidence.io.metadata import FRAME_KEY, MOVING_FRAME_KEY, header_in, transform_header, transform_metadata_in
from doseconfidence.space import Affine, Array, BSpline, Deformation, Grid, SirenDeformation, SplineDeformation
from doseconfidence.space.siren import Flow, Siren

FORMAT_VERSION = 2
_HEADER_KEY = "doseconfidence"
_FLOWS, _MOST_FLOWS = "flows", 64
_DAMAGED = "not a stored deformation: it is truncated, damaged or holds something else"


def _deformable_part(deformation: Deformation) -> dict[str, Array]:
    if isinstance(deformation, SplineDeformation):
        return {
            "velocity_mm": deformation.velocity.coefficients_mm.astype(np.float32),
            "displacement_mm": deformation.displacement.coefficients_mm.astype(np.float32),
            "knots_index_to_lps": deformation.displacement.knots.index_to_lps,
        }
    assert isinstance(deformation, SirenDeformation)
    stored = {_FLOWS: np.array([len(deformation.flows)])}
    for number, flow in enumerate(deformation.flows):
        parts = vars(flow.siren) | {"coefficients": flow.coefficients, "knots_index_to_lps": flow.knots.index_to_lps}
        stored |= {f"flow_{number}.{name}": each for name, each in parts.items()}
    return stored


def write_deformation(name: FileName, deformation: Deformation) -> None:
    stored = {
        "format_version": np.array([FORMAT_VERSION]),
        "affine": deformation.affine.matrix,
        **_deformable_part(deformation),
        "domain_index_to_lps": deformation.domain.index_to_lps,
        "domain_shape": np.array(deformation.domain.shape),
        "fixed_frame": np.frombuffer(deformation.domain.frame.encode(), np.uint8),
        "moving_frame": np.frombuffer(deformation.metadata.moving.frame.encode(), np.uint8),
    }
    Path(name).write_bytes(
        safetensors.numpy.save(stored, {_HEADER_KEY: json.dumps(transform_header(deformation.metadata))})
    )


def _matrix(stored: Array) -> Array:
    if stored.shape != (4, 4) or not np.allclose(stored[3], (0, 0, 0, 1)):
        raise InputError(_DAMAGED)
    return stored


def _flow(stored: Callable[[str], Array], number: int) -> Flow:
    siren = Siren(*(stored(f"flow_{number}.{each.name}") for each in fields(Siren)))
    coefficients, to_lps = (stored(f"flow_{number}.{name}") for name in ("coefficients", "knots_index_to_lps"))
    return Flow(siren, coefficients, Grid(coefficients.shape[:3], _matrix(to_lps)))


def read_deformation(name: FileName) -> Deformation:
    with reading(name) as path:
        require_bytes(path.stat().st_size)
        try:
            with safetensors.safe_open(path, "np") as opened:
                stored = opened.get_tensor
                if int(stored("format_version").item()) > FORMAT_VERSION:
                    raise InputError("it was written by a newer DoseConfidence")
                fixed_frame, moving_frame = (stored(f"{end}_frame").tobytes().decode() for end in ("fixed", "moving"))
                header = header_in((opened.metadata() or {}).get(_HEADER_KEY, "{}"))
                stated = transform_metadata_in(header | {FRAME_KEY: fixed_frame, MOVING_FRAME_KEY: moving_frame})
                shape = stored("domain_shape").astype(np.int64, casting="same_kind").tolist()
                require_size(domain := Grid(tuple(shape), _matrix(stored("domain_index_to_lps")), fixed_frame))
                affine = Affine(_matrix(stored("affine")))
                if _FLOWS in opened.keys():  # noqa: SIM118
                    if not 0 < (count := int(stored(_FLOWS).item())) <= _MOST_FLOWS:
                        raise InputError(_DAMAGED)
                    flows = tuple(_flow(stored, number) for number in range(count))
                    return SirenDeformation(affine, domain, flows, metadata=stated)
                velocity_mm, displacement_mm = stored("velocity_mm"), stored("displacement_mm")
                knots = Grid(velocity_mm.shape[:3], _matrix(stored("knots_index_to_lps")))
            # A field is computed from the knots without asking whether they reach that far.
            corners = knots.to_index(domain.corners_mm)
            splines = BSpline(velocity_mm, knots), BSpline(displacement_mm, knots)
            if (corners < 1).any() or (corners > knots.size - 2).any():
                raise InputError("it is damaged: its knots do not span its domain")
            return SplineDeformation(affine, domain, *splines, metadata=stated)
        except InputError:
            raise
        except (safetensors.SafetensorError, ValueError, TypeError, AttributeError, OverflowError):
            raise InputError(_DAMAGED) from None

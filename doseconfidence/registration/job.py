"""The registration job."""

from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.compute import compiled, in_blocks
from doseconfidence.progress import Progress, silent, span
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Array, CertaintyMap, Deformation, DisplacementField, Volume


@dataclass(frozen=True, eq=False)
class Registration:
    settings: RegistrationSettings
    deformation: Deformation
    field: DisplacementField
    """The deformation on the fixed grid, affine part included."""
    certainty: CertaintyMap
    """An estimate of its error, on the fixed grid."""
    warped: Volume
    """The moving image on the fixed grid, with its lowest value where it has none."""
    jacobian_range: tuple[float, float]
    folded_voxels: int


@compiled
def _jacobian_extremes(field_mm: Array, lps_to_index: Array, start: int, stop: int) -> tuple[float, float, int]:
    """The least and greatest determinant by central differences, and how many are not positive."""
    depth, rows, columns, _ = field_mm.shape
    least, greatest, folded, m = np.inf, -np.inf, 0, np.empty((3, 3))
    for k in range(start, stop):
        k0, k1 = max(k - 1, 0), min(k + 1, depth - 1)
        for j in range(rows):
            j0, j1 = max(j - 1, 0), min(j + 1, rows - 1)
            for i in range(columns):
                i0, i1 = max(i - 1, 0), min(i + 1, columns - 1)
                for a in range(3):
                    along_i = (field_mm[k, j, i1, a] - field_mm[k, j, i0, a]) / (i1 - i0)
                    along_j = (field_mm[k, j1, i, a] - field_mm[k, j0, i, a]) / (j1 - j0)
                    along_k = (field_mm[k1, j, i, a] - field_mm[k0, j, i, a]) / (k1 - k0)
                    for b in range(3):
                        m[a, b] = along_i * lps_to_index[0, b] + along_j * lps_to_index[1, b] + (a == b)
                        m[a, b] += along_k * lps_to_index[2, b]
                determinant = m[0, 0] * (m[1, 1] * m[2, 2] - m[1, 2] * m[2, 1])
                determinant += m[0, 1] * (m[1, 2] * m[2, 0] - m[1, 0] * m[2, 2])
                determinant += m[0, 2] * (m[1, 0] * m[2, 1] - m[1, 1] * m[2, 0])
                least, greatest = min(least, determinant), max(greatest, determinant)
                folded += determinant <= 0
    return least, greatest, folded


def register(
    fixed: Volume, moving: Volume, settings: RegistrationSettings = RegistrationSettings(), progress: Progress = silent
) -> Registration:
    """Find where each point of `fixed` lies in `moving`."""
    from doseconfidence.registration.fit import fit
    from doseconfidence.registration.radius import radius_from

    deformation, evidence = fit(fixed, moving, settings, span(progress, 0, 0.9))
    deformation = replace(deformation, domain=fixed.grid, moving_frame=moving.grid.frame)
    progress(0.9, "Warping")
    field = replace(deformation.as_field(fixed.grid), moving_frame=moving.grid.frame)
    least, greatest, folded = zip(
        *in_blocks(
            lambda start, stop: _jacobian_extremes(field.displacement_mm, field.grid.lps_to_index, start, stop),
            len(field.displacement_mm),
            block_size=8,
        ),
        strict=True,
    )
    warped = moving.resampled(fixed.grid, field)
    progress(1, "Warping")
    return Registration(
        settings,
        deformation,
        field,
        radius_from(evidence, fixed.grid),
        warped,
        (min(least), max(greatest)),
        sum(folded),
    )

"""The Jacobian determinant of a displacement field."""

import numpy as np

from doseconfidence.numerics.compute import compiled, in_blocks
from doseconfidence.space import Array, DisplacementField, Volume


@compiled
def _fill(determinants: Array, field_mm: Array, lps_to_index: Array, start: int, stop: int) -> None:
    (depth, rows, columns, _), m = field_mm.shape, np.empty((3, 3))
    for k in range(start, stop):
        k0, k1 = max(k - 1, 0), min(k + 1, depth - 1)
        for j in range(rows):
            j0, j1 = max(j - 1, 0), min(j + 1, rows - 1)
            for i in range(columns):
                i0, i1 = max(i - 1, 0), min(i + 1, columns - 1)
                per_i, per_j, per_k = 1 / max(i1 - i0, 1), 1 / max(j1 - j0, 1), 1 / max(k1 - k0, 1)
                for a in range(3):
                    along_i = (field_mm[k, j, i1, a] - field_mm[k, j, i0, a]) * per_i
                    along_j = (field_mm[k, j1, i, a] - field_mm[k, j0, i, a]) * per_j
                    along_k = (field_mm[k1, j, i, a] - field_mm[k0, j, i, a]) * per_k
                    for b in range(3):
                        m[a, b] = along_i * lps_to_index[0, b] + along_j * lps_to_index[1, b] + (a == b)
                        m[a, b] += along_k * lps_to_index[2, b]
                determinant = m[0, 0] * (m[1, 1] * m[2, 2] - m[1, 2] * m[2, 1])
                determinant += m[0, 1] * (m[1, 2] * m[2, 0] - m[1, 0] * m[2, 2])
                determinants[k, j, i] = determinant + m[0, 2] * (m[1, 0] * m[2, 1] - m[1, 1] * m[2, 0])


def jacobian_determinants(field: DisplacementField) -> Volume:
    """By central differences."""
    values, to_index = np.empty(field.grid.shape, np.float32), field.grid.lps_to_index
    in_blocks(lambda start, stop: _fill(values, field.displacement_mm, to_index, start, stop), len(values), 8)
    return Volume(values, field.grid)

"""Reading a dose at many offsets around one position, fast."""

from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing, compiled, in_blocks, vectorised
from doseconfidence.space import Array, Dose


class PackedDose(NamedTuple):
    """A dose laid out for scattered reads."""

    corners: Array
    """(k + 1, j, i, 4): a voxel and its neighbours along i and j, so that two vector loads fetch a whole cell."""
    coverage: Array
    """Empty where the dose is known on its whole grid."""
    irradiated_counts: Array
    """Summed-volume tables of the voxels with any dose, and of those not wholly known."""
    unknown_counts: Array

    @classmethod
    def of(cls, dose: Dose) -> "PackedDose":
        """A partial sum is read as its known part, and only `missing_gy` tells where that is not all."""
        gy, coverage = dose.known_part.extended_gy, dose.known_part.coverage
        corners = np.empty((len(gy) + 1, *gy.shape[1:], 4), np.float32)
        in_blocks(lambda start, stop: _pack(start, stop, gy, corners), len(corners), 16)
        unknown_counts = np.empty((0, 0, 0), np.int32) if dose.coverage is None else _summed(dose.coverage < 1)
        coverage = np.empty((0, 0, 0), np.float32) if coverage is None else coverage
        return cls(corners, coverage, _summed(gy > 0), unknown_counts)


@compiled
def _pack(start: int, stop: int, gy: Array, corners: Array) -> None:
    depth, rows, columns = gy.shape
    for k in range(start, stop):
        for j in range(rows):
            near, far, row = gy[min(k, depth - 1), j], gy[min(k, depth - 1), min(j + 1, rows - 1)], corners[k, j]
            for i in range(columns):
                right = min(i + 1, columns - 1)
                row[i, 0], row[i, 1], row[i, 2], row[i, 3] = near[i], near[right], far[i], far[right]


@compiled
def _summed(mask: Array) -> Array:
    depth, rows, columns = mask.shape
    table = np.zeros((depth + 1, rows + 1, columns + 1), np.int32)
    for k in range(depth):
        for j in range(rows):
            run = 0
            for i in range(columns):
                run += mask[k, j, i]
                table[k + 1, j + 1, i + 1] = run + table[k + 1, j, i + 1] + table[k, j + 1, i + 1] - table[k, j, i + 1]
    return table


Triple = tuple[float, float, float]


@borrowing
def _any_near(table: Array, centre: Triple, reach: Triple) -> bool:
    i0, i1 = _cells(centre[0], reach[0], table.shape[2] - 1)
    j0, j1 = _cells(centre[1], reach[1], table.shape[1] - 1)
    k0, k1 = _cells(centre[2], reach[2], table.shape[0] - 1)
    top = table[k1, j1, i1] - table[k1, j1, i0] - table[k1, j0, i1] + table[k1, j0, i0]
    return top > table[k0, j1, i1] - table[k0, j1, i0] - table[k0, j0, i1] + table[k0, j0, i0]


@borrowing
def _cells(centre: float, reach: float, size: int) -> tuple[np.uint64, np.uint64]:
    first, last = min(max(centre - reach, 0.0), size - 1.0), min(max(centre + reach, 0.0), size - 1.0)
    return np.uint64(first), np.uint64(min(int(last) + 2, size))


@borrowing
def is_irradiated(dose: PackedDose, centre: Triple, reach: Triple) -> bool:
    """Whether any dose lies within `reach` of `centre`, both in voxels along (i, j, k)."""
    return _any_near(dose.irradiated_counts, centre, reach)


@borrowing
def grid_clearance(dose: PackedDose, centre: Triple, reach: Triple) -> tuple[bool, bool]:
    """Whether the ball lies wholly in known dose, and whether it lies wholly off the grid."""
    depth, rows, columns = dose.irradiated_counts.shape
    inside, outside = True, False
    for axis, size in enumerate((columns - 1, rows - 1, depth - 1)):
        depth_inside = size / 2 - abs(centre[axis] + 0.5 - size / 2)
        inside, outside = inside and depth_inside >= reach[axis], outside or depth_inside < -reach[axis]
    return inside and not (dose.coverage.size and _any_near(dose.unknown_counts, centre, reach)), outside


@compiled
def missing_gy(
    dose: PackedDose, outer_gy: Array, inner_gy: float, centres: Array, radii_mm: Array, reach_per_mm: Array
) -> Array:
    """The most dose that may be unknown anywhere in each ball, or -1 if none is. See `Dose.range_at`."""
    depth, rows, columns = dose.irradiated_counts.shape
    sizes, found = (columns - 1, rows - 1, depth - 1), np.full(len(centres), -1, np.float32)
    for n in range(len(centres)):
        if radii_mm[n] < 0 or np.isnan(centres[n, 0]):
            found[n] = np.inf
            continue
        centre, radius_mm = (centres[n, 0], centres[n, 1], centres[n, 2]), float(radii_mm[n])
        reach, is_off_grid = (
            (radius_mm * reach_per_mm[0], radius_mm * reach_per_mm[1], radius_mm * reach_per_mm[2]),
            False,
        )
        for axis in range(3):
            if centre[axis] - reach[axis] < -0.5:
                found[n] = max(found[n], outer_gy[axis, 0])
            if centre[axis] + reach[axis] > sizes[axis] - 0.5:
                found[n] = max(found[n], outer_gy[axis, 1])
            is_off_grid |= abs(centre[axis] + 0.5 - sizes[axis] / 2) > sizes[axis] / 2 + reach[axis]
        if dose.unknown_counts.size and not is_off_grid and _any_near(dose.unknown_counts, centre, reach):
            found[n] = max(found[n], inner_gy)
    return found


class Scratch(NamedTuple):
    cells: Array
    fractions: Array
    planes: Array


@vectorised
def scratch_for(count: int) -> Scratch:
    return Scratch(np.empty(count, np.uint32), np.empty((3, count), np.float32), np.empty(4 * count, np.float32))


@borrowing
def read_gy(dose: PackedDose, centre: Triple, scale: float, offsets: Array, scratch: Scratch, gy: Array) -> None:
    """Trilinear dose at `centre + scale * offsets`, with the border repeated. `offsets` is (3, n), in voxels."""
    corners, (cells, fractions, planes) = dose.corners, scratch
    depth, rows, columns, _ = corners.shape
    x0, y0, z0, radius = np.float32(centre[0]), np.float32(centre[1]), np.float32(centre[2]), np.float32(scale)
    zero, last_x, last_y, last_z = np.float32(0), np.float32(columns - 1), np.float32(rows - 1), np.float32(depth - 2)
    # Three passes rather than one: the first and last vectorise along the samples, the second across a cell's corners.
    for n in range(len(gy)):
        x = min(max(x0 + radius * offsets[0, n], zero), last_x)
        y = min(max(y0 + radius * offsets[1, n], zero), last_y)
        z = min(max(z0 + radius * offsets[2, n], zero), last_z)
        i, j, k = np.int32(x), np.int32(y), np.int32(z)
        cells[n] = (k * rows + j) * columns + i
        fractions[0, n], fractions[1, n], fractions[2, n] = x - np.float32(i), y - np.float32(j), z - np.float32(k)
    for n in range(len(gy)):
        at = 4 * np.int64(cells[n])
        far, up = at + 4 * rows * columns, fractions[2, n]
        for corner in range(4):
            near = corners.flat[at + corner]
            planes[4 * n + corner] = near + (corners.flat[far + corner] - near) * up
    for n in range(len(gy)):
        front = planes[4 * n] + fractions[0, n] * (planes[4 * n + 1] - planes[4 * n])
        back = planes[4 * n + 2] + fractions[0, n] * (planes[4 * n + 3] - planes[4 * n + 2])
        gy[n] = front + fractions[1, n] * (back - front)


@borrowing
def read_coverage(dose: PackedDose, centre: Triple, scale: float, offsets: Array, coverage: Array) -> None:
    """The coverage of the voxel that each of the same points falls in; 0 off the grid."""
    depth, rows, columns, _ = dose.corners.shape
    x0, y0, z0 = np.float32(centre[0] + 0.5), np.float32(centre[1] + 0.5), np.float32(centre[2] + 0.5)
    radius, end_x, end_y, end_z = np.float32(scale), np.float32(columns), np.float32(rows), np.float32(depth - 1)
    for n in range(len(coverage)):
        x, y, z = x0 + radius * offsets[0, n], y0 + radius * offsets[1, n], z0 + radius * offsets[2, n]
        coverage[n] = (min(x, y, z) >= 0) & (x < end_x) & (y < end_y) & (z < end_z)
    if dose.coverage.size:
        for n in range(len(coverage)):
            if coverage[n]:
                x, y, z = x0 + radius * offsets[0, n], y0 + radius * offsets[1, n], z0 + radius * offsets[2, n]
                coverage[n] = dose.coverage[min(int(z), depth - 2), min(int(y), rows - 1), min(int(x), columns - 1)]

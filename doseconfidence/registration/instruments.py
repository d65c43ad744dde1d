"""Whether a transform is really a function of coordinates, or only a lattice of vectors."""

from dataclasses import dataclass

import numpy as np

from doseconfidence.space import Array, Deformation, Grid, Transform
from doseconfidence.space.transform import jacobian

STEPS_VOXELS = (4.0, 2.0, 1.0, 0.5, 0.25)
_POINTS, _LINES = 2000, 150
_LINE_VOXELS, _SAMPLES_PER_VOXEL = 32, 8
_CORNERS = np.moveaxis(np.indices((2, 2, 2)), 0, 3).reshape(8, 3)


@dataclass(frozen=True)
class Continuity:
    divergence_mm: float
    """The rms distance between the transform and the trilinear interpolation of its own values at voxel centres."""
    super_nyquist_proportion: float
    """Of the displacement's energy along the grid's axes, what lies above the grid's Nyquist frequency."""
    jacobian_errors: list[float] | None
    """For each of `STEPS_VOXELS`: the error of central differences, relative to the displacement's exact derivative.

    None for a transform that has no exact one.
    """

    @classmethod
    def of(cls, transform: Transform, grid: Grid) -> "Continuity":
        random = np.random.default_rng(0)
        indices = random.uniform(0, grid.size - 1, (_POINTS, 3))
        points_mm, corners = grid.to_lps(indices), np.floor(indices)[:, None] + _CORNERS
        weights = (1 - np.abs(corners - indices[:, None])).prod(2)[..., None]
        interpolated_mm = (transform.continued(grid.to_lps(corners)).reshape(-1, 8, 3) * weights).sum(1)
        divergence_mm = np.sqrt(((transform.continued(points_mm) - interpolated_mm) ** 2).sum(1).mean())
        errors = None
        if isinstance(transform, Deformation):
            exact, voxel_mm = transform.jacobian(points_mm), float(grid.spacing_mm.min())
            size = np.linalg.norm(exact - transform.affine.matrix[:3, :3]) + 1e-12
            errors = [
                float(np.linalg.norm(jacobian(transform, points_mm, step * voxel_mm) - exact) / size)
                for step in STEPS_VOXELS
            ]
        return cls(float(divergence_mm), _super_nyquist_proportion(transform, grid, indices[:_LINES]), errors)


def _super_nyquist_proportion(transform: Transform, grid: Grid, starts: Array) -> float:
    above = total = 0.0
    for axis in range(3):
        length = min(_LINE_VOXELS, grid.size[axis] - 1)
        if length < 2:
            continue
        steps = np.arange(length * _SAMPLES_PER_VOXEL) / _SAMPLES_PER_VOXEL
        indices = np.minimum(starts, grid.size - 1 - length * np.eye(3)[axis]) + steps[:, None, None] * np.eye(3)[axis]
        mapped_mm = transform.continued(grid.to_lps(indices)).reshape(len(steps), -1)
        slopes, offsets = np.polyfit(steps, mapped_mm, 1)
        energy = np.abs(np.fft.rfft((mapped_mm - np.outer(steps, slopes) - offsets).T * np.blackman(len(steps)))) ** 2
        above += energy[:, np.fft.rfftfreq(len(steps), 1 / _SAMPLES_PER_VOXEL) > 0.5].sum()
        total += energy.sum()
    return float(above / total) if total > 1e-9 else 0.0

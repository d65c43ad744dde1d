"""Mappings from a point of the fixed (reference) image to the moving image, as in ITK."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space.grid import Array, Grid, as_points, require_finite
from doseconfidence.space.interpolation import apply_matrix, cubic_spline, trilinear
from doseconfidence.space.transform_metadata import TransformMetadata


class SpatialTransform(IntEnum):
    """How a dose was mapped, in DICOM's terms."""

    NONE = 0
    RIGID = 1
    NON_RIGID = 2


@dataclass(frozen=True, eq=False)
class Transform(ABC):
    metadata: TransformMetadata = field(default=TransformMetadata(), kw_only=True)

    @abstractmethod
    def map_points(self, points_mm: Array) -> Array:
        """Where (n, 3) points are mapped to; NaN where the mapping is unknown."""

    def continued(self, points_mm: Array) -> Array:
        """Like `map_points`, but continued smoothly past the known region. Only searches may use this."""
        return self.map_points(points_mm)

    @property
    def kind(self) -> SpatialTransform:
        return SpatialTransform.NON_RIGID

    def as_field(self, grid: Grid) -> "DisplacementField":
        offsets_mm = grid.evaluate(lambda points_mm: self.map_points(points_mm) - points_mm, (3,))
        return DisplacementField(offsets_mm, grid, metadata=self.metadata)


@dataclass(frozen=True, eq=False)
class Affine(Transform):
    matrix: Array
    """4x4."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", np.array(self.matrix, np.float64, order="C"))
        require_finite(self.matrix)
        if abs(np.linalg.det(self.matrix)) < 1e-9:
            raise InputError("the transform's matrix is singular: it flattens the volume")

    def map_points(self, points_mm: Array) -> Array:
        return apply_matrix(self.matrix, as_points(points_mm))

    @property
    def kind(self) -> SpatialTransform:
        if self is IDENTITY:
            return SpatialTransform.NONE
        linear = self.matrix[:3, :3]
        is_rigid = np.allclose(linear @ linear.T, np.eye(3), atol=1e-4) and np.linalg.det(linear) > 0
        return SpatialTransform.RIGID if is_rigid else SpatialTransform.NON_RIGID


IDENTITY: Affine = Affine(np.eye(4))


@dataclass(frozen=True, eq=False)
class DisplacementField(Transform):
    """A displacement vector field (DVF): trilinear between voxel centres, and unknown beyond its grid."""

    displacement_mm: Array
    """(k, j, i, 3)."""
    grid: Grid

    def __post_init__(self) -> None:
        object.__setattr__(self, "displacement_mm", np.ascontiguousarray(self.displacement_mm, np.float32))
        if self.displacement_mm.shape != (*self.grid.shape, 3):
            raise InputError("not a displacement field: it needs three components a voxel")
        require_finite(self.displacement_mm)

    def map_points(self, points_mm: Array) -> Array:
        return points_mm + trilinear(self.displacement_mm, self.grid.to_index(points_mm))

    def continued(self, points_mm: Array) -> Array:
        return points_mm + trilinear(self.displacement_mm, self.grid.to_index(points_mm).clip(0, self.grid.size - 1))


@dataclass(frozen=True, eq=False)
class BSpline(Transform):
    """A cubic B-spline displacement, unknown outside its second and second-to-last knots."""

    coefficients_mm: Array
    """(k, j, i, 3)."""
    knots: Grid
    bulk: Affine = IDENTITY
    """The displacement at a point is added to where this sends it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "coefficients_mm", np.ascontiguousarray(self.coefficients_mm, np.float64))
        if self.coefficients_mm.shape != (*self.knots.shape, 3) or min(self.knots.shape) < 4:
            raise InputError("not a cubic B-spline: it needs three components a knot, and four knots an axis")
        require_finite(self.coefficients_mm)

    def map_points(self, points_mm: Array) -> Array:
        return self.bulk.map_points(points_mm) + cubic_spline(self.coefficients_mm, self.knots.to_index(points_mm))

    def continued(self, points_mm: Array) -> Array:
        indices = self.knots.to_index(points_mm).clip(1, self.knots.size - 2)
        return self.bulk.map_points(points_mm) + cubic_spline(self.coefficients_mm, indices)


@dataclass(frozen=True, eq=False)
class Composite(Transform):
    steps: tuple[Transform, ...]
    """In the order in which a point passes through them."""

    @property
    def kind(self) -> SpatialTransform:
        return max((each.kind for each in self.steps), default=SpatialTransform.NONE)

    def map_points(self, points_mm: Array) -> Array:
        for step in self.steps:
            points_mm = step.map_points(points_mm)
        return points_mm

    def continued(self, points_mm: Array) -> Array:
        for step in self.steps:
            points_mm = step.continued(points_mm)
        return points_mm


def rigid_fit(points_mm: Array, mapped_mm: Array) -> Affine:
    """By least squares."""
    centre_mm, mapped_centre_mm, matrix = points_mm.mean(0), mapped_mm.mean(0), np.eye(4)
    left, _, right = np.linalg.svd((mapped_mm - mapped_centre_mm).T @ (points_mm - centre_mm))
    matrix[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    matrix[:3, 3] = mapped_centre_mm - matrix[:3, :3] @ centre_mm
    return Affine(matrix)


def jacobian(transform: Transform, points_mm: Array, step_mm: float = 0.05) -> Array:
    """(n, 3, 3) derivatives by central differences."""
    columns = [
        transform.continued(points_mm + step) - transform.continued(points_mm - step) for step in np.eye(3) * step_mm
    ]
    return np.stack(columns, axis=2) / (2 * step_mm)


@dataclass(frozen=True, eq=False)
class Inverse(Transform):
    """The true inverse, by damped Newton steps. It is unknown at points that no known point maps to."""

    forward: Transform
    tolerance_mm: float = 0.01

    def __post_init__(self) -> None:
        object.__setattr__(self, "metadata", self.forward.metadata.inverted)

    def map_points(self, points_mm: Array) -> Array:
        found = self.continued(points_mm)
        missed_mm = np.linalg.norm(self.forward.map_points(found) - points_mm, axis=1)
        found[~(missed_mm <= self.tolerance_mm)] = np.nan
        return found

    def continued(self, points_mm: Array) -> Array:
        targets = as_points(points_mm)
        found, damping = targets.copy(), np.ones((len(targets), 1))
        misses = self.forward.continued(found) - targets
        for _ in range(60):
            distances_mm = np.linalg.norm(misses, axis=1)
            open_ = np.flatnonzero(distances_mm > self.tolerance_mm / 2)
            if not len(open_):
                break
            slopes = jacobian(self.forward, found[open_])
            slopes[~(np.abs(np.linalg.det(slopes)) > 1e-6)] = np.eye(3)
            trials = found[open_] - damping[open_] * np.linalg.solve(slopes, misses[open_, :, None])[..., 0]
            trial_misses = self.forward.continued(trials) - targets[open_]
            closer = np.linalg.norm(trial_misses, axis=1) < distances_mm[open_]
            found[open_[closer]], misses[open_[closer]] = trials[closer], trial_misses[closer]
            damping[open_] = np.minimum(damping[open_] * np.where(closer, 2, 0.25)[:, None], 1)
        return found

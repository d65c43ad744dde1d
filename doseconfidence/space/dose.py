"""Dose, which is unknown rather than zero wherever it was not calculated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.settings import MAX_DOSE_GY, check_fractions, check_prescription
from doseconfidence.space.grid import Array, Grid
from doseconfidence.space.interpolation import nearest, trilinear
from doseconfidence.space.transform import IDENTITY, Transform
from doseconfidence.space.volume import Volume

# Cubic and windowed-sinc resampling leave undershoots beside a steep edge; those count as zero.
MAX_UNDERSHOOT_SHARE = 0.02
_PEAKS = 4096


@dataclass(frozen=True)
class Delivery:
    """What a dose's file, its plan or the user says that it is the dose of."""

    prescription_gy: float | None = None
    fractions: int | None = None
    is_effective: bool = False
    """Already weighted for its biological effect."""
    part: str = ""
    """Such as "single beams", for a dose that is not a whole plan's."""
    derived: str = ""
    """Such as "mean dose", for an RTDOSE of ours, which could be taken for the plan's."""
    bound: str = ""
    """Such as "voxelwise 5% bound", for a volume that no single error would give."""
    scale: str = ""
    """Of an effective dose, where it is known: EQD2 or BED."""
    predicted_by: str = ""
    """Such as "a network", for a dose that no planning system made."""

    def __post_init__(self) -> None:
        check_prescription(self.prescription_gy)
        check_fractions(self.fractions)

    @property
    def physical_fractions(self) -> int | None:
        """The fractions over which the dose may be converted to EQD2."""
        return None if self.is_effective else self.fractions

    @property
    def is_of_beams(self) -> bool:
        """Rather than of whole fractions."""
        return self.part.startswith("single")

    @property
    def cautions(self) -> list[str]:
        partial = [f"the dose is that of {self.part}, which may be less than the whole plan's"] * bool(self.part)
        label = self.bound or self.derived
        derived = [f"this is no planned dose, but one derived from it: the {label}"] * bool(label)
        effective = f"the dose is {self.scale or 'biologically effective'}, not physical"
        predicted = (
            f"no plan was made: {self.predicted_by} predicted this dose, and an organ's may be off by several Gy"
        )
        return partial + derived + [effective] * self.is_effective + [predicted] * bool(self.predicted_by)


@dataclass(frozen=True, eq=False)
class Dose:
    gy: Array
    grid: Grid
    coverage: Array | None = None
    """For each voxel, the share (0 to 1) whose dose is known; `gy` describes that share. None: all of every voxel."""
    delivery: Delivery = Delivery()

    def __post_init__(self) -> None:
        gy = np.ascontiguousarray(Volume(self.gy, self.grid).values, np.float32)
        lowest, highest = float(gy.min()), float(gy.max())
        if lowest < -MAX_UNDERSHOOT_SHARE * highest:
            raise InputError(f"not a dose: it has negative values, down to {lowest:g}, as a CT or a difference has")
        if highest > MAX_DOSE_GY:
            raise InputError(f"not a dose in Gy: it reaches {highest:g}, as a CT, an MR or a dose in cGy does")
        object.__setattr__(self, "gy", np.maximum(gy, 0) if lowest < 0 else gy)
        if self.coverage is not None:
            coverage = np.ascontiguousarray(Volume(self.coverage, self.grid).values, np.float32)
            if coverage.min() < 0 or coverage.max() > 1:
                raise InputError("the dose's coverage must lie between 0 and 1")
            object.__setattr__(self, "coverage", None if coverage.min() == 1 else coverage)

    @cached_property
    def extended_gy(self) -> Array:
        """`gy` continued into the unknown voxels that touch known ones, so that interpolation never meets their 0."""
        if self.coverage is None:
            return self.gy
        gy, known = self.gy.copy(), self.coverage > 0
        faces = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        for _ in range(3):  # a cell's far corner is three faces away
            rim = np.argwhere(ndimage.binary_dilation(known) & ~known)
            neighbours = tuple(np.clip(rim[:, None] + faces, 0, np.array(gy.shape) - 1).T)
            weights = known[neighbours]
            gy[tuple(rim.T)] = (gy[neighbours] * weights).sum(0, dtype=np.float64) / weights.sum(0)
            known[tuple(rim.T)] = True
        return gy

    @cached_property
    def peaks_mm(self) -> Array:
        """The centres of its hottest voxels."""
        count = min(_PEAKS, self.gy.size)
        hottest = np.sort(np.argpartition(self.gy, -count, axis=None)[-count:])
        return self.grid.to_lps(np.transpose(np.unravel_index(hottest, self.gy.shape)[::-1]))

    def at(self, points_mm: Array) -> tuple[Array, Array]:
        """Trilinear dose (NaN where unknown) and its coverage."""
        return self.at_indices(self.grid.to_index(points_mm))

    def at_indices(self, indices: Array) -> tuple[Array, Array]:
        gy = trilinear(self.extended_gy[..., None], indices)[:, 0]
        if self.coverage is None:
            return gy, (~np.isnan(gy)).astype(np.float32)
        coverage = np.nan_to_num(nearest(self.coverage, indices), copy=False)
        gy[coverage == 0] = np.nan
        return gy, coverage

    def resampled(self, grid: Grid, transform: Transform = IDENTITY) -> "Dose":
        """This dose on `grid`, whose points `transform` maps into it."""
        if transform is IDENTITY and grid.coincides_with(self.grid):
            return self
        both = grid.evaluate(lambda points_mm: np.stack(self.at(transform.map_points(points_mm)), 1), (2,))
        return Dose(np.nan_to_num(both[..., 0]), grid, both[..., 1], self.delivery)

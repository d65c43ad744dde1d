"""Which two images a transform joins, and how it was checked."""

import zlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.findings.measures import Measure
from doseconfidence.settings import Guided
from doseconfidence.settings.option import ByName
from doseconfidence.space.grid import Grid, require_same_frame

if TYPE_CHECKING:
    from doseconfidence.space.volume import Volume


@dataclass(frozen=True)
class ImageIdentity:
    """Each part is empty where it is unknown."""

    frame: str = ""
    """As in `Grid.frame`."""
    checksum: str = ""
    """Of a sample of its voxels: the same in any file format, and in a scene."""
    grid: str = ""
    """A checksum of where its voxels lie."""

    @classmethod
    def of(cls, image: "Volume") -> "ImageIdentity":
        # The offset keeps positions in whole hundredths of a mm from lying between two rounded values.
        corners = np.floor(10 * image.grid.corners_mm + 0.333)
        voxels, grid = (
            f"{zlib.crc32(np.ascontiguousarray(each, '<f4').data):08x}"
            for each in (image.values[::2, ::3, ::3], np.append(corners, image.grid.shape))
        )
        return cls(image.grid.frame, voxels, grid)


@dataclass(frozen=True)
class TransformMetadata:
    fixed: ImageIdentity = ImageIdentity()
    moving: ImageIdentity = ImageIdentity()
    guided: Guided = Guided()
    passed_checks: tuple[str, ...] = ()
    failed_checks: tuple[str, ...] = ()
    """Against the tolerances of TG-132."""
    mismatches_mm: ByName = ()
    """The errors that the failed checks measured: in a structure, or under "" anywhere."""
    boxes_mm: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """Around each of those structures in the fixed scan: the lowest L, P and S, then the highest."""
    is_inverse: bool = False
    """Of a registration that was made the other way round."""

    @property
    def inverted(self) -> "TransformMetadata":
        return replace(self, fixed=self.moving, moving=self.fixed, boxes_mm=(), is_inverse=not self.is_inverse)

    def followed_by(self, then: "TransformMetadata") -> "TransformMetadata":
        """A step that names no images may change the frame, but cannot turn a registration round."""
        return TransformMetadata(
            replace(self.fixed if self.fixed.checksum else then.fixed, frame=self.fixed.frame),
            replace(then.moving if then.moving.checksum else self.moving, frame=then.moving.frame),
            self.guided | then.guided,
            failed_checks=self.failed_checks + then.failed_checks,
            mismatches_mm=self.mismatches_mm + then.mismatches_mm,
            boxes_mm=self.boxes_mm,
        )

    @property
    def cautions(self) -> list[Finding]:
        found = [Code.TRANSFORM_FAILED_CHECKS(checks=", ".join(self.failed_checks))] if self.failed_checks else []
        for name, mm in self.mismatches_mm:
            found.append(Code.RADIUS_WIDENED(where=f"in {name}" if name else "everywhere", mismatch_mm=mm))
        if {*self.passed_checks} - {Measure.FOLDING}:  # that alone says nothing of the anatomy
            found.append(Code.TRANSFORM_PASSED_CHECKS(checks=", ".join(self.passed_checks)))
        return found

    def require_frames(self, fixed: Grid, moving: Grid, names: tuple[str, str]) -> None:
        remedy = "it must lead from the {} to the {}".format(*names)
        for own, grid, side, name in zip(
            (self.fixed, self.moving), (fixed, moving), ("fixed", "moving"), names, strict=True
        ):
            require_same_frame(
                replace(grid, frame=own.frame), grid, f"the transform's {side} image and the {name}", remedy
            )

    def require_not_leading_to(self, image: "Volume", name: str) -> None:
        """`image` is the one that it is to lead from, or any volume on that one's grid."""
        own, fixed, moving = ImageIdentity.of(image), self.fixed, self.moving
        if moving.checksum == own.checksum != fixed.checksum or moving.grid == own.grid != fixed.grid:
            raise InputError(
                f"the transform was made with the {name} as its moving image, so it leads the wrong way; register "
                "with the two scans swapped, or take its inverse (register --inverse, or Invert in Slicer)"
            )

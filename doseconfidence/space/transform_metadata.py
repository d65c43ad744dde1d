"""Which two images a transform joins, and how it was checked."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.settings import Guided
from doseconfidence.space.grid import Array, Grid, require_same_frame


@dataclass(frozen=True)
class ImageIdentity:
    """Either part is empty where it is unknown."""

    frame: str = ""
    """As in `Grid.frame`."""
    checksum: str = ""
    """Of a sample of its voxels: the same in any file format, and in a scene."""

    @classmethod
    def of(cls, values: Array, frame: str = "") -> "ImageIdentity":
        return cls(frame, f"{zlib.crc32(np.ascontiguousarray(values[::2, ::3, ::3], '<f4').data):08x}")


@dataclass(frozen=True)
class TransformMetadata:
    fixed: ImageIdentity = ImageIdentity()
    moving: ImageIdentity = ImageIdentity()
    guided: Guided = Guided()
    passed_checks: tuple[str, ...] = ()
    failed_checks: tuple[str, ...] = ()
    """Against the tolerances of TG-132, when it was made."""

    @property
    def inverted(self) -> "TransformMetadata":
        return replace(self, fixed=self.moving, moving=self.fixed)

    def followed_by(self, then: "TransformMetadata") -> "TransformMetadata":
        """A step that names no images may change the frame, but cannot turn a registration round."""
        return TransformMetadata(
            ImageIdentity(self.fixed.frame, self.fixed.checksum or then.fixed.checksum),
            ImageIdentity(then.moving.frame, then.moving.checksum or self.moving.checksum),
            self.guided | then.guided,
            failed_checks=self.failed_checks + then.failed_checks,
        )

    @property
    def cautions(self) -> list[Finding]:
        return [Code.TRANSFORM_FAILED_CHECKS(checks=", ".join(self.failed_checks))] if self.failed_checks else []

    def require_frames(self, fixed: Grid, moving: Grid, names: tuple[str, str]) -> None:
        remedy = "it must lead from the {} to the {}".format(*names)
        for own, grid, side, name in zip(
            (self.fixed, self.moving), (fixed, moving), ("fixed", "moving"), names, strict=True
        ):
            require_same_frame(
                replace(grid, frame=own.frame), grid, f"the transform's {side} image and the {name}", remedy
            )

    def require_not_leading_to(self, values: Array, name: str) -> None:
        """`values` are those of the image that it is to lead from."""
        if self.moving.checksum == ImageIdentity.of(values).checksum != self.fixed.checksum:
            raise InputError(
                f"the transform was made with the {name} as its moving image, so it leads the wrong way; "
                "invert it, or register with the two scans swapped"
            )

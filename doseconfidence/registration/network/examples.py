"""Scans as the network learns from them: turned, zoomed and deformed crops, at any of its resolutions."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from doseconfidence.errors import InputError, concerning
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.alignment import align, require_common_anatomy
from doseconfidence.registration.kernels.portable import pooled, sampled
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.presets import PRESETS
from doseconfidence.registration.pyramid import levels_for
from doseconfidence.registration.scan import Scan
from doseconfidence.runtime.progress import silent
from doseconfidence.space import Array, Volume

STRIDES = (1, 2, 4)
"""Of the levels, in voxels of the finest."""
_MIRROR = np.diag([-1.0, 1, 1, 1])
_ZOOMS = (0.9, 1.4)


def _alignment(fixed: Scan, moving: Scan) -> Array:
    levels = levels_for(fixed, PRESETS["default"].working_voxels)
    affine = align(fixed, moving, levels, False, silent)
    require_common_anatomy(fixed, moving, affine, levels[0])
    return affine.matrix


@dataclass(eq=False)
class Group:
    """Scans of one kind, at the finest level of the default preset."""

    images: list[Array] = field(default_factory=list)
    """(k, j, i, 2): intensity and weight."""
    aligned: list[tuple[int, Array]] = field(default_factory=list)
    """An image's number, and the matrix from the first scan's millimetres to its voxels. Any two make a pair."""

    @classmethod
    def of(cls, named_volumes: Iterable[tuple[str, Volume]]) -> "Group":
        """Each scan that shows the first one's anatomy is aligned to it, and to its mirror image."""
        group, first, sides = cls(), None, [np.eye(4)]
        for number, (name, volume) in enumerate(named_volumes):
            with concerning(name):
                scan = Scan(volume)
            grid = levels_for(scan, PRESETS["default"].working_voxels)[-1].grid
            group.images.append(scan.image(grid, anatomy_only=True).numpy())
            if not first:
                first = scan
                with suppress(InputError):
                    sides.append(_MIRROR @ _alignment(scan, Scan(Volume(volume.values, volume.grid.moved(_MIRROR)))))
            with suppress(InputError):
                to_voxels = grid.lps_to_index @ (_alignment(first, scan) if number else np.eye(4))
                group.aligned += [(number, to_voxels @ side) for side in sides]
        return group


class Pyramid:
    """One image at each stride."""

    def __init__(self, image: Tensor) -> None:
        self.levels = {stride: pooled(image, stride).contiguous() for stride in STRIDES}
        self.last = sent(np.subtract(image.shape[2::-1], 1), image.device)
        inside = np.argwhere((image[::6, ::6, ::6, 1] > 0.5).cpu().numpy())[:, ::-1] * 6
        self._centres = (inside + 2 * inside.mean(0)) / 3 if len(inside) else np.array([image.shape[2::-1]]) / 2

    def placement(self, random: np.random.Generator) -> Array:
        """The matrix from a crop's points to voxels: centred in the anatomy, turned, mirrored and zoomed."""
        turn = np.linalg.qr(np.eye(3) + random.normal(0, 0.15, (3, 3)))[0][random.permutation(3)]
        matrix = np.eye(4)
        matrix[:3, :3] = turn * random.choice((-1, 1), 3) * random.uniform(*_ZOOMS)
        matrix[:3, 3] = random.choice(self._centres)
        return matrix


@dataclass(frozen=True, eq=False)
class Window:
    """A cube of voxels. Points are in voxels of the finest level, from the middle of the crop."""

    size: int
    stride: int
    device: torch.device

    @cached_property
    def points(self) -> Tensor:
        steps = torch.arange(self.size, device=self.device) - (self.size - 1) / 2
        axes = torch.meshgrid(steps, steps, steps, indexing="ij")
        return torch.stack(axes[::-1], 3) * self.stride


@dataclass(frozen=True, eq=False)
class Dvf:
    """A cubic displacement field around the middle of the crop, in its own voxels."""

    values: Tensor
    stride: int

    def at(self, points: Tensor) -> Tensor:
        return self.stride * Field(self.values, 1).at(points / self.stride + (len(self.values) - 1) / 2)


@dataclass(frozen=True, eq=False)
class View:
    """An image as a crop sees it, through some deformations."""

    pyramid: Pyramid
    placement: Array
    dvfs: tuple[Dvf, ...] = ()
    """In the order in which they move a point."""

    def deformed(self, dvf: Dvf) -> "View":
        return replace(self, dvfs=(dvf, *self.dvfs))

    def image_in(self, window: Window) -> Tensor:
        points = window.points
        for dvf in self.dvfs:
            points = points + dvf.at(points)
        matrix = sent(self.placement[:3].T, window.device)
        voxels = points @ matrix[:3] + matrix[3]
        intensity, weight = sampled(self.pyramid.levels[window.stride], (voxels + 0.5) / window.stride - 0.5).unbind(3)
        return torch.stack([intensity, weight * ((voxels >= 0) & (voxels <= self.pyramid.last)).all(3)], 3)

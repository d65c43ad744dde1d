"""An image made ready for matching: scaled intensities, its anatomy's extent, and any resolution on demand."""

import itertools

import numpy as np
import torch
from scipy import ndimage, sparse

from doseconfidence.errors import InputError
from doseconfidence.numerics.compute import compiled
from doseconfidence.numerics.learning.devices import CPU
from doseconfidence.registration.field_of_view import Cylinder, without_padded_slices
from doseconfidence.registration.kernels.features import blurred, image_features
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.space import IDENTITY, Affine, Array, Grid, Structure, Volume
from doseconfidence.space.interpolation import apply_matrix, trilinear, voxel_indices

NOISE = 0.005
"""Contrast below this proportion of the intensity range is not trusted."""
_AIR_HU = -1000
_BLUR_PER_SPACING = 0.4
_SHADING_VOXELS = 2
_ANATOMY_ABOVE = 0.06
_ANATOMY_VOXELS_ACROSS = 48
_MIN_VOXELS_ACROSS = 4
_TISSUE_ABOVE = 0.25
_VIEW_RIM_VOXELS = 1
_LEAST_PADDED_VOXELS, _MOST_IN_PADDING = 50, 0.01


def _coarsened(volume: Volume, spacing_mm: float) -> Volume:
    """Blurred for sampling at `spacing_mm`, and thinned where that loses nothing."""
    values, size = volume.values, volume.grid.size
    steps = spacing_mm / volume.grid.spacing_mm
    kept = np.minimum(np.ceil(size / steps * 1.5).astype(int), size)
    for axis in (2, 1, 0):
        if steps[axis] > 1.05:
            centres = (np.arange(kept[axis]) + 0.5) * size[axis] / kept[axis] - 0.5
            sigma = _BLUR_PER_SPACING * np.sqrt(steps[axis] ** 2 - (kept[axis] == size[axis]))
            distances = (np.arange(size[axis]) - centres[:, None]) / sigma
            weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < 3.5)
            matrix = sparse.csr_array((weights / weights.sum(1, keepdims=True)).astype(np.float32))
            if axis == 2:
                values = (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
            else:
                values = np.stack([matrix @ plane if axis == 1 else plane @ matrix.T for plane in values])
    step = size / kept
    return Volume(np.ascontiguousarray(values), volume.grid.window((step - 1) / 2, values.shape, step))


@compiled
def _resample(
    start: int, stop: int, intensity: Array, weight: Array, source: Array, to_source: Array, voxel_ratio: Array
) -> None:
    """The border is repeated outward, where an edge would be mistaken for anatomy; the weight fades to 0 at it."""
    _, rows, columns = intensity.shape
    for k in range(start, stop):
        indices = apply_matrix(to_source, voxel_indices(k * rows * columns, (k + 1) * rows * columns, rows, columns))
        weights = weight[k].reshape(-1)
        for n in range(len(indices)):
            depth = 1.0
            for axis in range(3):
                index, last = indices[n, axis], source.shape[2 - axis] - 1
                depth = min(depth, (min(index, last - index) + 0.5) * voxel_ratio[axis] - 0.5)
                indices[n, axis] = min(max(index, 0), last)
            weights[n] = max(depth, 0)
        intensity[k] = trilinear(source.reshape(*source.shape, 1), indices).reshape(rows, columns)


def _upright(volume: Volume) -> tuple[Array, Grid]:
    """The same voxels, in the order nearest to L, P and S. The descent would amplify the rounding of another order."""
    orders = np.array(list(itertools.permutations(range(3))))
    order = orders[np.abs(volume.grid.direction)[range(3), orders].sum(1).argmax()]
    values = volume.values.transpose(2 - order[::-1])
    grid = Grid(values.shape, volume.grid.index_to_lps[:, [*order, 3]])
    step = np.where(np.diag(grid.direction) < 0, -1, 1)
    return values[:: step[2], :: step[1], :: step[0]], grid.window((grid.size - 1) * (step < 0), grid.shape, step)


def _clipped(view: Grid, points_mm: Array) -> tuple[Array, Array]:
    """The nearest points that lie safely inside `view`, and how far away they are."""
    indices = view.to_index(points_mm)
    shifts = indices.clip(_VIEW_RIM_VOXELS, view.size - 1 - _VIEW_RIM_VOXELS) - indices
    shifts_mm = shifts @ view.index_to_lps[:3, :3].T
    return points_mm + shifts_mm, np.linalg.norm(shifts_mm, axis=1)


class Scan:
    def __init__(self, volume: Volume, mask: Structure | None = None, device: torch.device = CPU) -> None:
        """Only what lies in `mask` is matched. Its tensors go to `device`."""
        self.device = device
        if min(volume.grid.shape) < _MIN_VOXELS_ACROSS:
            raise InputError(f"it is too thin to register: it needs {_MIN_VOXELS_ACROSS} voxels along each axis")
        values, grid = _upright(volume)
        values = np.array(values, np.float32, order="C")
        is_ct = values.min() < _AIR_HU * 0.8 and values.max() >= _AIR_HU
        if is_ct:  # scanners pad their field of view with values far below air
            np.maximum(values, _AIR_HU, out=values)
        seen = without_padded_slices(Volume(values, grid))
        values, self.grid, self._cylinder = np.ascontiguousarray(seen.values), seen.grid, Cylinder.around(seen)
        coarse_mm = float(np.cbrt(volume.grid.voxel_cc * 1000 * volume.grid.voxel_count)) / _ANATOMY_VOXELS_ACROSS
        coarse = _coarsened(Volume(values, self.grid), coarse_mm)
        low = float(np.percentile(coarse.values, 1))
        if coarse.values.max() - low <= 1e-4 * max(abs(low), float(coarse.values.max())):
            raise InputError("it is blank: there is no contrast to register")
        bright = coarse.values > low + 0.1 * (coarse.values.max() - low)
        high = float(np.percentile(coarse.values[bright], 99))
        inside = ndimage.binary_fill_holes(coarse.values > low + _ANATOMY_ABOVE * (high - low))
        self._mask = mask
        if mask:
            centres = np.rint(coarse.grid.to_index(mask.points_mm()[::7])).astype(int)
            masked = np.zeros_like(inside)
            masked[tuple(centres[((centres >= 0) & (centres < coarse.grid.size)).all(1)].T[::-1])] = True
            if not (inside := inside & masked).any():
                raise InputError("its mask is empty, or holds none of its anatomy")
        self.anatomy = Structure("anatomy", inside, coarse.grid)
        self._near_anatomy = Volume(ndimage.maximum_filter(inside, 3), coarse.grid)
        if self._cylinder:
            self._cylinder.repeat_outward(values)
        values -= low
        values /= high - low
        self._hounsfield_range = (low, high) if is_ct else None
        self._full = Volume(values.clip(-0.5, 2, out=values), self.grid)
        self._blurred: dict[float, Volume] = {}
        self._features: dict[Grid, torch.Tensor] = {}
        self._view: Grid | None = None

    def end_at(self, view: Grid) -> None:
        """Take `view` as its field of view, if it holds only padding beyond that, as after resampling a scan on `view`.

        The padding's edge would be matched as skin.
        """
        points_mm = self.anatomy.grid.points_mm()
        inner_mm, beyond_mm = _clipped(view, points_mm)
        is_beyond = beyond_mm > (_VIEW_RIM_VOXELS + 2) * view.spacing_mm.max()
        if np.count_nonzero(self._full.at(inner_mm[is_beyond]) > _TISSUE_ABOVE) < _LEAST_PADDED_VOXELS:
            return
        if np.nanmean(self._full.at(points_mm[is_beyond]) > _ANATOMY_ABOVE) > _MOST_IN_PADDING:
            return
        filled = self.grid.evaluate(lambda points_mm: np.nan_to_num(self._full.at(_clipped(view, points_mm)[0])))
        self._full, self._blurred, self._features, self._view = Volume(filled, self.grid), {}, {}, view

    def _blurred_for(self, spacing_mm: float) -> Volume:
        key = round(spacing_mm, 4)
        if key not in self._blurred:
            is_coarse = spacing_mm > 4 * self.grid.spacing_mm.min()
            self._blurred[key] = _coarsened(self._blurred_for(spacing_mm / 2) if is_coarse else self._full, spacing_mm)
        return self._blurred[key]

    def hounsfield(self, spacing_mm: float) -> Volume | None:
        """Blurred for that spacing, if it is a CT."""
        if not self._hounsfield_range:
            return None
        (low, high), source = self._hounsfield_range, self._blurred_for(spacing_mm)
        return Volume(low + (high - low) * source.values, source.grid)

    def sampled(self, grid: Grid, affine: Affine = IDENTITY, anatomy_only: bool = False) -> tuple[Array, Array]:
        """Intensity and weight on an isotropic `grid`, whose points `affine` maps into this scan."""
        spacing_mm = float(grid.spacing_mm[0])
        source = self._blurred_for(spacing_mm)
        # Rounded, so that a file and its node, whose geometries differ in the last digit, give the same samples.
        to_source = (source.grid.lps_to_index @ affine.matrix @ grid.index_to_lps).round(7)
        intensity, weight = torch.empty(grid.shape), torch.empty(grid.shape)
        over_slices(_resample, intensity, weight, source.values, to_source, source.grid.spacing_mm / spacing_mm)
        if self._cylinder:
            depth_mm = grid.moved(affine.matrix).evaluate(self._cylinder.depth_mm)
            weight *= torch.from_numpy((depth_mm / spacing_mm - 0.5).clip(0, 1))
        if view := self._view:
            beyond_mm = grid.moved(affine.matrix).evaluate(lambda points_mm: _clipped(view, points_mm)[1])
            weight *= torch.from_numpy(beyond_mm == 0)
        if self._mask:
            weight *= torch.from_numpy(self._mask.mask_on(grid, affine))
        if anatomy_only:
            weight *= torch.from_numpy(self._near_anatomy.resampled(grid, affine, outside=0).values > 0.01)
        return intensity.numpy(), weight.numpy()

    def image(self, grid: Grid, affine: Affine = IDENTITY, anatomy_only: bool = False) -> torch.Tensor:
        """The same as two channels."""
        return torch.from_numpy(np.stack(self.sampled(grid, affine, anatomy_only), 3)).to(self.device)

    def features(self, grid: Grid, affine: Affine = IDENTITY, anatomy_only: bool = False) -> torch.Tensor:
        return features_of(
            *(torch.from_numpy(each).to(self.device) for each in self.sampled(grid, affine, anatomy_only))
        )

    def own_features(self, grid: Grid) -> torch.Tensor:
        """Of its anatomy where it lies. They are kept, so they must not be changed."""
        if grid not in self._features:
            self._features[grid] = self.features(grid, anatomy_only=True)
        return self._features[grid]


def features_of(intensity: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    # A CBCT's shading or an MR's bias would drown the detail that this level is meant to match.
    return image_features(intensity - blurred(intensity, _SHADING_VOXELS), weight, NOISE)

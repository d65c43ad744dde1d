"""The grid that the beam model works on, and what lies in its voxels."""

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.space import Array, Grid, Structure, Volume
from doseconfidence.space.structure import bounding_box

SPACING_MM = np.array([3.9, 3.9, 2.5])
_KEPT_RATIOS = (0.65, 1.45)
"""A grid whose spacing is this near keeps it, so that nothing is interpolated."""
_SUBSAMPLES = 3
_DENSITY_BY_HU = ((-1000, 0, 100, 1500, 3000), (0.0, 1.0, 1.07, 1.85, 2.7))
_TISSUE_DENSITY = 0.25


def lattice_over(grid: Grid, points_mm: Array, most_voxels: float = np.inf) -> Grid:
    """Along L, P and S, around `points_mm`. It shares the voxel centres of `grid` where it can."""
    low_mm, high_mm = points_mm.min(0), points_mm.max(0)
    native_mm = np.abs(grid.index_to_lps[:3, :3]).max(1)
    ratios = native_mm / SPACING_MM
    spacing_mm = np.where((ratios >= _KEPT_RATIOS[0]) & (ratios <= _KEPT_RATIOS[1]), native_mm, SPACING_MM)
    spacing_mm *= max(np.cbrt(np.prod((high_mm - low_mm) / spacing_mm + 1) / most_voxels), 1)
    low_mm = grid.origin_mm + np.floor((low_mm - grid.origin_mm) / spacing_mm + 1e-3) * spacing_mm
    size = np.ceil((high_mm - low_mm) / spacing_mm - 1e-3).astype(int) + 1
    return Grid.of(tuple(size[::-1]), spacing_mm, low_mm)


def box_corners_mm(mask: Array, grid: Grid) -> Array:
    """The centres of the corner voxels of the box that holds `mask`."""
    ends = [(axis.start, axis.stop - 1) for axis in bounding_box(mask)[::-1]]
    return grid.to_lps(np.stack(np.meshgrid(*ends), 3))


def _shares_centres(grid: Grid, lattice: Grid) -> bool:
    steps = (lattice.lps_to_index @ grid.index_to_lps)[:3]
    return bool(np.abs(steps - steps.round()).max() < 1e-3 and np.abs(steps[:, :3]).round().sum() == 3)


def _block_means(values: Array, parts: int) -> Array:
    return values.reshape([size for whole in values.shape for size in (whole // parts, parts)]).mean((1, 3, 5))


def occupancy(structure: Structure, lattice: Grid) -> Array:
    """The proportion of each voxel that lies in the structure."""
    partial_volumes = np.zeros(lattice.shape, np.float32)
    if structure.volume_cc:
        parts = 1 if _shares_centres(structure.grid, lattice) and not structure.is_contoured else _SUBSAMPLES
        box, window = lattice.box_around(structure.grid.corners_mm)
        partial_volumes[box] = _block_means(structure.mask_on(window.subdivided(parts)), parts)
    return partial_volumes


def require_hounsfield(ct: Volume) -> None:
    """Without air it must be mostly soft tissue, which an MR or a CT that starts at 0 is not."""
    least, greatest = float(ct.values.min()), float(ct.values.max())
    if greatest < -300 or (least > -500 and np.mean(ct.values > 100) > 0.05):
        raise InputError(f"the CT is not in Hounsfield units: it runs from {least:g} to {greatest:g}")


def density_on(lattice: Grid, ct: Volume) -> Array:
    """Relative to water; 0 beyond the CT."""
    parts = 1 if _shares_centres(ct.grid, lattice) else 2
    hu = _block_means(ct.resampled(lattice.subdivided(parts), outside=-1000).values, parts)
    return np.interp(hu, *_DENSITY_BY_HU).astype(np.float32)


def body_in(density: Array) -> Array:
    """Tissue, with the air that each slice of it encloses."""
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    return ndimage.binary_fill_holes(density > _TISSUE_DENSITY, np.pad(in_plane, ((1, 1), (0, 0), (0, 0))))

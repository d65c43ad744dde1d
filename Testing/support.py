"""Builders that the tests share."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import interpolate
from scipy.spatial.transform import Rotation

from doseconfidence.space import Affine, Dose, Grid, Structure

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not in ../shared/data")

DENSITIES = {
    "uniform": lambda s: 1,
    "linear": lambda s: 1 - s,
    "quadratic": lambda s: 1 - s * s,
    "cubic": interpolate.BSpline.basis_element([-1, -0.5, 0, 0.5, 1]),
    "gaussian": lambda s: np.exp(-4.5 * s * s),
    "heavy-tailed": lambda s: np.exp(-6.6 * s) / s,
}
REORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product((False, True), repeat=3)))


def centred_grid(shape, spacing_mm=2.0, degrees=(0, 0, 0)):
    direction = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return Grid.of(shape, spacing_mm, direction @ (-(np.array(shape[::-1]) - 1) / 2 * spacing_mm), direction)


def oblique_grid(shape=(30, 34, 38), spacing_mm=(1.7, 2.1, 2.6)):
    return centred_grid(shape, np.array(spacing_mm), (17, -24, 33))


def positions_mm(grid):
    """(k, j, i, 3), by plain numpy."""
    indices = np.moveaxis(np.indices(grid.shape)[::-1], 0, 3)
    return indices @ grid.index_to_lps[:3, :3].T + grid.index_to_lps[:3, 3]


def ramp_dose(grid, slope_gy_per_mm=(0.3, 0, 0), centre_gy=50):
    return Dose(centre_gy + positions_mm(grid) @ slope_gy_per_mm, grid)


def blob_dose(grid, peak_gy=60):
    """Exactly 0 in its far corners, like a real one."""
    gy = 1.1 * peak_gy * np.exp(-(((positions_mm(grid) - (2, -3, 1)) / (14, 18, 16)) ** 2).sum(3)) - 0.1 * peak_gy
    return Dose(gy.clip(min=0), grid)


def shift(by_mm):
    return Affine(Grid.of((1, 1, 1), origin_mm=by_mm).index_to_lps)


def cap(h):
    """The proportion of a uniform ball above the height h."""
    h = np.clip(h, -1, 1)
    return (1 - h) ** 2 * (2 + h) / 4


CAP_5_PERCENT = 0.72930  # the root of cap(h) = 0.05


def ball(name, grid, centre_mm=(0, 0, 0), radius_mm=10):
    return Structure(name, np.linalg.norm(positions_mm(grid) - centre_mm, axis=3) <= radius_mm, grid)


def circle_mm(radius_mm, z_mm, centre_mm=(0, 0), corners=360):
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * radius_mm + (*centre_mm, z_mm)


def rectangle_mm(half_x_mm, half_y_mm, z_mm):
    return np.array([(-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)], float) * (half_x_mm, half_y_mm, z_mm)


def sphere_contours(radius_mm, slice_mm, first_mm=0):
    """About the origin. The first slice is `first_mm` above its lowest point."""
    heights_mm = np.arange(first_mm - radius_mm, radius_mm + 1e-9, slice_mm)
    return [circle_mm(np.sqrt(max(radius_mm**2 - z**2, 0)), z) for z in heights_mm]


def reoriented(values, grid, reorientation):
    """The same voxels at the same places, stored in another order."""
    order, flips = reorientation
    matrix = grid.index_to_lps.copy()
    for axis in np.flatnonzero(flips):
        values = np.flip(values, axis)
        matrix[:3, 3] += matrix[:3, 2 - axis] * (grid.shape[axis] - 1)
        matrix[:3, 2 - axis] *= -1
    matrix[:, :3] = matrix[:, [2 - axis for axis in order[::-1]]]
    values = np.ascontiguousarray(values.transpose(*order, *range(3, values.ndim)))
    return values, Grid(values.shape[:3], matrix)


def array_in(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def rows_in(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def masks_in(path):
    """A .seg.nrrd's masks on its whole grid, without the product's reader."""
    image = sitk.ReadImage(path)
    layers = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
    prefixes = [key.removesuffix("Name") for key in image.GetMetaDataKeys() if key.endswith("_Name")]
    fields = [[image.GetMetaData(prefix + key) for key in ("Name", "Layer", "LabelValue")] for prefix in prefixes]
    return {name: layers[..., int(layer)] == int(label) for name, layer, label in fields}


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def pancreas_dice(cbct, transform):
    """Of the stomach with duodenum and of the small bowel, inside the region that was contoured."""
    folder = DATA / "registration/pancreas"
    planned, inside = sitk.ReadImage(folder / "plan_ct_labels.nrrd"), array_in(folder / "plan_ct_roi.nrrd") > 0
    mapped = sitk.Resample(sitk.ReadImage(folder / f"{cbct}_labels.nrrd"), planned, transform, sitk.sitkNearestNeighbor)
    first, second = (sitk.GetArrayFromImage(image)[inside] for image in (planned, mapped))
    return [dice(first == label, second == label) for label in (1, 2)]


def itk_transforms():
    """One of each kind that ITK writes. The non-linear ones cover `oblique_grid()` with room to spare."""
    generator = np.random.default_rng(3)
    euler = sitk.Euler3DTransform((4, -3, 2), 0.05, -0.08, 0.1, (3, -2, 1.5))
    affine = sitk.AffineTransform(
        (np.eye(3) + generator.normal(0, 0.03, (3, 3))).ravel().tolist(), (1, 2, -3), (5, 0, 0)
    )
    domain = centred_grid((13, 14, 15), np.array([14.0, 15, 16]), (8, 5, -12))
    field = sitk.GetImageFromArray(generator.normal(0, 1.2, (*domain.shape, 3)), isVector=True)
    field.SetOrigin(domain.origin_mm.tolist())
    field.SetSpacing(domain.spacing_mm.tolist())
    field.SetDirection(domain.direction.ravel().tolist())
    spline = sitk.BSplineTransformInitializer(sitk.VectorIndexSelectionCast(field), (5, 6, 4))
    spline.SetParameters(generator.normal(0, 4, len(spline.GetParameters())).tolist())
    displacement = sitk.DisplacementFieldTransform(field)
    composite = sitk.CompositeTransform([affine, spline, euler, displacement])
    return {"euler": euler, "affine": affine, "spline": spline, "field": displacement, "composite": composite}

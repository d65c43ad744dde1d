import numpy as np
import pytest
import SimpleITK as sitk
from support import ball, blob_dose, centred_grid, itk_transforms, oblique_grid, positions_mm, ramp_dose

from doseconfidence.errors import InputError
from doseconfidence.io.images import as_image
from doseconfidence.space import Affine, DisplacementField, Dose, Grid, Inverse, Volume


def test_voxel_centres_are_where_itk_puts_them():
    grid = oblique_grid((3, 4, 5))
    image = as_image(np.zeros(grid.shape), grid)
    expected = [image.TransformIndexToPhysicalPoint((i, j, k)) for k, j, i in np.ndindex(grid.shape)]
    np.testing.assert_allclose(grid.points_mm(), expected, atol=1e-9)


def test_resampling_between_oblique_grids_agrees_with_itk():
    dose = blob_dose(oblique_grid())
    grid = centred_grid((40, 44, 48), 2.2, (5, 40, -8))
    euler = itk_transforms()["euler"]
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(euler.GetMatrix(), (3, 3)), euler.TransformPoint((0, 0, 0))
    expected = sitk.Resample(
        as_image(dose.gy + 1, dose.grid), as_image(np.zeros(grid.shape), grid), euler, sitk.sitkLinear, -5
    )
    found = Volume(dose.gy + 1, dose.grid).resampled(grid, Affine(matrix), outside=-5).values
    differs = np.abs(found - sitk.GetArrayFromImage(expected)) > 0.02
    assert 0.1 < (found == -5).mean() < 0.9
    assert differs.sum() < 20  # voxels within a thousandth of the grid's edge


def test_a_dose_reaches_half_a_voxel_past_its_outer_centres_and_is_unknown_beyond():
    dose = Dose(np.full((2, 2, 2), 7.0), Grid.of((2, 2, 2), 2))
    gy, coverage = dose.at(np.array([[-0.99, 0, 0], [2.99, 2, 2], [-1.01, 0, 0], [0, 0, 3.01]]))
    np.testing.assert_array_equal(gy, [7, 7, np.nan, np.nan])
    np.testing.assert_array_equal(coverage, [1, 1, 0, 0])


def test_a_dose_with_unknown_voxels_reads_like_the_same_dose_cropped():
    grid = centred_grid((8, 8, 8))
    gy, coverage, box = ramp_dose(grid, (1, 2, -1.5)).gy, np.zeros(grid.shape), np.s_[2:6, 3:7, 1:5]
    coverage[box] = 1
    points_mm = np.random.default_rng(0).uniform(-9, 9, (5000, 3))
    masked = Dose(gy * coverage, grid, coverage).at(points_mm)
    cropped = Dose(gy[box], grid.window((1, 3, 2), (4, 4, 4))).at(points_mm)
    agree = masked[1] == cropped[1]
    assert agree.mean() > 0.999
    np.testing.assert_allclose(masked[0][agree], cropped[0][agree], atol=1e-4)


@pytest.mark.parametrize(
    ("values", "cause"), [((-1000, 1200), "negative"), ((0, 7000), "cGy"), ((0, np.nan), "finite")]
)
def test_what_is_not_a_dose_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        Dose(np.reshape(values, (1, 1, 2)), Grid.of((1, 1, 2)))


def test_a_resampling_undershoot_counts_as_zero():
    assert Dose(np.reshape([-0.2, 60], (1, 1, 2)), Grid.of((1, 1, 2))).gy.min() == 0


def test_a_field_is_unknown_beyond_its_grid():
    field = DisplacementField(np.ones((4, 4, 4, 3)), Grid.of((4, 4, 4)))
    np.testing.assert_array_equal(field.map_points(np.array([[3.4, 0, 0], [3.6, 0, 0]])), [[4.4, 1, 1], [np.nan] * 3])


def test_the_inverse_of_a_field_is_a_true_inverse():
    grid = oblique_grid()
    stretch = DisplacementField(0.6 * positions_mm(grid), grid)
    points_mm = np.random.default_rng(0).uniform(-25, 25, (200, 3))
    np.testing.assert_allclose(Inverse(stretch).map_points(points_mm), points_mm / 1.6, atol=0.02)
    assert np.isnan(Inverse(stretch).map_points(np.array([[200.0, 0, 0]]))).all()


def test_a_structure_keeps_its_place_and_volume_when_cropped_and_subdivided():
    grid = oblique_grid()
    sphere = ball("a", grid, (5, -4, 3), 12)
    finer = sphere.subdivided(np.array([2, 1, 3]))
    assert sphere.mask.size < grid.voxel_count / 10
    assert finer.volume_cc == pytest.approx(sphere.volume_cc) == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.02)
    np.testing.assert_allclose(finer.points_mm().mean(0), (5, -4, 3), atol=0.15)
    assert finer.same_region_as(sphere)
    assert not sphere.same_region_as(ball("a", grid, (5, -4, 3), 12.5))

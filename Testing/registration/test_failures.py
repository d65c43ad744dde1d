"""Pairs that a smooth registration from a nearby start gets wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import ball, centred_grid, positions_mm, ramp_dose, shift

import doseconfidence as dc
from doseconfidence.findings import Code
from doseconfidence.registration import refinement
from doseconfidence.space import Affine, DisplacementField, Volume

pytestmark = pytest.mark.slow
GRID = centred_grid((56, 60, 64), 3)
X, Y, Z = np.moveaxis(positions_mm(GRID), 3, 0)


def texture(seed=0, grid=GRID):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(grid.shape), 1.5)
    return Volume((500 + 150 * noise / noise.std()).astype(np.float32), grid)


def body(seed=0):
    return Volume(texture(seed).values * ((X / 85) ** 2 + (Y / 70) ** 2 + (Z / 75) ** 2 < 1), GRID)


def turn(degrees, shift_mm=0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm
    return Affine(matrix)


def errors_mm(result, truth, where):
    points_mm = positions_mm(GRID)[where]
    return np.linalg.norm(result.deformation.map_points(points_mm) - truth.map_points(points_mm), axis=1)


def test_an_organ_slides_by_20_mm_along_a_wall_that_stays_and_the_radius_marks_the_seam():
    away_mm = np.hypot(X, Y) - 50
    truth = DisplacementField(np.stack([0 * Z, 0 * Z, 20.0 * (away_mm < 0)], 3), GRID)
    result = dc.register(texture().resampled(GRID, truth, 500), texture())
    inner, radii_mm = np.abs(Z + 10) < 45, result.certainty.volume.values
    for side in (away_mm < -9, (away_mm > 9) & (away_mm < 25)):
        assert np.percentile(errors_mm(result, truth, side & inner), 95) < 1.5
    seam = inner & (np.abs(away_mm) < 3)
    assert np.median(radii_mm[seam]) > 2 * np.median(radii_mm[inner & (away_mm < -20)])
    assert (errors_mm(result, truth, seam) <= radii_mm[seam]).mean() > 0.5
    assert result.folded_voxels == 0


@pytest.mark.parametrize("degrees", [(0, 0, 180), (0, 180, 0), (50, 0, 0)])
def test_prone_and_feet_first_scans_are_found(degrees):
    truth = turn(degrees, (20, -300, 40))
    result = dc.register(body(), Volume(body().values, GRID.moved(truth.matrix)), preset="fast")
    assert errors_mm(result, truth, body().values > 0).mean() < 1


def test_a_small_overlap_is_found_and_the_radius_grows_beyond_it():
    long = centred_grid((110, 40, 40), 3)
    values = texture(0, long).values
    fixed, moving = (Volume(values[k : k + 60], long.window((0, 0, k), (60, 40, 40))) for k in (0, 50))
    result = dc.register(fixed, replace(moving, grid=moving.grid.moved(shift((0, 0, -100)).matrix)))
    np.testing.assert_allclose(result.deformation.map_points([[0, 0, 0]]), [[0, 0, -100]], atol=1)
    near_mm, far_mm = result.certainty.at(np.array([[0.0, 0, 0], [0, 0, -150]]))
    assert near_mm < 6 < 50 < far_mm


def test_two_bodies_that_share_only_their_outline_are_refused():
    first, second = (Volume(texture(seed).values * (np.hypot(X, Y) < 80), GRID) for seed in (0, 1))
    with pytest.raises(dc.InputError, match="no anatomy in common"):
        dc.register(first, second, preset="fast")


@pytest.mark.parametrize(("preset", "most_mm"), [("rigid", 0.5), ("default", 1)])
def test_a_rigid_pair_stays_rigid_though_one_scan_is_padded(preset, most_mm):
    truth = turn((6, -4, 9), (7, -5, 4))
    fixed = texture().resampled(GRID, truth, 0)
    result = dc.register(fixed, texture(), preset=preset)
    assert np.percentile(errors_mm(result, truth, fixed.values > 100), 95) < most_mm
    assert list(result.alignment.values()) == pytest.approx([7, -5, 4, 6, -4, 9], abs=0.3)
    assert (np.ptp(result.jacobian_range) < 1e-3) == (preset == "rigid")


def test_the_rigid_presets_radius_holds_the_deformation_that_it_leaves_out():
    bump = 9 * np.exp(-(X**2 + Y**2 + Z**2) / (2 * 20**2))
    truth = DisplacementField(np.stack([bump, 0 * Z, 0 * Z], 3), GRID)
    result, middle = dc.register(body().resampled(GRID, truth), body(), preset="rigid"), bump > 6
    assert errors_mm(result, truth, middle).min() > 4
    assert (errors_mm(result, truth, middle) <= result.certainty.volume.values[middle]).mean() > 0.9


def test_gas_that_only_one_ct_shows_does_not_pull_its_surroundings(monkeypatch):
    ct, away_mm = Volume(np.where(body().values > 0, body().values / 3 - 150, -1000), GRID), np.sqrt(X**2 + Y**2 + Z**2)

    def error_mm():
        result = dc.register(ct, Volume(np.where(away_mm < 15, -1000, ct.values), GRID))
        return errors_mm(result, shift((0, 0, 0)), away_mm < 24).mean()

    ignoring_mm = error_mm()
    monkeypatch.setattr(refinement, "transient_gas", lambda *_: None)
    assert ignoring_mm < 1.2 < error_mm()


def test_a_failed_check_widens_the_radius_wherever_the_transform_goes(tmp_path):
    bowel, cord = ball("Bowel", GRID, (-20, 0, 0), 10), ball("Cord", GRID, (30, 0, 0), 12)
    moved = ball("Bowel", GRID, (-5, 0, 0), 10)
    result = dc.register(body(), body(), preset="fast", structures=[bowel, cord], moving_structures=[moved, cord])
    assert result.certainty.at(bowel.grid.centre_mm[None]) > 12 > 2 * result.certainty.at(cord.grid.centre_mm[None])
    result.save(tmp_path)
    dose = ramp_dose(GRID, (0.5, 0, 0), centre_gy=50)
    limits = [dc.Constraint.of(name, "Mean[Gy]", "<=", 70) for name in ("Bowel", "Cord")]
    mapped = dc.propagate(dose, body(), 1, tmp_path / "transform.nrrd", [bowel, cord], limits)
    of_bowel, of_cord = (row["upper"] - row["lower"] for row in mapped.records())
    assert of_bowel > 6 > 1 > of_cord
    assert {Code.RADIUS_WIDENED, Code.TRANSFORM_PASSED_CHECKS} <= {each.code for each in mapped.findings}


@pytest.mark.parametrize("name", ["Bowel", "Gut"])
def test_a_later_check_travels_with_the_transform_even_if_the_organ_is_renamed(tmp_path, name):
    bowel, dose = ball("Bowel", GRID, (-20, 0, 0), 10), ramp_dose(GRID, (0.5, 0, 0), centre_gy=50)
    moved, checked = ball("Bowel", GRID, (-5, 0, 0), 10), tmp_path / "checked_transform.nrrd"
    failed = dc.check(body(), body(), shift((0, 0, 0)), structures=bowel, moving_structures=moved)
    failed.save(tmp_path)
    assert checked.name in failed.summary
    structures = [replace(bowel, name=name), ball("Cord", GRID, (30, 0, 0), 12)]
    limits = [dc.Constraint.of(own, "Mean[Gy]", "<=", gy) for own, gy in ((name, 46), (name, 60), ("Cord", 65.1))]
    before, after = (
        dc.propagate(dose, body(), 1, each, structures, limits).records() for each in (shift((0, 0, 0)), checked)
    )
    assert [row["status"] for row in before] == ["met"] * 3
    assert [row["status"] for row in after] == ["not evaluated", "met", "met"]  # the mean in `moved` is 47.5 Gy
    assert before[0]["upper"] < 41 < 43 < after[0]["upper"] < 46
    assert "failed its check" in after[0]["note"]

    again = dc.check(body(), body(), checked, structures=bowel, moving_structures=bowel)
    noted = again.quality.noted_in(again.checked.metadata)
    assert ("Bowel Dice" in noted.failed_checks, "Bowel Dice" in noted.passed_checks) == (True, False)


def test_check_compares_with_a_known_transform_and_gives_each_organs_jacobian():
    stretch, own = Affine(np.diag([1.2, 1.2, 1.2, 1])), ball("Liver", GRID, radius_mm=25)
    given = {"structures": own, "moving_structures": ball("Liver", GRID, radius_mm=30)}
    result = dc.check(body(), body(), stretch, known=Affine(shift((3, 0, 0)).matrix @ stretch.matrix), **given)
    (organ,) = result.quality.structures
    assert (organ.mean_jacobian, organ.volume_ratio) == pytest.approx((1.2**3,) * 2, rel=0.03)
    assert [(row["after"], row["status"]) for row in result.records()[-2:]] == [
        (pytest.approx(3), "violated"),
        (pytest.approx(3), "met"),
    ]


def test_commissioning_passes_on_a_scan_with_detail_and_fails_on_a_smooth_ball():
    assert [row["status"] for row in dc.commission(texture()).records()] == ["met"] * 4
    smooth = Volume(1000 * np.exp(-(X**2 + Y**2 + Z**2) / (2 * 25**2)).astype(np.float32), GRID)
    assert "translation and rotation" in dc.commission(smooth, preset="fast", alignment="none").summary

"""The beam model, and the dose after a target edit."""

import itertools
import json

import numpy as np
import pytest
from scipy import ndimage, stats
from support import DATA, array_in, ball, centred_grid, needs_data, positions_mm, ramp_dose, rows_in

from doseconfidence import io
from doseconfidence.dvh import Constraint, named
from doseconfidence.impact import DoseSource, Review, Verdict, assess, impact_map
from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.rays import Rays
from doseconfidence.impact.intervals import estimate_interval
from doseconfidence.phantom.case import _BEAM_ANGLES_DEGREES
from doseconfidence.space import Dose, Structure

pytestmark = pytest.mark.slow

WATER = centred_grid((31, 81, 81), 2.5)


def rays_in_water(angles_deg):
    return Rays.through(
        np.ones(WATER.shape, np.float32), WATER, np.arange(WATER.voxel_count), np.zeros(3), np.array(angles_deg)
    )


@pytest.mark.parametrize("angle_deg", [0, 30, 90, 200])
def test_a_beam_in_water_falls_with_depth_and_with_the_square_of_distance(angle_deg):
    along = np.array([-np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg)), 0])
    gain = rays_in_water([angle_deg]).gain.reshape(WATER.shape)
    near, far = ndimage.map_coordinates(gain, WATER.to_index([-40 * along, 60 * along]).T[::-1], order=1)
    assert far / near == pytest.approx(np.exp(-0.0036 * 100) * (960 / 1060) ** 2, rel=0.005)


def test_a_field_ends_where_its_beamlets_do_and_back_projection_is_its_transpose():
    beamlets, random = Beamlets(rays_in_water([0, 70]), Window(range(-4, 5), range(-6, 7))), np.random.default_rng(0)
    fluence, weights = random.uniform(size=(9, 2, 13)).astype("f"), random.uniform(size=WATER.voxel_count).astype("f")
    assert np.vdot(beamlets.dose(fluence), weights) == pytest.approx(np.vdot(fluence, beamlets.back(weights)), rel=1e-4)
    profile = beamlets.dose(np.ones_like(fluence) * np.float32([[1], [0]])).reshape(WATER.shape)[15, 40]
    assert profile[40 + 13] / profile[40] == pytest.approx(0.5, abs=0.06)  # 6.5 beamlets of 5 mm


@pytest.fixture(scope="module")
def review(a_coarse_case):
    case = a_coarse_case
    limits = [Constraint.of("Rectum", "Mean[Gy]", "<=", 200), *case.constraints[3:]]
    mean_gy = Review(case.dose, case.structures, limits).dvhs[case.structures[3]].covered.mean_gy()
    limits[0] = Constraint.of("Rectum", "Mean[Gy]", "<=", mean_gy + 1)
    return Review(case.dose, case.structures, limits, ct=case.planning_ct)


def grown(case, name, toward_mm):
    """Joined by a copy of itself."""
    own, grid = named(name, case.structures, ""), case.planning_ct.grid
    return Structure(name, own.mask_on(grid) | own.contains(grid.points_mm() - toward_mm).reshape(grid.shape), grid)


def test_the_phantoms_beams_are_found_from_its_dose(review):
    found = review.replanner().plan.angles_deg
    assert (
        np.abs((found[:, None] - _BEAM_ANGLES_DEGREES + 180) % 360 - 180).min(0).max() < 4
    )  # its beams are parallel, and ours diverge
    assert len(found) <= len(_BEAM_ANGLES_DEGREES) + 1


def test_growing_the_target_into_the_rectum_is_worse_and_away_from_it_is_not(a_coarse_case, review):
    toward, away = (assess(review, [grown(a_coarse_case, "PTV78", (0, mm, 0))]) for mm in (12, -8))
    assert (toward.verdict, toward.dose_source) == (Verdict.WORSE, DoseSource.ESTIMATE)
    assert toward.changes[0].spread.p_violated > 0.8 > 0.3 > away.changes[0].spread.p_violated
    before_gy, after_gy = (
        each.at(toward.pieces[0].piece.added.points_mm())[0].mean() for each in (review.dose, toward.dose_after)
    )
    assert before_gy + 0.5 * (78 - before_gy) < after_gy < 80
    assert not toward.dose_after.gy[:, 0].any()  # air


def test_a_ctv_edit_within_its_ptv_moves_the_ptv(a_coarse_case):
    case = a_coarse_case
    ptv, prostate, *organs = case.structures
    own = Review(case.dose, [ptv, Structure("CTV", prostate.mask, prostate.grid), *organs], case.constraints[2:3])
    edited = grown(case, "Prostate", (0, 4, 0))
    result = assess(own, [Structure("CTV", edited.mask, edited.grid)])
    assert ptv.contains(edited.points_mm()).mean() > 0.99
    assert "PTV78 follows CTV" in result.reason
    assert result.changes[0].after.measurement.value > result.changes[0].before.measurement.value + 0.5


def test_a_ptv_follows_a_trimmed_ctv_but_not_a_gtv_within_it_and_a_helper_is_not_covered(a_coarse_case):
    case, grid = a_coarse_case, a_coarse_case.planning_ct.grid
    ptv, prostate, *organs = case.structures
    ctv, below = Structure("CTV", prostate.mask, prostate.grid), positions_mm(grid)[..., 2] < 5
    ring = Structure("zPTV_ring", ndimage.binary_dilation(ptv.mask_on(grid), iterations=2), grid)
    limits = [Constraint.of("PTV78", "D95%[Gy]", ">=", 65), case.constraints[3]]
    own = Review(case.dose, [ptv, ctv, ball("GTV", grid, radius_mm=6), ring, *organs], limits, ct=case.planning_ct)
    np.testing.assert_array_equal(assess(own, [ball("GTV", grid, (0, 6, 0), 8)]).dose_after.gy, case.dose.gy)
    cut_ctv = Structure("CTV", ctv.mask_on(grid) & below, grid)
    cut_ptv = Structure("PTV78", ptv.mask_on(grid) & np.roll(below, 1, 0), grid)
    followed, redrawn = assess(own, [cut_ctv]), assess(own, [cut_ctv, cut_ptv])
    assert followed.trimmings[0].mean_after_gy == pytest.approx(redrawn.trimmings[0].mean_after_gy, abs=4)
    assert followed.trimmings[0].lowest_mean_gy < followed.trimmings[0].mean_after_gy < 76
    assert followed.changes[0].change == "still met"


def test_a_dose_that_no_beams_fit_moves_its_falloff_with_the_target():
    grid = centred_grid((50, 50, 50), 3)

    def spherical_gy(radius_mm):
        return 60 * np.exp(-(np.linalg.norm(positions_mm(grid), axis=3) - radius_mm).clip(min=0) / 9)

    case = [ball("PTV", grid, radius_mm=20), ball("Cord", grid, (0, 0, 36), 5)]
    limits = [Constraint.of("Cord", "Mean[Gy]", "<", 15)]
    result = assess(Review(Dose(spherical_gy(20), grid), case, limits), [ball("PTV", grid, radius_mm=26)])
    assert (result.verdict, result.beam_angles_deg) == (Verdict.WORSE, [])
    assert "do not fit" in result.reason
    assert result.changes[0].after.measurement.value == pytest.approx(
        spherical_gy(26)[case[1].mask_on(grid)].mean(), rel=0.15
    )


def test_the_impact_map_is_tightest_toward_the_rectum_and_agrees_with_an_edit(a_coarse_case, review):
    found = impact_map(review)
    tightest, loosest = found.patches[0], found.patches[-1]
    assert (tightest.constraint.structure, loosest.constraint) == ("Rectum", None)
    assert tightest.centre_mm[1] > 15
    assert 0 < found.expansion_mm(tightest.centre_mm[None])[0] == pytest.approx(tightest.expansion_mm, abs=0.01)
    ptv, grid = a_coarse_case.structures[0].mask_on(a_coarse_case.planning_ct.grid), a_coarse_case.planning_ct.grid
    for patch, verdict in ((tightest, Verdict.WORSE), (loosest, Verdict.NO_CHANGE)):
        bump = np.linalg.norm(positions_mm(grid) - patch.centre_mm, axis=3) < min(
            2 * patch.expansion_mm + 8, 20 if patch.constraint else 12
        )
        assert assess(review, [Structure("PTV78", ptv | bump, grid)]).verdict is verdict


def test_a_target_that_leaves_the_dose_grid_is_not_evaluated():
    grid, wide = centred_grid((20, 20, 20), 3), centred_grid((40, 40, 40), 3)
    own = Review(
        ramp_dose(grid),
        [ball("PTV", wide), ball("Cord", wide, (15, 0, 0), 4)],
        [Constraint.of("Cord", "Max[Gy]", "<", 99)],
    )
    result = assess(own, [ball("PTV", wide, (0, 0, 25), 12)])
    assert (result.verdict, result.dose_after.coverage.any()) == (Verdict.NOT_EVALUATED, False)
    assert "where the plan's dose is unknown" in result.reason


@pytest.mark.parametrize(
    ("relation", "limit", "p_violated"), [("<=", 13, 0.05), ("<=", 10, 0.5), ("<=", 9, 0.95), (">=", 9, 0.05)]
)
def test_the_probability_agrees_with_the_interval(relation, limit, p_violated):
    spread = estimate_interval(Constraint.of("a", "Max[Gy]", relation, limit), 10, (1, 3))
    assert (spread.lower, spread.upper, spread.p_violated) == pytest.approx((9, 13, p_violated))


def test_a_mapped_dose_brings_its_interval_along(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = centred_grid((30, 30, 30), 2)
    io.write_dose("dose.nrrd", Dose(ramp_dose(grid, (1, 0, 0)).gy, grid))
    io.write_structures("s.seg.nrrd", [ball("Cord", grid, radius_mm=4)], grid)
    io.write_structures("e.seg.nrrd", [ball("Cord", grid, (2, 0, 0), 4)], grid)
    (tmp_path / "c.csv").write_text("structure,metric,relation,limit\nCord,Mean[Gy],<=,54\n")
    shared = "--structures s.seg.nrrd --constraints c.csv"
    assert command(*f"propagate --dose dose.nrrd --reference dose.nrrd --radius 5 {shared} -o mapped".split()) == 0
    assert command(*f"impact --dose mapped/nominal.nrrd --edited-structures e.seg.nrrd {shared} -o out".split()) == 0
    (mapped,) = rows_in("mapped/metrics.csv")
    (judged,) = json.loads((tmp_path / "out/report.json").read_text())["organs"]
    assert (judged["lower"], judged["upper"]) == pytest.approx(
        [float(mapped[end]) + 2 for end in ("lower", "upper")], abs=0.1
    )
    assert judged["note"] == "near its limit"
    assert stats.uniform.sf(2, -5, 10) > judged["p_violated"] > 0.1


@needs_data
def test_estimates_beat_predicting_no_change_on_real_replans(command, tmp_path):
    errors_gy, changes_gy = [], []
    for name in ("pt_203", "pt_210"):
        folder, patient = DATA / "replans" / name, DATA / "openkbp/validation" / name
        inputs = io.read_dose(folder / "dose.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
        own = Review(*inputs, io.read_constraints(folder / "constraints.csv"), ct=io.read_volume(patient / "ct.nrrd"))
        for edit, rows in itertools.groupby(rows_in(folder / "truth.csv"), lambda row: row["edit"]):
            result = assess(own, [io.read_mask(folder / f"edit{edit}_PTV70.nrrd", "PTV70")])
            for row, each in zip(rows, result.changes, strict=True):
                errors_gy.append(abs(each.after.measurement.value - float(row["replanned_gy"])))
                changes_gy.append(abs(float(row["reference_gy"]) - float(row["replanned_gy"])))
    assert sum(errors_gy) < 0.8 * sum(changes_gy)

    files = {"ct": patient / "ct.nrrd", "structures": patient / "structures.seg.nrrd", "dose": folder / "dose.nrrd"}
    files |= {"constraints": folder / "constraints.csv", "edit": f"PTV70={folder}/edit6_PTV70.nrrd"}
    assert command("impact", *(f"--{key}={file}" for key, file in files.items()), "-o", tmp_path / "out") == 0
    np.testing.assert_array_equal(array_in(tmp_path / "out/dose_after.nrrd"), result.dose_after.gy)

"""Queries of a deformation, guidance, and the checks of any transform."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from support import (
    REORIENTATIONS,
    array_in,
    ball,
    centred_grid,
    dice,
    masks_in,
    oblique_grid,
    positions_mm,
    reoriented,
    rows_in,
    shift,
)

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.registration import Counterparts, Guided, RegistrationSettings, Start, check, register
from doseconfidence.registration.instruments import Continuity
from doseconfidence.space import (
    IDENTITY,
    Affine,
    DisplacementField,
    LandmarkPairs,
    SplineDeformation,
    Structure,
    Volume,
)
from doseconfidence.space.transform import Transform

GRID = centred_grid((44, 44, 44), 1)
IMAGE = Volume(np.exp(-(positions_mm(GRID) ** 2).sum(3) / 200), GRID)
FAST = RegistrationSettings(preset="fast")


@pytest.fixture
def deformation():
    grid, coefficients = oblique_grid(), np.random.default_rng(0).normal(0, 0.15, (9, 10, 11, 3))
    knots = grid.window(-5, (9, 10, 11), 5)
    return SplineDeformation.on_knots(Affine(np.eye(4) + 0.1 * np.eye(4, k=1)), coefficients, coefficients, knots, grid)


def test_the_jacobian_is_what_automatic_differentiation_gives(deformation):
    spline, points_mm = deformation.displacement, np.random.default_rng(1).uniform(-15, 15, (5, 3))

    def mapped(point_mm):
        index = torch.tensor(spline.knots.lps_to_index[:3]) @ torch.cat([point_mm, torch.ones(1)])
        away = [(index[n] - torch.arange(spline.knots.size[n])).abs() for n in range(3)]
        basis = [((2 - each).relu() ** 3 - 4 * (1 - each).relu() ** 3) / 6 for each in away]
        offset_mm = torch.einsum("kjic,i,j,k->c", torch.tensor(spline.coefficients_mm), *basis)
        return torch.tensor(deformation.affine.matrix[:3, :3]) @ (point_mm + offset_mm)

    expected = [torch.autograd.functional.jacobian(mapped, each) for each in torch.tensor(points_mm)]
    np.testing.assert_allclose(deformation.jacobian(points_mm), expected, atol=1e-9)
    np.testing.assert_allclose(deformation.inverse.map_points(deformation.map_points(points_mm)), points_mm, atol=0.01)
    for query in (deformation.jacobian, deformation.velocity_mm, deformation.displacement_mm):
        assert np.isnan(query([500, 0, 0])).all()


@pytest.mark.parametrize("turn", [0, 14, 29])
def test_a_field_at_any_resolution_is_the_deformation_at_its_voxels(deformation, turn):
    grid = deformation.domain.with_spacing(1.3)
    grid = reoriented(np.empty(grid.shape), grid, REORIENTATIONS[turn])[1]
    expected_mm = Transform.as_field(deformation, grid).displacement_mm
    np.testing.assert_allclose(deformation.as_field(grid).displacement_mm, expected_mm, atol=1e-4)


def test_the_instruments_tell_a_function_from_a_lattice(deformation):
    smooth, lattice = (
        Continuity.of(each, deformation.domain) for each in (deformation, deformation.as_field(deformation.domain))
    )
    assert lattice.divergence_mm < 1e-3 < 0.01 < smooth.divergence_mm
    assert smooth.super_nyquist_proportion < 0.1 * lattice.super_nyquist_proportion
    assert smooth.jacobian_errors[-2] / smooth.jacobian_errors[-1] == pytest.approx(4, rel=0.05)
    assert lattice.jacobian_errors is None


def outcomes(quality):
    return {(each.check.split(" (")[0], each.subject): each for each in quality.checks}


def test_checks_give_the_closed_forms_of_a_shifted_ball():
    own, other = [ball("Ball", GRID, radius_mm=12), ball("Lone", GRID)], [ball("ball", GRID, (5, 0, 0), 12)]
    pairs = LandmarkPairs(("a", "b"), np.eye(2, 3), np.eye(2, 3) + np.array([5, 0, 0]))
    result = check(IMAGE, IMAGE, shift((3, 0, 0)), Counterparts(own, other, pairs), reverse=shift((-3, 0, 0.5)))
    found = outcomes(result.quality)
    lens = [1 - 3 * d / 48 + d**3 / (16 * 12**3) for d in (5, 2)]
    assert (found["Dice", "Ball"].before, found["Dice", "Ball"].after) == pytest.approx(lens, abs=0.01)
    assert found["Mean surface distance", "Ball"].before == pytest.approx(2.5, rel=0.15)
    assert result.quality.structures[0].after.max_mm == pytest.approx(2)
    assert (found["Mean landmark error", ""].after, found["Mean landmark error", ""].status) == (2, "violated")
    assert (found["Mean inverse consistency", ""].after, found["Mean inverse consistency", ""].status) == (0.5, "met")
    guided = outcomes(
        check(IMAGE, IMAGE, shift((5, 0, 0)), Counterparts(own, other), guided=Guided(guided_by="BALL")).quality
    )
    assert (guided["Dice", "Ball"].after, guided["Dice", "Ball"].status) == (1, "not evaluated")


def test_what_is_hardly_seen_cannot_pass_and_a_transform_that_leads_nowhere_is_refused():
    balls, sliver = [ball("Ball", GRID, radius_mm=12)], IDENTITY.as_field(GRID.window(0, (15, 44, 44)))
    found = outcomes(check(IMAGE, IMAGE, sliver, Counterparts(balls, balls)).quality)["Dice", "Ball"]
    assert (found.after, found.status, found.note[:8]) == (1, "not evaluated", "only 11%")
    with pytest.raises(InputError, match="leads no part"):
        check(IMAGE, IMAGE, shift((300, 0, 0)))


def test_folds_are_counted_and_an_unknown_mapping_is_not_taken_for_the_identity():
    half = GRID.window(0, (22, 44, 44))
    x_mm = positions_mm(half)[..., :1]
    result = check(
        IMAGE, IMAGE, DisplacementField(np.where(abs(x_mm) < 5, -2 * x_mm, -10 * np.sign(x_mm)) * [1, 0, 0], half)
    )
    assert result.quality.jacobian_range == pytest.approx((-1, 1))
    assert result.quality.folded_voxels == 10 * 44 * 21
    assert result.quality.unknown_proportion == pytest.approx(23 / 44)
    assert not result.known[22:].any()


@pytest.mark.slow
def test_a_featureless_organ_follows_its_contour_or_its_landmarks_only_when_they_guide(a_coarse_case):
    ct, grid = a_coarse_case.planning_ct, a_coarse_case.planning_ct.grid
    flat = Volume(np.where(np.linalg.norm(positions_mm(grid), axis=3) < 65, 20, ct.values), grid)
    full, empty = ball("Bladder", grid, radius_mm=40), ball("Bladder", grid, (0, 8, 0), 26)
    pairs = LandmarkPairs(("a",), np.array([[0.0, -40, 0]]), np.array([[0.0, -18, 0]]))
    known = Counterparts([full], [empty], pairs)
    free, by_contour, by_point = (
        register(flat, flat, RegistrationSettings(preset="fast", alignment="none", **guided), counterparts=known)
        for guided in ({}, {"guided_by": ["Bladder"]}, {"guided_by_landmarks": True})
    )
    assert (
        dice(full.mask_on(grid), by_contour.warped_structures[0].mask_on(grid))
        > 0.9
        > 0.5
        > free.quality.structures[0].after.dice
    )
    assert by_point.quality.landmarks.after_mm[0] < 3 < 18 < free.quality.landmarks.after_mm[0]
    assert (by_contour.folded_voxels, by_point.folded_voxels) == (0, 0)
    assert not by_contour.quality.structures[0].is_independent


@pytest.mark.slow
def test_an_initial_transform_finds_a_scan_turned_too_far_and_a_mask_picks_what_to_follow(a_coarse_case):
    ct, turn = a_coarse_case.planning_ct, np.eye(4)[[1, 2, 0, 3]]
    points_mm = a_coarse_case.structures[0].points_mm()
    found = register(
        ct, Volume(ct.values, ct.grid.moved(turn)), FAST, start=Start(Affine(turn @ shift((6, 0, 4)).matrix))
    )
    assert np.linalg.norm(found.dvf.map_points(points_mm) - Affine(turn).map_points(points_mm), axis=1).mean() < 1
    is_left = positions_mm(ct.grid)[..., 0] > 40
    torn = Volume(np.where(is_left, np.roll(ct.values, 3, 1), ct.values), ct.grid)
    masked = register(
        ct,
        torn,
        RegistrationSettings(preset="fast", alignment="rigid"),
        start=Start(None, Structure("", is_left, ct.grid)),
    )
    np.testing.assert_allclose(masked.deformation.affine.map_points([90, 0, 0]), [[90, 12, 0]], atol=1)
    beyond = register(ct, torn, FAST, start=Start(None, None, Structure("", is_left, ct.grid))).certainty
    assert beyond.at(np.array([[90.0, 0, 0]]))[0] < 5 < 25 < beyond.at(np.array([[-60.0, 0, 0]]))[0]
    with pytest.raises(InputError, match="must be linear"):
        Start(IDENTITY.as_field(GRID))


@pytest.mark.slow
def test_the_commands_warp_invert_export_and_remember_what_guided(a_coarse_case, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, grid = a_coarse_case, a_coarse_case.planning_ct.grid
    for name, scan, structures in (
        ("f", case.planning_ct, case.structures),
        ("m", case.daily_ct, case.daily_structures),
    ):
        io.write_volume(f"{name}.nrrd", scan)
        io.write_structures(f"{name}.seg.nrrd", structures, grid)
    daily_mm = np.array([[0.0, -30, 30], [5, 30, 0]])
    for name, points_mm in (("f", case.daily_to_planning.map_points(daily_mm)), ("m", daily_mm)):
        np.savetxt(f"{name}.csv", points_mm, delimiter=",", header="l,p,s", comments="")
    pair = "f.nrrd m.nrrd --structures f.seg.nrrd --moving-structures m.seg.nrrd --landmarks f.csv m.csv"
    assert command(*f"register {pair} --preset fast --guided-by Bladder --inverse --spacing 3 -o found".split()) == 0
    forth, back = (sitk.ReadImage(f"found/{name}.nrrd") for name in ("transform", "inverse"))
    assert max(forth.GetSpacing()) <= 3
    forth, back = map(sitk.DisplacementFieldTransform, (forth, back))
    np.testing.assert_allclose(forth.TransformPoint(back.TransformPoint(daily_mm[0])), daily_mm[0], atol=0.3)
    carried_mm = [[float(row[axis]) for axis in "lps"] for row in rows_in("found/warped_landmarks.csv")]
    np.testing.assert_allclose(carried_mm, case.daily_to_planning.map_points(daily_mm), atol=3)
    assert dice(masks_in("found/warped_structures.seg.nrrd")["Bladder"], masks_in("f.seg.nrrd")["Bladder"]) > 0.9

    assert command(*f"check {pair} --transform found/transform.nrrd -o checked".split()) == 0
    assert command(*f"check {pair} --transform found/transform.nrrd --reverse found/inverse.nrrd -o no".split()) == 2
    assert np.isnan(io.read_transform("found/inverse.nrrd").map_points(grid.points_mm())).any()
    report = json.loads((tmp_path / "checked/report.json").read_text())
    assert [each["name"] for each in report["structures"] if not each["is_independent"]] == ["Bladder"]
    assert array_in("checked/jacobian.nrrd").max() == pytest.approx(report["jacobian_max"])

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from known_deformation import jacobians
from scipy.spatial.transform import Rotation
from support import REORIENTATIONS, dice, positions_mm, reoriented

from doseconfidence import io
from doseconfidence.errors import Cancelled, InputError
from doseconfidence.io.images import as_image
from doseconfidence.registration import RegistrationSettings, register
from doseconfidence.space import Affine, Grid, SirenDeformation, Volume

pytestmark = pytest.mark.slow
FAST = RegistrationSettings(preset="fast")


def organ_points_mm(case):
    return np.concatenate([each.points_mm() for each in case.structures])


def error_mm(case, to_daily, from_moved=np.eye(4)):
    points_mm = organ_points_mm(case)
    back_mm = case.daily_to_planning.map_points(Affine(from_moved).map_points(to_daily.map_points(points_mm)))
    return np.linalg.norm(back_mm - points_mm, axis=1).mean()


def test_the_phantoms_change_is_recovered_without_folds(a_coarse_case, a_registration):
    case, field = a_coarse_case, a_registration.dvf
    assert error_mm(case, field) < 1.7 < 3 < error_mm(case, Affine(np.eye(4)))
    planned, daily = (
        next(each for each in found if each.name == "Bladder") for found in (case.structures, case.daily_structures)
    )
    assert dice(planned.mask_on(field.grid), daily.mask_on(field.grid, field)) > 0.9
    determinants = jacobians(as_image(field.displacement_mm, field.grid))
    assert a_registration.jacobian_range == pytest.approx((determinants.min(), determinants.max()), abs=1e-4)
    assert a_registration.folded_voxels == 0 < determinants.min()


@pytest.mark.parametrize("alignment", ["rigid", "affine"])
def test_a_turned_scan_in_a_far_frame_is_found(a_coarse_case, alignment):
    case, motion = a_coarse_case, np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.from_rotvec((8, -5, 12), degrees=True).as_matrix(), (300, -90, 1200)
    moved = Volume(case.daily_ct.values, case.daily_ct.grid.moved(motion))
    result = register(case.planning_ct, moved, RegistrationSettings(preset="fast", alignment=alignment))
    assert error_mm(case, result.dvf, np.linalg.inv(motion)) < 2
    linear = result.deformation.affine.matrix[:3, :3]
    assert np.allclose(linear @ linear.T, np.eye(3), atol=1e-4) == (alignment == "rigid")


def test_the_network_alone_recovers_it_with_its_own_function(a_coarse_case, tmp_path, command):
    case, out = a_coarse_case, tmp_path / "out"
    for name, scan in (("fixed", case.planning_ct), ("moving", case.daily_ct)):
        io.write_volume(tmp_path / f"{name}.nrrd", scan)
    assert command("register", tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", "-o", out, "--preset", "network") == 0
    stored, field = (io.read_transform(out / name) for name in ("deformation.safetensors", "transform.nrrd"))
    assert isinstance(stored, SirenDeformation)
    assert error_mm(case, stored) < 2.2
    np.testing.assert_allclose(stored.as_field(field.grid).displacement_mm, field.displacement_mm, atol=1e-3)
    report = json.loads((out / "report.json").read_text(encoding="utf-8"))
    errors = report["continuity"]["jacobian_errors"]
    assert report["folded_voxels"] == 0
    assert errors[-1] < 0.02 < errors[0]
    points_mm = organ_points_mm(case)
    errors_mm = np.linalg.norm(case.daily_to_planning.map_points(stored.map_points(points_mm)) - points_mm, axis=1)
    assert np.mean(errors_mm <= io.read_volume(out / "radius.nrrd").at(points_mm)) > 0.9


def test_the_network_alone_cannot_be_guided():
    with pytest.raises(InputError, match="cannot be guided"):
        RegistrationSettings(preset="network", guided_by_landmarks=True)


def test_inverted_contrast_is_registered(a_coarse_case):
    case = a_coarse_case
    hu = case.daily_ct.values.astype(np.float32)
    unlike = np.interp(hu, (-1000, -500, -100, 60, 400), (0, 10, 900, 300, 60))
    assert error_mm(case, register(case.planning_ct, Volume(unlike, case.daily_ct.grid), FAST).dvf) < 2


@pytest.mark.parametrize("cut_scan_is_fixed", [False, True])
def test_the_edge_of_a_small_field_of_view_is_not_taken_for_skin(a_coarse_case, cut_scan_is_fixed):
    case = a_coarse_case
    whole = case.planning_ct if cut_scan_is_fixed else case.daily_ct
    x, y, z = np.moveaxis(positions_mm(whole.grid), 3, 0)
    cut = Volume(np.where((np.hypot(x - 5, y - 10) < 125) & (z < 70), whole.values, -1000), whole.grid)
    result = register(*((cut, case.daily_ct) if cut_scan_is_fixed else (case.planning_ct, cut)))
    assert error_mm(case, result.dvf) < 2
    np.testing.assert_allclose(result.deformation.affine.matrix[:3, :3], np.eye(3), atol=0.03)


@pytest.mark.parametrize(("view_mm", "most_mm"), [(1000, 0.2), (100, 1.5)], ids=["whole", "small field of view"])
def test_the_network_alone_leaves_a_scan_on_itself(a_coarse_case, view_mm, most_mm):
    ct = a_coarse_case.planning_ct
    x, y, _ = np.moveaxis(positions_mm(ct.grid), 3, 0)
    is_seen = np.hypot(x - 5, y - 10) < view_mm
    cut = Volume(np.where(is_seen, ct.values, -1000), ct.grid)
    found = register(ct, cut, RegistrationSettings(preset="network", alignment="none")).dvf
    assert np.linalg.norm(found.displacement_mm[is_seen & (ct.values > -500)], axis=1).mean() < most_mm


def test_a_scan_registered_to_itself_stays_put(a_coarse_case):
    ct = a_coarse_case.planning_ct
    assert np.linalg.norm(register(ct, ct, FAST).dvf.displacement_mm[ct.values > -500], axis=1).mean() < 0.4


def test_the_same_input_gives_the_same_output_however_it_is_stored(a_coarse_case, a_registration):
    fixed, moving = a_coarse_case.planning_ct, a_coarse_case.daily_ct
    np.testing.assert_array_equal(register(fixed, moving).dvf.displacement_mm, a_registration.dvf.displacement_mm)
    turned = register(
        *(Volume(*reoriented(each.values, each.grid, REORIENTATIONS[n])) for each, n in ((fixed, 29), (moving, 14)))
    )
    points_mm = organ_points_mm(a_coarse_case)
    assert (
        np.linalg.norm(turned.dvf.map_points(points_mm) - a_registration.dvf.map_points(points_mm), axis=1).max() < 0.1
    )


def test_simpleitk_reproduces_the_warped_image_from_the_transform_file(tmp_path, a_coarse_case, a_registration):
    fixed, moving = a_coarse_case.planning_ct, a_coarse_case.daily_ct
    a_registration.save(tmp_path)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "transform.nrrd"))
    warped = sitk.ReadImage(tmp_path / "warped.nrrd")
    expected = sitk.Resample(
        as_image(moving.values, moving.grid),
        warped,
        transform,
        sitk.sitkLinear,
        float(moving.values.min()),
        sitk.sitkFloat32,
    )
    np.testing.assert_allclose(
        sitk.GetArrayFromImage(warped), sitk.GetArrayFromImage(expected), atol=2
    )  # 0.1% of the range

    stored, points_mm = io.read_transform(tmp_path / "deformation.safetensors"), organ_points_mm(a_coarse_case) + 0.37
    np.testing.assert_array_equal(stored.map_points(points_mm), a_registration.deformation.map_points(points_mm))
    np.testing.assert_allclose(stored.map_points(points_mm), a_registration.dvf.map_points(points_mm), atol=0.2)
    assert np.isnan(stored.map_points(fixed.grid.to_lps([-0.6, 3, 3]))).all()


def test_what_cannot_be_registered_is_refused(a_coarse_case):
    ct = a_coarse_case.planning_ct
    far = Volume(ct.values, Grid.of(ct.grid.shape, ct.grid.spacing_mm, 900))
    noise = Volume(np.random.default_rng(0).normal(-1000, 15, ct.grid.shape), ct.grid)
    padded_air = Volume(np.where(positions_mm(ct.grid)[..., 0] > 90, -3024, -1000), ct.grid)
    for fixed, moving, settings, cause in [
        (Volume(np.zeros(ct.grid.shape), ct.grid), ct, FAST, "the fixed image: it is blank"),
        (ct, padded_air, FAST, "the moving image: it is blank"),
        (ct, noise, FAST, "no anatomy in common"),
        (ct, Volume(ct.values[:1], ct.grid.window(0, ct.values[:1].shape)), FAST, "too thin"),
        (ct, far, RegistrationSettings(preset="fast", alignment="none"), "do not overlap"),
    ]:
        with pytest.raises(InputError, match=cause):
            register(fixed, moving, settings)


def test_the_progress_callback_rises_and_cancels(a_coarse_case):
    shares, threads = [], torch.get_num_threads()

    def cancel_late(completion, stage):
        shares.append(completion)
        if completion > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        register(a_coarse_case.planning_ct, a_coarse_case.daily_ct, FAST, cancel_late)
    assert len(shares) > 10
    assert shares == sorted(shares)
    assert torch.get_num_threads() == threads

"""The public DICOM-RT sets against their published answers."""

import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from commissioning import DICOM, breast_errors_percent, nelms_errors_percent, prostate_agreement
from support import needs_data

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.images import grid_of

pytestmark = [needs_data, pytest.mark.slow]


def test_the_nelms_shapes_give_their_analytic_values():
    errors = np.abs([row for _, row in nelms_errors_percent()])
    assert errors.shape == (90, 4)
    assert errors[:, 0].max() <= 0.5
    assert (errors[:, 1:] > 3).sum() <= 8


@pytest.mark.parametrize(("capped", "missed"), [(True, {"BODY", "Tumor Bed"}), (False, {"BODY"})])
def test_the_breast_case_agrees_with_its_planning_system_but_for_the_documented_misses(capped, missed):
    large = {name: errors for name, (cc, *errors) in breast_errors_percent(capped).items() if cc > 10}
    assert len(large) == 6
    assert {name for name, errors in large.items() if np.abs(errors).max() > 2} == missed


def test_the_prostate_as_slicer_rt_holds_it_follows_eclipses_curves(app):
    agreement = prostate_agreement(app)
    assert len(agreement) == 6
    assert min(each.mean() for each in agreement.values()) >= 0.975


@pytest.mark.parametrize("position", ["HFS", "HFP", "HFDL", "HFDR", "FFS", "FFP", "FFDL", "FFDR"])
def test_each_patient_position_has_its_published_coordinates(position, tmp_path):
    path = DICOM / f"orientations/RD.DICOMORIENT.Dose_{position}_empty.dcm"
    grid = io.read_reference(path).grid
    expected = json.loads((DICOM / "orientations/expected_dicom_xyz.json").read_text())[position]
    # That table negates each axis along which the file runs backwards: it does not hold the file's own first voxel.
    along_axes_mm = grid.points_mm() * grid.direction.sum(1)
    for found_mm, expected_mm in zip(along_axes_mm.T, expected, strict=True):
        np.testing.assert_allclose(np.unique(found_mm.round(6)), np.sort(expected_mm), atol=1e-4)
    header = pydicom.dcmread(path, force=True)
    header.PixelData = bytes(4 * grid.voxel_count)
    header.save_as(tmp_path / "filled.dcm")
    by_itk = grid_of(sitk.ReadImage(tmp_path / "filled.dcm"))
    assert by_itk.coincides_with(grid)
    with pytest.raises(InputError, match="no dose values"):
        io.read_dose(path)


@pytest.mark.parametrize(
    ("pattern", "max_gy", "last_z_mm"),
    [
        ("odd-doses/*feet_in*", 1.6219, -100),
        ("odd-doses/*non_square*", 749.4, -59),
        ("odd-doses/*SmallWater*", 25.0829, 19.5),
        ("pinnacle", 19.2451, 78.027),
        ("xio", 10.061, 24.6),
    ],
)
def test_odd_doses_have_their_published_maximum_and_last_frame(pattern, max_gy, last_z_mm):
    dose = io.read_dose(next(DICOM.glob(pattern)))
    assert dose.gy.max() == pytest.approx(max_gy, abs=1e-4)
    assert np.abs(dose.grid.points_mm()[[0, -1], 2] - last_z_mm).min() < 1e-3


def test_every_file_is_read_or_holds_nothing_to_read():
    read, refused = io.Inputs(), {}
    for path in sorted(DICOM.rglob("*.dcm")):
        if path.name.startswith("CT.") and path.parent.name == "eclipse-phantom":
            continue  # as whole series, below
        for reader in (io.read_dose, io.read_structures, io.read_transform, io.read_volume):
            try:
                reader(path)
                break
            except InputError as error:
                refused[path] = str(error)
        else:
            continue
        refused.pop(path, None)
    assert all("a DICOM RTPLAN" in why or "no dose values" in why for why in refused.values())
    assert len(refused) == 5 + 8
    shapes = {
        read.image(next(DICOM.glob(f"eclipse-phantom/CT.1.2.246.352.{n}.*")), str(n)).grid.shape for n in (205, 71)
    }
    assert shapes == {(11, 512, 512), (101, 101, 101)}


def test_the_complete_eclipse_export_becomes_a_report_in_one_command(command, tmp_path):
    assert command("report", DICOM / "eclipse-phantom", "-o", tmp_path) == 0
    doses = json.loads((tmp_path / "report.json").read_text())["doses"]
    assert [each["title"].split("'")[1] for each in doses] == ["3D_CRT_plan", "IMRT_plan", "VMAT_plan"]
    for each in doses:
        assert (len(each["structures"]), each["delivery"]["fractions"]) == (11, 10)
        assert "CT, 11 slices" in [source["description"] for source in each["inputs"]]

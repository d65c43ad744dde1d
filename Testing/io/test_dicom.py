"""Reading DICOM, on synthetic files."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from support import circle_mm, oblique_grid, positions_mm
from synthetic_dicom import (
    FRAME,
    OTHER_FRAME,
    decimals,
    item,
    ramp_gy,
    write_deformable_reg,
    write_rigid_reg,
    write_rtdose,
    write_rtplan,
    write_rtstruct,
    write_series,
)

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.images import grid_of
from doseconfidence.space import DoseMetadata
from doseconfidence.space.dose_metadata import Scale, Summation

POINTS_MM = np.random.default_rng(0).uniform(-12, 12, (200, 3))
TUBE = [circle_mm(8, z, corners=90) for z in (-3, 0, 3)]
ORIENTATIONS = [
    *((a, 0, 0, 0, b, 0) for a in (1, -1) for b in (1, -1)),
    *((0, a, 0, b, 0, 0) for a in (1, -1) for b in (1, -1)),
    (0, 1, 0, 0, 0, -1),
    tuple(oblique_grid().direction.T[:2].ravel()),
]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame_key(frame):
    return io.read_dose(write_rtdose("frames/dose", FrameOfReferenceUID=frame)).grid.frame


def rigid(degrees, shift_mm):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm])
    return matrix


def through(matrix, points_mm):
    return points_mm @ matrix[:3, :3].T + matrix[:3, 3]


def ramp_hu(points_mm):
    return points_mm @ (8, -4, 12)


@pytest.mark.parametrize("heights_mm", [range(-24, 25, 3), range(24, -25, -4), (-24, -20, -16, -13, -10, 0, 5, 24)])
@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_dose_lies_in_its_place_in_any_orientation_and_frame_order(orientation, heights_mm):
    path = write_rtdose("d", orientation=orientation, heights_mm=heights_mm)
    np.testing.assert_allclose(io.read_dose(path).at(POINTS_MM)[0], ramp_gy(POINTS_MM), atol=2e-3)
    np.testing.assert_allclose(io.read_volume(path).at(POINTS_MM), ramp_gy(POINTS_MM), atol=2e-3)


def test_uneven_frames_keep_a_peak_that_lies_on_one_of_them():
    heights_mm = (-12, -9, -6, -4, -2, 0, 5, 10)
    dose = io.read_dose(write_rtdose("d", lambda at: 10 + 30 * (at[..., 2] == -4), heights_mm=heights_mm))
    assert dose.at(np.array([[0.0, 0, -4], [0, 0, -3], [0, 0, 7]]))[0].tolist() == [40, 25, 10]


@pytest.mark.parametrize(
    "elements",
    [
        {"GridFrameOffsetVector": decimals(range(-24, 25, 3))},
        {"bare": True},
        {"DoseUnits": "CGY", "DoseGridScaling": "1e-4"},
    ],
)
def test_absolute_offsets_no_preamble_and_centigray_change_nothing(elements):
    np.testing.assert_allclose(
        io.read_dose(write_rtdose("d", **elements)).at(POINTS_MM)[0], ramp_gy(POINTS_MM), atol=2e-3
    )


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        ({"DoseUnits": "RELATIVE"}, "relative, and no prescription"),
        ({"DoseUnits": "MU"}, "DoseUnits are 'MU'"),
        ({"DoseType": "ERROR"}, "difference between two doses"),
        ({"DoseGridScaling": None}, "no DoseGridScaling"),
        ({"PixelData": None}, "no dose values"),
        ({"GridFrameOffsetVector": decimals(range(7, 56, 3))}, "starts neither at 0"),
        ({"GridFrameOffsetVector": [0, 3]}, "17 finite numbers"),
        ({"GridFrameOffsetVector": [0] * 17}, "at one position"),
        ({"heights_mm": [0]}, "single plane"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"BitsStored": 16, "HighBit": 15}, "which bits are dose"),
        ({"Rows": 60000, "Columns": 60000}, "the limit is"),
    ],
)
def test_a_doubtful_dose_is_refused_with_its_cause(elements, cause):
    with pytest.raises(InputError, match=cause):
        io.read_dose(write_rtdose("d", **elements))


@pytest.mark.parametrize("scaling", ["2e-8", "2e-6"])
def test_a_relative_dose_takes_the_stated_prescription_or_its_plans(scaling):
    path = write_rtdose("d", plan=write_rtplan("p"), DoseUnits="RELATIVE", DoseGridScaling=scaling)
    np.testing.assert_allclose(io.read_dose(path).at(POINTS_MM)[0], ramp_gy(POINTS_MM), atol=2e-3)
    np.testing.assert_allclose(
        io.read_dose(path, prescription_gy=25).at(POINTS_MM)[0], ramp_gy(POINTS_MM) / 2, atol=2e-3
    )
    with pytest.raises(InputError, match="does not tell to what"):
        io.read_dose(write_rtdose("d", plan="p", DoseUnits="RELATIVE", DoseGridScaling="2e-7"))


@pytest.mark.parametrize(
    ("targets", "elements", "expected"),
    [
        ((("SITE", 50), ("COORDINATES", 47.3)), {}, DoseMetadata(50, 25, course_gy=50)),
        ((("SITE", 50), ("VOLUME", 60)), {}, DoseMetadata(None, 25, course_gy=60)),
        ((), {"DoseType": "EFFECTIVE"}, DoseMetadata(None, 25, scale=Scale.EFFECTIVE)),
        ((("SITE", 50),), {"DoseSummationType": "BEAM"}, DoseMetadata(summation=Summation.BEAM, course_gy=50)),
    ],
)
def test_a_plan_lends_its_prescription_only_to_its_whole_dose_and_a_nrrd_keeps_it(targets, elements, expected):
    write_rtplan("another plan", targets=[("SITE", 7)])
    dose = io.read_dose(write_rtdose("d", plan=write_rtplan("p", targets=targets), **elements))
    io.write_dose("d.nrrd", dose)
    expected = replace(expected, course_fractions=25)
    assert [replace(each.metadata, patient="") for each in (dose, io.read_dose("d.nrrd"))] == [expected] * 2
    assert dose.grid.frame == io.read_dose("d.nrrd").grid.frame != ""


@pytest.mark.parametrize("orientation", [ORIENTATIONS[n] for n in (0, 2, 5, 9)])
def test_a_series_agrees_with_itk_from_its_folder_or_any_one_slice(orientation):
    files = write_series("ct", ramp_hu, orientation=orientation)
    shutil.copy(files[0], "ct/a copy")
    by_itk = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(
            write_series("clean", ramp_hu, orientation=orientation)[0].parent.name
        ),
        sitk.sitkFloat32,
    )
    for found in map(io.read_volume, ("ct", files[3])):
        assert found.grid.coincides_with(grid_of(by_itk))
        np.testing.assert_array_equal(found.values, sitk.GetArrayFromImage(by_itk))


@pytest.mark.parametrize("options", [{"heights_mm": (-25, -20, -15, -12.5, -10, -7.5, 0, 3, 6, 14)}, {"tilt": 0.3}])
def test_mixed_gaps_and_a_tilted_gantry_keep_true_slice_positions(options):
    write_series("ct", ramp_hu, **options)
    np.testing.assert_allclose(io.read_volume("ct").at(POINTS_MM), ramp_hu(POINTS_MM), atol=0.3)


def test_a_series_that_is_not_one_volume_is_refused():
    series = io.Inputs()
    write_series("ct", ramp_hu)
    write_series("ct", ramp_hu, name="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    series.image("ct")
    write_series("ct", ramp_hu, name="phase", SeriesInstanceUID=series.entries["image"].series)
    with pytest.raises(InputError, match="several slices lie at one position"):
        io.read_volume("ct")


def test_a_structure_set_keeps_holes_colours_and_empty_rois_and_names_the_points_it_leaves_out():
    holed = [*TUBE, *(each * (0.5, 0.5, 1) for each in TUBE)]
    read = io.Inputs()
    ring, empty = read.structures(write_rtstruct("s", {"Iso": [[(1, 2, 3)]], "Öhre": holed, "Undrawn": []}))
    assert (ring.name, ring.colour, empty.name, empty.volume_cc) == ("Öhre", (1, 0, 0.2), "Undrawn", 0)
    assert 1000 * ring.volume_cc == pytest.approx(np.pi * (64 - 16) * 9, rel=1e-3)
    assert list(map(str, read.findings["structures"])) == [
        "points and open lines have no volume, and were left out: Iso"
    ]


@pytest.mark.parametrize("kind", ["dose", "structures", "slice", "registration"])
def test_a_file_cut_short_anywhere_is_refused(kind):
    path, read = {
        "dose": lambda: (write_rtdose("d.dcm"), io.read_dose),
        "structures": lambda: (write_rtstruct("s.dcm", {"a": TUBE, "b": TUBE}), io.read_structures),
        "slice": lambda: (write_series("ct", ramp_hu, (0, 2, 4, 6))[1], lambda _: io.read_volume("ct")),
        "registration": lambda: (
            write_rigid_reg("r.dcm", {OTHER_FRAME: [rigid((0, 0, 5), (1, 2, 3))]}),
            io.read_transform,
        ),
    }[kind]()
    size = path.stat().st_size
    for kept in sorted({*range(132, min(size, 900), 7), *range(900, size, size // 60), size - 1}, reverse=True):
        os.truncate(path, kept)
        with pytest.raises(InputError):
            read(path)


def test_a_rigid_registration_is_turned_to_lead_from_the_reference_to_the_dose():
    first, second, third = rigid((5, -8, 20), (3, -4, 9)), rigid((0, 30, 0), (7, 0, 0)), rigid((1, 2, 3), (0, 0, -50))
    path = write_rigid_reg("r", {OTHER_FRAME: [first, second], "1.2.3.3": [third]})
    registered, other, last = map(frame_key, (FRAME, OTHER_FRAME, "1.2.3.3"))
    for frames, matrix in {
        (other, registered): second @ first,
        (other, ""): second @ first,
        (registered, other): np.linalg.inv(second @ first),
        (other, last): np.linalg.inv(third) @ second @ first,
    }.items():
        np.testing.assert_allclose(
            io.read_transform(path, *frames).map_points(POINTS_MM), through(matrix, POINTS_MM), atol=1e-5
        )
    for frames, cause in {(other, other): "does not link", (registered, ""): "could be meant"}.items():
        with pytest.raises(InputError, match=cause):
            io.read_transform(path, *frames)


def test_a_deformable_registration_follows_the_standards_equation_both_ways_and_is_unknown_where_undefined():
    grid, pre, post = oblique_grid(), rigid((3, 4, -6), (2, 1, -3)), rigid((-7, 0, 9), (0, 105, 0))
    offsets_mm = 0.1 * positions_mm(grid)[..., ::-1]
    offsets_mm[:2] = np.nan
    path, frames = write_deformable_reg("r", offsets_mm, grid, pre, post), [frame_key(FRAME), frame_key(OTHER_FRAME)]
    mapped_mm = through(post, through(pre, POINTS_MM) + 0.1 * POINTS_MM[:, ::-1])
    np.testing.assert_allclose(io.read_transform(path, *frames).map_points(POINTS_MM), mapped_mm, atol=2e-3)
    np.testing.assert_allclose(io.read_transform(path, *frames[::-1]).map_points(mapped_mm), POINTS_MM, atol=0.02)
    beside_undefined = io.read_transform(path).map_points(grid.to_lps([(5, 5, 1.9), (5, 5, 2.1)]))
    assert np.isnan(beside_undefined).any(1).tolist() == [True, False]


def test_a_folder_with_several_doses_lists_them_and_a_plans_label_chooses_dose_and_structures():
    for number, label in enumerate(("IMRT", "VMAT"), 1):
        drawn = write_rtstruct(f"export/s{number}", {f"Organ {label}": TUBE})
        plan = write_rtplan(f"export/plans/p{number}", label, structures=drawn)
        write_rtdose(f"export/d{number}", plan=plan, DoseGridScaling=f"{number}e-6")
    Path("export/readme.txt").write_text("not DICOM")
    with pytest.raises(InputError, match=r"2 candidates.*d1 .*plan 'IMRT'.*d2 .*plan 'VMAT'.*--plan LABEL"):
        io.read_dose("export")
    with pytest.raises(InputError, match=r"2 candidates for the RTSTRUCT: s1 .*; s2 .*one of these files"):
        io.read_structures("export")
    read = io.Inputs()
    assert read.dose("export", plan="vmat").at(np.zeros((1, 3)))[0] == pytest.approx(100)
    assert [each.name for each in read.structures("export", of="dose")] == ["Organ VMAT"]
    for plan, cause in {"SBRT": "the plans here are: 'IMRT', 'VMAT'", "export/plans/p2": "does not belong"}.items():
        with pytest.raises(InputError, match=cause):
            io.read_dose("export" if plan == "SBRT" else "export/d1", plan)


def test_an_edited_set_that_kept_its_uid_is_a_second_candidate_but_a_copy_is_not():
    shutil.copy(write_rtstruct("export/s", {"a": TUBE}, SOPInstanceUID="1.2.5"), "export/copy")
    assert len(io.read_structures("export")) == 1
    write_rtstruct("export/edited", {"a": TUBE[:2]}, SOPInstanceUID="1.2.5")
    with pytest.raises(InputError, match="2 candidates"):
        io.read_structures("export")


def test_bits_above_the_stored_ones_are_no_part_of_a_pixel():
    write_series("ct", lambda mm: 0 * mm[..., 0] + (0xAFFF / 2 - 0x8000) - 1000, (0, 3), BitsStored=12, HighBit=11)
    assert np.unique(io.read_volume("ct").values).tolist() == [-1 / 2 - 1000]


@pytest.mark.filterwarnings("ignore:.*is_implicit_VR")  # pydicom 2 needs it
def test_a_deflated_dose_with_many_frames_is_read():
    heights_mm = np.arange(700) / 30 - 10
    dataset = pydicom.dcmread(write_rtdose("plain", heights_mm=heights_mm))
    dataset.file_meta.TransferSyntaxUID, dataset.is_implicit_VR = pydicom.uid.DeflatedExplicitVRLittleEndian, False
    pydicom.dcmwrite("deflated", dataset)
    np.testing.assert_array_equal(io.read_dose("deflated").gy, io.read_dose("plain").gy)


def test_a_lone_contour_is_a_slab_about_its_offset():
    dataset = pydicom.dcmread(write_rtstruct("s", {"a": TUBE[1:2]}))
    contour = dataset.ROIContourSequence[0].ContourSequence[0]
    contour.ContourSlabThickness, contour.ContourOffsetVector = 4, [0, 0, 2]
    dataset.save_as("s")
    heights_mm = io.read_structures("s")[0].points_mm()[:, 2]
    assert (heights_mm.min(), heights_mm.max()) == pytest.approx((0, 4), abs=0.03)


def test_rois_with_one_number_are_refused():
    rois = [item(ROINumber=4, ROIName=name) for name in "ab"]
    with pytest.raises(InputError, match="have one number"):
        io.read_structures(write_rtstruct("s", {"a": TUBE, "b": TUBE}, StructureSetROISequence=rois))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_wild_structure_leaves_the_others_whole():
    tube, wild = io.read_structures(write_rtstruct("s", {"a": TUBE, "b": [np.diag([1e200, 1, 1])]}))
    assert tube.volume_cc == pytest.approx(np.pi * 64 * 9 / 1000, rel=2e-3)
    assert "span more" in wild.fault

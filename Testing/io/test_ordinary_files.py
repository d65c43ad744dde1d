"""The forms in which clinics' programs export one and the same thing."""

import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from support import REORIENTATIONS, centred_grid, positions_mm, rectangle_mm, reoriented
from synthetic_dicom import (
    SUPINE,
    item,
    part_of,
    ramp_gy,
    save,
    write_beams_plan,
    write_frames,
    write_rtdose,
    write_rtstruct,
    write_series,
)

import doseconfidence as dc
from doseconfidence import io
from doseconfidence.io.dicom import datasets
from doseconfidence.runtime.folders import scratch_folder

POINTS_MM = np.array([[0.0, 0, 0], [7, -5, 4], [-9, 3, -2]])
BOX = [rectangle_mm(8, 6, z) + np.array([4, 0, 0]) for z in (-3, 0, 3, 6)]
ITK_AFFINE = "#Insight Transform File V1.0\nTransform: {}_double_3_3\nParameters: {}\nFixedParameters: {}\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hu_at(points_mm):
    return 10 * ramp_gy(points_mm)


def test_an_enhanced_ct_is_its_slices_each_with_its_own_rescaling():
    write_series("ct", hu_at, heights_mm := (6, -3, 0, 3))
    expected = io.read_volume("ct")
    frames = (expected.values[[3, 0, 1, 2]] + 100 * np.arange(4)[:, None, None]) * 2

    def groups(number):
        return {"PixelValueTransformationSequence": [item(RescaleSlope=0.5, RescaleIntercept=-100 * number)]}

    found = io.read_volume(
        write_frames("e", uid.EnhancedCTImageStorage, "CT", frames.astype("<i2"), heights_mm, groups)
    )
    assert found.grid.coincides_with(expected.grid)
    np.testing.assert_array_equal(found.values, expected.values)


def blanked(dataset):
    dataset.SOPClassUID = dataset.SOPInstanceUID = dataset.SeriesInstanceUID = dataset.StudyInstanceUID = ""


def as_lossless_jpeg(dataset):
    sitk.WriteImage(sitk.GetImageFromArray(dataset.pixel_array), "packed.dcm", True, -1, compressor="JPEG")
    packed = pydicom.dcmread("packed.dcm")
    dataset["PixelData"], dataset.file_meta.TransferSyntaxUID = packed["PixelData"], packed.file_meta.TransferSyntaxUID
    assert dataset.file_meta.TransferSyntaxUID.is_compressed


def deflated(dataset):
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


@pytest.mark.parametrize("change", [blanked, as_lossless_jpeg, deflated])
def test_a_series_reads_the_same_anonymised_or_compressed(change):
    files = write_series("ct", hu_at, (0, 3, 6))
    expected = io.read_volume("ct")
    for path in files:
        change(dataset := pydicom.dcmread(path))
        pydicom.dcmwrite(path, dataset, implicit_vr=change is blanked, little_endian=True)
    for found in map(io.read_volume, ("ct", files[0])):
        assert found.grid.coincides_with(expected.grid)
        np.testing.assert_array_equal(found.values, expected.values)


def test_a_deflated_file_is_measured_before_it_is_unpacked(monkeypatch):
    deflated(dataset := pydicom.dcmread(write_rtdose("d.dcm")))
    pydicom.dcmwrite("d.dcm", dataset, implicit_vr=False, little_endian=True)
    monkeypatch.setattr(datasets, "MAX_DEFLATED_BYTES", len(dataset.PixelData))
    monkeypatch.setattr(zlib, "decompress", None)
    with pytest.raises(dc.InputError, match="unpacks to more than"):
        io.read_dose("d.dcm")


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_is_read_with_the_empty_frames_that_it_leaves_out(kind):
    (mask := np.zeros((3, 30, 36), bool))[:, 13:17, 20:26] = True
    own = {"SegmentationType": kind, "SegmentSequence": [item(SegmentNumber=2, SegmentLabel="Node")]}
    if kind == "BINARY":
        own |= {
            "BitsAllocated": 1,
            "BitsStored": 1,
            "HighBit": 0,
            "PixelData": np.packbits(mask, None, "little").tobytes() + b"\0",
        }
    frames = np.where(mask, 2, 1) if kind == "LABELMAP" else np.where(mask, 200, 100)
    groups = {"SegmentIdentificationSequence": [item(ReferencedSegmentNumber=2)]}
    write_frames(
        "seg",
        uid.SegmentationStorage,
        "SEG",
        frames.astype("u1"),
        (9, -3, 3),
        lambda _: groups,
        MaximumFractionalValue=255,
        **own,
    )
    values = [row["value"] for row in dc.evaluate(write_rtdose("d"), "seg", "Volume[cc] Mean[Gy]").records()]
    assert values == pytest.approx([3 * 8 * 9 * 3 / 1000, ramp_gy(np.array([7.5, 0, 3]))], rel=1e-5)


@pytest.mark.parametrize(("heights_mm", "thickness_mm"), [((-15, 0, 15), 45), ((-12, 0, 12, 36), 48)])
def test_a_coarse_scans_contours_are_joined(heights_mm, thickness_mm):
    (found,) = io.read_structures(write_rtstruct("s", {"a": [rectangle_mm(5, 5, z) for z in heights_mm]}))
    assert found.volume_cc == pytest.approx(0.1 * thickness_mm)


@pytest.mark.parametrize("name", ["out/nominal.dcm", "sum/nominal.dcm"])
def test_dicom_is_written_for_a_tilted_gantry_and_for_a_sum_without_a_ct(command, name):
    write_series("ct", hu_at, tilt=0.25)
    Path("courses.csv").write_text("dose,radius,weight\nd,0,0.5\nd,0,0.5")
    assert (
        command("propagate", "--dose", write_rtdose("d"), "--reference", "ct", "--radius", 0, "--dicom", "-o", "out")
        == 0
    )
    assert command("accumulate", "courses.csv", "--dicom", "-o", "sum") == 0
    image = sitk.ReadImage(name, sitk.sitkFloat64)
    found_gy = [image.EvaluateAtPhysicalPoint(each.tolist()) for each in POINTS_MM]
    scaling = float(pydicom.dcmread(name).DoseGridScaling) if max(found_gy) > 1e3 else 1
    np.testing.assert_allclose(np.multiply(found_gy, scaling), ramp_gy(POINTS_MM), atol=1e-3)


@pytest.mark.parametrize("suffix", [".tfm", ".mat"])
def test_an_affine_in_the_class_of_ants(suffix):
    affine = sitk.AffineTransform((1, 0.1, 0, 0, 1, 0, 0, 0, 0.9), (5, 10, 15), (1, 2, 3))
    sitk.WriteTransform(affine, path := Path(f"a{suffix}"))
    old, new = b"AffineTransform_double_3_3", b"MatrixOffsetTransformBase_double_3_3"
    content = path.read_bytes().replace(old, new)
    path.write_bytes(content.replace(bytes([len(old) + 1, 0, 0, 0]) + new, bytes([len(new) + 1, 0, 0, 0]) + new))
    expected_mm = [affine.TransformPoint(each.tolist()) for each in POINTS_MM]
    np.testing.assert_allclose(io.read_transform(path).map_points(POINTS_MM), expected_mm)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ITK_AFFINE.format("AffineTransform", "1 0 0 0 1 0 0 0 1 0 5 10 15", "0 0 0"), "too many"),
        (ITK_AFFINE.format("Euler3DTransform", "0 0 0 0 5 10 15", "0 0 0 0"), "too many"),
        (ITK_AFFINE.format("AffineTransform", "1 0 0 0 1 0 0 0 1 5 10 15", "0 0 0 9"), "too many"),
        ('(Transform "BSplineTransform")\n(NumberOfParameters 3)', "transformix -def all -tp a.txt"),
        ("MGH_GPUIT_BSP <experimental>\nimg_origin = 0 0 0", "plastimatch xf-convert --input a.txt"),
        ("1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1", "add a line '# LPS' or '# RAS'"),
    ],
)
def test_a_transform_that_cannot_be_read_as_it_is_says_what_to_do(text, cause):
    Path("a.txt").write_text(text)
    with pytest.raises(dc.InputError, match=cause):
        io.read_transform("a.txt")


@pytest.mark.parametrize(("system", "expected_mm"), [("LPS", (5, 6, 7)), ("RAS", (-5, -6, 7))])
def test_a_plain_matrix_is_read_in_the_system_that_it_names(system, expected_mm):
    Path("a.mat").write_text(f"# {system}\n1 0 0 5\n0 1 0 6\n0 0 1 7\n0 0 0 1\n")
    np.testing.assert_array_equal(io.read_transform("a.mat").map_points(POINTS_MM), POINTS_MM + expected_mm)


def test_objects_that_a_job_does_not_need_never_stop_it():
    write_series("export", hu_at)
    series = item(SeriesInstanceUID=pydicom.dcmread("export/ct0").SeriesInstanceUID)
    drawn_on = [item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[series])])]
    write_rtstruct("export/s", {"Box": BOX}, ReferencedFrameOfReferenceSequence=drawn_on)
    write_rtdose("export/d")
    write_series("export/pet", hu_at, (0, 5), name="pet")
    write_rtdose("export/difference", DoseType="ERROR")
    save("export/dvhs", uid.RTDoseStorage, "RTDOSE", DoseSummationType="PLAN", DVHSequence=[item()])
    save("export/record", uid.RTBeamsTreatmentRecordStorage, None)
    save("export/seg", uid.SegmentationStorage, "SEG")
    cut = pydicom.dcmread(save("export/reg", uid.SpatialRegistrationStorage, "REG"))
    cut.save_as("export/reg", enforce_file_format=True)
    Path("export/reg").write_bytes(Path("export/reg").read_bytes().partition(b"\x08\x00\x60\x00")[0])
    mapped = dc.propagate("export", "export", 0, None, "export")
    assert (mapped.nominal.grid.shape, len(mapped.dvhs)) == ((17, 30, 36), 1)
    assert len(dc.evaluate_folder("export").doses) == 1


def test_the_scratch_folder_of_a_killed_job_goes_with_the_next_and_a_running_ones_stays(tmp_path):
    code = (
        "import pathlib; from doseconfidence.runtime.folders import scratch_folder\n"
        "with scratch_folder(pathlib.Path.cwd()): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with scratch_folder(tmp_path):
            assert len(list(tmp_path.iterdir())) == 2
        job.kill()
    with scratch_folder(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


ORIENTATIONS = [SUPINE, (-1, 0, 0, 0, -1, 0), (-1, 0, 0, 0, 1, 0), (0, 1, 0, 1, 0, 0), (0.8, 0.6, 0, -0.6, 0.8, 0)]


def stored_dose(folder, gy_at, form, orientation, reorientation, unit, weights):
    if form in (".nrrd", ".nii.gz", ".mha"):
        grid = centred_grid((20, 21, 22), 2.5)
        io.write_dose(path := folder / f"d{form}", dc.Dose(*reoriented(gy_at(positions_mm(grid)), grid, reorientation)))
        return path
    own = {"orientation": orientation, "DoseUnits": unit, "DoseGridScaling": "1e-4" if unit == "CGY" else "1e-6"}
    if form == "beams":
        write_beams_plan(folder / "p", len(weights))
        for n, weight in enumerate(np.divide(weights, sum(weights)), 1):
            write_rtdose(folder / f"b{n}", lambda mm, weight=weight: weight * gy_at(mm), **own, **part_of("p", n))
    elif form == "planes":
        for z_mm in range(-24, 25, 3):
            plane = {"NumberOfFrames": None, "GridFrameOffsetVector": None, "SeriesInstanceUID": "1.2.9"}
            write_rtdose(folder / f"z{z_mm}", gy_at, heights_mm=[z_mm], **own, **plane)
    else:
        write_rtdose(folder / "d", gy_at, **own)
    return folder


@settings(max_examples=30)
@given(
    st.tuples(*[st.floats(-0.5, 0.5)] * 3),
    st.sampled_from([".nrrd", ".nii.gz", ".mha", "whole", "beams", "planes"]),
    st.sampled_from(ORIENTATIONS),
    st.sampled_from(REORIENTATIONS),
    st.sampled_from(["GY", "CGY"]),
    st.lists(st.integers(1, 9), min_size=2, max_size=4),
)
def test_one_case_gives_one_answer_however_it_is_stored(
    tmp_path_factory, slope, form, orientation, reorientation, unit, weights
):
    def gy_at(points_mm):
        return 50 + points_mm @ slope

    folder = tmp_path_factory.mktemp("case")
    dose = stored_dose(folder, gy_at, form, orientation, reorientation, unit, weights)
    moved = [each + np.array([3, 2, 0]) for each in BOX]
    before, after = (write_rtstruct(folder.parent / name, {"Cord": own}) for name, own in (("s", BOX), ("e", moved)))
    means_gy = gy_at(np.array([[4, 0, 1.5], [7, 2, 1.5]]))
    is_crossed = abs(np.diff(means_gy)[0]) > 0.05
    limit = dc.Constraint.of("Cord", "Mean[Gy]", "<=", means_gy.mean() + (not is_crossed))
    highest = dc.Constraint.of("Cord", "Max[Gy]", "<=", 80)
    impact = dc.assess(dose, before, [limit, highest], after, ranks_pieces=False)
    mean, maximum = impact.records()
    assert [mean["before"], mean["after"]] == pytest.approx(means_gy, abs=0.01)
    assert maximum["before"] == pytest.approx(means_gy[0] + np.abs(slope) @ (8, 6, 6), abs=0.03)
    assert impact.verdict == ("no change" if not is_crossed else "worse" if means_gy[1] > means_gy[0] else "better")

"""The commands on DICOM, and what they write, on synthetic files."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support import REORIENTATIONS, array_in, blob_dose, oblique_grid, reoriented, rows_in, sphere_contours
from synthetic_dicom import (
    FRAME,
    OTHER_FRAME,
    PATIENT_ID,
    PATIENT_NAME,
    STUDY,
    ramp_gy,
    uid_of,
    write_rigid_reg,
    write_rtdose,
    write_rtplan,
    write_rtstruct,
    write_series,
)

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.dicom.catalogue import entry_in
from doseconfidence.io.dicom.writing import write_reg
from doseconfidence.io.dicom.writing import write_rtdose as export_rtdose
from doseconfidence.io.images import grid_of
from doseconfidence.space import DisplacementField, Dose, DoseMetadata
from doseconfidence.space.dose_metadata import Derivation

NAME = "=<b>Cord</b>"
MAP = "propagate --dose plan --reference daily --radius 2 -o out"
IMPACT = "impact --dose plan --structures plan --constraints c.csv -o out"


def sphere(radius_mm):
    return [each[::6] for each in sphere_contours(radius_mm, 2)]


def blob_hu(points_mm):
    return 900 * np.exp(-((points_mm / (14, 10, 12)) ** 2).sum(-1)) - 900


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    """A plan, and a later scan whose origin lies at x = 5 mm of the plan's frame."""
    monkeypatch.chdir(tmp_path)
    plan = write_rtplan("plan/RP", "Mueller boost", structures=write_rtstruct("plan/RS", {NAME: sphere(8)}))
    write_rtdose(f"plan/RD {PATIENT_ID}", plan=plan)
    write_series("plan", blob_hu)
    daily = {"FrameOfReferenceUID": OTHER_FRAME, "StudyInstanceUID": "1.2.3.10"}
    write_series("daily", lambda points_mm: blob_hu(points_mm + np.array([5, 0, 0])), name="cbct", **daily)
    write_rtstruct("daily/RS", {NAME: sphere(8)}, OTHER_FRAME)
    write_rigid_reg("daily/RE", {OTHER_FRAME: [np.eye(4) + 5 * np.eye(4, k=3)]})
    io.write_dose("plain.nrrd", blob_dose(oblique_grid()))
    Path("c.csv").write_text(f"structure,metric,relation,limit\n{NAME},Mean[Gy],<=,51\n{NAME},Max[%],<=,110\n")


def report_in(folder):
    return json.loads(Path(folder, "report.json").read_text()), Path(folder, "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (MAP, "different DICOM frames of reference; give the transform"),
        (f"{MAP} --transform daily --structures plan/RS", "and the reference lie in different"),
        (f"{MAP} --reference plain.nrrd --transform daily --structures plan/RS", "does not link"),
        (f"{MAP} --reference plain.nrrd --dicom", "the reference, which is not DICOM"),
        (f"{MAP} --reference plan --transform daily", "does not link"),
        (f"{MAP} --reference plan/RS", "this is a DICOM RTSTRUCT"),
        (f"{MAP} --dose daily", "holds no RTDOSE"),
        ("dvh --dose plan --structures daily -o out", "different DICOM frames"),
        ("dvh --dose plan --structures plan --ct daily -o out", "different DICOM frames"),
        ("dvh --dose plan --structures plan --fractions 0", "number of fractions"),
        ("dvh --dose plan --structures plan --constraints c.csv", "needs -o"),
        (f"{IMPACT} --edited-structures daily", "different DICOM frames"),
        ("report daily -o out", "holds no RTDOSE"),
        ("report plan -o plan", "would change an input"),
    ],
)
def test_what_does_not_belong_together_is_refused_in_one_line(command, capsys, tmp_path, line, cause):
    before = set(tmp_path.rglob("*"))
    assert command(*line.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert cause in printed.err
    assert set(tmp_path.rglob("*")) == before


def test_dvh_takes_prescription_and_fractions_from_the_plan(command, capsys):
    metrics = ("Mean[%]", "D50%[EQD2Gy(3)]", "Volume[cc]")
    for options, expected in {"": (100, 50), "--prescription 40 --fractions 5": (125, 50 * 13 / 5)}.items():
        assert command("dvh", "--dose", "plan", "--structures", "plan", *options.split(), "--metric", *metrics) == 0
        values = [float(line.split(",")[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
        assert values[:2] == pytest.approx(expected, rel=1e-3)


def test_a_report_has_checksums_and_no_patient_unless_asked(command):
    assert command(*["report", "plan", "--constraints", "c.csv", "-o", "out"]) == 0
    data, page = report_in("out")
    (dose,) = data["doses"]
    checksums = {each["role"]: each["sha256"] for each in dose["inputs"]}
    assert checksums["structures"] == hashlib.sha256(Path("plan/RS").read_bytes()).hexdigest()
    assert set(checksums) == {"dose", "plan of the dose", "structures", "CT", "constraints"}
    assert [each["status"] for each in dose["constraints"]] == ["met", "met"]
    assert (data["format_version"], data["versions"]["pydicom"]) == (1, pydicom.__version__)
    assert all(each in page for each in (checksums["CT"], "half a slice", "<svg", "data:image/png", "&lt;b&gt;Cord"))
    assert "<b>" not in page
    written = b"".join(file.read_bytes() for file in Path("out").rglob("*.*")).decode()
    assert not any(each in written for each in ("Zenobia", "Mueller", PATIENT_ID, FRAME, STUDY, uid_of("RS")))

    assert command(*["report", "plan", "--identify", "--end-caps", "none", "-o", "out"]) == 0
    assert f"Müller Zenobia ({PATIENT_ID})" in report_in("out")[1]
    assert (dose["end_caps"], report_in("out")[0]["doses"][0]["end_caps"]) == ("half-slice", "none")
    assert not Path("out/dose_1/constraints_judged.csv").exists()


def test_a_report_puts_the_plans_dose_first_and_says_what_the_others_are(command, capsys):
    assert (
        command(*["propagate", "--dose", "plan", "--reference", "plan", "--radius", "3", "--dicom", "-o", "plan/A"])
        == 0
    )
    write_rtdose("plan/Beam", plan="plan/RP", DoseSummationType="BEAM")
    write_rtdose("plan/QA", FrameOfReferenceUID=OTHER_FRAME, plan="plan/RP")
    assert command("report", "plan", "-o", "out") == 0
    data, page = report_in("out")
    titles = [each["title"] for each in data["doses"]]
    assert titles[:2] == ["Dose 1, 50 Gy prescribed", "Dose 2, 50 Gy prescribed, voxelwise 5% bound"]
    assert titles[5:] == ["Dose 6, single beams"]
    assert "no structure set shares its frame" in page
    assert "no planned dose" in capsys.readouterr().err
    Path("plan/QA").unlink()
    assert replace(io.read_dose("plan").metadata, patient="") == DoseMetadata(50, 25, course_gy=50, course_fractions=25)


def test_a_report_outlasts_an_unreadable_backdrop_a_stray_file_and_a_second_export(command, capsys):
    for name in ("RP", "ct3"):
        copy = pydicom.dcmread(f"plan/{name}")
        copy.InstanceCreationTime = "1200"
        copy.save_as(f"plan/{name} again")
    Path("plan/index.bin").write_bytes(b"\2\0\0\0" + bytes(range(200)))
    assert io.read_volume("plan").grid.shape[0] == 17
    assert io.read_dose("plan").metadata.prescription_gy == 50
    Path("plan/ct5").write_bytes(Path("plan/ct5").read_bytes()[:-100])
    assert command("report", "plan", "-o", "out") == 0
    assert "the CT: it cannot be read" in capsys.readouterr().err


def test_a_name_that_outranks_the_plan_and_a_foreign_structure_set_are_pointed_out(command, capsys):
    write_rtstruct("other", {"PTV_20": sphere(8), "A": sphere(5), "B": sphere(4)}, PatientID="7")
    assert command(*["dvh", "--dose", "plan", "--structures", "other", "--metric", "Mean[%]", "-o", "out"]) == 0
    sentence, notes = "the prescription is 20 Gy in PTV_20; 50 Gy elsewhere", capsys.readouterr().err
    assert all(each in notes for each in (sentence, "not the set that the dose was planned on", "patient ID"))
    assert sentence in report_in("out")[1]


def test_an_output_folder_loses_nothing_but_the_same_commands_files(command, capsys):
    line = ["dvh", "--dose", "plan", "--structures", "plan", "-o", "out"]
    Path("out").mkdir()
    Path("out/dvh.csv").write_text("mine")
    assert command(*line) == 2
    assert Path("out/dvh.csv").read_text() == "mine"
    Path("out/dvh.csv").rename("out/mine.csv")
    assert [command(*line), command(*line), command(*f"{MAP} --transform daily".split())] == [0, 0, 2]
    assert "it holds the results of 'dvh'" in capsys.readouterr().err
    assert Path("out/mine.csv").read_text() == "mine"


def test_curves_are_written_in_both_layouts_and_say_what_is_unknown(command):
    write_rtstruct("plan/RS", {NAME: sphere(8), "Edge": [each + np.array([26, 0, 0]) for each in sphere(8)]})
    assert command(*["dvh", "--dose", "plan", "--structures", "plan", "-o", "out"]) == 0
    ours, theirs = rows_in("out/dvh.csv"), rows_in("out/dvh_slicerrt.csv")
    assert list(ours[0]) == ["Dose (Gy)", f"'{NAME} (%)", "Edge at least (%)", "Edge at most (%)"]
    assert [float(cell) for cell in ours[0].values()] == pytest.approx([0, 100, 50, 100], abs=0.1)
    cc = report_in("out")[0]["structures"][0]["volume_cc"]
    assert list(theirs[0])[:3] == [
        f"'{NAME} Dose (Gy)",
        f"'{NAME} Value (% of {cc:.3f} cc)",
        "Edge (covered part) Dose (Gy)",
    ]
    at_50_gy = next(list(row.values()) for row in theirs if row[f"'{NAME} Dose (Gy)"] == "50")
    assert [float(cell) for cell in at_50_gy[:4]] == pytest.approx([50, 50, 50, 100], abs=0.1)


def test_a_dose_goes_through_a_reg_into_derived_rtdoses_in_the_references_study(command, capsys):
    assert command(*f"{MAP} --transform daily --structures daily --constraints c.csv --dicom".split()) == 0
    assert float(rows_in("out/metrics.csv")[0]["nominal"]) == pytest.approx(ramp_gy(np.array([5, 0, 0])), abs=0.01)
    written = {name: pydicom.dcmread(f"out/{name}.dcm") for name in ("nominal", "mean", "lower", "upper")}
    for name, dataset in written.items():
        assert (dataset.FrameOfReferenceUID, dataset.StudyInstanceUID) == (OTHER_FRAME, "1.2.3.10")
        assert (dataset.PatientName, dataset.ImageType[0]) == (PATIENT_NAME, "DERIVED")
        plans = [each.ReferencedSOPInstanceUID for each in dataset.get("ReferencedRTPlanSequence", ())]
        is_bound = name in ("lower", "upper")
        assert (dataset.DoseSummationType, plans) == (("DERIVED", []) if is_bound else ("PLAN", [uid_of("RP")]))
        assert (dataset.SpatialTransformOfDose, len(dataset.ReferencedSpatialRegistrationSequence)) == ("RIGID", 1)
        np.testing.assert_allclose(
            dataset.pixel_array * dataset.DoseGridScaling, array_in(f"out/{name}.nrrd"), atol=6e-4
        )
    assert len({each.SOPInstanceUID for each in written.values()}) == 4
    np.testing.assert_array_equal(io.read_dose("out/mean.dcm").coverage, array_in("out/coverage.nrrd"))
    assert command(*["dvh", "--dose", "out/mean.nrrd", "--structures", "plan"]) == 2
    assert "different DICOM frames" in capsys.readouterr().err

    written["mean"].remove_private_tags()
    written["mean"].save_as("stripped.dcm")
    with pytest.raises(InputError, match="part of this dose is unknown"):
        io.read_dose("stripped.dcm")


def test_impact_takes_an_edit_from_an_rtstruct_and_compares_only_like_doses(command, capsys):
    write_rtstruct("edited", {NAME: sphere(12), "Other": sphere(4)})
    assert command(*IMPACT.split(), "--edited-structures", "plan/RS", "--ct", "plan", "--dicom") == 0
    assert report_in("out")[0]["edits"] == []
    np.testing.assert_allclose(io.read_dose("out/dose_after.dcm").gy, io.read_dose("plan").gy, atol=6e-4)
    write_rtstruct("edited", {NAME: sphere(12)})
    assert command(*IMPACT.split(), "--edited-structures", "edited") == 0
    assert report_in("out")[0]["verdict"] == "worse"
    for elements in ({"DoseType": "EFFECTIVE"}, {"DoseSummationType": "BEAM"}):
        assert command(*IMPACT.split(), "--replanned-dose", write_rtdose("replan", **elements)) == 2
        assert re.search("cannot be compared|not on one scale", capsys.readouterr().err)


@pytest.mark.parametrize("reorientation", REORIENTATIONS[::7])
def test_an_exported_dose_and_field_keep_their_places_on_any_grid(reorientation):
    grid, fixed, moving = oblique_grid(), entry_in(Path("plan/ct0")), entry_in(Path("daily/cbct0"))
    dose, points_mm = blob_dose(grid), np.random.default_rng(0).uniform(-15, 15, (100, 3))
    export_rtdose(Path("d.dcm"), Dose(*reoriented(dose.gy, grid, reorientation)), Derivation.MAPPED, fixed)
    by_itk = sitk.ReadImage("d.dcm")
    assert grid_of(by_itk).coincides_with(io.read_dose("d.dcm").grid)
    np.testing.assert_allclose(io.read_dose("d.dcm").at(points_mm)[0], dose.at(points_mm)[0], atol=0.01)
    field = DisplacementField(*reoriented(dose.gy[..., None] * (0.1, -0.05, 0.02), grid, reorientation))
    write_reg(Path("r.dcm"), field, fixed, moving)
    np.testing.assert_allclose(io.read_transform("r.dcm").map_points(points_mm), field.map_points(points_mm), atol=2e-3)


def test_register_checks_landmarks_and_its_reg_serves_propagate_both_ways(command, capsys):
    Path("daily.csv").write_text("label,l,p,s\na,-5,0,0\nb,0,4,3\n")
    Path("plan.csv").write_text("label,r,a,s\nb,-5,-4,3\na,0,0,0\n")
    options = "--landmarks daily.csv plan.csv --preset fast --dicom -o found"
    assert command("register", "daily", "plan", *options.split()) == 0
    pairs = report_in("found")[0]["landmarks"]
    assert [each["before_mm"] for each in pairs] == [5, 5]
    assert max(each["after_mm"] for each in pairs) < 2
    written = pydicom.dcmread("found/transform.dcm")
    assert (written.FrameOfReferenceUID, written.DeformableRegistrationSequence[0].SourceFrameOfReferenceUID) == (
        OTHER_FRAME,
        FRAME,
    )
    assert command(*f"{MAP} --transform found/transform.nrrd".split()) == 0
    assert command(*f"{MAP} --transform found/transform.dcm --dicom -o again".split()) == 0
    np.testing.assert_allclose(array_in("again/nominal.nrrd"), array_in("out/nominal.nrrd"), atol=1e-3)

    back = "propagate --dose again/nominal.dcm --reference plan --radius 0 -o back --transform found/transform"
    for stored in ("transform.nrrd", "deformation.safetensors"):
        for reference, cause in (("daily", "different DICOM frames"), ("plan", "leads the wrong way")):
            line = (
                f"propagate --dose again/nominal.dcm --reference {reference} --radius 0 -o x --transform found/{stored}"
            )
            assert command(*line.split()) == 2
            assert cause in capsys.readouterr().err
    assert command(*f"{back}.dcm".split()) == 0
    assert io.read_dose("back/nominal.nrrd").at(np.zeros((1, 3)))[0] == pytest.approx(50, abs=0.05)

import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from support import ROOT, array_in, ball, blob_dose, centred_grid, oblique_grid, ramp_dose, rows_in, snapshot

from doseconfidence import export, io
from doseconfidence.dvh import Constraint
from doseconfidence.impact import assess_edits
from doseconfidence.io.images import as_image
from doseconfidence.space import Dose, Grid, Volume

GRID = oblique_grid()
FAR = Grid.of(GRID.shape, 2, 900)
HOSTILE_NAME = "=<script>alert(1)</script>"
PROPAGATE = "propagate --dose dose.nrrd --reference ct.nrrd --radius 3 -o out"
IMPACT = "impact --dose dose.nrrd --structures s.seg.nrrd --constraints c.csv -o out"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dose = blob_dose(GRID)
    io.write_dose("dose.nrrd", dose)
    io.write_dose("far.nrrd", Dose(dose.gy, FAR))
    io.write_volume("ct.nrrd", Volume(dose.gy * 20 - 1000, GRID))
    io.write_volume("blank.nrrd", Volume(np.full(GRID.shape, -1000, np.int16), GRID))
    io.write_volume("edit.nii.gz", Volume(ball("", GRID, (2, -3, 1), 6).mask_on(GRID).astype(np.uint8), GRID))
    io.write_volume("far_mask.nrrd", Volume(np.ones(GRID.shape, np.uint8), FAR))
    io.write_structures("s.seg.nrrd", [ball("Cord", GRID, (8, 0, 0)), ball(HOSTILE_NAME, GRID)], GRID)
    sitk.WriteImage(as_image(np.where(dose.gy > 50, np.nan, dose.gy), GRID), "nan.nrrd")
    sitk.WriteImage(as_image(np.full((*GRID.shape, 3), np.nan), GRID), "nan_field.nrrd")
    sitk.WriteImage(as_image(dose.gy, GRID), "cut.mha")
    sitk.WriteTransform(sitk.TranslationTransform(3, (900, 0, 0)), "far.tfm")
    (tmp_path / "cut.mha").write_bytes((tmp_path / "cut.mha").read_bytes()[:5000])
    (tmp_path / "c.csv").write_text(
        f"structure,metric,relation,limit\nCord,Mean[Gy],<=,40\n{HOSTILE_NAME},Max[Gy],<=,70\n"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (PROPAGATE.replace("dose.nrrd", "gone.nrrd"), "gone.nrrd: no such file"),
        (PROPAGATE.replace("dose.nrrd", "cut.mha"), "cut.mha: the file is truncated"),
        (PROPAGATE.replace("ct.nrrd", "cut.mha"), "cut.mha: the file is truncated"),
        (PROPAGATE.replace("dose.nrrd", "nan.nrrd"), "not finite"),
        (PROPAGATE.replace("dose.nrrd", "far.nrrd"), "does not overlap"),
        (PROPAGATE.replace("dose.nrrd", "ct.nrrd"), "as a CT"),
        (f"{PROPAGATE} --transform far.tfm", "does not overlap"),
        (f"{PROPAGATE} --transform nan_field.nrrd", "not finite"),
        (f"{PROPAGATE} --transform ct.nrrd", "not a displacement field"),
        (f"{PROPAGATE} --radius far.nrrd", "radius volume does not overlap"),
        (f"{PROPAGATE} --radius ct.nrrd", "a radius must lie between"),
        (f"{PROPAGATE} --radius -1", "a radius must lie between"),
        (f"{PROPAGATE} --radius 300", "a radius must lie between"),
        (f"{PROPAGATE} --radius 3cm", "not a number of mm"),
        (f"{PROPAGATE} --threshold high", "a threshold must be a number"),
        (f"{PROPAGATE} --structures far_mask.nrrd", "structures do not overlap"),
        (f"{PROPAGATE} --constraints c.csv", "constraints need structures"),
        (f"{PROPAGATE} -o c.csv/out", "is a file"),
        ("propagate --dose dose.nrrd", "required"),
        ("register ct.nrrd blank.nrrd -o out", "the moving image: it is blank"),
        ("register nan.nrrd ct.nrrd -o out", "not finite"),
        ("register ct.nrrd far.nrrd -o out --alignment none", "do not overlap"),
        ("register ct.nrrd ct.nrrd -o out --preset best", "the preset must be one of"),
        ("dvh --dose far.nrrd --structures s.seg.nrrd --metric Max[Gy]", "do not overlap"),
        ("dvh --dose ct.nrrd --structures s.seg.nrrd --metric Max[Gy]", "as a CT"),
        ("dvh --dose dose.nrrd --structures ct.nrrd --metric Max[Gy]", "not a mask"),
        ("dvh --dose dose.nrrd --structures s.seg.nrrd --metric D95", "not a metric"),
        (f"{IMPACT} --edit Liver=edit.nii.gz", "no structure is named 'Liver'"),
        (f"{IMPACT} --edit edit.nii.gz", "NAME=MASK"),
        (f"{IMPACT} --edit Cord=far_mask.nrrd", "does not overlap"),
        (f"{IMPACT} --replanned-dose far.nrrd", "does not overlap"),
        (f"{IMPACT} --edit Cord=edit.nii.gz --dose far.nrrd", "do not overlap"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause_and_leaves_no_output(command, capsys, tmp_path, line, cause):
    before = snapshot(tmp_path)
    assert command(*line.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert cause in printed.err
    assert snapshot(tmp_path) == before


def test_the_process_itself_prints_only_that_line():
    arguments = PROPAGATE.replace("dose.nrrd", "cut.mha").split()
    done = subprocess.run([sys.executable, "-m", "doseconfidence", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "error: cut.mha: the file is truncated or damaged: its voxels cannot be read\n",
    )


def test_propagate_writes_its_volumes_tables_and_reports(command, tmp_path):
    io.write_dose("dose.nrrd", ramp_dose(centred_grid((60, 60, 60), 3)))
    sitk.WriteTransform(sitk.TranslationTransform(3, (10, 0, 0)), "shift.tfm")
    extra = "--transform shift.tfm --threshold 53.0 --threshold 1e1 --structures s.seg.nrrd --constraints c.csv"
    assert command(*f"{PROPAGATE} {extra}".split()) == 0
    np.testing.assert_allclose(array_in("out/mean.nrrd"), ramp_dose(GRID).gy + 3, atol=1e-3)
    assert array_in("out/probability_53.0.nrrd").mean() == pytest.approx(0.5, abs=0.01)
    assert array_in("out/probability_1e1.nrrd").min() == 1
    cord, hostile = rows_in("out/metrics.csv")
    assert list(cord) == ["structure", "metric", "nominal", "lower", "upper", "p_violated"]
    assert float(cord["lower"]) < float(cord["nominal"]) == pytest.approx(55.4, abs=0.05)
    assert (cord["p_violated"], hostile["p_violated"], hostile["structure"]) == ("1", "0", f"'{HOSTILE_NAME}")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert json.loads((tmp_path / "out/report.json").read_text())["constraints"][0]["status"] == "violated"


def test_a_second_run_gives_the_same_files_and_leaves_no_stale_one(command, tmp_path):
    command(*PROPAGATE.split())
    (tmp_path / "out/notes.txt").write_text("mine")
    first = snapshot(tmp_path / "out")
    command(*f"{PROPAGATE} --threshold 20 --structures s.seg.nrrd --constraints c.csv".split())
    assert (tmp_path / "out/metrics.csv").exists()
    command(*PROPAGATE.split())
    assert snapshot(tmp_path / "out") == first


def test_an_input_is_never_overwritten_and_a_failed_write_changes_nothing(command, capsys, tmp_path, monkeypatch):
    command(*PROPAGATE.split())
    before = snapshot(tmp_path)
    assert command(*f"{PROPAGATE} --dose out/mean.nrrd".split()) == 2
    assert "would change an input" in capsys.readouterr().err

    def disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("doseconfidence.results.result.json_text", disk_full)
    assert command(*f"{PROPAGATE} --radius 5".split()) == 1
    assert snapshot(tmp_path) == before


def test_unknown_dose_does_not_turn_into_zero_one_step_later(command, capsys):
    io.write_dose("dose.nrrd", Dose(np.full((40, 40, 20), 30), Grid.of((40, 40, 20), 2, (-29, -39, -39))))
    command(*PROPAGATE.split())
    for name in ("nominal", "mean"):
        assert command("dvh", "--dose", f"out/{name}.nrrd", "--structures", "s.seg.nrrd", "--metric", "Mean[Gy]") == 0
        printed = capsys.readouterr()
        assert printed.out.splitlines()[:2] == ["structure,metric,value", "Cord,Mean[Gy],"]
        assert "% of the structure; the covered part alone has 30" in printed.err


def test_impact_reports_its_verdict(command, tmp_path):
    assert command(*f"{IMPACT} --edit Cord=edit.nii.gz --ct ct.nrrd".split()) == 0
    report, gy = json.loads((tmp_path / "out/report.json").read_text()), array_in("dose.nrrd")
    assert (report["verdict"], report["score"]) == ("worse", 1)
    assert report["study_verdicts"] == {"constraint": "worse", "relative": "no change"}
    assert report["organs"][0]["after"] == pytest.approx(gy[array_in("edit.nii.gz") > 0].mean(), rel=1e-5)
    np.testing.assert_array_equal(array_in("out/dose_after.nrrd"), gy)


def test_inputs_that_came_from_no_file_get_checksums_of_their_content(tmp_path):
    dose, organs, limits = blob_dose(GRID), [ball("a", GRID)], [Constraint.of("a", "Max[Gy]", "<", 9)]
    sources = [io.Source.of("dose", dose), io.Source.of("structures", organs), io.Source.of("constraints", limits)]
    export.write_impact(tmp_path, assess_edits(dose, organs, organs, limits), sources=sources)
    listed = [each["sha256"] for each in json.loads((tmp_path / "report.json").read_text())["inputs"]]
    assert listed[0] == io.Source.of("dose", blob_dose(GRID)).sha256
    assert listed[0] in (tmp_path / "report.html").read_text(encoding="utf-8")
    changed = (
        Dose(dose.gy * 1.001, GRID),
        Dose(dose.gy, FAR),
        [ball("b", GRID)],
        [Constraint.of("a", "Max[Gy]", "<", 8)],
    )
    assert len({*listed, *(io.Source.of("", each).sha256 for each in changed)}) == 7


@pytest.mark.slow
def test_the_demo_runs_the_chain_and_its_files_serve_the_readmes_commands(command, tmp_path, monkeypatch):
    assert command("demo") == 0
    report = json.loads((tmp_path / "demo-output/report.json").read_text())
    assert report["mean_error_after_mm"] < 1.5 < 3 < report["mean_error_before_mm"]
    assert report["impact"]["verdict"] == "worse"
    assert (tmp_path / "demo-output/report.html").read_text(encoding="utf-8").count("data:image/png") >= 12

    monkeypatch.chdir(tmp_path / "demo-output/phantom")
    text = (ROOT / "README.md").read_text(encoding="utf-8").replace("\\\n", " ")
    lines = [line.replace("'", "").split()[1:] for line in text.splitlines() if line.startswith("doseconfidence ")]
    assert [command(*line) for line in lines] == [0] * 4
    assert rows_in("mapped/metrics.csv") == rows_in("../propagate/metrics.csv")

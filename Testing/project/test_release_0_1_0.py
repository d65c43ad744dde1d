"""What release 0.1.0 stored still opens, and what its docs show still runs.

That release wrote the files in stored/0.1.0, from its phantom at 10 mm. The text files there are from its docs.
"""

import json
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, array_in

import doseconfidence as dc
from doseconfidence.space.dose_metadata import Predictor, Scale, Statistic

pytestmark = pytest.mark.slow

STORED = ROOT / "Testing/stored/0.1.0"


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def keys_in(data):
    if isinstance(data, list):
        return set().union(*map(keys_in, data))
    return (
        {(key, *rest) for key, each in data.items() for rest in keys_in(each) | {()}}
        if isinstance(data, dict)
        else set()
    )


def test_its_volumes_say_what_they_are():
    def stated(name):
        return dc.read_dose(STORED / name).metadata

    upper = stated("propagate/upper.nrrd")
    assert (upper.statistic, upper.quantile, upper.fractions) == (Statistic.QUANTILE, 0.9, 39)
    assert stated("propagate/mean.nrrd").statistic is Statistic.MEAN
    assert stated("propagate/maximum.nrrd").statistic is Statistic.MAXIMUM
    assert stated("accumulate/nominal.nrrd").scale is Scale.EQD2
    assert stated("predict/dose.nrrd").predicted_by is Predictor.BEAM_MODEL
    lower = dc.read_dose(STORED / "propagate/lower.nrrd")
    np.testing.assert_array_equal(lower.coverage, array_in(STORED / "propagate/coverage.nrrd"))
    assert dc.read_certainty(STORED / "register/radius.nrrd").containment == 0.9


@pytest.mark.parametrize("name", ["deformation.safetensors", "transform.nrrd"])
def test_its_transforms_remember_what_guided_them(name):
    assert dc.read_transform(STORED / "register" / name).metadata.guided.guided_by == ("Bladder",)


@pytest.mark.usefixtures("in_a_copy")
def test_its_deformation_and_course_table_give_its_numbers_and_its_reports_keys(command):
    judged = "--structures structures.seg.nrrd --constraints constraints.csv"
    lines = {
        "propagate": "--dose dose.nrrd --reference planning_ct.nrrd --transform register/deformation.safetensors "
        "--radius 4 --confidence 0.8 --extremes --fractions 39",
        "accumulate": "courses.csv --reference planning_ct.nrrd --scale EQD2 --alpha-beta 2 --kernel uniform",
        "impact": "--dose propagate/nominal.nrrd --edited-structures edited_rectum.seg.nrrd",
    }
    for job, line in reversed(lines.items()):
        assert command(job, *line.split(), *judged.split(), "-o", job) == 0
        new, old = (json.loads((each / job / "report.json").read_text("utf-8")) for each in (Path(), STORED))
        del old["versions"]
        old["delivery"] |= {"propagate": {"derived": "nominal dose"}, "accumulate": {"derived": "nominal sum"}}.get(
            job, {}
        )
        assert keys_in(old) <= keys_in(new)
        assert {key: new["delivery"][key] for key in old["delivery"]} == old["delivery"]
        for key in ("organs", "constraints"):
            for found, expected in zip(new.get(key, []), old.get(key, []), strict=True):
                plain = {name: value for name, value in expected.items() if isinstance(value, float)}
                if job == "impact":  # which 0.1.0 rebuilt around the nominal value, at another confidence
                    for name in ("lower", "upper", "p_violated"):
                        assert found[name] is not None
                        plain.pop(name, None)
                assert {name: found[name] for name in plain} == pytest.approx(plain, rel=1e-4, abs=1e-4)


def test_its_scene_opens_with_its_settings_and_results(app):
    assert app.scene.ReadFromMRB(str(STORED / "scene.mrb"), True)
    panel = app.open("DoseUncertainty")
    parameters, run = panel.logic.getParameterNode(), panel.shown_run
    assert (parameters.thresholds, parameters.kernel, parameters.radius_mm, parameters.fractions) == (
        "60 70",
        "linear",
        4,
        39,
    )
    assert (run.job, run.is_outdated, panel.ui.resultsTable.rowCount) == ("propagate", False, 6)
    for name, job in (("QueryPhiRegistration", "register"), ("ContourImpact", "impact")):
        assert (app.open(name).shown_run.job, app.open(name).shown_run.is_outdated) == (job, False)

    def voxels(node):
        import slicer

        return slicer.util.arrayFromVolume(node).copy()

    stored_gy = voxels(run.output("upper"))
    again = panel.logic.apply()
    is_known = voxels(again.coverage) > 0
    np.testing.assert_allclose(voxels(again.upper)[is_known], stored_gy[is_known], atol=1e-3)
    with pytest.raises(dc.InputError, match="leads the wrong way"):
        panel.logic.propagate(parameters.dose, app.scene.GetFirstNodeByName("Daily CT"), 3, parameters.transform)


def test_every_flag_is_still_there(command, capsys):
    for line in (STORED / "flags.txt").read_text().splitlines():
        name, _, flags = line.partition(": ")
        with pytest.raises(SystemExit):
            command(*name.split(), "--help")
        assert set(flags.split()) <= {each.strip("[],") for each in capsys.readouterr().out.split()}, name


@pytest.mark.slow
@pytest.mark.usefixtures("in_a_copy")
def test_its_commands_run(command):
    for line in (STORED / "commands.txt").read_text().splitlines():
        assert command(*shlex.split(line)) == 0, line


@pytest.mark.slow
def test_its_snippets_run(app, tmp_path, monkeypatch):
    import slicer

    from doseconfidence import export, impact, io

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    scripting, _, last = (STORED / "snippets.txt").read_text("utf-8").rpartition("sources = [")
    exec(scripting, console := {"slicer": slicer})
    assert (console["judged"].result.verdict, console["page"].is_file()) == ("worse", True)
    assert list(console["wider"].probabilities) == [60, 70]

    case = console["plain"]
    result = impact.assess_edits(case.dose, case.structures, [case.edited_rectum], case.constraints)
    names = {"io": io, "export": export, "dose": case.dose, "structures": case.structures}
    exec(f"sources = [{last}", names | {"folder": tmp_path, "result": result})
    assert len(json.loads((tmp_path / "report.json").read_text("utf-8"))["inputs"]) == 2

"""The whole chain on public patients. docs/validation.md says which of them are held out."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from known_deformation import deformed_patient, errors_mm, jacobians, through
from support import DATA, array_in, masks_in, needs_data, pancreas_dice, rows_in

from doseconfidence import io
from doseconfidence.space import Structure

pytestmark = [needs_data, pytest.mark.slow]

LIMITS = """structure,metric,relation,limit
Brainstem,D0.1cc[Gy],<=,50
LeftParotid,Mean[Gy],<=,26
RightParotid,Mean[Gy],<=,26
PTV70,D95%[Gy],>=,66.5
"""


@pytest.mark.parametrize("patient", ["pt_202", "pt_210"])
def test_the_chain_gives_the_same_true_numbers_by_command_and_in_a_scene(command, app, tmp_path, monkeypatch, patient):
    monkeypatch.chdir(tmp_path)
    folder = DATA / "openkbp/validation" / patient
    fixed, moving, field, true_gy = deformed_patient(folder, seed=1)
    for name, image in {"fixed": fixed, "moving": moving, "truth": field}.items():
        sitk.WriteImage(image, f"{name}.nrrd")
    grid, truth = io.read_volume("fixed.nrrd").grid, io.read_transform("truth.nrrd")
    contours = [
        Structure(each.name, each.mask_on(grid, truth), grid)
        for each in io.read_structures(folder / "structures.seg.nrrd")
    ]
    io.write_structures("s.seg.nrrd", contours, grid)
    (tmp_path / "limits.csv").write_text(LIMITS)

    assert command("register", "fixed.nrrd", "moving.nrrd", "-o", "registered") == 0
    options = "--reference fixed.nrrd --transform registered/transform.nrrd --radius 2 --threshold 60 -o mapped"
    assert (
        command(
            "propagate",
            "--dose",
            folder / "dose.nrrd",
            *options.split(),
            "--structures",
            "s.seg.nrrd",
            "--constraints",
            "limits.csv",
        )
        == 0
    )

    irradiated = (true_gy > 5) & (array_in("mapped/coverage.nrrd") == 1)
    found_errors_mm = errors_mm(array_in("registered/transform.nrrd"), field, true_gy > 5)
    assert found_errors_mm.mean() < 1.5
    assert jacobians(sitk.ReadImage("registered/transform.nrrd")).min() > 0
    by_itk = through(sitk.ReadImage(folder / "dose.nrrd"), sitk.ReadImage("registered/transform.nrrd"))
    np.testing.assert_allclose(
        array_in("mapped/nominal.nrrd")[irradiated], sitk.GetArrayFromImage(by_itk)[irradiated], atol=0.15
    )
    held = (array_in("mapped/lower.nrrd") - 0.01 <= true_gy) & (true_gy <= array_in("mapped/upper.nrrd") + 0.01)
    assert held[irradiated].mean() > 0.85
    radii_mm = array_in("registered/radius.nrrd")[true_gy > 5]
    assert (found_errors_mm <= radii_mm).mean() > 0.85
    assert np.median(radii_mm) < 4  # about a voxel, which no real landmark would beat
    assert np.abs(array_in("mapped/probability_60.nrrd") - (true_gy >= 60))[irradiated].mean() < 0.05
    rows, masks = rows_in("mapped/metrics.csv"), masks_in("s.seg.nrrd")
    assert float(rows[3]["nominal"]) == pytest.approx(
        np.percentile(array_in("mapped/nominal.nrrd")[masks["PTV70"]], 5), rel=1e-6
    )
    for row in rows[1:3]:
        assert float(row["lower"]) < true_gy[masks[row["structure"]]].mean() < float(row["upper"])

    fixed_node = app.load_volume(tmp_path / "fixed.nrrd")
    registered = app.logic("QueryPhiRegistration").register(fixed_node, app.load_volume(tmp_path / "moving.nrrd"))
    nodes = app.logic("DoseUncertainty").propagate(
        app.load_volume(folder / "dose.nrrd"),
        fixed_node,
        2,
        registered.transform,
        app.load_segmentation(tmp_path / "s.seg.nrrd"),
        "limits.csv",
        thresholds_gy=[60],
    )
    pairs = {name: getattr(nodes, name) for name in ("nominal", "mean", "std", "lower", "upper", "coverage")}
    for name, node in (pairs | {"probability_60": nodes.probabilities[60]}).items():
        np.testing.assert_allclose(slicer.util.arrayFromVolume(node), array_in(f"mapped/{name}.nrrd"), atol=1e-3)
    curves = np.loadtxt("mapped/dvh.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(
        slicer.util.arrayFromTableColumn(nodes.dvh, "PTV70 envelope lower (%)"), curves[:, -2], atol=1e-3
    )
    for each, written in zip(
        nodes.result.constraints, json.loads((tmp_path / "mapped/report.json").read_text())["constraints"], strict=True
    ):
        assert vars(each.interval) == pytest.approx({key: written[key] for key in vars(each.interval)}, abs=1e-3)


@pytest.mark.parametrize("cbct", ["cbct02", "cbct07"])
def test_the_pancreas_ct_against_a_cbct_beats_no_registration(command, tmp_path, cbct):
    folder = DATA / "registration/pancreas"
    assert command("register", folder / "plan_ct.nrrd", folder / f"{cbct}.nrrd", "-o", tmp_path) == 0
    registered = pancreas_dice(cbct, sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "transform.nrrd")))
    assert (np.array(registered) > pancreas_dice(cbct, sitk.Transform())).all()
    assert json.loads((tmp_path / "report.json").read_text())["folded_voxels"] == 0

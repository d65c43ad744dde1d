import json

import numpy as np
import pytest
from support import DATA, array_in, needs_data

from doseconfidence import io
from doseconfidence.dvh import Dvh
from doseconfidence.errors import InputError
from doseconfidence.impact import PredictionSettings, predict
from doseconfidence.space import Structure, Volume


def test_outside_its_site_the_beam_model_plans_and_says_so(a_coarse_case):
    case = a_coarse_case
    result = predict(case.planning_ct, case.structures)
    assert result.method == "beams"
    assert "prescriptions of 70 Gy, not 78 Gy" in result.reason
    ptv, _, _, rectum, femur, _ = (Dvh.of(result.dose, each).covered for each in case.structures)
    assert 74 < ptv.quantile_gy(0.05) < 78 < ptv.quantile_gy(0.95) < 82
    assert femur.mean_gy() < rectum.mean_gy() < 55
    assert not result.dose.gy[:, :2].any()


def test_what_cannot_be_predicted_is_refused(a_coarse_case):
    ct, (ptv, *organs) = a_coarse_case.planning_ct, a_coarse_case.structures
    unnamed = Structure("PTV", ptv.mask, ptv.grid)
    for scan, structures, cause in [
        (ct, organs, "needs a target"),
        (ct, [unnamed], "the dose of PTV is unknown"),
        (Volume(ct.values + 1024, ct.grid), [ptv], "not in Hounsfield units"),
        (ct, [ptv.moved(np.eye(4) + 400 * np.eye(4, k=3))], "outside the body"),
    ]:
        with pytest.raises(InputError, match=cause):
            predict(scan, structures)
    found = predict(ct, [unnamed], settings=PredictionSettings(method="beams", prescription_gy=20))
    assert Dvh.of(found.dose, ptv).covered.mean_gy() == pytest.approx(20, abs=0.4)


def test_impact_without_a_plan_predicts_one_and_claims_no_probability(a_coarse_case, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, grid = a_coarse_case, a_coarse_case.planning_ct.grid
    io.write_volume("ct.nrrd", case.planning_ct)
    io.write_structures("s.seg.nrrd", case.structures, grid)
    io.write_structures("e.seg.nrrd", [case.edited_rectum], grid)
    line = "impact --structures s.seg.nrrd --edited-structures e.seg.nrrd --constraints prostate -o out"
    assert command(*line.split()) == 2
    assert command(*line.split(), "--ct", "ct.nrrd") == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["delivery"]["predicted_by"], report["organs"][0]["p_violated"]) == ("a beam model", None)
    assert report["organs"][0]["after"] > report["organs"][0]["before"] > 0
    assert "no plan was made" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@needs_data
def test_the_shipped_network_predicts_an_unseen_patient(command, tmp_path):
    patient = DATA / "openkbp/validation/pt_202"
    files = {"ct": "ct.nrrd", "structures": "structures.seg.nrrd", "mask": "dose_mask.nrrd"}
    assert command("predict", *(f"--{key}={patient / name}" for key, name in files.items()), "-o", tmp_path) == 0
    assert json.loads((tmp_path / "report.json").read_text())["method"] == "network"
    found_gy, mask = array_in(tmp_path / "dose.nrrd"), array_in(patient / "dose_mask.nrrd") > 0
    assert np.abs(found_gy - array_in(patient / "dose.nrrd"))[mask].mean() < 3.5
    assert not found_gy[~mask].any()

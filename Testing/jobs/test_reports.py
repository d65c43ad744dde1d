"""What a report shows, and where."""

import base64
import datetime
import io
import re

import numpy as np
import pytest
from PIL import Image
from support import centred_grid, circle_mm, positions_mm
from synthetic_dicom import ramp_gy, write_rtdose, write_rtplan, write_rtstruct

import doseconfidence as dc
from doseconfidence.dvh import Constraint
from doseconfidence.report.pictures import window_of
from doseconfidence.space import Dose, DoseMetadata, Structure, Volume

GRID = centred_grid((40, 40, 40), 3)
X, Y, Z = np.moveaxis(positions_mm(GRID), 3, 0)
DOSE = Dose(40 + 0.5 * X, GRID, None, DoseMetadata(fractions=20))
NEAR, FAR = (Structure(name, np.max(np.abs([X - x, Y, Z]), 0) < 9, GRID) for name, x in (("Near", 12), ("Far", -30)))
LIMITS = [Constraint.of(each.name, "Max[Gy]", "<=", 45) for each in (FAR, NEAR)]


def page_of(result, folder, **options):
    return result.save(folder, **options).read_text(encoding="utf-8").partition("</style>")[2]


def test_the_limits_come_before_the_line_to_sign_and_the_method_comes_last(tmp_path):
    page = page_of(dc.evaluate(DOSE, [NEAR, FAR], constraints=LIMITS), tmp_path)
    parts = [str(datetime.date.today().year), "1 violated", "Near Max", "Signature", "<figure", "Appendix", "SHA-256"]
    places = [page.index(each) for each in parts]
    assert places == sorted(places)


def test_a_limit_that_is_crossed_is_drawn_as_an_isodose_through_the_hot_spot(tmp_path):
    page = page_of(dc.evaluate(DOSE, [NEAR, FAR], constraints=LIMITS), tmp_path).partition("Hot spots")[2]
    assert re.findall(r"hot spot of (\w+)", page) == ["Near"]
    axial = np.array(Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', page)[1]))))
    colour = list(bytes.fromhex(re.search(r'background:#(\w+)"></span>45 Gy', page)[1]))
    (column,) = np.flatnonzero(np.abs(axial[100] - np.array(colour)).max(1) <= 1)
    # 45 Gy lies at x = 10 mm, and the hottest voxels at 19.5. The picture is 220 mm wide.
    assert 19.5 + (column / (axial.shape[1] - 1) - 0.5) * 220 == pytest.approx(10, abs=0.8)


def test_a_converted_dose_has_its_scale_on_the_axis(tmp_path):
    summed = dc.accumulate([{"dose": DOSE}], DOSE, structures=[NEAR], radius=0, scale="EQD2")
    assert "Dose (Gy EQD2)" in page_of(summed, tmp_path)


@pytest.mark.parametrize("hu", [-780, 40, 700])
def test_the_window_shows_the_organ_in_grey(hu):
    low, high = window_of(Volume(np.where(X < -40, -1000, hu), GRID), NEAR.points_mm())
    assert 0.2 < (hu - low) / (high - low) < 0.8


def test_the_plan_is_named_only_on_request(tmp_path):
    write_rtdose(tmp_path / "in/dose", ramp_gy, plan=write_rtplan(tmp_path / "in/plan", RTPlanLabel="Smith boost"))
    write_rtstruct(tmp_path / "in/set", {"Cord": [circle_mm(6, z) for z in (-3, 0, 3)]})
    result = dc.evaluate(tmp_path / "in", tmp_path / "in")
    assert "Smith" not in page_of(result, tmp_path / "plain")
    assert "Smith boost" in page_of(result, tmp_path / "named", identify=True).partition("Signature")[0]

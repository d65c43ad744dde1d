"""Sums of doses against closed forms and plain Monte Carlo."""

import json
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from support import (
    ROOT,
    array_in,
    ball,
    blob_dose,
    cap,
    centred_grid,
    itk_transforms,
    oblique_grid,
    positions_mm,
    ramp_dose,
    rows_in,
    shift,
)

from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.errors import InputError
from doseconfidence.io.courses import courses_from_rows
from doseconfidence.space import CertaintyMap, Dose, DoseMetadata
from doseconfidence.space.dose_metadata import Scale, Summation
from doseconfidence.uncertainty import AccumulationSettings, Course, PropagationSettings, accumulate, propagate, summed

GRID, INNER, POINT = oblique_grid(), centred_grid((7, 8, 9), 2.5), centred_grid((1, 1, 1))
RADIUS = CertaintyMap(5)
SPREAD_MM = 5 / np.sqrt(5)


def flat(gy, fractions=None, **metadata):
    return Dose(np.full(GRID.shape, gy), GRID, metadata=DoseMetadata(fractions=fractions, **metadata))


def test_one_dose_with_half_the_weight_is_its_propagation_halved():
    dose, organs, wide = blob_dose(GRID), [ball("a", INNER, radius_mm=7)], centred_grid((20, 20, 20), 4)
    chosen = {"quantiles": (0.3,), "extremes": True, "confined": "a"}
    limit, moved = Constraint.of("a", "D90%[Gy]", ">", 40), shift((2, 0, 1))
    whole = propagate(
        dose, wide, RADIUS, moved, organs, [limit], PropagationSettings(**chosen), moving_structures=organs
    )
    half = accumulate(
        [Course(dose, RADIUS, moved, organs, weight=0.5)], wide, organs, [limit], AccumulationSettings(**chosen)
    )
    assert 0 < whole.coverage.values.mean() < 1
    known, reached = whole.coverage.values == 1, whole.nominal.coverage > 0
    np.testing.assert_allclose(half.coverage.values, whole.coverage.values * reached, atol=1e-6)
    for name, each in half.doses.items():
        np.testing.assert_allclose(each.gy[known], whole.doses[name].gy[known] / 2, atol=0.002)
    assert half.constraints[0].interval.lower == pytest.approx(whole.constraints[0].interval.lower / 2, abs=1e-3)


@pytest.mark.parametrize(("proportion", "correlation"), [(None, 1), (1, 1), (0.5, 0.47), (0, 0)])
def test_random_errors_average_out_over_fractions_and_systematic_ones_do_not(proportion, correlation):
    courses, organ = [Course(ramp_dose(GRID), RADIUS, weight=1 / 16)] * 16, ball("a", POINT)
    settings = AccumulationSettings(systematic_share=proportion)
    result = accumulate(courses, POINT, [organ], [Constraint.of("a", "Mean[Gy]", "<", 50)], settings)
    std_gy, interval = 0.3 * SPREAD_MM * np.sqrt(correlation + (1 - correlation) / 16), result.constraints[0].interval
    assert result.mean.gy.item() == pytest.approx(50, abs=0.01)
    assert result.std.values.item() == pytest.approx(std_gy, rel=0.05)
    assert (result.upper.gy - result.lower.gy).item() == pytest.approx(2 * 1.64 * std_gy, rel=0.08)
    assert interval.upper - interval.lower == pytest.approx(2 * 1.64 * std_gy, rel=0.12)


def test_by_default_errors_do_not_cancel_where_two_fields_abut():
    courses = [Course(ramp_dose(GRID, (slope, 0, 0), 30), RADIUS) for slope in (0.3, -0.3)]
    limits, organs = [Constraint.of("a", "Max[Gy]", "<", 60.5)], [ball("a", POINT)]
    shared, safe = (
        accumulate(courses, POINT, organs, limits, AccumulationSettings(systematic_share=each)) for each in (1, None)
    )
    assert (shared.std.values.item(), shared.constraints[0].interval.p_violated) == (pytest.approx(0, abs=0.003), 0)
    generator = np.random.default_rng(0)
    sums_gy = 60 + 1.5 * (2 * generator.beta(2, 2, (2, 200_000)) - 1).sum(0)
    assert safe.std.values.item() == pytest.approx(sums_gy.std(), rel=0.02)
    assert (safe.lower.gy.item(), safe.upper.gy.item()) == pytest.approx(np.quantile(sums_gy, (0.05, 0.95)), abs=0.15)
    assert safe.constraints[0].interval.p_violated == pytest.approx((sums_gy >= 60.5).mean(), abs=0.05)


@pytest.mark.parametrize(("scale", "cord_gy", "other_gy"), [("EQD2", 50 + 60, 50 + 36), ("BED", 100 + 120, 60 + 43.2)])
def test_each_course_is_converted_with_the_alpha_beta_of_each_structure(scale, cord_gy, other_gy):
    organs = [ball("Cord", INNER, radius_mm=4), ball("PTV", INNER, radius_mm=7)]
    settings = AccumulationSettings(scale=scale, alpha_beta_gy=10, structure_alpha_beta_gy={"cord": 2, "PTV": 10})
    limits = [Constraint.of(name, "Max[Gy]", "<", 1) for name in ("Cord", "PTV")]
    result = accumulate([Course(flat(50, 25), RADIUS), Course(flat(24, 3), RADIUS)], INNER, organs, limits, settings)
    np.testing.assert_allclose(result.upper.gy, np.where(organs[0].mask_on(INNER), cord_gy, other_gy), rtol=1e-6)
    assert [each.interval.upper for each in result.constraints] == pytest.approx([cord_gy, other_gy])
    assert list(map(str, result.nominal.metadata.cautions[1:])) == [f"the dose is {scale}, not physical"]


def test_an_organ_does_not_borrow_the_alpha_beta_of_a_target_that_it_overlaps():
    organs = [ball("Rectum", INNER, radius_mm=4), ball("PTV", INNER)]
    limit = Constraint.of("Rectum", "Max[Gy]", "<", 70)
    settings = AccumulationSettings(scale="EQD2", structure_alpha_beta_gy={"PTV": 10})
    (found,) = accumulate([Course(flat(36.25, 5), RADIUS)], INNER, organs, [limit], settings).constraints
    assert found.nominal.measurement.value == pytest.approx(36.25 * (7.25 + 3) / 5)


def test_abutting_fields_keep_their_spread_at_the_edge_of_their_grids():
    grid = centred_grid((5, 20, 20))
    courses = [Course(ramp_dose(grid, (slope, 0, 0), 30), RADIUS) for slope in (0.3, -0.3)]
    result = accumulate(courses, centred_grid((2, 1, 1), 5))
    np.testing.assert_allclose(result.coverage.values, 1 - cap(0.5), atol=0.03)
    np.testing.assert_allclose(result.std.values, 0.3 * SPREAD_MM * np.sqrt(2), rtol=0.12)


def test_a_dose_on_the_reference_itself_is_exact_whatever_applies_to_the_others():
    organs = [ball("a", INNER, radius_mm=6)]
    chosen = {"confined": "a", "boundary_mismatch": True, "structure_radii_mm": {"a": 4}}
    courses = [Course(ramp_dose(GRID), CertaintyMap(0)), Course(flat(5), RADIUS, moving_structures=organs)]
    assert not accumulate(courses, INNER, organs, (), AccumulationSettings(**chosen)).std.values.any()


def test_a_thin_dose_in_a_large_reference_is_found():
    thin, wide = centred_grid((1, 9, 9), 2), centred_grid((401, 1, 1), 2)
    assert accumulate([Course(Dose(np.ones(thin.shape), thin), CertaintyMap(0))], wide).nominal.gy.sum() == 1


def test_eqd2_is_taken_before_the_mean_and_a_weight_keeps_the_dose_per_fraction():
    dose = replace(ramp_dose(GRID, (1, 0, 0), 60), metadata=DoseMetadata(fractions=5))
    result = accumulate(
        [Course(dose, CertaintyMap(10), weight=0.2)], POINT, settings=AccumulationSettings(scale="EQD2")
    )
    assert result.nominal.gy.item() == pytest.approx(12 * (12 + 3) / 5, rel=1e-5)
    assert (result.mean.gy - result.nominal.gy).item() == pytest.approx(0.2 * (10**2 / 5) / 5 / 5, abs=0.003)


def test_a_sum_holds_the_doses_that_reach_a_voxel_and_knows_that_they_are_not_all():
    small, line = centred_grid((9, 9, 4), 3), centred_grid((1, 1, 7), 4)
    courses = [Course(flat(10), CertaintyMap(1)), Course(Dose(np.full(small.shape, 5), small), CertaintyMap(1))]
    result = accumulate(courses, line, [ball("a", line)], [Constraint.of("a", "Max[Gy]", "<", 20)])
    known = np.abs(positions_mm(line)[..., 0]) < 6
    for each in (result.nominal, result.upper):
        np.testing.assert_array_equal([each.coverage, each.gy], [known, 10 + 5 * known])
    assert result.constraints[0].status == "not evaluated"


@pytest.mark.parametrize(
    ("courses", "scale", "cause"),
    [
        ([], "physical", "1 to 1000 doses"),
        ([Course(flat(2), RADIUS), Course(flat(2), RADIUS, shift((1, 0, 0)))], "physical", "1 and 2 are the same dose"),
        ([Course(flat(2), RADIUS), Course(flat(3, scale=Scale.EFFECTIVE), RADIUS)], "physical", "not on one scale"),
        (
            [Course(flat(gy, scale=Scale(each)), RADIUS) for gy, each in enumerate(("BED", "EQD2"))],
            "physical",
            "one scale",
        ),
        ([Course(flat(2), RADIUS), Course(flat(3, summation=Summation.BEAM), RADIUS)], "physical", "single beams"),
        ([Course(flat(2, statistic="quantile", quantile=0.95), RADIUS)], "physical", "bounds do not add"),
        ([Course(flat(2, 1), RADIUS), Course(flat(3), RADIUS)], "EQD2", "dose 2: EQD2 needs the number of fractions"),
        ([Course(flat(2, 1, scale=Scale.EFFECTIVE), RADIUS)], "BED", "already biologically effective"),
        ([Course(flat(2), RADIUS, weight=-1)], "physical", "a weight must be"),
        ([Course(flat(2), RADIUS, shift((900, 0, 0)))], "physical", "does not overlap"),
        ([Course(flat(70, 1), RADIUS)], "BED", "exceeds 1000 Gy"),
    ],
)
def test_what_must_not_be_summed_is_refused(courses, scale, cause):
    with pytest.raises(InputError, match=cause):
        accumulate(courses, INNER, settings=AccumulationSettings(scale=scale))


def test_few_courses_are_alive_at_once_and_more_passes_change_nothing(monkeypatch):
    alive, counts = weakref.WeakSet(), []

    class Lazy(Sequence):
        def __len__(self):
            return 6

        def __getitem__(self, number):
            alive.add(dose := blob_dose(GRID, 5 + number))
            counts.append(len(alive))
            return Course(dose, RADIUS, shift((number, 0, 0)))

    inputs = INNER, [ball("a", INNER), ball("b", GRID)], [Constraint.of(name, "Mean[Gy]", "<", 30) for name in "ab"]
    settings = AccumulationSettings(systematic_share=0.5)
    at_once = accumulate(Lazy(), *inputs, settings)
    monkeypatch.setattr(summed, "BYTES_PER_PASS", 150_000)
    in_parts = accumulate(Lazy(), *inputs, settings)
    assert max(counts) <= 2
    np.testing.assert_array_equal(in_parts.upper.gy, at_once.upper.gy)
    assert in_parts.constraints == at_once.constraints


@pytest.fixture
def files(tmp_path, monkeypatch):
    (tmp_path / "case").mkdir()
    monkeypatch.chdir(tmp_path)
    io.write_dose("case/first.nrrd", blob_dose(INNER, 40))
    io.write_dose("case/second course.nrrd", blob_dose(GRID, 20))
    io.write_structures("s.seg.nrrd", [ball("Cord", INNER, radius_mm=4)], INNER)
    sitk.WriteTransform(itk_transforms()["composite"], "case/to second.h5")


@pytest.mark.parametrize(
    "text",
    [
        "dose,transform,radius,weight,fractions\nfirst.nrrd,,0,,20\nsecond course.nrrd,to second.h5,2.5,0.5,4\n",
        "\ufeffMy sum\r\nDose;Fractions;Weight;Radius;Transform;Note\r\nfirst.nrrd;20;;0;;old\r\n;;;;\r\n"
        ".\\second course.nrrd;4,0;1/2;2,5 mm;to second.h5\r\n",
    ],
)
def test_the_command_sums_a_course_table_as_people_save_it(command, files, text):
    Path("case/courses.csv").write_bytes(text.encode())
    Path("c.csv").write_text("structure,metric,relation,limit\nCord,Mean[Gy],<,45\n")
    options = "--scale EQD2 --structure-alpha-beta Cord=2 --structures s.seg.nrrd --constraints c.csv --threshold 30"
    assert command("accumulate", "case/courses.csv", *options.split(), "-o", "sum") == 0
    first, second = sitk.ReadImage("case/first.nrrd"), sitk.ReadImage("case/second course.nrrd")
    old_gy, new_gy = map(sitk.GetArrayFromImage, (first, sitk.Resample(second, first, itk_transforms()["composite"])))
    cord = ball("", INNER, radius_mm=4).mask_on(INNER)
    alpha_beta_gy = np.where(cord, 2, 3)
    expected_gy = (old_gy * (old_gy / 20 + alpha_beta_gy) + new_gy * (new_gy / 4 + alpha_beta_gy) / 2) / (
        2 + alpha_beta_gy
    )
    np.testing.assert_allclose(array_in("sum/nominal.nrrd"), expected_gy, atol=0.02)
    assert float(rows_in("sum/metrics.csv")[0]["nominal"]) == pytest.approx(expected_gy[cord].mean(), abs=0.02)
    assert io.read_dose("sum/mean.nrrd").metadata.scale == "EQD2"
    report = json.loads(Path("sum/report.json").read_text())
    assert [(each["weight"], each["radius_mm"]) for each in report["doses"]] == [(1, 0), (0.5, 2.5)]
    assert {each["role"] for each in report["inputs"]} >= {"course table", "dose 2", "transform of dose 2"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dose,radius,weigth\nfirst.nrrd,3,0.5", "row 2: the column 'weigth'"),
        ("dose,radius,fractions\nfirst.nrrd,3,2.5", "row 2: the number of fractions must be whole"),
        ("dose,radius,weight\nfirst.nrrd,3,0,5", "decimal comma"),
        ("dose\nfirst.nrrd", "dose 1: a radius is needed"),
        ("dose,radius\nfirst.nrrd,3\nlost.nrrd,3", "dose 2: case/lost.nrrd: no such file"),
        ("dose,radius,transform\nfirst.nrrd,3,to second.h5", "give --reference"),
    ],
)
def test_a_doubtful_course_table_is_refused_with_its_cause(command, files, capsys, text, cause):
    Path("case/courses.csv").write_text(text)
    assert command("accumulate", "case/courses.csv", "-o", "sum") == 2
    assert cause in capsys.readouterr().err
    assert not Path("sum").exists()


def test_the_manuals_course_table_is_read():
    text = (ROOT / "docs/accumulation.md").read_text(encoding="utf-8").split("```")[3]
    new, old = courses_from_rows([line.split(",") for line in text.splitlines()])
    assert (new.radii, new.fractions, old.radii, old.fractions) == ([0], 5, [3, "registered/radius.nrrd"], 25)


def test_a_row_of_nodes_named_like_columns_is_no_header():
    rows = [["dose", "transform", "structures"], ["Boost", "", ""], ["Dose", "Transform", "Structures"]]
    assert [each.dose for each in courses_from_rows(rows)] == ["Boost", "Dose"]


def test_a_result_that_is_no_dose_is_not_taken_for_one(command, files, capsys):
    line = "propagate --reference case/first.nrrd --radius 2 --dose"
    assert command(*line.split(), "case/first.nrrd", "-o", "a") == 0
    for name in ("std", "coverage"):
        assert command(*line.split(), f"a/{name}.nrrd", "-o", "b") == 2
        assert f"not a dose, but a result's {name}" in capsys.readouterr().err


def test_a_saved_certainty_map_gives_what_its_options_do(command, files):
    io.write_structures("m.seg.nrrd", [ball("Cord", INNER, radius_mm=7)], INNER)
    shared = "--reference case/first.nrrd --structures s.seg.nrrd --moving-structures m.seg.nrrd"
    composed = "--radius 1 --structure-radius Cord=5 --boundary-mismatch --max-radius 4"
    mapping = f"propagate --dose case/first.nrrd {shared} --in-out Cord --extremes --quantile 0.5"
    for line in (
        f"certainty {shared} {composed} -o map",
        f"{mapping} {composed} -o a",
        f"{mapping} --radius map/radius.nrrd -o b",
    ):
        assert command(*line.split()) == 0
    assert array_in("map/radius.nrrd").max() == 5
    for name in ("radius", "minimum", "quantile_0.5", "in_out_waived"):
        np.testing.assert_allclose(array_in(f"a/{name}.nrrd"), array_in(f"b/{name}.nrrd"), atol=1e-4)
    assert {f"Cord {kind} upper (%)" for kind in ("calibrated", "envelope", "extremes")} <= set(rows_in("a/dvh.csv")[0])

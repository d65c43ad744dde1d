import collections
import itertools

import numpy as np
import pytest
from support import DATA, ball, centred_grid, needs_data, oblique_grid, positions_mm, ramp_dose, rows_in

from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.errors import InputError
from doseconfidence.impact import Change, DoseSource, ImpactSettings, Verdict, assess_edits
from doseconfidence.space import Dose, Grid, Structure

GRID = oblique_grid()
DOSE = ramp_dose(GRID, (0.5, 0, 0))
MASKS = centred_grid((30, 30, 100), 1)


def at(name, x_mm, radius_mm=4):
    """Its mean dose is 50 + x / 2."""
    return ball(name, MASKS, (x_mm, 0, 0), radius_mm)


def mean_limits(*names):
    return [Constraint.of(name, "Mean[Gy]", "<=", 52) for name in names]


CASE = [at("Cord", 0), at("Eye", 10), at("PTV60", 15), at("Edge", -45)]


@pytest.mark.parametrize(
    ("edits", "organs", "verdict", "score"),
    [
        ([at("Cord", 2)], ["Cord", "Eye"], Verdict.NO_CHANGE, 0),
        ([at("Cord", 6)], ["Cord", "Eye"], Verdict.WORSE, 1),
        ([at("Eye", 2)], ["Cord", "Eye"], Verdict.BETTER, -1),
        ([at("Cord", 6), at("Eye", 2)], ["Cord", "Eye"], Verdict.MIXED, 0),
        ([at("Cord", 6)], ["Cord", "Edge"], Verdict.WORSE, 1),
        ([at("Eye", 2)], ["Eye", "Edge"], Verdict.NOT_EVALUATED, -1),
        ([at("Eye", 2, radius_mm=0)], ["Cord", "Eye"], Verdict.NOT_EVALUATED, 0),
        ([at("Eye", 2)], ["Eye", "Absent"], Verdict.BETTER, -1),
        ([at("Eye", 2)], ["Absent"], Verdict.NOT_EVALUATED, 0),
    ],
)
def test_the_verdict_on_an_organ_edit(edits, organs, verdict, score):
    result = assess_edits(DOSE, CASE, edits, mean_limits(*organs))
    assert (result.verdict, result.score, result.dose_source) == (verdict, score, DoseSource.SAME)
    assert result.absent == [name for name in organs if name == "Absent"]


def test_each_constraint_has_its_before_after_and_margin():
    result = assess_edits(DOSE, CASE, [at("cord", 6), at("Eye", 12)], mean_limits("Cord", "Eye"))
    found = [(each.before.measurement.value, each.after.measurement.value, each.margin) for each in result.changes]
    np.testing.assert_allclose(found, [(50, 53, -1), (55, 56, -4)], atol=1e-3)
    assert [each.change for each in result.changes] == [Change.BREACHED, Change.STILL_VIOLATED]
    assert "New breach: Cord" in result.reason
    assert "now further: Eye" in result.reason


def test_an_ambiguous_organ_is_never_counted_as_met():
    result = assess_edits(DOSE, [*CASE, at("cord", 1)], [at("Eye", 11)], mean_limits("CORD"))
    assert result.verdict is Verdict.NOT_EVALUATED
    assert "could be any of" in result.reason


def test_a_replan_on_another_grid_judges_a_target_edit():
    replan = ramp_dose(centred_grid((50, 50, 50), 3), (0.5, 0, 0), centre_gy=56)
    result = assess_edits(DOSE, CASE, [at("PTV60", 12, 7)], mean_limits("Cord"), replan)
    assert (result.verdict, result.relative_rule, result.dose_source) == (
        Verdict.WORSE,
        Verdict.WORSE,
        DoseSource.REPLAN,
    )
    np.testing.assert_allclose(result.dose_after.gy, DOSE.gy + 6, atol=0.01)


@pytest.mark.parametrize(
    ("edit", "limits", "settings"),
    [
        (at("PTV60", 14), mean_limits("Cord"), ImpactSettings()),
        (at("Eye", 9), [Constraint.of("Eye", "D95%[Gy]", ">=", 50)], ImpactSettings()),
        (at("Eye", 9), mean_limits("Cord"), ImpactSettings(targets=("Eye",))),
    ],
)
def test_a_target_edit_is_never_judged_on_the_unchanged_dose(edit, limits, settings):
    result = assess_edits(DOSE, CASE, [edit], limits, settings=settings)
    assert result.dose_source is DoseSource.ESTIMATE
    assert np.abs(result.dose_after.gy - DOSE.gy).max() > 0.01


def test_an_unchanged_target_among_the_edited_structures_is_no_edit():
    result = assess_edits(DOSE, CASE, [at("Cord", 6), *CASE[1:]], mean_limits("Cord"))
    assert [edit.before.name for edit in result.edits] == ["Cord"]


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ([at("Liver", 0)], "no structure is named 'Liver'"),
        ([at("Eye", 1), at("eye", 2)], "twice"),
        ([], "nothing to judge"),
    ],
)
def test_a_senseless_edit_is_an_input_error(edits, cause):
    with pytest.raises(InputError, match=cause):
        assess_edits(DOSE, CASE, edits, mean_limits("Cord"))


def test_separate_edits_are_ranked_by_what_each_does_alone():
    x, y, z = np.moveaxis(positions_mm(MASKS), 3, 0)
    cord, hot_spur, cold_spur = (
        (abs(x - centre) < half_x) & (abs(y) < half) & (abs(z) < half)
        for centre, half_x, half in ((0, 4, 4), (7, 3, 1), (-8, 4, 3))
    )
    limits = [Constraint.of("Cord", "Max[Gy]", "<=", 53)]
    result = assess_edits(
        DOSE, [Structure("Cord", cord, MASKS)], [Structure("Cord", cord | hot_spur | cold_spur, MASKS)], limits
    )
    first, second = result.pieces
    assert (first.verdict, second.verdict) == (Verdict.WORSE, Verdict.NO_CHANGE)
    assert (first.piece.added.volume_cc, second.piece.added.volume_cc) == pytest.approx((0.024, 0.288))
    assert first.piece.overlap.dice == pytest.approx(2 * 512 / (512 + 536))
    assert first.piece.overlap.max_mm == pytest.approx(6)
    assert first.most_affected.after.measurement.value == pytest.approx(50 + 9.5 / 2, abs=1e-3)
    assert hot_spur[tuple(MASKS.to_index(first.piece.centre_mm)[0].round().astype(int)[::-1])]


@pytest.mark.parametrize("replan", [None, ramp_dose(GRID, (0.5, 0, 0), 40)])
def test_deleting_the_target_is_stated_and_never_better(replan):
    result = assess_edits(DOSE, CASE, [at("PTV60", 15, 0)], mean_limits("Eye"), replan)
    assert result.verdict is Verdict.NOT_EVALUATED
    assert ("deletes PTV60" if replan else "PTV60 is empty after the edit") in result.reason


def test_sparing_an_organ_by_trimming_the_target_shows_what_the_trimmed_tissue_gets():
    replan = ramp_dose(GRID, (0.5, 0, 0), 40)
    result = assess_edits(DOSE, CASE, [at("PTV60", 15, 2)], mean_limits("Eye"), replan)
    (trimmed,) = result.trimmings
    assert (trimmed.mean_before_gy, trimmed.mean_after_gy, trimmed.least_after_gy) == pytest.approx((57.5, 47.5, 45.75))
    assert result.verdict is Verdict.BETTER
    assert "47.5 Gy on average instead of 57.5" in result.reason


def test_one_fractions_dose_meets_no_limit():
    result = assess_edits(Dose(DOSE.gy / 30, GRID), CASE, [at("Cord", 6)], mean_limits("Cord"))
    assert result.verdict is Verdict.NOT_EVALUATED
    assert "of 60 prescribed" in result.reason


def test_a_protocol_finds_other_spellings_but_never_a_side_or_a_margin():
    names = ["BRAIN STEM", "Cord", "Lt Parotid", "Parotid", "Mandible_PRV03", "Oesophagus", "Gland 7"]
    case, limits = [at(name, 0) for name in names], io.read_constraints("Head and neck")
    result = assess_edits(
        DOSE, case, [at("Cord", 1)], limits, settings=ImpactSettings(matches={"Parotid_R": "Gland 7"})
    )
    assert {each.constraint.structure: each.structure for each in result.changes} == {
        "Brainstem": "BRAIN STEM",
        "SpinalCord": "Cord",
        "Parotid_L": "Lt Parotid",
        "Parotid_R": "Gland 7",
        "Esophagus": "Oesophagus",
    }
    assert result.absent[:2] == ["Bone_Mandible", "Larynx"]
    with pytest.raises(InputError, match="the protocols are glioblastoma"):
        io.read_constraints("lung")


@needs_data
def test_real_replans_give_the_recorded_metrics():
    folder = DATA / "replans/pt_202"
    dose, limits = io.read_dose(folder / "dose.nrrd"), io.read_constraints(folder / "constraints.csv")
    structures = io.read_structures(DATA / "openkbp/validation/pt_202/structures.seg.nrrd")
    for edit, rows in itertools.groupby(rows_in(folder / "truth.csv"), lambda row: row["edit"]):
        edited = io.read_mask(folder / f"edit{edit}_PTV70.nrrd", "PTV70")
        replan = io.read_dose(folder / f"edit{edit}_dose.nrrd")
        changes = assess_edits(dose, structures, [edited], limits, replan).changes
        found = [(each.before.measurement.value, each.after.measurement.value) for each in changes]
        np.testing.assert_allclose(
            found, [(float(row["reference_gy"]), float(row["replanned_gy"])) for row in rows], atol=1e-3
        )


@needs_data
def test_the_contour_edit_studys_published_verdicts():
    constraints = io.read_constraints("glioblastoma")
    results, grid = {}, Grid.of((13, 1, 1000))
    for key, group in itertools.groupby(
        rows_in(DATA / "gbm-edits/organ_doses.csv"), lambda row: (row["case"], row["edit"])
    ):
        rows, doses = list(group), []
        organs = [Structure(row["organ"], np.indices(grid.shape)[0] == n, grid) for n, row in enumerate(rows)]
        for when in ("before", "after"):  # one hot voxel an organ, and the rest at what gives the published mean
            top, mean = (np.array([[float(row[f"plan_{what}_{when}"])] for row in rows]) for what in ("max", "mean"))
            doses.append(Dose(np.hstack([top, ((1000 * mean - top) / 999).repeat(999, 1)])[:, None], grid))
        results[key] = assess_edits(doses[0], organs, [], constraints, doses[1])
    published = {(row["case"], row["edit"]): row["relative_rule"] for row in rows_in(DATA / "gbm-edits/verdicts.csv")}
    assert {key: each.relative_rule for key, each in results.items()} == published
    assert collections.Counter(each.constraint_rule for each in results.values()) == {
        "worse": 5,
        "no change": 45,
        "better": 4,
    }
    assert sum(each.constraint_rule is each.relative_rule for each in results.values()) == 18
    assert all(len(each.changes) == 13 for each in results.values())
    assert results["76", "1"].verdict is Verdict.MIXED

from dataclasses import replace

import numpy as np
import pytest
from support import DATA, array_in, ball, blob_dose, centred_grid, masks_in, needs_data, oblique_grid, ramp_dose

from doseconfidence import io
from doseconfidence.dvh import Constraint, Dvh, Metric, Status, judge, matching, prescriptions_gy_of
from doseconfidence.dvh.ranking import Ranking
from doseconfidence.errors import InputError
from doseconfidence.space import Dose, DoseMetadata, Grid, Structure
from doseconfidence.space.dose_metadata import Scale


def is_target(name):
    return Structure.empty(name).is_target


GRID = oblique_grid()


def measured(text, dose, structure, prescription_gy=None):
    return Metric.parse(text).measure(Dvh.of(dose, structure), prescription_gy)


def named(*names):
    return [Structure(name, np.ones((1, 1, 1)), Grid.of((1, 1, 1))) for name in names]


def test_a_mask_on_the_doses_grid_gives_what_numpy_gives():
    dose, organ = blob_dose(GRID), ball("organ", GRID, (6, 0, 0), 14)
    gy, cc = dose.gy[organ.mask_on(GRID)], GRID.voxel_cc
    expected = {
        "Mean[Gy]": gy.mean(),
        "Max[cGy]": 100 * gy.max(),
        "Min[Gy]": gy.min(),
        "D95%[Gy]": np.percentile(gy, 5),
        "D95%[%]": np.percentile(gy, 5) / 50 * 100,
        "D2cc[Gy]": np.quantile(gy, 1 - 2 / (len(gy) * cc)),
        "DC2cc[Gy]": np.quantile(gy, 2 / (len(gy) * cc)),
        "V20Gy[%]": 100 * (gy >= 20).mean(),
        "V2000cGy[cc]": (gy >= 20).sum() * cc,
        "V90%[cc]": (gy >= 45).sum() * cc,
        "CV20Gy[cc]": (gy <= 20).sum() * cc,
        "Volume[cc]": len(gy) * cc,
    }
    assert {text: measured(text, dose, organ, 50).value for text in expected} == pytest.approx(expected, rel=1e-5)


def test_eqd2_is_taken_point_by_point_and_only_of_a_physical_dose_with_its_fractions():
    dose, organ = replace(blob_dose(GRID), metadata=DoseMetadata(fractions=5)), ball("organ", GRID, (6, 0, 0), 14)
    gy = dose.gy[organ.mask_on(GRID)].astype(float)
    eqd2_gy = gy * (gy / 5 + 2.5) / 4.5
    expected = {
        "Mean[EQD2Gy(2.5)]": eqd2_gy.mean(),
        "Max (α/β=2,5) [eqd2gy]": eqd2_gy.max(),
        "V50EQD2Gy(2.5)[%]": 100 * (eqd2_gy >= 50).mean(),
    }
    assert {text: measured(text, dose, organ).value for text in expected} == pytest.approx(expected, rel=1e-5)
    for metadata in (DoseMetadata(), DoseMetadata(fractions=5, scale=Scale.EFFECTIVE)):
        assert "number of fractions" in measured("Mean[EQD2Gy(3)]", replace(dose, metadata=metadata), organ).reason


def test_a_ranking_answers_as_numpy_does_of_the_repeated_doses():
    generator = np.random.default_rng(0)
    runs = [
        (np.sort(generator.integers(0, 40, size).astype(np.float32)), n) for size, n in ((30, 64), (0, 8), (200, 1))
    ]
    ranking, repeated = Ranking(runs), np.concatenate([gy.repeat(n) for gy, n in runs])
    shares = np.linspace(0, 1, 301)
    np.testing.assert_allclose([ranking.quantile_gy(each) for each in shares], np.quantile(repeated, shares), atol=1e-4)
    assert (ranking.mean_gy(), ranking.count_below(20)) == (pytest.approx(repeated.mean()), (repeated < 20).sum())


@needs_data
def test_a_real_patient_gives_what_numpy_gives():
    folder = DATA / "openkbp/validation/pt_202"
    dose = io.read_dose(folder / "dose.nrrd")
    gy = array_in(folder / "dose.nrrd")
    masks = masks_in(folder / "structures.seg.nrrd")
    found = {
        each.name: measured("D95%[Gy]", dose, each).value for each in io.read_structures(folder / "structures.seg.nrrd")
    }
    assert found == pytest.approx({name: np.percentile(gy[mask], 5) for name, mask in masks.items()}, rel=1e-6)


def test_a_sphere_in_a_ramp_on_another_grid_follows_the_spherical_cap():
    dose = ramp_dose(GRID, (0.3, -0.4, 0))
    sphere = ball("a", centred_grid((50, 50, 50), 0.7, (40, 10, 0)), radius_mm=15)
    for h in (-0.6, 0, 0.5):
        assert measured(f"V{50 + 7.5 * h}Gy[%]", dose, sphere).value == pytest.approx(
            25 * (1 - h) ** 2 * (2 + h), abs=0.3
        )


def test_a_mask_coarser_than_the_dose_is_sampled_below_its_voxel_size():
    cube = Structure("a", np.ones((1, 1, 1)), Grid.of((1, 1, 1), 20))
    assert measured("V53Gy[%]", ramp_dose(centred_grid((30, 30, 30), 1), (0.5, 0, 0)), cube).value == pytest.approx(20)


def test_a_plateau_at_the_limit_meets_it():
    dose, organ = Dose(np.full(GRID.shape, 50.4), GRID), ball("a", GRID)
    assert measured("V50.4Gy[%]", dose, organ).value == 100
    assert judge(Constraint.of("a", "Max[Gy]", "<=", 50.4), measured("Max[Gy]", dose, organ)).status is Status.MET


@pytest.mark.parametrize(
    ("metric", "relation", "limit", "status"),
    [
        ("Max[Gy]", "<=", 60, Status.NOT_EVALUATED),
        ("Max[Gy]", "<=", 20, Status.VIOLATED),
        ("Mean[Gy]", "<=", 999, Status.NOT_EVALUATED),
        ("V40Gy[%]", "<", 30, Status.MET),
        ("V40Gy[%]", "<", 20, Status.NOT_EVALUATED),
        ("D95%[Gy]", ">=", 25, Status.NOT_EVALUATED),
        ("D50%[Gy]", ">=", 25, Status.MET),
        ("CV40Gy[%]", ">=", 80, Status.NOT_EVALUATED),
        ("CV40Gy[%]", ">=", 70, Status.MET),
    ],
)
def test_a_constraint_that_unknown_dose_could_change_is_not_evaluated(metric, relation, limit, status):
    dose = Dose(np.full((3, 4, 4), 30), Grid.of((3, 4, 4)))
    measurement = measured(metric, dose, Structure("a quarter outside", np.ones((4, 4, 4)), Grid.of((4, 4, 4))))
    assert measurement.uncovered_proportion == 0.25
    assert judge(Constraint.of("a", metric, relation, limit), measurement).status is status


@pytest.mark.parametrize(
    ("metric", "radius_mm", "cause"),
    [("Max[Gy]", 0, "empty"), ("D9cc[Gy]", 10, "only 4"), ("V95%[cc]", 10, "prescription")],
)
def test_a_metric_without_an_answer_says_why(metric, radius_mm, cause):
    measurement = measured(metric, blob_dose(GRID), ball("a", GRID, radius_mm=radius_mm))
    assert measurement.value is None
    assert cause in measurement.reason
    assert judge(Constraint.of("a", metric, "<=", 999), measurement).status is Status.NOT_EVALUATED


@pytest.mark.parametrize(
    "text",
    [
        "",
        "D95",
        "D95[Gy]",
        "D95Gy[Gy]",
        "V20Gy[Gy]",
        "D101%[Gy]",
        "Max2cc[Gy]",
        "Volume[%]",
        "Max[EQD2Gy]",
        "Max(3)[Gy]",
    ],
)
def test_what_is_no_metric_is_refused(text):
    with pytest.raises(InputError):
        Metric.parse(text)


@pytest.mark.parametrize(
    ("asked", "present", "same"),
    [
        ("Brainstem", "BRAIN STEM", True),
        ("LeftParotid", "Parotid_L", True),
        ("Lung_L", "Lt Lung", True),
        ("LeftParotid", "Parotid_R", False),
        ("Parotid", "Parotid_L", False),
        ("Brainstem", "Brainstem_PRV03", False),
        ("PTV5.4", "PTV54", False),
        ("Cord+5", "Cord-5", False),
        ("Lungs", "Lungs~", False),
        ("Rectum", "_Rectum", False),
        ("CTV15", "CTV1_5", False),
        ("PTV70", "ptv 70", True),
    ],
)
def test_names_match_across_spelling_but_never_across_sides_or_margins(asked, present, same):
    assert bool(matching(asked, named(present))) is same


def test_targets_are_told_from_organs():
    assert all(map(is_target, ["PTV70", "ctv_n", "zGTV", "Tumour bed", "PTV-Rectum"]))
    assert not any(map(is_target, ["Rectum", "Lungs-GTV", "Brain minus PTV"]))


@pytest.mark.parametrize(
    ("name", "others", "stated_gy", "expected_gy"),
    [
        ("PTV56", ["PTV70"], None, 56),
        ("PTV56", [], 60, 60),
        ("PTV_5040", [], None, 50.4),
        ("Cord", ["PTV70"], None, 70),
        ("Cord", ["PTV70", "PTV56"], None, None),
        ("PTV2", [], None, None),
        ("PTV_boost", ["PTV50"], None, None),
    ],
)
def test_a_prescription_comes_from_the_user_or_an_unambiguous_name(name, others, stated_gy, expected_gy):
    structures = named(name, *others)
    assert prescriptions_gy_of(structures, stated_gy)[structures[0]] == expected_gy

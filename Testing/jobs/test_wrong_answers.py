"""Inputs that look ordinary, and would give a wrong verdict if they were taken at their word."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from support import ball, blob_dose, centred_grid, positions_mm, ramp_dose, rectangle_mm, shift
from synthetic_dicom import item, part_of, write_beams_plan, write_rtdose, write_rtplan, write_rtstruct, write_series

import doseconfidence as dc
from doseconfidence import io
from doseconfidence.dvh.naming import prescription_in, prescriptions_gy_of
from doseconfidence.findings import Code
from doseconfidence.space import ImageIdentity, Role, TransformMetadata

GRID = centred_grid((24, 24, 24), 3)
CORD = ball("Cord", GRID, (15, 0, 0), 6)
BOX = [rectangle_mm(8, 8, z) for z in (-3, 0, 3)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(gy):
    return lambda points_mm: np.full(points_mm.shape[:-1], float(gy))


def uniform(gy, **metadata):
    return dc.Dose(np.full(GRID.shape, gy), GRID, metadata=dc.DoseMetadata(**metadata))


def limits(*rows):
    return [dc.Constraint.of(*row.split()) for row in rows]


def statuses(result):
    return [row["status"] for row in result.records("constraints_judged" if hasattr(result, "curves") else None)]


def test_a_swapped_registration_is_refused_on_any_volume_of_its_moving_grid():
    fixed, moving = (dc.Volume(blob_dose(grid).gy, grid) for grid in (GRID, centred_grid((20, 22, 24), 3.5)))
    transform = replace(shift((1, 0, 0)), metadata=TransformMetadata(*map(ImageIdentity.of, (fixed, moving))))
    assert dc.propagate(uniform(2), fixed, 1, transform)
    for reference in (moving, replace(moving, values=0 * moving.values)):
        with pytest.raises(dc.InputError, match=r"wrong way.*--inverse"):
            dc.propagate(uniform(2), reference, 1, transform)


def test_a_transforms_own_inverse_checks_nothing_in_any_form(a_coarse_case, a_registration):
    with pytest.raises(dc.InputError, match="own inverse"):
        dc.check(
            a_coarse_case.planning_ct,
            a_coarse_case.daily_ct,
            a_registration.dvf,
            reverse=a_registration.deformation.inverse,
        )


@pytest.mark.parametrize("other", [{"PatientID": "7"}, {"PatientName": "Other^Zenobia"}])
def test_two_patients_are_neither_summed_nor_mapped_unless_they_are_said_to_be_one(other):
    courses = [{"dose": write_rtdose("a", flat(20))}, {"dose": write_rtdose("b", flat(10), **other)}]
    write_series("ct", flat(0), **other)
    for job in (lambda **own: dc.accumulate(courses, radius=0, **own), lambda **own: dc.propagate("a", "ct", 0, **own)):
        with pytest.raises(dc.InputError, match="different patients"):
            job()
        assert job(same_patient=True).nominal.gy.max() >= 20


def test_a_patient_is_known_along_a_chain_and_however_a_program_spells_the_name():
    dc.propagate(write_rtdose("a", flat(20)), "a", 0).save("mapped")
    write_rtdose("same", flat(5), PatientName="MÜLLER^Z.")
    assert dc.accumulate([{"dose": each} for each in ("a", "same")], radius=0)
    assert dc.accumulate([{"dose": "mapped/nominal.nrrd"}, {"dose": "same"}], radius=0)
    with pytest.raises(dc.InputError, match="different patients"):
        dc.accumulate([{"dose": "mapped/nominal.nrrd"}, {"dose": write_rtdose("b", flat(5), PatientID="7")}], radius=0)


@pytest.mark.parametrize(
    ("gy", "elements"),
    [
        (10, {"DoseSummationType": "BEAM"}),
        (10, {"DoseSummationType": "FRACTION_SESSION"}),
        (10, {}),
        (20, {}),
        (40, {}),
    ],
)
def test_part_of_a_course_can_violate_a_limit_but_meets_none(gy, elements):
    write_rtdose("d", flat(gy), plan=write_rtplan("p", fractions=5), **elements)
    judged = limits("Cord Max[Gy] <= 45", "Cord Max[Gy] <= 8")
    structures = write_rtstruct("s", {"Cord": BOX})
    mapped = dc.propagate("d", "d", 1, None, structures, judged)
    mapped.save("mapped")
    for result in (
        mapped,
        dc.evaluate("d", structures, constraints=judged),
        dc.evaluate("mapped/nominal.nrrd", structures, constraints=judged),
    ):
        assert statuses(result) == ["not evaluated", "violated"]
    assert mapped.records()[0]["p_violated"] is None
    assert statuses(dc.evaluate("d", structures, constraints=judged, whole_course=True)) == ["met", "violated"]


@pytest.mark.parametrize(("fifths", "status"), [(2, "not evaluated"), (4, "not evaluated"), (5, "met")])
def test_the_dose_in_a_target_shows_missing_fractions_beside_a_high_peak(fifths, status):
    gy = np.where(ball("", GRID, radius_mm=3).mask_on(GRID), 75, 51) * fifths / 5
    result = dc.evaluate(dc.Dose(gy, GRID), [CORD, ball("PTV_5000", GRID)], constraints=limits("Cord Max[Gy] <= 60"))
    assert statuses(result) == [status]


@pytest.mark.parametrize(("count", "status"), [(2, "not evaluated"), (5, "met")])
def test_a_sum_of_fractions_meets_limits_only_when_all_are_there(count, status):
    plan, judged = write_rtplan("p", fractions=5), limits("Cord Max[Gy] <= 60")
    sessions = [
        {"dose": write_rtdose(f"d{n}", flat(10 + n / 10), plan=plan, DoseSummationType="FRACTION_SESSION")}
        for n in range(count)
    ]
    for courses in (sessions, [{"dose": uniform(50), "weight": 0.2}] * count):
        assert statuses(dc.accumulate(courses, None, CORD, judged, radius=1)) == [status]


def planned(name, gy, prescribed_gy, fractions, **elements):
    targets = [("SITE", each) for each in np.atleast_1d(prescribed_gy).tolist()]
    return write_rtdose(name, flat(gy), plan=write_rtplan(f"{name} plan", name, targets, fractions), **elements)


def summed_status(*courses, **settings):
    return statuses(dc.accumulate(courses, None, CORD, limits("Cord Max[Gy] <= 200"), radius=0, **settings))[0]


@pytest.mark.parametrize(
    ("gy", "prescribed_gy", "fractions", "status"),
    [
        (2, (70, 56), 35, "not evaluated"),
        (70, (70, 56), 35, "met"),
        (2, 2, 30, "not evaluated"),
        (60, 2, 30, "met"),
        (41, 50, 5, "not evaluated"),
    ],
)
def test_any_prescription_of_a_plan_shows_missing_fractions_alone_and_in_a_sum(gy, prescribed_gy, fractions, status):
    dose = planned("d", gy, prescribed_gy, fractions)
    assert statuses(dc.evaluate(dose, CORD, constraints=limits("Cord Max[Gy] <= 200"))) == [status]
    assert summed_status({"dose": dose}, {"dose": planned("prior", 30, 30, 15)}, scale="physical") == status


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([(30, 50, 1), (27, 45, 1)], "not evaluated"),
        ([(50, 50, 0.4), (45, 45, 0.6)], "not evaluated"),
        ([(30, 30, 1), (50, 50, 0.2), (51, 50, 0.2)], "not evaluated"),
        ([(50, 50, 0.4), (51, 50, 0.6)], "met"),
        ([(30, 30, 0.5), (50, 50, 1)], "met"),
        ([(45, 70, 1), (25, 70, 1)], "met"),
    ],
)
def test_parts_of_different_courses_make_no_whole_one(rows, status):
    courses = [{"dose": planned(f"d{n}", gy, rx, 5), "weight": weight} for n, (gy, rx, weight) in enumerate(rows)]
    assert summed_status(*courses, scale="physical") == status


def test_a_running_total_becomes_whole_with_its_last_fraction():
    total, found = [], []
    for n in range(3):
        courses = [*total, {"dose": planned(f"d{n}", 10 + n / 10, 30, 3, DoseSummationType="FRACTION_SESSION")}]
        found.append(summed_status(*courses))
        dc.accumulate(courses, radius=0).save(f"sum{n}")
        total = [{"dose": f"sum{n}/nominal.nrrd"}]
    assert found == ["not evaluated", "not evaluated", "met"]


def test_a_conversion_does_not_hide_missing_fractions_or_feign_them():
    structures, judged = [CORD, ball("PTV_5000", GRID)], limits("Cord Max[Gy] <= 200")
    for gy, fractions, status in ((20, 2, "not evaluated"), (50, 50, "met")):  # EQD2 52 and 40
        summed = dc.accumulate(
            [{"dose": uniform(gy), "fractions": fractions}], None, structures, judged, radius=0, scale="EQD2"
        )
        summed.save(str(gy))
        assert (
            statuses(summed) == statuses(dc.evaluate(f"{gy}/nominal.nrrd", structures, constraints=judged)) == [status]
        )


def test_unlike_fractions_are_noticed_in_a_sum_of_sums_and_beside_unknown_ones():
    phases = [{"dose": uniform(50), "fractions": 25}, {"dose": uniform(10), "fractions": 5}]
    dc.accumulate(phases, radius=0).save("sum")
    earlier, unknown = {"dose": "sum/nominal.nrrd"}, {"dose": uniform(60)}
    for first, fractions in ((earlier, 12), (unknown, 3)):
        with pytest.raises(dc.InputError, match="choose its scale"):
            summed_status(first, {"dose": uniform(30), "fractions": fractions})
    assert summed_status(earlier, {"dose": uniform(30), "fractions": 15}) == "met"
    summed = dc.accumulate([unknown, phases[1]], None, CORD, limits("Cord Max[Gy] <= 200"), radius=0)
    assert Code.FRACTION_SIZES_UNKNOWN in [each.code for each in summed.findings]


def test_another_patients_dose_is_no_replan():
    given = write_rtdose("a", flat(50)), CORD, limits("Cord Max[Gy] <= 48"), None
    other = write_rtdose("b", flat(47), PatientID="7")
    with pytest.raises(dc.InputError, match="different patients"):
        dc.assess(*given, other)
    assert dc.assess(*given, other, same_patient=True).verdict == "better"


@pytest.mark.parametrize(("which", "gy"), [("dose", 2), ("replanned_dose", 2), ("replanned_dose", 40)])
def test_some_fractions_are_not_compared_with_a_whole_plan(which, gy):
    doses = {"dose": uniform(50), "replanned_dose": uniform(50), which: uniform(gy)}
    assert dc.assess(structures=CORD, constraints=limits("Cord Max[Gy] <= 45"), **doses).verdict == "not evaluated"


@pytest.mark.parametrize(("gy", "eqd2_gy"), [(7, 14), (28, 56)])
def test_an_implants_point_dose_tells_one_fraction_from_the_course(gy, eqd2_gy):
    setup = item(BrachyApplicationSetupDose=7, BrachyApplicationSetupDoseSpecificationPoint=[3, 0, 0])
    group = item(NumberOfFractionsPlanned=4, ReferencedBrachyApplicationSetupSequence=[setup])
    write_rtdose(
        "d", flat(gy), plan=write_rtplan("p", targets=(), BrachyTreatmentType="HDR", FractionGroupSequence=[group])
    )
    structures = write_rtstruct("s", {"Box": BOX})
    assert dc.evaluate("d", structures, "Mean[EQD2Gy(3)]").records()[0]["value"] == pytest.approx(eqd2_gy)
    if gy == 7:
        with pytest.raises(dc.InputError, match="one session"):
            dc.accumulate([{"dose": "d", "fractions": 4}], radius=0, scale="EQD2")


def test_an_implant_that_shows_nothing_has_no_eqd2_until_its_fractions_are_stated():
    write_rtdose("d", flat(7), plan=write_rtplan("p", targets=(), fractions=4, BrachyTreatmentType="HDR"))
    given = "d", write_rtstruct("s", {"Box": BOX}), "Mean[EQD2Gy(3)]"
    assert dc.evaluate(*given).records()[0]["value"] is None
    assert dc.evaluate(*given, fractions=1).records()[0]["value"] == pytest.approx(14)
    found = [statuses(dc.evaluate(*given, limits("Box Max[Gy] <= 9"), fractions=count))[0] for count in (None, 1, 4)]
    assert found == ["not evaluated", "not evaluated", "met"]


def test_a_sum_of_unlike_fractions_is_judged_only_on_a_chosen_scale():
    courses, judged = (
        [{"dose": uniform(20), "fractions": 10}, {"dose": uniform(24), "fractions": 3}],
        limits("Cord Max[Gy] <= 50"),
    )
    with pytest.raises(dc.InputError, match="choose its scale"):
        dc.accumulate(courses, None, CORD, judged, radius=0)
    dc.accumulate(courses, radius=0).save("sum")
    assert statuses(dc.evaluate("sum/nominal.nrrd", CORD, constraints=judged)) == ["not evaluated"]
    for scale, gy, status in (("physical", 44, "met"), ("EQD2", 72.8, "violated")):
        (row,) = dc.accumulate(courses, None, CORD, judged, radius=0, scale=scale).records()
        assert (row["nominal"], row["status"]) == (pytest.approx(gy), status)


def test_a_biological_dose_is_no_percentage_of_a_physical_prescription():
    found = dc.evaluate(uniform(90, scale="BED"), ball("PTV70", GRID), "V95%[%]")
    assert found.records()[0]["value"] is None


def radiosurgery(face_gy):
    """20 Gy at its centre."""
    small = centred_grid((7, 7, 7), 2)
    return dc.Dose(np.maximum(20 - 4 * np.linalg.norm(positions_mm(small), axis=3), face_gy), small)


@pytest.mark.parametrize("radius_mm", [0, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_known_dose_counts_beyond_a_small_grid_and_along_a_chain(radius_mm, order):
    judged = limits("Cord Max[Gy] <= 45", "Cord Mean[Gy] <= 35", "Cord Max[Gy] <= 40.5")
    expected, courses = (
        ["met", "violated", "not evaluated"],
        [{"dose": uniform(40)}, {"dose": radiosurgery(1)}][::order],
    )
    summed = dc.accumulate(courses, None, CORD, judged, radius=radius_mm)
    assert statuses(summed) == expected
    assert [summed.records()[0][key] for key in ("nominal", "lower", "upper", "p_violated")] == [40, 40, 41, 0]
    assert [each.gy[12, 12, 18] for each in (summed.nominal, summed.lower, summed.upper)] == [40, 40, 41]
    assert Code.UNKNOWN_DOSE_BOUNDED in [each.code for each in summed.findings]
    (band,) = summed.dvhs
    assert [np.interp((39.5, 40.6, 41.5), band.levels_gy, each).tolist() for each in band.calibrated] == [
        [100, 0, 0],
        [100, 100, 0],
    ]

    summed.save("sum")
    assert statuses(dc.evaluate("sum/nominal.nrrd", CORD, constraints=judged)) == expected
    assert statuses(dc.propagate("sum/nominal.nrrd", uniform(1), 1, None, CORD, judged)) == expected
    (row,) = dc.accumulate(
        [{"dose": "sum/nominal.nrrd"}, {"dose": uniform(6)}], None, CORD, judged[:1], radius=1
    ).records()
    assert (row["lower"], row["upper"], row["status"]) == (46, 47, "violated")


def test_a_dose_that_has_not_fallen_at_its_face_has_no_bound_beyond_it():
    judged = limits("Cord Max[Gy] <= 99", "Cord Mean[Gy] <= 35")
    summed = dc.accumulate([{"dose": uniform(40)}, {"dose": radiosurgery(2.5)}], None, CORD, judged, radius=1)
    assert statuses(summed) == ["not evaluated", "violated"]
    assert summed.records()[0]["upper"] is None


def test_the_bound_beyond_a_grid_is_that_of_the_faces_between():
    gy = radiosurgery(1).gy.copy()
    gy[:, :, 0] = 9
    dose, organs = (
        replace(radiosurgery(1), gy=gy),
        [CORD, ball("Eye", GRID, (-15, 0, 0), 6), ball("PTV", GRID, radius_mm=3)],
    )
    gy[[0, -1]] = gy[:, [0, -1]] = 1
    found = dc.evaluate(dose, organs, "V2Gy[%]", limits("Cord Max[Gy] <= 1", "Eye Max[Gy] <= 30"))
    assert statuses(found) == ["met", "not evaluated"]
    assert [row["value"] for row in found.records()[:2]] == [0, None]


@pytest.mark.parametrize(
    ("name", "gy"),
    [
        *((name, 56) for name in ("PTV56", "PTV_5600", "PTVn_5600", "PTVp1_5600-03", "CTV_5600", "PTV!_56", "PTV-56")),
        *((name, 56) for name in ("PTV_56Gy^x", "PTV2_56", "PTV_Liver_800x7", "PTV_8Gyx7", "PTV_56_eval", "PTV 56 Gy")),
        *((name, None) for name in ("PTV-10", "PTV-20", "PTV_10", "PTV_03", "PTV_20mm", "PTV+20", "PTV_T10", "PTV2")),
        ("PTV_Liver-30", None),
        ("PTV_12Gy", 12),
        *((name, 56) for name in ("PTV_8Gy_x7", "PTV 28 x 2Gy", "PTV_7x8Gy", "PTV_2019_5600", "PTV_T4-T6_5600")),
        ("PTV_Prostate-5600", 56),
        ("PTV_20_fx", None),
    ],
)
def test_a_targets_name_gives_its_dose_as_tg263_writes_it(name, gy):
    assert prescription_in(name) == gy


def test_a_lower_target_does_not_take_the_plans_prescription():
    targets = [ball(name, GRID) for name in ("PTV_High", "PTV_Low")]
    assert list(prescriptions_gy_of(targets, None, dc.DoseMetadata(70)).values()) == [70, None]


@pytest.mark.parametrize("name", ["Rectum_PTV", "Liver_PTV"])
def test_an_organ_less_its_target_is_an_oar(name):
    dose, target = blob_dose(GRID), ball("PTV", GRID, (2, -3, 1), 5)
    before, after = (ball(name, GRID, (x_mm, 0, 0), 4) for x_mm in (24, 9))
    found = dc.assess(dose, [before, target], limits(f"{name} Max[Gy] <= 30"), after)
    assert (found.verdict, found.dose_source.name) == ("worse", "SAME")


@pytest.mark.parametrize(("name", "role"), [("Prostate-PTV", Role.PTV), ("Prostate-PTV", None), ("Larynx_GTV", None)])
def test_a_target_that_is_named_after_its_site_is_a_target(name, role):
    before, after = (replace(ball(name, GRID, (2, -3, 1), mm), stated_role=role) for mm in (4, 7))
    structures = [CORD, before, ball("PTV_Low", GRID, (2, -3, 1), 9)]
    found = dc.assess(blob_dose(GRID), structures, limits("Cord Max[Gy] <= 90"), after)
    assert found.dose_source.name == "ESTIMATE"


def test_an_edit_that_no_limit_names_is_not_no_change():
    before, after = (ball("Eye", GRID, (x_mm, 0, 0), 4) for x_mm in (-24, 0))
    found = dc.assess(blob_dose(GRID), [CORD, before], limits("Cord Max[Gy] <= 90"), after)
    assert found.verdict == "not evaluated"
    assert "names Eye" in found.reason


def test_impact_gives_propagates_answer_for_an_untouched_target_and_comes_near_it_unasked():
    dose, target = blob_dose(GRID), ball("PTV", GRID, (2, -3, 1), 9)
    nominal_gy = dc.evaluate(dose, target, "D99%[Gy]").records()[0]["value"]
    judged = limits(f"PTV D99%[Gy] >= {nominal_gy - 1:.1f}", "Cord Mean[Gy] <= 30")
    edited = ball("Cord", GRID, (12, 0, 0), 6)
    told, untold = (dc.propagate(dose, dose, 4, None, *given) for given in (([target, CORD], judged), ()))
    expected = told.records()[0], dc.propagate(dose, dose, 4, None, [edited], judged).records()[1]
    assert expected[0]["upper"] < nominal_gy + 0.5
    assert (expected[0]["p_violated"] > 0.7, expected[0]["status"]) == (True, "violated")
    for mapped in (told, untold):
        mapped.save("mapped")
        rows = dc.assess("mapped/nominal.nrrd", [target, CORD], judged, edited).records()
        assert rows[0]["change"] == "still violated"
        for row, own in zip(rows, expected, strict=True):
            assert [row["lower"], row["upper"]] == pytest.approx([own["lower"], own["upper"]], abs=0.3)
            assert row["p_violated"] == pytest.approx(own["p_violated"], abs=0.04)
        if mapped is told:
            assert rows[0]["p_violated"] == expected[0]["p_violated"]


@pytest.mark.parametrize("is_told", [True, False])
def test_impact_gives_no_probability_where_the_radius_reaches_unknown_dose(is_told):
    dose, judged = ramp_dose(GRID), limits("Cord Max[Gy] <= 70", "Eye Max[Gy] <= 70")
    organs = [CORD, ball("Eye", GRID, (-29, 0, 0), 5)]
    mapped = dc.propagate(dose, dose, 8, None, *((organs, judged) if is_told else ()))
    found = dc.assess(mapped.nominal, organs, judged, ball("Cord", GRID, (12, 0, 0), 6), bounds=mapped)
    assert [(row["change"], row["p_violated"]) for row in found.records()] == [
        ("still met", 0),
        ("not evaluated", None),
    ]


def test_bounds_must_be_the_doses_own_and_their_absence_is_said():
    mapped, given = dc.propagate(blob_dose(GRID), uniform(1), 2), (CORD, limits("Cord Max[Gy] <= 70"), CORD)
    with pytest.raises(dc.InputError, match="the bounds must be the result"):
        dc.assess(blob_dose(GRID, 30), *given, bounds=mapped)
    for alone in (dc.assess(mapped.nominal, *given), dc.evaluate(mapped.nominal, CORD, constraints=given[1])):
        assert Code.NO_DOSE_UNCERTAINTY in [each.code for each in alone.findings]


def test_a_result_that_has_lost_its_uncertainty_is_not_judged_without_it(tmp_path):
    dc.propagate(blob_dose(GRID), uniform(1), 2).save("mapped")
    (tmp_path / "mapped/std.nrrd").unlink()
    with pytest.raises(dc.InputError, match=r"std\.nrrd.*no longer beside"):
        dc.assess("mapped/nominal.nrrd", CORD, limits("Cord Max[Gy] <= 70"), CORD)


def test_a_shown_value_stays_on_its_side_of_the_limit():
    judged = limits("Cord Max[Gy] <= 45")
    impact = dc.assess(uniform(44.999), CORD, judged, replanned_dose=uniform(45.001))
    assert "44.999 to 45.001" in impact.reason
    for result in (impact, dc.evaluate(uniform(45.001), CORD, "Volume[cc]", judged)):
        assert ">45.001<" in result.save(result.provenance.command).read_text(encoding="utf-8")


def test_what_is_no_dose_or_no_radius_is_not_taken_for_one():
    dc.propagate(write_rtdose("d.dcm"), "d.dcm", 2).save("mapped")
    for radius in ("mapped/std.nrrd", "mapped/upper.nrrd", "d.dcm"):
        with pytest.raises(dc.InputError, match=r"not a (radius|volume of radii)"):
            dc.propagate("d.dcm", "d.dcm", radius)
    with pytest.raises(dc.InputError, match="give the file's path"):
        dc.read_dose(sitk.ReadImage("d.dcm"))


def test_protons_add_to_photons_and_an_implant_to_both():
    write_rtdose(
        "protons",
        flat(60),
        plan=write_rtplan("ions", targets=(), fractions=20, storage=uid.RTIonPlanStorage),
        DoseType="EFFECTIVE",
    )
    group = item(NumberOfFractionsPlanned=1, NumberOfBrachyApplicationSetups=1)
    write_rtdose(
        "hdr", flat(7), plan=write_rtplan("p", targets=(), FractionGroupSequence=[group]), DoseSummationType="BRACHY"
    )
    courses = [{"dose": "protons"}, {"dose": "hdr"}, {"dose": write_rtdose("photons", flat(20)), "fractions": 10}]
    for scale, gy in (("auto", 87), ("EQD2", 72 + 14 + 20)):
        assert dc.accumulate(courses, radius=0, scale=scale).nominal.gy == pytest.approx(gy)


def test_an_implants_peak_is_read_and_leaves_a_sums_intervals_fine():
    def falling(points_mm):
        return 4000 / np.maximum((points_mm**2).sum(-1) - 1.5, 1)

    write_rtdose("implant", falling)
    peak, cord = io.read_dose("implant"), ball("Cord", GRID, (18, 0, 0), 4)
    assert peak.gy.max() > 1000
    courses = [{"dose": "implant", "fractions": 1}]
    (band,) = (summed := dc.accumulate(courses, None, cord, radius=1, scale="BED")).dvhs
    alone = dc.propagate("implant", "implant", 1)
    far = peak.gy < 20
    upper_gy, known = alone.upper.gy, far & (alone.coverage.values == 1)
    np.testing.assert_allclose(summed.upper.gy[known], (upper_gy * (1 + upper_gy / 3))[known], rtol=0.01)
    summed.save("sum")
    assert io.read_dose("sum/nominal.nrrd").gy.max() > 1e6
    assert band.levels_gy[1] < 10
    with pytest.raises(dc.InputError, match="cGy"):
        io.read_dose(write_rtdose("in cGy", flat(2000)))


@pytest.mark.parametrize(("given", "status"), [((1, 2, 3), "met"), ((1, 3), "not evaluated")])
def test_a_plans_beams_add_up_to_it_if_all_are_there(given, status):
    write_beams_plan("export/p", 3)
    files = [write_rtdose(f"export/b{n}", flat(8 + n), **part_of("p", n)) for n in given]
    structures, judged = write_rtstruct("export/s", {"Cord": BOX}), limits("Cord Mean[Gy] <= 45")
    found = dc.evaluate("export", structures, "Mean[Gy]", judged)
    assert (found.records()[0]["value"], statuses(found)) == (pytest.approx(sum(given) + 8 * len(given)), [status])
    assert statuses(dc.accumulate([{"dose": each} for each in files], None, structures, judged, radius=0)) == [status]
    assert summed_status({"dose": files[0], "weight": 3}) == "not evaluated"

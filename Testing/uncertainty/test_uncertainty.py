import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage
from support import (
    CAP_5_PERCENT,
    DENSITIES,
    REORIENTATIONS,
    ball,
    blob_dose,
    cap,
    centred_grid,
    oblique_grid,
    positions_mm,
    ramp_dose,
    reoriented,
    shift,
)

import doseconfidence as dc
from doseconfidence.dvh import Constraint, Status
from doseconfidence.errors import Cancelled, InputError
from doseconfidence.io.images import as_image
from doseconfidence.space import IDENTITY, CertaintyMap, DisplacementField, Dose, Grid, Structure, Volume
from doseconfidence.uncertainty import PropagationSettings, propagate
from doseconfidence.uncertainty.kernels import KERNELS
from doseconfidence.uncertainty.model import Course, ErrorModel
from doseconfidence.uncertainty.points import PointProperties
from doseconfidence.uncertainty.realisations import realised_doses

GRID = oblique_grid()
INNER = centred_grid((7, 8, 9), np.array([2.3, 1.9, 3.1]), (-30, 12, 50))
WIDER = centred_grid((14, 15, 16), np.array([6.1, 5.3, 7.7]), (3, 9, -14))
SHIFT_MM = np.array([2.5, -1.5, 3.25])

directions = (
    st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda v: np.linalg.norm(v) > 0.1).map(lambda v: v / np.linalg.norm(v))
)
shifts_mm = st.tuples(*[st.floats(-15, 15)] * 3)
radii_mm = st.floats(0.1, 20)
kernels = st.sampled_from(list(KERNELS))


@given(directions, st.floats(1, 10))
def test_the_closed_forms_hold_on_an_oblique_grid_through_a_shift(direction, radius_mm):
    slope = 0.5 * direction
    swing_gy = 0.5 * radius_mm
    settings = PropagationSettings(thresholds_gy=(47, 50, 52))
    result = propagate(ramp_dose(GRID, slope), INNER, CertaintyMap(radius_mm), shift(SHIFT_MM), settings=settings)
    nominal_gy = 50 + (positions_mm(INNER) + SHIFT_MM) @ slope
    np.testing.assert_allclose(result.nominal.gy, nominal_gy, atol=3e-3)
    np.testing.assert_allclose(result.mean.gy, nominal_gy, atol=0.002 * swing_gy)
    np.testing.assert_allclose(result.std.values, swing_gy / np.sqrt(5), atol=0.002 * swing_gy)
    np.testing.assert_allclose(result.lower.gy, nominal_gy - CAP_5_PERCENT * swing_gy, atol=0.002 * swing_gy)
    np.testing.assert_allclose(result.upper.gy, nominal_gy + CAP_5_PERCENT * swing_gy, atol=0.002 * swing_gy)
    for threshold_gy, probability in result.probabilities.items():
        np.testing.assert_allclose(probability.values, cap((threshold_gy - nominal_gy) / swing_gy), atol=0.005)


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_agrees_with_numerical_integration(kernel):
    def integral(function, start=0):
        return integrate.quad(lambda s: function(s) * DENSITIES[kernel](s) * s * s, start, 1)[0]

    settings = PropagationSettings(kernel=kernel, thresholds_gy=(51,))
    result = propagate(ramp_dose(GRID, (0.3, 0, 0.4)), Grid.of((1, 1, 1)), CertaintyMap(8), settings=settings)
    mass = integral(lambda s: 1)
    assert result.std.values.item() == pytest.approx(4 * np.sqrt(integral(lambda s: s * s / 3) / mass), rel=0.01)
    above = integral(lambda s: (1 - 0.25 / s) / 2, 0.25) / mass
    assert result.probabilities[51].values.item() == pytest.approx(above, abs=0.005)


def test_a_curved_dose_agrees_with_brute_force():
    dose, generator = blob_dose(GRID), np.random.default_rng(0)
    cube = generator.uniform(-8, 8, (100_000, 3))
    offsets_mm, reference = cube[np.linalg.norm(cube, axis=1) <= 8], centred_grid((3, 3, 3), 11)
    result = propagate(dose, reference, CertaintyMap(8), settings=PropagationSettings(thresholds_gy=(25,)))
    for voxel in np.ndindex(reference.shape):
        indices = GRID.to_index(positions_mm(reference)[voxel] + offsets_mm)
        gy = ndimage.map_coordinates(dose.gy, indices.T[::-1], order=1)
        assert (result.mean.gy[voxel], result.std.values[voxel]) == pytest.approx((gy.mean(), gy.std()), abs=0.15)
        assert (result.lower.gy[voxel], result.upper.gy[voxel]) == pytest.approx(np.quantile(gy, [0.05, 0.95]), abs=0.9)
        assert result.probabilities[25].values[voxel] == pytest.approx((gy >= 25).mean(), abs=0.025)


def test_any_quantile_of_a_ramp_has_its_closed_form():
    settings = PropagationSettings(quantiles=(0.25, 0.5, 0.975))
    result = propagate(ramp_dose(GRID), INNER, CertaintyMap(5), settings=settings)
    for proportion, dose in result.quantiles.items():
        np.testing.assert_allclose(cap((dose.gy - result.nominal.gy) / 1.5), 1 - proportion, atol=0.002)


@given(directions, kernels)
def test_the_extremes_of_a_ramp_lie_on_the_ball_whatever_the_kernel(direction, kernel):
    settings = PropagationSettings(kernel=kernel, extremes=True)
    result = propagate(ramp_dose(GRID, direction / 2), INNER, CertaintyMap(6), settings=settings)
    for dose, sign in zip(result.extremes, (-1, 1), strict=True):
        np.testing.assert_allclose(dose.gy, result.nominal.gy + sign * 3, atol=0.005)


def test_extremes_find_what_samples_miss_in_a_rough_dose():
    generator, reference = np.random.default_rng(0), centred_grid((4, 4, 4), 7.3)
    dose = Dose(generator.uniform(20, 40, GRID.shape), GRID)
    found = propagate(dose, reference, CertaintyMap(4), settings=PropagationSettings(extremes=True))
    cube = generator.uniform(-5, 5, (300_000, 3))
    offsets_mm, errors_gy = cube / np.maximum(np.linalg.norm(cube, axis=1, keepdims=True) / 4, 1), []
    for voxel in np.ndindex(reference.shape):
        gy = ndimage.map_coordinates(
            dose.gy, GRID.to_index(positions_mm(reference)[voxel] + offsets_mm).T[::-1], order=1
        )
        errors_gy += [gy.min() - found.extremes[0].gy[voxel], found.extremes[1].gy[voxel] - gy.max()]
    assert -0.1 < min(errors_gy) < max(errors_gy) < 1.5  # even the dense sample falls short of a peak
    assert (found.extremes[1].gy - found.upper.gy).min() > 1


def test_a_rigid_error_gives_the_envelope_as_the_calibrated_band_and_a_local_one_less():
    organ = ball("a", centred_grid((50, 50, 50), 0.8), radius_mm=18)  # too large to be drawn whole
    dose = ramp_dose(GRID, 0.3 * GRID.direction[:, 0])
    rigid, local = (
        propagate(dose, INNER, CertaintyMap(5), IDENTITY, [organ], (), settings).dvhs[0]
        for settings in (PropagationSettings(correlation_length_mm=mm, extremes=True) for mm in (1e5, 5))
    )
    heights = (rigid.levels_gy - 50) / (0.3 * 18)
    np.testing.assert_allclose(rigid.calibrated, rigid.envelope, atol=1.5)
    np.testing.assert_allclose(rigid.extremes, [100 * cap(heights + sign * 5 / 18) for sign in (1, -1)], atol=0.5)
    assert np.ptp(local.calibrated, axis=0).max() < 0.5 * np.ptp(local.envelope, axis=0).max()
    steps = np.linspace(-1, 1, 201)
    expected = 100 * np.average(cap(heights[:, None] - steps * 5 / 18), 1, 1 - steps**2)
    for each in (rigid, local):
        np.testing.assert_allclose(each.expected_percent, expected, atol=0.5)


def test_a_radius_volume_on_its_own_grid_acts_voxel_by_voxel():
    radius = Volume(4 + 0.05 * positions_mm(WIDER)[..., 1], WIDER)
    result = propagate(ramp_dose(GRID), INNER, CertaintyMap(radius))
    np.testing.assert_allclose(
        result.std.values, 0.3 * (4 + 0.05 * positions_mm(INNER)[..., 1]) / np.sqrt(5), rtol=0.003
    )


def test_a_radius_that_holds_nine_tenths_is_widened_to_the_kernels():
    result = propagate(ramp_dose(GRID), INNER, CertaintyMap(5, 0.9), settings=PropagationSettings(kernel="uniform"))
    np.testing.assert_allclose(result.std.values, 0.3 * 5 / 0.9 ** (1 / 3) / np.sqrt(5), rtol=0.003)


def test_heavy_tailed_fields_have_the_kernels_spread_at_a_point():
    grid = Grid.of((1, 1, 1))
    point, limit = (
        dc.Structure("Point", np.ones(grid.shape, bool), grid),
        dc.Constraint.of("Point", "Mean[Gy]", "<", 60),
    )
    result = propagate(
        ramp_dose(centred_grid((30, 30, 30), 1)), grid, CertaintyMap(5, 0.9), structures=[point], constraints=[limit]
    )
    (found,), width_gy = result.constraints, (result.upper.gy - result.lower.gy).item()
    assert found.interval.upper - found.interval.lower == pytest.approx(width_gy, rel=0.15)


@given(shifts_mm, kernels)
def test_radius_zero_is_plain_resampling(by_mm, kernel):
    dose = blob_dose(GRID)
    result = propagate(
        dose, WIDER, CertaintyMap(0), shift(by_mm), settings=PropagationSettings(kernel=kernel, thresholds_gy=(20,))
    )
    expected = sitk.Resample(
        as_image(dose.gy, GRID), as_image(np.zeros(WIDER.shape), WIDER), sitk.TranslationTransform(3, by_mm)
    )
    np.testing.assert_allclose(result.nominal.gy, sitk.GetArrayFromImage(expected), atol=0.02)
    for each in (result.mean, result.lower, result.upper):
        np.testing.assert_array_equal(each.gy, result.nominal.gy)
    assert not result.std.values.any()
    np.testing.assert_array_equal(result.probabilities[20].values, result.nominal.gy >= 20)


@given(shifts_mm, radii_mm, kernels, st.floats(0.1, 0.9))
def test_bounds_are_ordered_and_nested(by_mm, radius_mm, kernel, confidence):
    dose, organs = blob_dose(GRID), [ball("a", WIDER, radius_mm=16)]
    narrow, wide = (
        propagate(
            dose,
            WIDER,
            CertaintyMap(radius_mm),
            shift(by_mm),
            organs,
            settings=PropagationSettings(kernel=kernel, confidence=each),
        )
        for each in (confidence, 0.99)
    )
    assert (np.diff([wide.lower.gy, narrow.lower.gy, narrow.upper.gy, wide.upper.gy], axis=0) >= 0).all()
    assert wide.upper.gy.max() <= dose.gy.max()
    assert all((lower <= upper).all() for lower, upper in narrow.dvhs[0].bands.values())


@given(shifts_mm, radii_mm, kernels, st.lists(st.floats(0.1, 70), min_size=2, max_size=6))
def test_probability_falls_with_the_threshold(by_mm, radius_mm, kernel, thresholds_gy):
    settings = PropagationSettings(kernel=kernel, thresholds_gy=thresholds_gy)
    found = propagate(blob_dose(GRID), WIDER, CertaintyMap(radius_mm), shift(by_mm), settings=settings).probabilities
    stack = [np.ones(WIDER.shape), *(found[gy].values for gy in sorted(thresholds_gy)), np.zeros(WIDER.shape)]
    assert (np.diff(stack, axis=0) <= 0).all()


@given(st.tuples(*[st.sampled_from(REORIENTATIONS)] * 5))
def test_reorienting_the_input_grids_changes_nothing(ways):
    field_grid, organ = centred_grid((9, 9, 9), 20), ball("a", oblique_grid((12, 13, 14)), radius_mm=9)

    def run(dose_way, reference_way, field_way, radius_way, organ_way):
        return propagate(
            Dose(*reoriented(blob_dose(GRID).gy, GRID, dose_way)),
            reoriented(np.zeros(WIDER.shape), WIDER, reference_way)[1],
            CertaintyMap(Volume(*reoriented(5 + 0.02 * positions_mm(field_grid)[..., 0], field_grid, radius_way))),
            DisplacementField(*reoriented(4 * np.sin(positions_mm(field_grid) / 30), field_grid, field_way)),
            [Structure("a", *reoriented(organ.mask, organ.grid, organ_way))],
            [Constraint.of("a", "D90%[Gy]", ">=", 35)],
            PropagationSettings(thresholds_gy=(20,)),
        )

    def volumes(result):
        doses = [each.gy for each in (result.nominal, result.mean, result.lower, result.upper)]
        return np.stack([*doses, result.std.values, result.probabilities[20].values, result.coverage.values], 3)

    plain, turned = run(*[REORIENTATIONS[0]] * 5), run(*ways)
    np.testing.assert_allclose(volumes(turned), reoriented(volumes(plain), WIDER, ways[1])[0], atol=0.005)
    assert vars(turned.constraints[0].interval) == pytest.approx(vars(plain.constraints[0].interval), abs=0.003)
    np.testing.assert_allclose(turned.dvhs[0].envelope, plain.dvhs[0].envelope, atol=0.3)


@pytest.mark.parametrize("by_coverage", [False, True])
def test_a_ball_that_leaves_the_dose_takes_its_statistics_from_the_covered_part(by_coverage):
    grid = Grid.of((20, 20, 30 if by_coverage else 20), 2, (-39, -19, -19))
    known = positions_mm(grid)[..., 0] < 0
    line = Grid.of((1, 1, 9), 1.5, (-6.1, 0, 0))
    result = propagate(Dose(40 * known, grid, known), line, CertaintyMap(5))
    x_mm = positions_mm(line)[..., 0]
    np.testing.assert_allclose(result.coverage.values, cap(x_mm / 5), atol=0.03)
    np.testing.assert_array_equal(result.nominal.coverage, x_mm < 0)
    for each in (result.mean, result.lower, result.upper):
        np.testing.assert_array_equal(each.gy, 40 * (result.coverage.values > 0))


def test_beyond_the_field_or_the_radius_volume_the_dose_is_unknown():
    small = centred_grid((3, 3, 3), 4)
    inside = (np.abs(positions_mm(INNER)) < 6).all(3)
    beyond_field = propagate(ramp_dose(GRID), INNER, CertaintyMap(2), DisplacementField(np.zeros((3, 3, 3, 3)), small))
    beyond_radius = propagate(ramp_dose(GRID), INNER, CertaintyMap(Volume(np.ones(small.shape), small)))
    np.testing.assert_array_equal(beyond_field.nominal.coverage, inside)
    np.testing.assert_array_equal(beyond_field.coverage.values, inside)
    np.testing.assert_array_equal(beyond_radius.coverage.values, inside)
    assert beyond_radius.nominal.coverage is None


def test_error_fields_have_the_kernels_distribution_and_the_stated_correlation():
    dose = ramp_dose(centred_grid((40, 40, 40), 8), (0.1, 0.2, -0.2), 100)
    grid, settings = centred_grid((12, 12, 12), 10, (10, 20, 30)), PropagationSettings(correlation_length_mm=20)
    model = ErrorModel.of(Course(dose, CertaintyMap(10)), grid, [], settings)
    places = PointProperties.of([], settings).at(grid.points_mm())
    drawn = [each.copy() for each in realised_doses(model, settings, places)]
    heights = (np.concatenate(drawn) - dose.at(grid.points_mm())[0]).reshape(-1, *grid.shape) / 3
    for h in (-0.8, -0.3, 0.1, 0.6):
        assert (heights >= h).mean() == pytest.approx(cap(h), abs=0.006)
    for steps in (1, 2, 4):
        correlation = 5 * (heights[..., steps:] * heights[..., :-steps]).mean()
        assert correlation == pytest.approx(np.exp(-((steps / 2) ** 2) / 2), abs=0.06)


def test_a_rigid_error_gives_a_mean_dose_the_interval_of_one_voxel():
    constraints = [Constraint.of("a", "Mean[Gy]", "<=", 50 + 1.5 * 0.4), Constraint.of("lost", "Max[Gy]", "<=", 1)]
    settings = PropagationSettings(correlation_length_mm=1e5)
    found, lost = propagate(
        ramp_dose(GRID), GRID, CertaintyMap(5), IDENTITY, [ball("A", GRID)], constraints, settings
    ).constraints
    assert found.nominal.measurement.value == pytest.approx(50)
    assert (found.interval.lower, found.interval.upper) == pytest.approx(
        50 + 1.5 * CAP_5_PERCENT * np.array([-1, 1]), abs=0.1
    )
    assert found.interval.p_violated == pytest.approx(cap(0.4), abs=0.05)
    assert (lost.status, lost.note) == (Status.NOT_EVALUATED, "no structure is named 'lost'")


def test_an_interval_does_not_shrink_when_the_grid_is_refined():
    def width_gy(grid):
        arguments = IDENTITY, [ball("a", grid, radius_mm=15)], [Constraint.of("a", "Mean[Gy]", "<=", 50)]
        interval = propagate(ramp_dose(GRID), grid, CertaintyMap(5), *arguments).constraints[0].interval
        return interval.upper - interval.lower

    assert width_gy(centred_grid((32, 32, 32), 1)) == pytest.approx(width_gy(centred_grid((11, 11, 11), 3)), rel=0.05)


def test_the_envelope_of_a_ramp_is_its_dvh_shifted():
    organ = ball("a", centred_grid((40, 40, 40), 0.8, (20, 5, 40)), radius_mm=14)
    (dvh,) = propagate(ramp_dose(GRID), INNER, CertaintyMap(5), IDENTITY, [organ]).dvhs
    for percent, sign in ((dvh.envelope[0], -1), (dvh.nominal_percent, 0), (dvh.envelope[1], 1)):
        heights = (dvh.levels_gy - 50 - sign * 1.5 * CAP_5_PERCENT) / (0.3 * 14)
        np.testing.assert_allclose(percent, 100 * cap(heights), atol=0.5)


def test_a_constraint_is_not_met_where_the_error_may_reach_unknown_dose():
    grid = centred_grid((10, 10, 10))
    organs, limits = [ball("a", grid, (0, 0, 6), 4)], [Constraint.of("a", "Max[Gy]", "<=", gy) for gy in (60, 20)]
    loose, tight = propagate(
        Dose(np.full(grid.shape, 30), grid), grid, CertaintyMap(5), IDENTITY, organs, limits
    ).constraints
    assert (loose.status, loose.interval.p_violated, loose.covered_part.p_violated) == (Status.NOT_EVALUATED, None, 0)
    assert "may lie in unknown dose" in loose.note
    assert (tight.status, tight.interval.p_violated) == (Status.VIOLATED, 1)


@pytest.mark.parametrize(
    "chosen", [{"kernel": "box"}, {"confidence": 90}, {"thresholds_gy": (np.nan,)}, {"correlation_length_mm": 0}]
)
def test_bad_settings_are_refused(chosen):
    with pytest.raises(InputError):
        PropagationSettings(**chosen)


def test_the_progress_callback_cancels():
    def cancel(completion, stage):
        raise Cancelled

    with pytest.raises(Cancelled):
        propagate(blob_dose(GRID), GRID, CertaintyMap(3), progress=cancel)

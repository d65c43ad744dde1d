"""Certainty maps, and the in/out rule."""

import numpy as np
import pytest
from support import ball, cap, centred_grid, oblique_grid, positions_mm, ramp_dose, shift

from doseconfidence.dvh import Constraint
from doseconfidence.errors import InputError
from doseconfidence.settings import CertaintySettings
from doseconfidence.space import IDENTITY, CertaintyMap, Grid, LandmarkPairs, Structure, Volume
from doseconfidence.uncertainty import PropagationSettings, certainty_map, on_grid, propagate

GRID = centred_grid((60, 60, 100), 1)
DOSE = ramp_dose(centred_grid((20, 20, 20), 3), (1, 0, 0))


def along_x(*xs_mm):
    return np.outer(xs_mm, (1, 0, 0)).astype(float)


def slab(name, low_mm, high_mm):
    x_mm = positions_mm(GRID)[..., 0]
    return Structure(name, (low_mm < x_mm) & (x_mm < high_mm), GRID)


def test_structures_have_their_own_radii_and_the_larger_wins_where_they_overlap():
    structures = [slab("Bone", -20, 5), slab("Gut", 0, 10)]
    for radii_mm in ({"bone": 1, "Gut": 8}, {"Gut": 8, "bone": 1}):
        found = certainty_map(
            GRID, CertaintyMap(3), IDENTITY, structures, PropagationSettings(structure_radii_mm=radii_mm)
        )
        assert found.at(along_x(-30, -10, 2, 7, 15)).tolist() == [3, 1, 8, 8, 3]


def test_a_margin_beside_an_estimated_radius_keeps_its_rms_error():
    dose, small = ramp_dose(GRID), CertaintyMap(1, containment=0.9)
    result = propagate(dose, centred_grid((3, 3, 3), 2), [CertaintyMap(5), small])
    assert result.settings.kernel == "heavy-tailed"
    np.testing.assert_allclose(result.std.values, 0.3 * 5 / np.sqrt(5), rtol=0.02)


def test_the_largest_of_several_is_taken_after_each_is_widened_and_is_unknown_where_one_is():
    rising = CertaintyMap(Volume(5 + positions_mm(GRID)[..., 0] / 10, GRID), containment=0.729)
    found = certainty_map(GRID, [CertaintyMap(4), rising], settings=CertaintySettings(kernel="uniform"))
    np.testing.assert_allclose(found.at(along_x(-30, 40, 60)), [4, 9 / 0.9, np.nan], rtol=1e-4)
    assert found.containment == 1
    saved = on_grid(found, centred_grid((3, 3, 20), 8))
    np.testing.assert_allclose(saved.at(along_x(-28, 48, 60)), [4, np.nan, np.nan])


def test_boundary_mismatch_equals_the_gap_at_each_boundary_and_grows_away_from_it():
    settings = PropagationSettings(boundary_mismatch=True, max_radius_mm=12)
    moving = [slab("a", -40 + 3, -14 + 3), slab("unpaired", 30, 40)]
    found = certainty_map(GRID, (), shift((3, 0, 0)), [slab("A", -40, -20)], settings, moving)
    # One end matches, and the other lies 6 mm off.
    assert found.at(along_x(-40, -20, -14)) == pytest.approx([2, 6, 6], abs=0.1)
    away_mm = found.at(along_x(*range(-14, 50)))
    assert 0 <= np.diff(away_mm).min() <= np.diff(away_mm).max() < 0.4
    assert away_mm[-1] == pytest.approx(12, abs=0.01)
    assert found.volume.values.min() >= 2
    assert np.abs(np.diff(found.volume.values, axis=2)).max() < 0.8


def test_the_mismatch_of_two_balls_is_the_difference_of_their_radii_even_past_the_maximum():
    settings, grid = PropagationSettings(boundary_mismatch=True, max_radius_mm=3), oblique_grid((50, 50, 50), (1, 1, 1))
    found = certainty_map(
        grid, (), IDENTITY, [ball("a", grid, radius_mm=12)], settings, [ball("a", grid, radius_mm=18)]
    )
    np.testing.assert_allclose(found.at(12 * np.vstack([np.eye(3), -np.eye(3)])), 6, atol=0.7)


def test_a_map_is_rescaled_to_hold_its_proportion_of_landmarks():
    generator, given = np.random.default_rng(0), CertaintyMap(Volume(5 + positions_mm(GRID)[..., 0] / 20, GRID))
    fixed_mm = generator.uniform(-25, 25, (39, 3))
    pairs = LandmarkPairs(tuple(map(str, range(39))), fixed_mm, fixed_mm + generator.normal(0, 1, (39, 3)))
    found = certainty_map(GRID, given, landmarks=pairs, settings=PropagationSettings(landmark_share=0.8))
    assert (pairs.tre_mm(IDENTITY) <= found.at(fixed_mm) + 1e-5).sum() == 32  # 0.8 of 39 + 1
    assert found.containment == 0.8
    assert np.ptp(found.at(fixed_mm) / given.at(fixed_mm)) < 1e-6
    with pytest.raises(InputError, match="at least 9 landmarks"):
        certainty_map(GRID, given, landmarks=LandmarkPairs(pairs.labels[:8], fixed_mm[:8], pairs.moving_mm[:8]))


@pytest.mark.parametrize(
    ("given", "chosen", "cause"),
    [
        ((), {}, "a radius is needed"),
        ((), {"boundary_mismatch": True}, "share a name"),
        (CertaintyMap(3), {"structure_radii_mm": {"b": 3}}, "no structure is named 'b'"),
        (CertaintyMap(3), {"structure_radii_mm": (("a", 3), ("a", 4))}, "more than one radius"),
        (CertaintyMap(3), {"confined": "a"}, "needs a among the moving structures"),
    ],
)
def test_a_map_or_rule_that_cannot_be_made_is_refused(given, chosen, cause):
    with pytest.raises(InputError, match=cause):
        propagate(DOSE, GRID, given, IDENTITY, [slab("a", 0, 9)], (), PropagationSettings(**chosen))


def confined(reference, structures, moving, constraints=(), transform=IDENTITY, **chosen):
    settings = PropagationSettings(confined=[each.name for each in structures], **chosen)
    inputs = DOSE, reference, CertaintyMap(6), transform, structures, constraints, settings
    return propagate(*inputs, moving_structures=moving)


def test_the_in_out_rule_renormalises_each_side_of_a_boundary():
    line, x_mm = Grid.of((1, 1, 8), 1, (-3.5, 0, 0)), np.arange(-3.5, 4)
    result = confined(
        line, [slab("a", -20, 0)], [slab("a", -20, 3)], (), shift((3, 0, 0)), thresholds_gy=(51, 55), extremes=True
    )
    # In units of the radius, the boundary and each threshold lie this far from a ball's centre.
    edge, inside = -x_mm / 6, x_mm < 0
    np.testing.assert_allclose(
        result.probabilities[51].values[0, 0],
        np.where(inside, (cap(edge - 2 / 6) - cap(edge)) / (1 - cap(edge)), 1),
        atol=0.035,
    )
    np.testing.assert_allclose(
        result.probabilities[55].values[0, 0], np.where(inside, 0, cap(edge + 2 / 6) / cap(edge)), atol=0.035
    )
    np.testing.assert_allclose(result.extremes[1].gy[0, 0], np.where(inside, 53, 59 + x_mm), atol=0.03)
    np.testing.assert_allclose(result.extremes[0].gy[0, 0], np.where(inside, 47 + x_mm, 53), atol=0.03)
    assert not result.waived.values.any()


def test_error_fields_keep_the_rule_and_its_distribution():
    point = Grid.of((1, 1, 1), 1, (-0.5, 0.5, 0.5))
    organ, probe = slab("a", -20, 0), Structure("probe", np.ones((1, 1, 1), bool), point)
    limits = [Constraint.of("probe", "Mean[Gy]", "<", gy) for gy in (48, 50.01)]
    settings = PropagationSettings(confined="a")
    result = propagate(
        DOSE, point, CertaintyMap(6), IDENTITY, [organ, probe], limits, settings, moving_structures=[organ]
    )
    above = (cap(-1.5 / 6) - cap(0.5 / 6)) / (1 - cap(0.5 / 6))
    assert [each.interval.p_violated for each in result.constraints] == [pytest.approx(above, abs=0.05), 0]


def test_overlapping_structures_all_hold_and_the_rule_is_waived_where_nothing_is_admissible():
    line, both = Grid.of((1, 1, 3), 3, (-2.5, 0, 0)), [slab("a", -9, 3), slab("b", 0, 9)]
    least, most = (each.gy[0, 0] for each in confined(line, both, both, extremes=True).extremes)
    np.testing.assert_allclose([least, most], [(41.5, 50, 53), (50, 53, 59)], atol=0.03)

    thin = Structure("a", np.ones((1, 1, 3), bool), line)
    lost = confined(line, [thin], [slab("a", 9, 20)])
    assert (lost.waived.values.ravel().tolist(), lost.dvhs[0].waived_proportion) == ([1, 1, 0], pytest.approx(2 / 3))
    np.testing.assert_allclose(lost.std.values[0, 0, :2], 6 / np.sqrt(5), rtol=0.01)
    assert lost.lower.gy[0, 0, 2] >= 59

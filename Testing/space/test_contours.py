"""Contoured shapes against their closed forms."""

from dataclasses import fields, is_dataclass

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import slicer_host  # noqa: F401  (it provides the parts of Slicer that the scene imports)
import vtk
from scipy.spatial.transform import Rotation
from support import (
    centred_grid,
    circle_mm,
    dice,
    itk_transforms,
    oblique_grid,
    positions_mm,
    ramp_dose,
    rectangle_mm,
    sphere_contours,
)

from doseconfidence import io
from doseconfidence.dvh import Constraint, Dvh, Metric
from doseconfidence.errors import InputError
from doseconfidence.host.scene.segments import placed_structures
from doseconfidence.impact import Verdict, assess_edits
from doseconfidence.space import CertaintyMap, Dose, Grid, Structure
from doseconfidence.space.stacking import Drawing, stacked
from doseconfidence.uncertainty import propagate

GRID = centred_grid((41, 41, 41), 2.5)


def solid(polygons_mm, *others, name="a"):
    return stacked([Drawing(name, polygons_mm), *(Drawing("other", each) for each in others)])[0]


def value(text, dose, structure):
    return Metric.parse(text).measure(Dvh.of(dose, structure)).value


def tube(heights_mm, radius_mm=10):
    return [circle_mm(radius_mm, z) for z in heights_mm]


def test_a_paraboloid_on_uneven_slices_is_exact_between_them_and_capped_by_half_a_slice():
    bowl = solid([circle_mm(np.sqrt(5 * z), z) for z in (0, 2, 4, 7, 10, 15, 20)])
    assert 1000 * bowl.volume_cc == pytest.approx(np.pi * 100 * (20 / 2 + 2.5), rel=2e-4)
    for z in (1, 3, 5.5, 12, 18.5):
        points_mm = np.array([[np.sqrt(5 * z) - 0.05, 0, z], [0, np.sqrt(5 * z) + 0.05, z]])
        assert bowl.contains(points_mm).tolist() == [True, False]
    assert bowl.contains(np.array([[9.9, 0, 22.49], [0, 0, 22.51]])).tolist() == [True, False]


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1), (0.48, -0.6, 0.64)])
def test_a_sphere_follows_the_spherical_cap(direction):
    sphere, dose = solid(sphere_contours(16, 2)), ramp_dose(GRID, np.array(direction) / 4)
    for h in (-0.9, -0.4, 0.1, 0.8):
        assert value(f"V{50 + 4 * h}Gy[%]", dose, sphere) == pytest.approx(25 * (1 - h) ** 2 * (2 + h), abs=0.1)
    assert [value(text, dose, sphere) for text in ("Min[Gy]", "Max[Gy]")] == pytest.approx([46, 54], abs=0.02)


def test_small_spheres_cut_anywhere_have_an_unbiased_volume_and_ordered_doses():
    dose = ramp_dose(GRID, (0.3, 0.2, -0.4))
    spheres = [solid(sphere_contours(4.5, 2, shift_mm)) for shift_mm in np.arange(0.05, 2, 0.1)]
    assert np.mean([1000 * each.volume_cc for each in spheres]) == pytest.approx(4 / 3 * np.pi * 4.5**3, rel=0.003)
    texts = ("Max[Gy]", "D0.01cc[Gy]", "D0.03cc[Gy]", "D50%[Gy]", "D99%[Gy]", "Min[Gy]")
    assert (np.diff([value(text, dose, spheres[0]) for text in texts]) < 0).all()


def test_a_slanted_tube_keeps_its_cross_section_and_its_course():
    slanted = solid([circle_mm(4, z, (z, 0)) for z in range(0, 31, 3)])
    points_mm = slanted.points_mm()
    assert 1000 * slanted.volume_cc == pytest.approx(np.pi * 16 * 33, rel=2e-4)
    for z in (10, 13.5, 17):
        layer = points_mm[np.abs(points_mm[:, 2] - z) < 0.25]
        assert len(layer) / len(points_mm) == pytest.approx(0.5 / 33, rel=0.03)
        assert layer[:, 0].mean() == pytest.approx(z, abs=0.12)


def test_contours_that_do_not_overlap_lose_no_volume():
    hopping = solid([circle_mm(2, z, (3 * z, 0)) for z in (0, 2, 4)])
    assert 1000 * hopping.volume_cc == pytest.approx(np.pi * 4 * 6, rel=2e-4)
    assert np.histogram(hopping.points_mm()[:, 2], 6, (-1, 5))[0] == pytest.approx([64_000 / 6] * 6, rel=0.02)


def test_holes_stay_empty_and_islands_in_them_count_whichever_way_they_are_wound():
    polygons = [*tube((0, 2), 12), *tube((0, 2), 8), *(each[::-1] for each in tube((0, 2), 3)), circle_mm(12, 0)]
    ring = solid(polygons)
    assert 1000 * ring.volume_cc == pytest.approx(np.pi * (144 - 64 + 9) * 4, rel=2e-4)
    radii_mm = np.hypot(*ring.points_mm()[:, :2].T)
    assert not ((radii_mm > 3.001) & (radii_mm < 7.99)).any()


@pytest.mark.parametrize("jitter_mm", [0.1, 0.3])
def test_a_hole_whose_height_was_rounded_differently_is_still_a_hole(jitter_mm):
    heights_mm = np.arange(0, 10, 2)
    ring = solid([*tube(heights_mm, 12), *tube(heights_mm + jitter_mm, 8)], tube(range(-10, 20, 2), 30))
    assert 1000 * ring.volume_cc == pytest.approx(np.pi * (144 - 64) * 10, rel=2e-4)


def test_a_polygon_stored_again_from_another_corner_counts_once():
    polygons = tube((0, 2))
    twice = solid([*polygons, *(np.roll(each, 5, 0)[::-1] for each in polygons)])
    assert 1000 * twice.volume_cc == pytest.approx(np.pi * 100 * 4, rel=2e-4)


def test_one_structure_that_makes_no_solid_has_no_metrics_and_spares_the_others():
    crossed = [circle_mm(5, 0), circle_mm(5, 0)[:, [0, 2, 1]]]
    odd, cord = stacked([Drawing("odd", crossed), Drawing("cord", tube((0, 2)))])
    found = Metric.parse("Volume[cc]").measure(Dvh.of(ramp_dose(GRID), odd))
    assert (found.value, found.reason) == (None, "its contours do not lie on parallel planes")
    assert 1000 * cord.volume_cc == pytest.approx(np.pi * 100 * 4, rel=2e-4)


def test_an_edit_exported_without_the_rest_of_its_set_keeps_the_originals_slices():
    clips, limit = solid(tube((0, 8)), tube(range(-10, 20, 2), 30)), Constraint.of("a", "Volume[cc]", "<", 2)
    assert not assess_edits(ramp_dose(GRID), [clips], [solid(tube((0, 8)))], [limit]).edits
    (change,) = assess_edits(ramp_dose(GRID), [clips], [solid(tube((0, 8), 11))], [limit]).changes
    assert 1000 * change.after.measurement.value == pytest.approx(np.pi * 121 * 4, rel=2e-4)


def test_without_caps_a_structure_ends_on_its_contours_but_a_lone_one_keeps_its_slice():
    parts = solid(tube((0, 2, 4, 12)))
    assert [1000 * each.volume_cc / (np.pi * 100) for each in (parts, parts.uncapped())] == pytest.approx([8, 6], 2e-4)
    assert (parts.mask.is_capped, parts.uncapped().mask.is_capped) == (True, False)


def test_a_keyhole_contour_is_a_hole():
    outer, inner = rectangle_mm(10, 10, 0), rectangle_mm(4, 4, 0)[::-1]
    keyhole = np.vstack([outer, outer[:1], inner[-1:], inner])
    assert 1000 * solid([keyhole, keyhole + np.array([0, 0, 2])]).volume_cc == pytest.approx((400 - 64) * 4)


@pytest.mark.parametrize(
    ("heights_mm", "others_mm", "length_mm"),
    [
        ((0, 2, 4, 10, 12), (), 10),  # two parts
        ((0, 2, 4, 8, 12), (), 15),  # the slices widen
        ((0, 4, 8), (np.arange(-10, 20, 2),), 12),  # drawn on every other slice
        ((0, 8), (np.arange(-10, 20, 2),), 4),  # two clips
        ((0, 3), (np.arange(-30, 30), np.arange(-9, 12, 3), (0, 3, 6)), 6),  # beside a couch on planes of its own
        ((3,), (np.arange(-30, 30), np.arange(-9, 12, 3), (0, 3, 6)), 3),
        ((0, 2, 6, 8), (np.arange(-10, 20, 2), (0, 2, 6, 8)), 8),  # two structures skip the same slice
        (np.arange(0, 2, 0.2), (), 2),
        ((0, 2, 4, 8, 10), ((2, 4, 8),), 12),  # the image lacks a slice
        ((0, 3, 6, 9), (np.arange(2, 7, 0.5),), 12),  # beside a finer structure
        (np.arange(2, 7, 0.5), ((0, 3, 6, 9),), 5),
        ((6,), ((0, 3, 6, 9),), 3),
        ((0, 40), ((-3, 0, 3),), 6),
    ],
)
def test_only_neighbouring_slices_are_joined(heights_mm, others_mm, length_mm):
    found = solid(tube(heights_mm), *map(tube, others_mm))
    assert 1000 * found.volume_cc == pytest.approx(np.pi * 100 * length_mm, rel=2e-4)


@pytest.mark.parametrize(
    ("polygons_mm", "cause"),
    [
        (tube([0]), "how thick"),
        ([circle_mm(5, 0), circle_mm(5, 0)[:, [0, 2, 1]]], "parallel planes"),
        ([circle_mm(5, 0), circle_mm(5, np.nan)], "not finite"),
        (tube([0, 1e6]), "span more than"),
    ],
)
def test_contours_that_make_no_solid_are_refused(polygons_mm, cause):
    with pytest.raises(InputError, match=f"^a: .*{cause}"):
        solid(polygons_mm)


@pytest.mark.parametrize("degrees", [(90, 0, 0), (0, 90, 0), (180, 0, 0), (21, -33, 48)])
def test_contours_on_any_planes_are_the_axial_ones_turned(degrees):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), (3, -4, 5)])
    cone = [circle_mm(3 + z / 2, z) for z in range(0, 20, 3)]
    drawn = solid([(each @ matrix[:3, :3].T + matrix[:3, 3]).round(2) for each in cone])
    moved = solid(cone).moved(matrix)
    dose = ramp_dose(GRID, (0.3, -0.2, 0.4))
    for text in ("Volume[cc]", "D95%[Gy]", "Max[Gy]"):
        assert value(text, dose, drawn) == pytest.approx(value(text, dose, moved), rel=1e-3)


def test_the_maximum_of_a_large_structure_is_a_narrow_peaks_own():
    grid = centred_grid((121, 121, 121), 2.5)
    gy = ramp_dose(grid, (0.05, 0, 0), 15).gy
    gy[31, 70, 44] = 30
    assert value("Max[Gy]", Dose(gy, grid), solid(tube(range(-140, 141, 5), 140))) == 30


@pytest.mark.parametrize("centre_mm", [(31, -47, 22), (-80.4, 3.3, -101)])
@pytest.mark.slow
def test_a_hot_spot_in_a_whole_body_is_resolved_in_the_dvh_and_under_uncertainty(centre_mm):
    grid = centred_grid((150, 150, 150), 2)
    grid = grid.moved(np.eye(4) + np.pad(np.reshape(centre_mm, (3, 1)) % 2 - 1, ((0, 1), (3, 0))))
    dose = Dose((30 - np.linalg.norm(positions_mm(grid) - centre_mm, axis=3) / 2).clip(min=0), grid)
    body, fine = solid(tube(range(-135, 136, 5), 135)), Grid.of((120,) * 3, 0.25, np.subtract(centre_mm, 14.875))
    dense = Structure("", np.ones(fine.shape, bool), fine)
    for text, proportion in {"D0.03cc[Gy]": 0.002, "D2cc[Gy]": 0.002, "V27Gy[cc]": 0.02, "V24Gy[cc]": 0.01}.items():
        assert value(text, dose, body) == pytest.approx(value(text, dose, dense), rel=proportion)
    assert value("V15Gy[cc]", dose, body) == pytest.approx(4 / 3 * np.pi * 27, rel=0.01)
    limit = Constraint.of("a", "Max[Gy]", "<=", 29.6)
    (found,) = propagate(
        dose, fine.window(0, (2, 2, 2)), CertaintyMap(2), structures=[body], constraints=[limit]
    ).constraints
    assert 29.4 < found.interval.lower < found.interval.upper <= 30


def test_the_proportion_of_contours_outside_the_dose_is_stated():
    dose = Dose(np.full((4, 30, 30), 7.0), Grid.of((4, 30, 30), 2, (-29, -29, 0)))
    found = Metric.parse("Mean[Gy]").measure(Dvh.of(dose, solid(tube(range(0, 10, 2)))))
    assert (found.value, found.covered_value, found.uncovered_proportion) == (None, 7, pytest.approx(0.2, abs=1e-3))


def test_caps_that_end_with_the_dose_but_for_rounding_are_covered():
    dose = Dose(np.full((4, 30, 30), 7.0), Grid.of((4, 30, 30), 2, (-29, -29, 0.004)))
    assert value("Mean[Gy]", dose, solid(tube(range(0, 8, 2)))) == 7


def rebuilt(value):
    return (
        type(value)(*(rebuilt(getattr(value, each.name)) for each in fields(value))) if is_dataclass(value) else value
    )


def test_the_three_jobs_agree_on_contours_which_survive_being_rebuilt_from_their_fields():
    dose, sphere = ramp_dose(GRID, (0.5, 0, 0)), solid(sphere_contours(8, 2))
    limits = [Constraint.of("a", text, "<=", 54.5) for text in ("Max[Gy]", "D0.03cc[Gy]")]
    expected = [value(str(each.metric), dose, sphere) for each in limits]
    mapped = propagate(
        dose, centred_grid((9, 9, 9), 5), CertaintyMap(2), structures=[rebuilt(sphere)], constraints=limits
    )
    assert [each.nominal.measurement.value for each in mapped.constraints] == expected
    assert all(
        each.interval.lower < each.nominal.measurement.value < each.interval.upper for each in mapped.constraints
    )
    impact = assess_edits(dose, [sphere], [solid(sphere_contours(10, 2))], limits)
    assert [each.before.measurement.value for each in impact.changes] == expected
    assert impact.verdict is Verdict.WORSE


def test_a_second_export_is_no_edit_but_one_moved_point_is():
    polygons = sphere_contours(40, 2.5, 1)
    spurred = [each.copy() for each in polygons]
    spurred[9][0, 0] += 0.5
    assert solid(polygons).same_region_as(solid([np.roll(each, 7, 0).round(2) for each in polygons[::-1]]))
    assert not solid(polygons).same_region_as(solid(spurred))
    assert not solid(polygons).same_region_as(solid(polygons[1:]))


def slicer_rt_lens(app, polygons):
    """Moved by (5, 6, 7) mm."""
    points, lines = vtk.vtkPoints(), vtk.vtkCellArray()
    points.SetDataTypeToDouble()
    for polygon in polygons:
        corners = [points.InsertNextPoint(-x - 5, -y - 6, z + 7) for x, y, z in polygon]
        lines.InsertNextCell(len(corners) + 1, [*corners, corners[0]])
    contours, segment = vtk.vtkPolyData(), slicer.vtkSegment()
    contours.SetPoints(points)
    contours.SetLines(lines)
    segment.SetName("Lens")
    segment.AddRepresentation("Planar contour", contours)
    node = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.GetSegmentation().SetSourceRepresentationName("Planar contour")
    node.GetSegmentation().AddSegment(segment)
    return node, segment, contours


def test_slicer_rts_planar_contours_are_taken_as_they_are_and_left_alone(app):
    polygons = sphere_contours(8, 2, 0.3)
    node, segment, contours = slicer_rt_lens(app, polygons)
    parent, shift = app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkMatrix4x4()
    shift.SetElement(0, 3, 10)
    parent.SetMatrixTransformToParent(shift)
    node.SetAndObserveTransformNodeID(parent.GetID())
    before = [each.GetMTime() for each in (node, segment, contours)]

    (lens,) = placed_structures(node).in_world()
    assert lens.volume_cc == pytest.approx(solid(polygons).volume_cc, rel=1e-9)
    np.testing.assert_allclose(lens.points_mm().mean(0) - solid(polygons).points_mm().mean(0), (-5, 6, 7), atol=1e-3)
    assert [each.GetMTime() for each in (node, segment, contours)] == before
    assert segment.GetRepresentation("Binary labelmap") is None


def test_planar_contours_follow_a_non_linear_parent(app, tmp_path):
    polygons, transform = sphere_contours(8, 2, 0.3), itk_transforms()["spline"]
    node = slicer_rt_lens(app, polygons)[0]
    sitk.WriteTransform(transform, tmp_path / "parent.h5")
    node.SetAndObserveTransformNodeID(app.load_transform(tmp_path / "parent.h5").GetID())
    (lens,) = placed_structures(node).in_world()
    world_mm = np.random.default_rng(0).uniform(-12, 22, (20_000, 3))
    expected = solid(polygons).contains(np.array([transform.TransformPoint(each) for each in world_mm]) - (5, 6, 7))
    assert dice(lens.contains(world_mm), expected) > 0.97


def test_a_panel_takes_contours_with_its_end_caps_and_fractions(app, tmp_path):
    polygons, grid = sphere_contours(8, 2, 0.3)[2:-2], oblique_grid()
    io.write_dose(tmp_path / "dose.nrrd", Dose(np.full(grid.shape, 30), grid))
    (tmp_path / "limits.csv").write_text("structure,metric,relation,limit\nLens,Mean[EQD2Gy(3)],<,50\n")
    panel = app.open("DoseUncertainty")
    parameters = panel.logic.getParameterNode()
    parameters.dose = parameters.reference = app.load_volume(tmp_path / "dose.nrrd")
    parameters.structures = slicer_rt_lens(app, polygons)[0]
    parameters.constraints = panel.logic.load_constraints(tmp_path / "limits.csv")
    panel.ui.fractionsSpinBox.value, panel.ui.endCapsComboBox.currentIndex = 5, 1
    app.click(panel)
    result = panel.nodes.result
    assert result.constraints[0].nominal.measurement.value == pytest.approx(30 * (6 + 3) / (2 + 3))
    assert result.dvhs[0].structure.volume_cc == pytest.approx(solid(polygons).uncapped().volume_cc)
    assert result.dvhs[0].structure.volume_cc < 0.9 * solid(polygons).volume_cc

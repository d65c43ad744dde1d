"""The Logic classes on real MRML, with Slicer's own readers, resampler and transforms as the reference."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import slicer_host  # noqa: F401  (it provides the parts of Slicer that the scene imports)
import vtk
from pydicom import dcmread
from support import ball, blob_dose, centred_grid, dice, itk_transforms, oblique_grid, ramp_dose, shift
from synthetic_dicom import FRAME, OTHER_FRAME, write_deformable_reg, write_series

from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.errors import Cancelled, InputError
from doseconfidence.host.scene.nodes import ancestry, cells_of
from doseconfidence.host.scene.segments import placed_structures
from doseconfidence.host.scene.transforms import mapping_through
from doseconfidence.host.scene.volumes import placed_dose, placed_volume
from doseconfidence.space import Dose, DoseMetadata, Volume
from doseconfidence.space.dose_metadata import Derivation, Summation

GRID = oblique_grid()
LIMITS = [Constraint.of("Cord", "Mean[Gy]", "<=", 40), Constraint.of("Eye", "Max[Gy]", "<=", 70)]
RAS = np.array([-1, -1, 1])
voxels = slicer.util.arrayFromVolume


@pytest.fixture
def load(app, tmp_path):
    """Puts core objects and ITK transforms into the scene through files, so that Slicer places them."""

    def loaded(item):
        stem = tmp_path / f"item{len(list(tmp_path.iterdir()))}"
        if isinstance(item, sitk.Transform):
            sitk.WriteTransform(item, f"{stem}.h5")
            return app.load_transform(f"{stem}.h5")
        if isinstance(item, list):
            io.write_structures(f"{stem}.seg.nrrd", item, GRID)
            return app.load_segmentation(f"{stem}.seg.nrrd")
        (io.write_dose if isinstance(item, Dose) else io.write_volume)(f"{stem}.nrrd", item)
        return app.load_volume(f"{stem}.nrrd")

    return loaded


def organs():
    return [ball("Cord", GRID, (8, 0, 0)), ball("Eye", GRID, (0, 3, 0), 8), ball("Empty", GRID, radius_mm=0)]


def from_world_by_vtk(node, points_mm):
    transform = vtk.vtkGeneralTransform()
    node.GetTransformFromWorld(transform)
    return np.array([transform.TransformDoublePoint(point) for point in points_mm * RAS]) * RAS


def cells(table):
    return cells_of(table)[1:]


def dose_of(node):
    return placed_dose(node).in_world()


def structures_of(node):
    return placed_structures(node).in_world()


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("kind", itk_transforms())
def test_a_transform_node_maps_points_as_slicer_does(load, kind, inverted):
    node, points_mm = load(itk_transforms()[kind]), np.random.default_rng(0).uniform(-30, 30, (100, 3))
    parts = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, node.GetTransformFromParent())
    for part in parts:
        if part.IsA("vtkGridTransform"):
            part.SetInterpolationModeToLinear()
    if inverted:
        node.Inverse()
    node.SetAndObserveTransformNodeID(load(sitk.Euler3DTransform((0, 0, 0), 0.2, 0, 0.1, (5, 0, 0))).GetID())
    np.testing.assert_allclose(
        mapping_through(ancestry(node)).map_points(points_mm), from_world_by_vtk(node, points_mm), atol=0.03
    )


def test_a_thin_plate_spline_node_maps_points_as_slicer_does(app):
    generator, spline = np.random.default_rng(0), vtk.vtkThinPlateSplineTransform()
    landmarks_mm = generator.uniform(-40, 40, (8, 3))
    for setter, positions_mm in (
        (spline.SetSourceLandmarks, landmarks_mm),
        (spline.SetTargetLandmarks, landmarks_mm + generator.normal(0, 3, (8, 3))),
    ):
        points = vtk.vtkPoints()
        for position_mm in positions_mm:
            points.InsertNextPoint(position_mm)
        setter(points)
    spline.SetBasisToR()
    node = app.scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    np.testing.assert_allclose(
        mapping_through([node]).map_points(landmarks_mm), from_world_by_vtk(node, landmarks_mm), atol=0.01
    )


def test_overlapping_and_empty_segments_arrive_whole(load):
    for found, expected in zip(structures_of(load(organs())), organs(), strict=True):
        assert found.name == expected.name
        assert found.same_region_as(expected)


def test_a_segmentation_saved_by_slicer_is_read_from_its_file(load, tmp_path):
    node = load(organs())
    node.GetStorageNode().SetFileName(str(tmp_path / "saved.seg.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    for found, expected in zip(io.read_structures(tmp_path / "saved.seg.nrrd"), organs(), strict=True):
        assert found.same_region_as(expected)


def test_a_surface_is_sampled_finely_and_its_node_is_left_alone(app):
    sphere = vtk.vtkSphereSource(center=(5, 6, 7), radius=4, theta_resolution=90, phi_resolution=90)
    sphere.Update()
    node = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.GetSegmentation().SetSourceRepresentationName("Closed surface")
    node.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "Lens")
    (lens,) = structures_of(node)
    assert lens.volume_cc == pytest.approx(4 / 3 * np.pi * 0.4**3, rel=0.01)
    np.testing.assert_allclose(lens.points_mm().mean(0), (-5, -6, 7), atol=0.02)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


@pytest.mark.parametrize(("kind", "tolerance_gy"), [("affine", 0.01), ("spline", 0.1)])
def test_inputs_under_a_parent_are_read_as_after_hardening(load, kind, tolerance_gy):
    dose, segments, parent = load(ramp_dose(GRID, (0.3, -0.2, 0.1))), load(organs()), load(itk_transforms()[kind])
    for node in (dose, segments):
        node.SetAndObserveTransformNodeID(parent.GetID())
    inner = centred_grid((30, 30, 30), 1.0)
    under = (
        dose_of(dose).resampled(inner).gy,
        placed_volume(dose).in_world().resampled(inner).values,
        structures_of(segments)[0].mask_on(inner),
    )
    exact_mask = organs()[0].contains(from_world_by_vtk(parent, inner.points_mm())).reshape(inner.shape)
    dose.HardenTransform()
    np.testing.assert_allclose(under[0], dose_of(dose).resampled(inner).gy, atol=tolerance_gy)
    np.testing.assert_allclose(under[1], under[0], atol=1e-3)
    assert dice(under[2], exact_mask) > 0.95


@pytest.mark.parametrize("kind", ["euler", "spline"])
def test_a_transform_that_the_dose_is_already_under_applies_once(app, load, kind):
    logic, dose, transform = app.logic("DoseUncertainty"), load(blob_dose(GRID)), load(itk_transforms()[kind])
    reference = load(Volume(np.zeros((20, 20, 20), np.int16), centred_grid((20, 20, 20))))
    expected = voxels(logic.propagate(dose, reference, 3, transform).mean)
    assert np.abs(voxels(logic.propagate(dose, reference, 3).mean) - expected).max() > 3
    dose.SetAndObserveTransformNodeID(transform.GetID())
    for given in (transform, None):
        np.testing.assert_allclose(voxels(logic.propagate(dose, reference, 3, given).mean), expected, atol=0.1)


@pytest.mark.slow
def test_slicer_reproduces_the_warped_image_from_the_transform_node(app, load, a_coarse_case):
    turned = Volume(
        a_coarse_case.planning_ct.values,
        centred_grid(a_coarse_case.planning_ct.grid.shape, np.array([4, 4, 5]), (4, -3, 6)),
    )
    fixed = load(turned)
    moving = load(Volume(a_coarse_case.daily_ct.values.astype(np.float32), a_coarse_case.daily_ct.grid))
    nodes = app.logic("QueryPhiRegistration").register(fixed, moving, preset="fast")
    assert moving.GetParentTransformNode() is None

    moving.SetAndObserveTransformNodeID(nodes.transform.GetID())
    to_local, to_ras, to_index = vtk.vtkGeneralTransform(), vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    nodes.warped.GetIJKToRASMatrix(to_ras)
    moving.GetRASToIJKMatrix(to_index)
    moving.GetParentTransformNode().GetTransformFromWorld(to_local)
    chain = vtk.vtkGeneralTransform()
    for step in (to_index, to_local, to_ras):
        chain.Concatenate(step)
    reslice = vtk.vtkImageReslice(
        input_data=moving.GetImageData(), reslice_transform=chain, background_level=float(voxels(moving).min())
    )
    reslice.SetInterpolationModeToLinear()
    reslice.SetInformationInput(nodes.warped.GetImageData())
    reslice.Update()
    by_slicer = np.asarray(vtk.util.numpy_support.vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()))
    assert (np.abs(by_slicer - voxels(nodes.warped).ravel()) > 1).mean() < 1e-3  # those at the very edge of the view


@pytest.mark.slow
def test_a_reloaded_scene_gives_the_same_results(app, load, tmp_path, a_coarse_case):
    case = a_coarse_case
    io.write_structures(tmp_path / "s.seg.nrrd", case.structures, case.planning_ct.grid)
    io.write_structures(tmp_path / "e.seg.nrrd", [case.edited_rectum], case.planning_ct.grid)
    fixed, dose = load(case.planning_ct), load(case.dose)
    transform = app.logic("QueryPhiRegistration").register(fixed, load(case.daily_ct), preset="fast").transform
    inputs = dose, fixed, transform, *(app.load_segmentation(tmp_path / f"{name}.seg.nrrd") for name in "se")
    limits = [*case.constraints, Constraint.of("Absent", "Max[Gy]", "<=", 1)]

    def run(dose, fixed, transform, structures, edited):
        propagated = app.logic("DoseUncertainty").propagate(
            dose, fixed, 3, transform, structures, limits, thresholds_gy=[70]
        )
        return propagated, app.logic("ContourImpact").assess(propagated.nominal, structures, limits, edited)

    first, first_impact = run(*inputs)
    identifiers = [node.GetID() for node in (*inputs, first.mean, first.metrics)]
    saved_cells = cells(first.metrics)
    assert app.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    app.scene.Clear()
    assert app.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    *inputs, saved_mean, saved_metrics = map(app.scene.GetNodeByID, identifiers)
    second, second_impact = run(*inputs)

    for name in ("nominal", "mean", "lower", "upper"):
        np.testing.assert_allclose(voxels(getattr(second, name)), getattr(first.result, name).gy, atol=1e-3)
    np.testing.assert_array_equal(dose_of(saved_mean).coverage, first.result.mean.coverage)
    assert first.result.mean.coverage.min() == 0
    assert cells(saved_metrics) == saved_cells == cells(second.metrics)
    assert saved_cells[-1][:9] == ["Absent", "Max[Gy]", "", "", "", "", "<=", "1", "not evaluated"]
    assert second_impact.result.reason == first_impact.result.reason


def test_unknown_dose_stays_unknown_in_the_scene(app, load):
    known = ball("", GRID, radius_mm=12).mask_on(GRID)
    from_file = load(Dose(blob_dose(GRID).gy * known, GRID, known))
    nodes = app.logic("DoseUncertainty").propagate(from_file, from_file, 0, thresholds_gy=[50])
    np.testing.assert_array_equal(dose_of(nodes.mean).coverage, known)
    marked = [
        node.GetAttribute("DicomRtImport.DoseVolume") for node in (nodes.mean, nodes.std, nodes.probabilities[50])
    ]
    assert marked == ["1", None, None]
    for coverage in (nodes.coverage, nodes.nominal.GetNodeReference("DoseConfidence.Coverage")):
        app.scene.RemoveNode(coverage)
    with pytest.raises(InputError, match="no volume in the scene says where"):
        dose_of(nodes.mean)


def partly_known_dose():
    known = ball("", GRID, radius_mm=12).mask_on(GRID)
    return Dose(blob_dose(GRID).gy * known, GRID, known)


def test_a_loaded_doses_unknown_part_outlives_cloning_and_saving_the_scene(app, load, tmp_path):
    loaded = load(partly_known_dose())
    identifiers = loaded.GetID(), slicer.vtkSlicerVolumesLogic.CloneVolume(app.scene, loaded, "Clone").GetID()
    assert app.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    app.scene.Clear()
    assert app.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    for node in map(app.scene.GetNodeByID, identifiers):
        np.testing.assert_array_equal(dose_of(node).coverage, partly_known_dose().coverage)
    moved = (tmp_path / "item0_coverage.nrrd").rename(tmp_path / "elsewhere.nrrd")
    with pytest.raises(InputError, match=r"load its item0_coverage\.nrrd"):
        dose_of(node)
    app.load_volume(moved)
    assert dose_of(node).coverage is not None


def test_an_output_saved_on_its_own_still_names_its_coverage(app, load, tmp_path):
    (dose := load(partly_known_dose())).SetName("7: RTDOSE, boost")
    nodes = app.logic("DoseUncertainty").propagate(dose, dose, 2)

    def saved(node):
        node.AddDefaultStorageNode()
        as_slicer_names_it = node.GetName().replace(":", "").replace(",", "")
        node.GetStorageNode().SetFileName(str(tmp_path / f"{as_slicer_names_it}.nrrd"))
        assert node.GetStorageNode().WriteData(node)
        return node.GetStorageNode().GetFileName()

    with pytest.raises(InputError, match="part of it is unknown"):
        io.read_dose(saved(nodes.mean))
    saved(nodes.coverage)
    found = io.read_dose(saved(nodes.mean))
    assert found.grid.coincides_with(GRID)
    np.testing.assert_array_equal(found.coverage, nodes.result.mean.coverage)


def test_refilling_spares_what_a_clone_relies_on_and_undoes_itself_on_failure(app, load, monkeypatch):
    logic, dose = app.logic("DoseUncertainty"), load(partly_known_dose())
    first = logic.propagate(dose, dose, 2, update=True)
    count = app.scene.GetNumberOfNodes()
    with monkeypatch.context() as patch:
        patch.setattr("doseconfidence.host.results.propagation.PropagationNodes", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            logic.propagate(dose, dose, 6, thresholds_gy=[5], update=True)
    assert app.scene.GetNumberOfNodes() == count
    np.testing.assert_array_equal(voxels(first.mean), first.result.mean.gy)

    clone = slicer.vtkSlicerVolumesLogic.CloneVolume(app.scene, first.mean, "Kept")
    logic.propagate(dose, dose, 6, update=True)
    np.testing.assert_array_equal(dose_of(clone).coverage, first.result.mean.coverage)


def test_a_radius_node_and_a_constraints_table_are_taken(app, load):
    radius, table = load(Volume(np.full(GRID.shape, 4.0), GRID)), app.scene.AddNewNodeByClass("vtkMRMLTableNode")
    radius.SetAttribute("DoseConfidence_Containment", "0.9")
    for name, cell in {"Structure": "cord", "Metric": "Mean[Gy]", "Relation": "<=", "Limit": "60 Gy"}.items():
        column = vtk.vtkStringArray(name=name)
        column.InsertNextValue(cell)
        table.AddColumn(column)
    dose = load(ramp_dose(GRID))
    nodes = app.logic("DoseUncertainty").propagate(
        dose, dose, radius, structures=load(organs()), constraints=table, kernel="uniform"
    )
    assert voxels(nodes.std)[15, 15, 15] == pytest.approx(0.3 * 4 / 0.9 ** (1 / 3) / np.sqrt(5), rel=0.01)
    assert float(cells(nodes.metrics)[0][2]) == pytest.approx(52.4, abs=0.05)


def test_what_a_dose_is_the_dose_of_follows_it_through_jobs_and_a_saved_scene(app, load, tmp_path):
    metadata = DoseMetadata(60, 30, summation=Summation.BEAM)
    dose = load(Dose(blob_dose(GRID).gy, GRID, metadata=metadata))
    dose.SetAndObserveTransformNodeID(load(itk_transforms()["affine"]).GetID())
    nodes = app.logic("DoseUncertainty").propagate(dose, dose, 2)
    assert "Caution: the dose is that of single beams" in nodes.run.node.GetAttribute("Summary")
    identifier = nodes.nominal.GetID()
    assert app.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    app.scene.Clear()
    assert app.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    expected = replace(metadata, derivation=Derivation.MAPPED, original_top_gy=blob_dose(GRID).top_gy)
    assert dose_of(app.scene.GetNodeByID(identifier)).metadata == expected


def test_a_dose_that_slicer_rt_loaded_as_relative_is_refused(app, load):
    dose, hierarchy = load(blob_dose(GRID)), app.scene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient"), "Study")
    hierarchy.CreateItem(study, dose)
    hierarchy.SetItemAttribute(study, "DicomRtImport.DoseUnitName", "GY")
    assert dose_of(dose).gy.max() > 1
    hierarchy.SetItemAttribute(study, "DicomRtImport.DoseUnitName", "RELATIVE")
    with pytest.raises(InputError, match="RELATIVE, not Gy"):
        dose_of(dose)


def test_an_exported_report_has_a_checksum_for_each_input_and_no_nodes_name(app, load, tmp_path):
    logic, dose, structures = app.logic("ContourImpact"), load(blob_dose(GRID)), load(organs())
    dose.SetName("Jane Doe")

    def checksums(radius_mm):
        nodes = logic.assess(dose, structures, LIMITS, load([ball("Cord", GRID, radius_mm=radius_mm)]))
        page = logic.export(nodes, tmp_path / f"report{radius_mm}")
        text = page.with_suffix(".json").read_text(encoding="utf-8")
        assert "Jane" not in text + page.read_text(encoding="utf-8")
        return {each["role"]: each["sha256"] for each in json.loads(text)["inputs"]}

    first, second = checksums(5), checksums(6)
    assert first.keys() == {"dose", "structures", "edited structures", "constraints"}
    assert [role for role in first if first[role] != second[role]] == ["edited structures"]


def test_an_edit_is_judged_from_nodes(app, load):
    nodes = app.logic("ContourImpact").assess(
        load(blob_dose(GRID)), load(organs()), LIMITS, load([ball("Cord", GRID, (2, -3, 1), 6)])
    )
    assert nodes.result.verdict == nodes.changes.GetAttribute("DoseConfidence.Verdict") == "worse"
    assert [row[7] for row in cells(nodes.changes)] == ["new breach", "still met"]
    np.testing.assert_array_equal(voxels(nodes.dose_after), blob_dose(GRID).gy)


def test_a_job_that_fails_or_is_cancelled_leaves_the_scene_as_it_was(app, load, a_coarse_case):
    def cancel(completion, stage):
        raise Cancelled

    logic, dose, ct = app.logic("DoseUncertainty"), load(blob_dose(GRID)), load(a_coarse_case.planning_ct)
    empty, segments = app.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Nothing"), load(organs())
    count = app.scene.GetNumberOfNodes()
    for given, cause in [
        (ct, "item1: not a dose"),
        (None, "needs the dose"),
        (segments, "the dose must be"),
        (empty, "Nothing: the volume is empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            logic.propagate(given, ct, 3)
    with pytest.raises(Cancelled):
        logic.propagate(dose, ct, 3, progress=cancel)
    assert app.scene.GetNumberOfNodes() == count


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_deformable_reg_is_loaded_as_the_standard_defines_it(app, tmp_path, monkeypatch, is_reversed):
    grid, pre = centred_grid((12, 12, 12), 8.0), shift((4, -3, 2)).matrix
    write_deformable_reg(tmp_path / "reg", np.full((*grid.shape, 3), 1.0), grid, pre, np.eye(4))
    files = write_series(tmp_path, lambda mm: 0 * mm[..., 0], FrameOfReferenceUID=[FRAME, OTHER_FRAME][is_reversed])
    scan = io.read_volume(tmp_path / "ct0")
    io.write_volume(tmp_path / "ct.nrrd", Volume(scan.values, scan.grid.moved(np.eye(4))))
    reference, first = (
        app.load_volume(tmp_path / "ct.nrrd"),
        min(files, key=lambda each: dcmread(each).ImagePositionPatient[2]),
    )
    reference.SetAttribute("DICOM.instanceUIDs", "1.2.3")
    monkeypatch.setattr(slicer, "dicomDatabase", SimpleNamespace(fileForInstance=lambda uid: str(first)), raising=False)
    node = app.logic("DoseUncertainty").load_registration(tmp_path / "reg", reference)
    moved_ras = node.GetTransformFromParent().TransformPoint(0, 0, 0)
    assert moved_ras == pytest.approx(np.array([-5, 2, 3]) * (-1 if is_reversed else 1), abs=0.01)

    write_series(tmp_path, lambda mm: 0 * mm[..., 0], FrameOfReferenceUID="1.2.3.4")
    with pytest.raises(InputError, match="it must lead from the reference to the dose"):
        app.logic("DoseUncertainty").propagate(reference, reference, 0, node)
    node.SetName("1: REG_DeformableRegistrationGrid")
    with pytest.raises(InputError, match="SlicerRT does not load a deformable REG as DICOM defines it"):
        mapping_through([node])

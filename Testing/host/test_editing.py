"""Painting in a copy of the structures. These also run in the application."""

import numpy as np
import pytest
import slicer
import vtk
from clicking import assert_answer_in_view, ball, mask_of, rows_of

from doseconfidence.host.scene.nodes import names_by_id

pytestmark = pytest.mark.slow


@pytest.fixture
def phantom(app):
    case = app.logic("ContourImpact").load_phantom()
    app.scene.RemoveNode(case.edited)
    return case


def into_the_rectum(phantom):
    """A brush that straddles the back of the PTV."""
    stroke = ball(phantom.planning_ct, (0, -22, 0), 12)
    assert (stroke & mask_of(phantom.structures, "Rectum", phantom.planning_ct)).sum() > 100
    return stroke


def plain_clone(app, structures):
    copy = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Structures Copy")
    copy.GetSegmentation().DeepCopy(structures.GetSegmentation())
    copy.CreateDefaultDisplayNodes()
    return copy


def rectum_v70(nodes):
    change = nodes.result.changes[1]
    return change.before.measurement.value, change.after.measurement.value


def test_edit_contours_opens_a_copy_in_which_a_target_grows_and_the_organ_stays(app, phantom):
    app.click(panel := app.open("ContourImpact"), "editButton")
    copy, ct = panel.logic.getParameterNode().edited, phantom.planning_ct
    editor = app.scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert (app.module_name, editor.GetSegmentationNode(), editor.GetSourceVolumeNode()) == ("SegmentEditor", copy, ct)
    app.click(app.open("ContourImpact"))
    assert panel.ui.conclusionLabel.text.startswith("No change: nothing was edited")

    app.click(panel, "editButton")
    assert panel.logic.getParameterNode().edited is copy
    app.paint(copy, "PTV78", into_the_rectum(phantom), ct)
    app.click(app.open("ContourImpact"))
    assert [each.before.name for each in panel.nodes.result.edits] == ["PTV78"]
    before, after = rectum_v70(panel.nodes)
    assert after > before + 0.5


@pytest.mark.parametrize("is_moved", [False, True])
def test_an_organ_that_was_painted_over_withholds_the_verdict_until_it_is_restored(app, phantom, is_moved):
    copy, ct = plain_clone(app, phantom.structures), phantom.planning_ct
    app.paint(copy, "PTV78", stroke := into_the_rectum(phantom), ct)
    assert not (mask_of(copy, "Rectum", ct) & stroke).any()
    if is_moved:
        parent, matrix = app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkMatrix4x4()
        matrix.SetElement(1, 3, 13)
        parent.SetMatrixTransformToParent(matrix)
        for node in (copy, ct, phantom.structures, phantom.dose):
            node.SetAndObserveTransformNodeID(parent.GetID())
    app.click(panel := app.open("ContourImpact"))
    assert panel.ui.conclusionLabel.text == "No verdict: Prostate and Rectum painted over"
    assert {row["Outcome"] for row in rows_of(panel.ui.resultsTable).values()} == {"not evaluated"}
    assert rectum_v70(panel.nodes)[1] is None
    assert_answer_in_view(app, panel)
    app.screenshot("overwritten")

    app.click(panel, "restoreButton")
    for name in names_by_id(copy).values():
        expected = mask_of(phantom.structures, name, ct) | (stroke & (name == "PTV78"))
        np.testing.assert_array_equal(mask_of(copy, name, ct), expected, name)
    before, after = rectum_v70(panel.nodes)
    assert (after > before + 0.5, panel.ui.restoreButton.visible) == (True, False)


def test_an_earlier_edit_is_carried_into_the_copy(app):
    phantom, logic = app.logic("ContourImpact").load_phantom(voxel_mm=4), app.open("ContourImpact").logic
    logic.suggest_inputs(logic.getParameterNode())
    copy, ct = logic.edit_contours(), phantom.planning_ct
    assert list(names_by_id(copy).values()) == list(names_by_id(phantom.structures).values())
    np.testing.assert_array_equal(mask_of(copy, "Rectum", ct), mask_of(phantom.edited, "Rectum", ct))
    assert slicer.util.getModuleLogic("ContourImpact").apply().result.verdict == "worse"


def test_erasing_an_overshoot_does_not_hide_that_an_organ_was_painted_over(app, phantom):
    copy, ct = plain_clone(app, phantom.structures), phantom.planning_ct
    app.paint(copy, "PTV78", stroke := ball(ct, (0, -24, 0), 14), ct)
    app.paint(copy, "PTV78", stroke & ball(ct, (0, -52, 0), 19), ct, erases=True)
    app.click(panel := app.open("ContourImpact"))
    app.click(panel, "restoreButton")
    np.testing.assert_array_equal(mask_of(copy, "Rectum", ct), mask_of(phantom.structures, "Rectum", ct))


def test_only_what_was_painted_or_deleted_in_the_copy_is_an_edit_even_after_saving(app, phantom, tmp_path):
    ct, parent = phantom.planning_ct, app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    for node in (ct, phantom.structures, phantom.dose):
        node.SetAndObserveTransformNodeID(parent.GetID())
    phantom.structures.GetSegmentation().GetNthSegment(5).SetName("Femur_Head_L")
    app.click(panel := app.open("ContourImpact"), "editButton")
    app.paint(phantom.structures, "Rectum", into_the_rectum(phantom), ct)
    (matrix := vtk.vtkMatrix4x4()).SetElement(1, 3, 6)
    parent.SetMatrixTransformToParent(matrix)
    assert app.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    app.scene.Clear()
    assert app.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), False)
    assert app.open("ContourImpact").logic.apply().result.edits == []
    segmentation = panel.logic.getParameterNode().edited.GetSegmentation()
    segmentation.RemoveSegment(segmentation.GetSegmentIdBySegmentName("Bladder"))
    assert [(each.before.name, each.after.volume_cc) for each in panel.logic.apply().result.edits] == [("Bladder", 0)]

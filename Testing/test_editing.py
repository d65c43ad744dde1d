"""Painting in a copy of the structures. These also run in the application."""

import numpy as np
import pytest
import slicer
import vtk
from clicking import ball, mask_of, rows_of

from doseconfidence.scene.nodes import names_by_id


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
    copy, ct = app.scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Structures Copy"), phantom.planning_ct
    copy.GetSegmentation().DeepCopy(phantom.structures.GetSegmentation())
    copy.CreateDefaultDisplayNodes()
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

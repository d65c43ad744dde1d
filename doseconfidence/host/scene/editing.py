"""A copy of the structures to paint in, and putting back what a brush has overwritten."""

import json

import slicer
from slicer.i18n import tr as _

from doseconfidence.errors import InputError
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.nodes import names_by_id
from doseconfidence.host.scene.runs import Run
from doseconfidence.host.scene.segments import (
    placed_edits,
    placed_structures,
    set_reference_grid,
    set_voxels,
    store_segments,
)
from doseconfidence.host.scene.shapes import shapes_of
from doseconfidence.host.scene.volumes import placed_grid
from doseconfidence.host.steps import Steps, outcome_of
from doseconfidence.space import Affine
from doseconfidence.space.overlap import MOST_VOXELS_OF_A_SCAN, united
from doseconfidence.worker.tasks import EditableCopyTask


def copy_steps(structures: Node, edited: Node | None, volume: Node) -> Steps[Node]:
    """All of `structures` as labelmaps that reach over `volume`, with those of `edited` in place of their namesakes."""
    original = placed_structures(structures)
    task = EditableCopyTask(
        original, placed_edits(edited, structures, original) if edited else None, placed_grid(volume)
    )
    copies, grid, carried = yield from outcome_of(task)
    scene = structures.GetScene()
    name = scene.GenerateUniqueName(_("{name} edited").format(name=structures.GetName()))
    copy = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    if isinstance(to_local := original.placement.from_world, Affine):
        copies, grid = [each.moved(to_local.matrix) for each in copies], grid.moved(to_local.matrix)
        copy.SetAndObserveTransformNodeID(structures.GetTransformNodeID())
    copy.SetNodeReferenceID(copy.GetReferenceImageGeometryReferenceRole(), volume.GetID())
    copy.SetNodeReferenceID(marks.ORIGINAL_ROLE, structures.GetID())
    set_reference_grid(copy.GetSegmentation(), grid)
    store_segments(copy, copies)
    untouched = [(name, checksum) for name, checksum in shapes_of(copy) if name not in carried]
    copy.SetAttribute(marks.COPIED_SHAPES_ATTRIBUTE, json.dumps(untouched))
    if edited and edited.GetDisplayNode():
        edited.GetDisplayNode().SetVisibility(False)
    return copy


def restore_overwritten(run: Run | None, edited: Node) -> None:
    """Each structure gets back the tissue that `run` found painted over, and shares it with the one that took it."""
    tissue = run.output("overwritten") if run and not run.is_outdated and edited in run.referred("Input") else None
    if not tissue:
        raise InputError(_("there is nothing to restore; apply again"))
    placed, ids = placed_structures(edited), {n: each for each, n in names_by_id(edited).items()}
    to_local = placed.placement.from_world
    if not isinstance(to_local, Affine) or any(each.is_contoured for each in placed.local):
        raise InputError(_("only a labelmap under no deformation can be restored; start again with Edit contours"))
    present = {each.name: each for each in placed.local}
    with slicer.util.NodeModify(edited):
        for lost in placed_structures(tissue).in_world():
            whole = united(lost.name, [present[lost.name], lost.moved(to_local.matrix)], MOST_VOXELS_OF_A_SCAN)
            edited.GetSegmentation().SeparateSegmentLabelmap(ids[lost.name])  # one layer holds no overlap
            set_voxels(edited, ids[lost.name], whole)

"""What every module offers in the console. Its panel uses nothing else."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from doseconfidence.errors import InputError
from doseconfidence.panels.module import join_application
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, marks, views
from doseconfidence.scene.freshness import remember, remembered, stamps_of
from doseconfidence.scene.jobs import Job, Outcome, run_here
from doseconfidence.scene.nodes import names_by_id
from doseconfidence.scene.runs import Run

if TYPE_CHECKING:
    from doseconfidence.io.files import FileName
    from doseconfidence.scene.jobs.export import ResultNodes
    from doseconfidence.scene.jobs.phantom import PhantomNodes

_LAST_RUN_ROLE = "LastRun"


def offer(parameters: Any, name: str, suggestion: Node | None) -> None:
    """Fill an empty input, or better an earlier offer until Apply accepts it. Each node is offered only once."""
    node, role = parameters.parameterNode, f"Offered.{name}"
    earlier = node.GetNodeReference(role)
    if suggestion is not None and suggestion is not earlier:
        node.SetNodeReferenceID(role, suggestion.GetID())
        if parameters.getValue(name) in (None, None if node.GetNodeReference(_LAST_RUN_ROLE) else earlier):
            parameters.setValue(name, suggestion)


def dvh_settings_of(parameters: Any) -> dict[str, Any]:
    """In a spin box, 0 stands for "not stated"."""
    stated = {name: parameters.getValue(name) or None for name in ("prescription_gy", "fractions")}
    return stated | {"end_caps": parameters.end_caps}


class Logic(ScriptedLoadableModuleLogic):
    parameters_type: Any
    needs_torch = False
    method_settings: Sequence[str] = ()
    """The parameters that say nothing about a patient, and so outlive the scene."""

    def __init__(self) -> None:
        super().__init__()
        join_application()

    def getParameterNode(self) -> Any:
        """The panel's inputs and settings, as attributes."""
        node = super().getParameterNode()
        if not node.GetAttribute(marks.FORMAT_ATTRIBUTE):
            node.SetAttribute(marks.FORMAT_ATTRIBUTE, marks.FORMAT_VERSION)
        return self.parameters_type(node)

    def suggest_inputs(self, parameters: Any) -> None:
        raise NotImplementedError

    def why_not_ready(self, parameters: Any) -> str:
        """Empty if the job can start."""
        raise NotImplementedError

    def further_inputs(self, parameters: Any) -> list[Node]:
        """Nodes that the job reads, though no parameter is one of them."""
        return []

    def job(self, parameters: Any) -> Job[Any]:
        raise NotImplementedError

    def adopt(self, nodes: Any, parameters: Any) -> bool:
        """Select a result as an input, if it is meant as one, and tell whether it was."""
        return False

    def panel_job(self, job: Callable[[Any], Job[Any]] | None = None, moves_views: bool = True) -> Job[Any]:
        """`job`, or else the main one, for the panel's parameters, which then count among its inputs."""
        parameters = self.getParameterNode()
        settings = stamps_of([parameters.parameterNode])
        nodes = yield from (job or self.job)(parameters)
        if self.adopt(nodes, parameters):
            settings = stamps_of([parameters.parameterNode])
        remember(nodes.run, remembered(nodes.run) | settings)
        (views.show if moves_views else views.replace_others)(nodes.run)
        self._show_in_panel(nodes)
        return nodes

    def install_dependencies(self, needs_torch: bool | None = None) -> None:
        """Asks first, and does nothing if they are there. Every job calls this."""
        from doseconfidence.panels.dependencies import ensure

        ensure(self.needs_torch if needs_torch is None else needs_torch)

    def _run(
        self, make_job: Callable[[], Job[Outcome]], progress: Progress, needs_torch: bool | None = None
    ) -> Outcome:
        from doseconfidence.panels.dependencies import repair_advice

        self.install_dependencies(needs_torch)
        try:
            return run_here(make_job(), progress)
        except Exception as error:
            if advice := repair_advice(error):
                raise InputError(advice) from error
            raise

    def apply(self, progress: Progress = silent) -> Any:
        """What the Apply button does, but waiting for the result."""
        if reason := self.why_not_ready(self.getParameterNode()):
            raise InputError(reason)
        return self._run(self.panel_job, progress)

    def show(self, nodes: "ResultNodes", layer: str | None = None) -> None:
        """In the panel and the views. `layer` is a key of `nodes.run.layers`."""
        views.show(nodes.run, layer)
        self._show_in_panel(nodes)

    def _show_in_panel(self, nodes: "ResultNodes") -> None:
        node = super().getParameterNode()
        node.SetNodeReferenceID(_LAST_RUN_ROLE, nodes.run.node.GetID())
        node.Modified()

    @staticmethod
    def last_run(parameters: Any) -> Run | None:
        """None once any of its nodes has been deleted."""
        node = parameters.parameterNode.GetNodeReference(_LAST_RUN_ROLE)
        return Run(node) if node and Run(node).is_whole else None

    def export(self, nodes: "ResultNodes", folder: "FileName") -> Path:
        """Write what the command line would, and return the path of report.html."""
        from doseconfidence.scene.jobs.export import export_job

        return run_here(export_job(nodes, folder), silent)

    def load_constraints(self, file: "FileName | None" = None, structures: Node | None = None) -> Node:
        """A table node with a file's or a protocol's constraints, or an empty one to fill in.

        With `structures`, each name that matches one segment is replaced by that segment's.
        """
        from doseconfidence.panels.dependencies import ensure

        ensure(with_workbooks=Path(file or "").suffix.lower() in (".xlsx", ".xlsm"))
        from doseconfidence.io import read_constraints
        from doseconfidence.scene.tables import constraints_node

        name, constraints = (Path(file).stem, read_constraints(file)) if file else ("Constraints", [])
        return constraints_node(slicer.mrmlScene, name, constraints, list(names_by_id(structures).values()))

    def load_phantom(self, voxel_mm: float = 2.0) -> "PhantomNodes":
        """The sample data."""

        def make_job() -> "Job[PhantomNodes]":
            from doseconfidence.scene.jobs.phantom import phantom_job

            return phantom_job(slicer.mrmlScene, voxel_mm)

        return self._run(make_job, silent, needs_torch=False)

"""A job's outputs as the scene remembers them, through a hidden node that is saved with it. Needs no numba."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import slicer

from doseconfidence.errors import InputError
from doseconfidence.findings.outcomes import Conclusion, Severity, counted, outcome_of, severity_of, worst_of
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.nodes import nodes_of_class, records_of

_JOB_ATTRIBUTE = "DoseConfidence.Job"
_OUTPUT_COUNT_ATTRIBUTE = "DoseConfidence.OutputCount"
_CONCLUSION_ATTRIBUTES = tuple(f"DoseConfidence.{name}" for name in ("Severity", "Headline", "Remarks"))


@dataclass(frozen=True)
class Run:
    node: Node

    @classmethod
    def all_of(cls, scene: Node, job: str | None = None) -> Iterator["Run"]:
        """The newest first."""
        for node in reversed(nodes_of_class(scene, "vtkMRMLScriptedModuleNode")):
            if (found := node.GetAttribute(_JOB_ATTRIBUTE)) and job in (None, found):
                if node.GetAttribute(marks.FORMAT_ATTRIBUTE) != marks.FORMAT_VERSION:
                    raise InputError("this scene holds results of a newer DoseConfidence")
                yield cls(node)

    @classmethod
    def new(cls, scene: Node, job: str, sources: Sequence[Node]) -> "Run":
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(scene.GenerateUniqueName(f"DoseConfidence {job}"))
        node.HideFromEditorsOn()
        node.SetAttribute(_JOB_ATTRIBUTE, job)
        node.SetAttribute(marks.FORMAT_ATTRIBUTE, marks.FORMAT_VERSION)
        run = cls(scene.AddNode(node))
        run.refer("Source", sources)
        return run

    def referred(self, role: str) -> list[Node]:
        found = (self.node.GetNthNodeReference(role, n) for n in range(self.node.GetNumberOfNodeReferences(role)))
        return list(filter(None, found))

    def refer(self, role: str, nodes: Sequence[Node]) -> None:
        self.node.RemoveNodeReferenceIDs(role)
        for node in nodes:
            self.node.AddNodeReferenceID(role, node.GetID())

    def output(self, key: str) -> Node | None:
        return self.node.GetNodeReference(f"Output.{key}")

    def set_output(self, key: str, node: Node) -> None:
        self.node.SetNodeReferenceID(f"Output.{key}", node.GetID())

    def set_outputs(self, nodes: Sequence[Node]) -> None:
        self.refer("Output", nodes)
        self.node.SetAttribute(_OUTPUT_COUNT_ATTRIBUTE, str(len(nodes)))

    @property
    def is_whole(self) -> bool:
        """Whether all its outputs are still in the scene."""
        return len(self.referred("Output")) >= int(self.node.GetAttribute(_OUTPUT_COUNT_ATTRIBUTE) or 1)

    @property
    def conclusion(self) -> Conclusion:
        severity, headline, remarks = map(self.node.GetAttribute, _CONCLUSION_ATTRIBUTES)
        if severity:
            return Conclusion(Severity(severity), headline, remarks or "")
        # A scene of release 0.1.0 has only the summary and the tables.
        table = self.output("table") or self.output("details")
        if verdict := table and table.GetAttribute("DoseConfidence.Verdict"):
            is_fine = severity_of(verdict) is Severity.FINE  # but its cautions are only in the summary's words
            return Conclusion(Severity.NEUTRAL if is_fine else severity_of(verdict), verdict.capitalize(), self.summary)
        rows = [row for row in records_of(table) if "status" in row] if table else []
        outcomes = [outcome_of(row["status"], float(row.get("p_violated") or 0)) for row in rows]
        headline = counted(outcomes, "limit" if self.output("table") else "check") if outcomes else "Result"
        return Conclusion(worst_of(map(severity_of, outcomes)), headline, self.summary)

    def conclude(self, conclusion: Conclusion) -> None:
        for attribute, text in zip(_CONCLUSION_ATTRIBUTES, astuple(conclusion), strict=True):
            self.node.SetAttribute(attribute, str(text))

    @property
    def job(self) -> str:
        return self.node.GetAttribute(_JOB_ATTRIBUTE)

    @property
    def is_outdated(self) -> bool:
        """Whether an input or a setting has changed since the job read it."""
        return bool(self.node.GetAttribute(marks.OUTDATED_ATTRIBUTE))

    @property
    def summary(self) -> str:
        return self.node.GetAttribute("Summary") or ""

    @property
    def layers(self) -> dict[str, Node]:
        """The volumes that can be shown, by what they show. The first is the one to start with."""
        return {node.GetAttribute(marks.LAYER_ATTRIBUTE): node for node in self.referred("Layer")}

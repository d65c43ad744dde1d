"""A certainty map, from nodes to a node."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.outcomes import Conclusion, Severity
from doseconfidence.report.certainty import radius_sentences
from doseconfidence.scene import Node
from doseconfidence.scene.courses import CourseNodes
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.volumes import placed_backdrop
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import CertaintyMap
from doseconfidence.worker.tasks import CertaintyTask


@dataclass(frozen=True)
class CertaintyNodes(ResultNodes):
    result: CertaintyMap = field(repr=False)
    radius: Node


def certainty_job(
    course: CourseNodes,
    reference: Node,
    structures: Node | None,
    settings: PropagationSettings,
    update: bool,
    also_read: Sequence[Node] = (),
) -> Job[CertaintyNodes]:
    backdrop = placed_backdrop(reference, "reference")
    placed = placed_structures(structures, "structures") if structures is not None else None
    task = CertaintyTask(course.placed_mapping(reference), backdrop, placed, settings)
    read = stamps_of([*course.inputs, reference, structures, *also_read])
    result: CertaintyMap = yield task
    with Outputs("certainty", list(filter(None, (reference, course.transform))), read, update) as outputs:
        title = _("Certainty map on {reference}").format(reference=reference.GetName())
        summary = " ".join(radius_sentences(result, settings))
        outputs.describe(title, Conclusion(Severity.NEUTRAL, title, summary), summary, reference)
        return CertaintyNodes(outputs.run, task, result, outputs.radius(result, backdrop.local))

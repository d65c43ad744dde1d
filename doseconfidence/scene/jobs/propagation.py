"""Dose propagation and accumulation, from nodes to nodes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from slicer.i18n import tr as _

from doseconfidence.dvh import matching
from doseconfidence.outcomes import share_text
from doseconfidence.report.conclusions import propagation_conclusion
from doseconfidence.report.tables import Table, bands_table, metrics_table
from doseconfidence.report.wording import caution_sentences, waiver_sentences
from doseconfidence.scene import Node
from doseconfidence.scene.courses import CourseNodes
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.plots import bands_chart
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.tables import Constraints, constraints_of
from doseconfidence.scene.volumes import local_dose, placed_backdrop
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.space import Structure
from doseconfidence.uncertainty import DvhBands, Propagation
from doseconfidence.worker.tasks import PropagationTask


@dataclass(frozen=True)
class PropagationNodes(ResultNodes):
    result: Propagation = field(repr=False)
    nominal: Node
    mean: Node
    std: Node
    lower: Node
    upper: Node
    coverage: Node
    probabilities: dict[float, Node]
    quantiles: dict[float, Node]
    minimum: Node | None
    maximum: Node | None
    waived: Node | None
    radius: Node | None
    dvh: Node | None
    chart: Node | None
    metrics: Node | None


def _judged_metrics(result: Propagation) -> Table:
    columns, rows = metrics_table(result)
    for row, each in zip(rows, result.constraints, strict=True):
        row += [each.constraint.relation, each.constraint.limit, str(each.status), each.note]
    return Table([*columns, "relation", "limit", "status", "note"], rows)


def _dvhs_to_plot(result: Propagation, plotted: Collection[str]) -> list[DvhBands]:
    drawable = [each for each in result.dvhs if each.structure.volume_cc]
    structures = [each.structure for each in drawable]
    names = plotted or [each.constraint.structure for each in result.constraints]
    chosen = [structure for name in names for structure in matching(name, structures)]
    return [each for each in drawable if each.structure in chosen] or drawable


def _caution(course: CourseNodes) -> str:
    text = _("Check: the moving scan was under {parent} when it was registered, but the dose is not.")
    return text.format(parent=parent.GetName()) if (parent := course.skipped_parent) else ""


def _mapping_in_words(course: CourseNodes, reference: Node, settings: PropagationSettings) -> str:
    radii = [each.GetName() if hasattr(each, "GetName") else f"{each:g} mm" for each in course.radii]
    radii += [_("boundary mismatch")] * settings.boundary_mismatch
    radius = _("the largest of {radii}").format(radii=", ".join(radii)) if radii[1:] else radii[0]
    radius += _(", with structures' own") * bool(settings.structure_radii_mm)
    return _("{dose} on {reference}, through {transform}. Radius: {radius}.").format(
        dose=course.dose and course.dose.GetName(),
        reference=reference.GetName(),
        transform=course.transform.GetName() if course.transform else _("no further transform"),
        radius=radius + _(", rescaled to landmarks") * bool(course.landmarks),
    )


def _summary(result: Propagation, courses: Sequence[CourseNodes], reference: Node) -> str:
    settings, sentences = result.settings, list(map(_caution, courses))
    if result.terms:
        text = _("The sum of {count} doses on {reference}, with weights that add up to {total:.4g}.")
        total = sum(each.weight for each in result.terms)
        sentences.append(text.format(count=len(courses), reference=reference.GetName(), total=total))
    else:
        sentences.append(_mapping_in_words(courses[0], reference, settings))
    text = _("{kernel} kernel, {percent:g}% intervals. All figures are only as right as the radius.")
    sentences.append(text.format(kernel=settings.kernel.capitalize(), percent=100 * settings.confidence))
    if result.mean.coverage is not None:
        unknown = _("The dose is unknown in {share} of the reference, and is shown clear there.")
        sentences.append(unknown.format(share=share_text(1 - result.coverage.values.mean(dtype=float))))
    for delivery in (result.nominal.delivery, *(each.delivery for each in result.terms)):
        sentences += caution_sentences(delivery)
    return " ".join(filter(None, dict.fromkeys([*sentences, *waiver_sentences(result)])))


def _dose_nodes(outputs: Outputs, result: Propagation, coverage: Node | None) -> dict[str, Node]:
    labels = {"nominal": _("nominal"), "mean": _("mean"), "lower": _("lower bound"), "upper": _("upper bound")}
    labels |= {"minimum": _("minimum"), "maximum": _("maximum")}
    top_gy = float(result.upper.gy.max())
    return {
        name: outputs.dose(
            name, labels.get(name, dose.delivery.bound), dose, top_gy, None if name == "nominal" else coverage
        )
        for name, dose in result.doses.items()
    }


def propagation_job(
    courses: Sequence[CourseNodes],
    reference: Node,
    structures: Node | None,
    constraints: Constraints,
    settings: PropagationSettings,
    plotted: Collection[str],
    update: bool,
    also_read: Sequence[Node] = (),
) -> Job[PropagationNodes]:
    """Of one course, or with `AccumulationSettings` of their sum."""
    dose_of = cache(partial(local_dose, role="dose"))
    task = PropagationTask(
        [(each.placed_dose(dose_of(each.dose)), each.placed_mapping(reference), each.weight) for each in courses],
        placed_backdrop(reference, "reference"),
        placed_structures(structures, "structures") if structures is not None else None,
        constraints_of(constraints),
        settings,
    )
    read = stamps_of(
        [*(node for each in courses for node in each.inputs), reference, structures, constraints, *also_read]
    )
    result: Propagation = yield task
    hottest = Structure("", result.nominal.gy >= 0.9 * result.nominal.gy.max(), result.nominal.grid)
    hot_mm, is_sum = hottest.points_mm().mean(0), isinstance(settings, AccumulationSettings)
    doses: list[Node] = [each.dose for each in courses]
    name = _("Sum") if is_sum else doses[0].GetName()
    with Outputs("accumulate" if is_sum else "propagate", [doses[0], reference], read, update, name) as outputs:
        title = _("Uncertainty of {dose} on {reference}").format(dose=name, reference=reference.GetName())
        summary = _summary(result, courses, reference)
        outputs.describe(title, propagation_conclusion(result, summary), summary, reference, hot_mm)
        coverage = outputs.coverage("coverage", _("coverage"), result.coverage)
        where_known = None if result.mean.coverage is None else coverage
        nodes = _dose_nodes(outputs, result, where_known)
        spread = Look.up_to("spread", float(result.std.values.max()), "Gy")
        std = outputs.volume("std", _("standard deviation"), result.std, spread, where_known)
        probabilities = {
            gy: outputs.volume(
                f"probability_{gy:.10g}",
                _("probability of {gy:.10g} Gy").format(gy=gy),
                volume,
                Look("spread", 0, 1),
                where_known,
            )
            for gy, volume in result.probabilities.items()
        }
        outputs.show_first(*probabilities.values(), *nodes.values(), std)
        waived, drawn = _("in/out waived"), _dvhs_to_plot(result, plotted)
        return PropagationNodes(
            outputs.run,
            task,
            result,
            **{name: nodes.get(name) for name in ("nominal", "mean", "lower", "upper", "minimum", "maximum")},
            std=std,
            coverage=coverage,
            probabilities=probabilities,
            quantiles={share: nodes[f"quantile_{share:.10g}"] for share in result.quantiles},
            waived=result.waived
            and outputs.volume("waived", waived, result.waived, Look("spread", 0, 1, is_blocky=True)),
            radius=result.radius_map and outputs.radius(result.radius_map, task.reference.local),
            dvh=outputs.table("dvh", _("DVH bands"), bands_table(result)) if result.dvhs else None,
            chart=bands_chart(outputs, drawn, settings.confidence) if drawn else None,
            metrics=outputs.table("table", _("metrics"), _judged_metrics(result)) if result.constraints else None,
        )

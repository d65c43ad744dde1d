"""Dose propagation, from nodes to nodes."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.dvh import matching
from doseconfidence.errors import InputError
from doseconfidence.header_keys import CONTAINMENT_KEY
from doseconfidence.report.tables import Table, envelope_table, metrics_table
from doseconfidence.report.wording import caution_sentences
from doseconfidence.scene import Node, marks
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.plots import envelope_chart
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.suggestions import skipped_parent
from doseconfidence.scene.tables import Constraints, constraints_of
from doseconfidence.scene.volumes import (
    certainty_of,
    dose_and_mapping,
    placed_backdrop,
    save_with_attributes,
)
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Volume
from doseconfidence.uncertainty import DvhEnvelope, Propagation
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
    dvh: Node | None
    chart: Node | None
    metrics: Node | None


def _judged_metrics(result: Propagation) -> Table:
    columns, rows = metrics_table(result)
    for row, each in zip(rows, result.constraints, strict=True):
        row += [each.constraint.relation, each.constraint.limit, str(each.status), each.note]
    return Table([*columns, "relation", "limit", "status", "note"], rows)


def _envelopes_to_plot(result: Propagation, plotted: Collection[str]) -> list[DvhEnvelope]:
    drawable = [each for each in result.envelopes if each.structure.volume_cc]
    structures = [each.structure for each in drawable]
    names = plotted or [each.constraint.structure for each in result.constraints]
    chosen = [structure for name in names for structure in matching(name, structures)]
    return [each for each in drawable if each.structure in chosen] or drawable


def _caution(dose: Node, reference: Node, transform: Node | None) -> str:
    if transform is None:
        return ""
    is_as_found = transform.GetTransformFromParentAs("vtkOrientedGridTransform", False, True)
    if is_as_found and transform.GetNodeReference(marks.MOVING_ROLE) is reference:
        raise InputError(
            f"{transform.GetName()} leads away from {reference.GetName()}; invert it, or change the reference"
        )
    if parent := skipped_parent(transform, dose):
        text = _("Check: the moving scan was under {parent} when it was registered, but the dose is not.")
        return text.format(parent=parent.GetName()) + " "
    return ""


def _summary(result: Propagation, dose: Node, reference: Node, radius: float | Node, transform: Node | None) -> str:
    summary = _(
        "{dose} on {reference}, through {transform}. Radius {radius}, {kernel} kernel, {percent:g}% intervals. "
        "All figures are only as right as that radius."
    ).format(
        dose=dose.GetName(),
        reference=reference.GetName(),
        transform=transform.GetName() if transform else _("no further transform"),
        radius=radius.GetName() if hasattr(radius, "GetName") else f"{radius:g} mm",
        kernel=result.settings.kernel,
        percent=100 * result.settings.confidence,
    )
    if result.mean.coverage is not None:
        unknown = _("The dose is unknown in {percent:.2g}% of the reference, and is shown clear there.")
        summary += " " + unknown.format(percent=100 * (1 - result.coverage.values.mean(dtype=float)))
    return " ".join([summary, *caution_sentences(result.mean.delivery)])


def propagation_job(
    dose: Node,
    reference: Node,
    radius: float | Node,
    transform: Node | None,
    structures: Node | None,
    constraints: Constraints,
    settings: PropagationSettings,
    plotted: Collection[str],
    update: bool,
) -> Job[PropagationNodes]:
    task = PropagationTask(
        *dose_and_mapping(dose, transform),
        placed_backdrop(reference, "reference"),
        certainty_of(radius),
        placed_structures(structures, "structures") if structures is not None else None,
        constraints_of(constraints),
        settings,
    )
    read, caution = (
        stamps_of([dose, reference, radius, transform, structures, constraints]),
        _caution(dose, reference, transform),
    )
    result: Propagation = yield task
    grid, top_gy = result.coverage.grid, float(result.upper.gy.max())
    hot_mm = grid.to_lps(np.argwhere(result.nominal.gy >= 0.9 * result.nominal.gy.max())[:, ::-1].mean(0))[0]
    with Outputs("propagate", [dose, reference], read, update) as outputs:
        title = _("Uncertainty of {dose} on {reference}").format(dose=dose.GetName(), reference=reference.GetName())
        outputs.describe(title, caution + _summary(result, dose, reference, radius, transform), reference, hot_mm)
        coverage = outputs.coverage("coverage", _("coverage"), result.coverage)
        partial = None if result.mean.coverage is None else coverage
        doses = {
            "nominal": outputs.dose("nominal", _("nominal"), result.nominal, top_gy),
            "mean": outputs.dose("mean", _("mean"), result.mean, top_gy, partial),
            "lower": outputs.dose("lower", _("lower bound"), result.lower, top_gy, partial),
            "upper": outputs.dose("upper", _("upper bound"), result.upper, top_gy, partial),
        }
        spread = Look("spread", 0, float(result.std.values.max()), _("Standard deviation (Gy)"))
        std = outputs.volume("std", _("standard deviation"), result.std, spread, partial)
        probabilities = {
            gy: outputs.volume(
                f"probability_{gy:.10g}",
                _("probability of {gy:.10g} Gy").format(gy=gy),
                volume,
                Look("spread", 0, 1, _("P(at least {gy:.10g} Gy)").format(gy=gy)),
                partial,
            )
            for gy, volume in result.probabilities.items()
        }
        outputs.show_first(*probabilities.values(), *doses.values(), std)
        if isinstance(radius_mm := result.certainty.radius_mm, Volume):
            look = Look("spread", 0, float(radius_mm.values.max()), _("Radius (mm)"))
            shown = outputs.volume("radius", _("radius"), radius_mm, look)
            outputs.later(shown.SetAttribute, CONTAINMENT_KEY, str(result.certainty.containment))
            outputs.later(save_with_attributes, shown)
        drawn = _envelopes_to_plot(result, plotted)
        return PropagationNodes(
            outputs.run,
            task,
            result,
            **doses,
            std=std,
            coverage=coverage,
            probabilities=probabilities,
            dvh=outputs.table("dvh", _("DVH envelopes"), envelope_table(result)) if result.envelopes else None,
            chart=envelope_chart(outputs, drawn, settings.confidence) if drawn else None,
            metrics=outputs.table("table", _("metrics"), _judged_metrics(result)) if result.constraints else None,
        )

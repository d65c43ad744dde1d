"""The three jobs, from nodes to nodes."""

from dataclasses import dataclass

from doseconfidence.impact import Impact, ImpactSettings, assess_edits
from doseconfidence.progress import Progress
from doseconfidence.registration import Registration, RegistrationSettings, register
from doseconfidence.report.tables import changes_table, envelope_table, metrics_table
from doseconfidence.scene.geometry import Node
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.segments import structures_of
from doseconfidence.scene.tables import Constraints, constraints_of
from doseconfidence.scene.volumes import certainty_of, dose_and_mapping, dose_of, grid_of, volume_of
from doseconfidence.uncertainty import Propagation, PropagationSettings, propagate


@dataclass(frozen=True)
class RegistrationNodes:
    result: Registration
    transform: Node
    """Put the moving volume under it to see it on the fixed one."""
    warped: Node


@dataclass(frozen=True)
class PropagationNodes:
    result: Propagation
    nominal: Node
    mean: Node
    std: Node
    lower: Node
    upper: Node
    coverage: Node
    probabilities: dict[float, Node]
    dvh: Node | None
    metrics: Node | None


@dataclass(frozen=True)
class ImpactNodes:
    result: Impact
    changes: Node
    """A table, with the verdict and its reason as attributes."""
    dose_after: Node


def register_nodes(fixed: Node, moving: Node, settings: RegistrationSettings, progress: Progress) -> RegistrationNodes:
    result = register(volume_of(fixed, "fixed image"), volume_of(moving, "moving image"), settings, progress)
    with Outputs(moving) as outputs:
        transform = outputs.transform(f"to {fixed.GetName()}", result.field)
        # SlicerRT's DICOM export reads these.
        transform.SetNodeReferenceID("spatialRegistrationFixed", fixed.GetID())
        transform.SetNodeReferenceID("spatialRegistrationMoving", moving.GetID())
        return RegistrationNodes(result, transform, outputs.volume("warped", result.warped))


def propagate_nodes(
    dose: Node,
    reference: Node,
    radius: float | Node,
    transform: Node | None,
    structures: Node | None,
    constraints: Constraints,
    settings: PropagationSettings,
    progress: Progress,
) -> PropagationNodes:
    source, mapping = dose_and_mapping(dose, transform)
    contours = [] if structures is None else structures_of(structures)
    result = propagate(
        source,
        grid_of(reference),
        certainty_of(radius),
        mapping,
        contours,
        constraints_of(constraints),
        settings,
        progress,
    )
    with Outputs(dose) as outputs:
        coverage = outputs.volume("coverage", result.coverage)
        partial = None if result.mean.coverage is None else coverage
        return PropagationNodes(
            result,
            nominal=outputs.dose("nominal", result.nominal),
            mean=outputs.dose("mean", result.mean, partial),
            std=outputs.volume("standard deviation", result.std, partial),
            lower=outputs.dose("lower bound", result.lower, partial),
            upper=outputs.dose("upper bound", result.upper, partial),
            coverage=coverage,
            probabilities={
                gy: outputs.volume(f"probability of {gy:g} Gy", volume, partial)
                for gy, volume in result.probabilities.items()
            },
            dvh=outputs.table("DVH envelopes", envelope_table(result)) if result.envelopes else None,
            metrics=outputs.table("metrics", metrics_table(result)) if result.constraints else None,
        )


def assess_nodes(
    dose: Node,
    structures: Node,
    constraints: Constraints,
    edited: Node | None,
    replanned_dose: Node | None,
    settings: ImpactSettings,
    progress: Progress,
) -> ImpactNodes:
    result = assess_edits(
        dose_of(dose),
        structures_of(structures),
        [] if edited is None else structures_of(edited, "edited structures"),
        constraints_of(constraints),
        None if replanned_dose is None else dose_of(replanned_dose, "re-planned dose"),
        settings,
        progress,
    )
    with Outputs(dose) as outputs:
        changes = outputs.table("edit impact", changes_table(result))
        changes.SetAttribute("DoseConfidence.Verdict", str(result.verdict))
        changes.SetAttribute("DoseConfidence.Reason", result.reason)
        return ImpactNodes(result, changes, outputs.dose("after the edit", result.dose_after))

"""Each command: read the files, run the job, write the result."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

from doseconfidence import export, io
from doseconfidence.cli.demo import run_demo
from doseconfidence.dvh import Metric, measure_structures
from doseconfidence.errors import InputError
from doseconfidence.impact import ImpactSettings, assess_edits
from doseconfidence.io.folder import output_folder
from doseconfidence.io.tables import write_csv
from doseconfidence.progress import Progress
from doseconfidence.registration import RegistrationSettings, register
from doseconfidence.space import IDENTITY, CertaintyMap
from doseconfidence.uncertainty import PropagationSettings, propagate


def _chosen(options: Namespace, settings_type: Any) -> dict[str, Any]:
    names = {field.name for field in fields(settings_type)}
    return {name: value for name, value in vars(options).items() if name in names and value is not None}


def _output(options: Namespace, *other_inputs: str) -> AbstractContextManager[Path]:
    inputs = [value for name, value in vars(options).items() if isinstance(value, Path) and name != "output"]
    return output_folder(options.output, options.command, [*inputs, *other_inputs])


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _demo(options: Namespace, progress: Progress) -> None:
    with _output(options) as folder:
        summary = run_demo(folder, progress)
    print(f"{summary}\nOpen {options.output / 'report.html'}")


def _register(options: Namespace, progress: Progress) -> None:
    settings = RegistrationSettings(**_chosen(options, RegistrationSettings))
    fixed, moving = io.read_volume(options.fixed), io.read_volume(options.moving)
    with _output(options) as folder:
        result = register(fixed, moving, settings, progress)
        export.write_registration(folder, result, fixed, moving)
    if result.folded_voxels:
        _note(f"the deformation folds in {result.folded_voxels} voxels")


def _propagate(options: Namespace, progress: Progress) -> None:
    if typo := [text for text in options.threshold if _number(text) is None]:
        raise InputError(f"a threshold must be a number of Gy, not '{typo[0]}'")
    thresholds = {text.strip(): float(text) for text in options.threshold}
    settings = PropagationSettings(thresholds_gy=tuple(thresholds.values()), **_chosen(options, PropagationSettings))
    radius_mm = _number(options.radius)
    if radius_mm is None and not Path(options.radius).exists():
        raise InputError(f"the radius '{options.radius}' is not a number of mm, and there is no such file")
    certainty = io.read_certainty(options.radius) if radius_mm is None else CertaintyMap(radius_mm)
    dose, reference = io.read_dose(options.dose), io.read_reference(options.reference)
    transform = io.read_transform(options.transform) if options.transform else IDENTITY
    structures = io.read_structures(options.structures) if options.structures else []
    constraints = io.read_constraints(options.constraints) if options.constraints else []
    with _output(options, options.radius) as folder:
        result = propagate(dose, reference.grid, certainty, transform, structures, constraints, settings, progress)
        export.write_propagation(folder, result, reference, thresholds)
    for each in result.constraints:
        if each.note:
            _note(f"{each.constraint} is {each.status}: {each.note}")


def _dvh(options: Namespace, progress: Progress) -> None:
    metrics = [Metric.parse(text) for text in options.metric]
    dose, structures = io.read_dose(options.dose), io.read_structures(options.structures)
    results = measure_structures(dose, structures, metrics, options.prescription_gy, progress)
    rows = [
        (each.structure, typed, each.measurement.value)
        for each, typed in zip(results, options.metric * len(structures), strict=True)
    ]
    write_csv(sys.stdout, ("structure", "metric", "value"), rows)
    for each in results:
        found = each.measurement
        if found.reason:
            covered = "" if found.covered_value is None else f"; the covered part alone has {found.covered_value:g}"
            _note(f"{each.structure} {each.metric} is not evaluated: {found.reason}{covered}")


def _impact(options: Namespace, progress: Progress) -> None:
    settings = ImpactSettings(**_chosen(options, ImpactSettings))
    masks = [text.partition("=")[::2] for text in options.edit]
    if not all(name and file for name, file in masks):
        raise InputError("write an edit as NAME=MASK, such as Rectum=edited.nrrd")
    dose, structures = io.read_dose(options.dose), io.read_structures(options.structures)
    constraints = io.read_constraints(options.constraints)
    edited = [io.read_mask(Path(file).expanduser(), name) for name, file in masks]
    edited += io.read_structures(options.edited_structures) if options.edited_structures else []
    replanned_dose = io.read_dose(options.replanned_dose) if options.replanned_dose else None
    ct = io.read_volume(options.ct) if options.ct else None
    with _output(options, *(file for _, file in masks)) as folder:
        result = assess_edits(dose, structures, edited, constraints, replanned_dose, settings, progress)
        export.write_impact(folder, result, ct)
    print(f"{result.verdict}: {result.reason}")


COMMANDS: dict[str, Callable[[Namespace, Progress], None]] = {
    "demo": _demo,
    "register": _register,
    "propagate": _propagate,
    "dvh": _dvh,
    "impact": _impact,
}

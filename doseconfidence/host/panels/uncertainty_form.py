"""The Dose Uncertainty panel's parameters as its jobs' inputs, and the two tables that it keeps. Needs no numba."""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from doseconfidence.errors import InputError
from doseconfidence.host.panels.inputs import show_table
from doseconfidence.host.panels.logic import Logic
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.nodes import append_row, cells_of, names_by_id, records_of
from doseconfidence.settings import AccumulationSettings
from doseconfidence.settings.limits import COURSE_COLUMNS, RADIUS_SEPARATOR
from doseconfidence.settings.methods import BIOLOGICAL_SCALES

_STRUCTURE_COLUMNS = ("structure", "radius (mm)", "alpha/beta (Gy)")


def _by_structure(table: Node | None, column: str) -> list[tuple[str, str]]:
    if table is None:
        return []
    if not {_STRUCTURE_COLUMNS[0], column} <= set(cells_of(table)[0]):
        raise InputError(
            _("the table of structures needs the columns {names}").format(names=", ".join(_STRUCTURE_COLUMNS))
        )
    return [(row[_STRUCTURE_COLUMNS[0]].strip(), row[column]) for row in records_of(table) if row[column].strip()]


def radii_of(parameters: Any) -> list[float | Node]:
    """Beside a map, a margin of 0 adds nothing."""
    margin_mm, radius_map = parameters.radius_mm, parameters.radius_map
    return [margin_mm] if radius_map is None else [margin_mm, radius_map] if margin_mm else [radius_map]


def radius_arguments(parameters: Any, is_sum: bool) -> dict[str, Any]:
    """A sum's rows bring their own radii, and α/β counts only on a scale that has one."""
    table = parameters.structure_values
    arguments: dict[str, Any] = {"structure_radii_mm": _by_structure(table, _STRUCTURE_COLUMNS[1])}
    if not is_sum:
        return arguments | {"radius": radii_of(parameters)}
    if parameters.scale not in BIOLOGICAL_SCALES:
        return arguments | {"alpha_beta_gy": AccumulationSettings.alpha_beta_gy}
    return arguments | {"structure_alpha_beta_gy": _by_structure(table, _STRUCTURE_COLUMNS[2])}


def _new_table(name: str) -> Node:
    return slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", slicer.mrmlScene.GenerateUniqueName(name))


def add_course(parameters: Any) -> None:
    nodes = parameters.dose, parameters.transform, parameters.moving_structures
    names = [each.GetName() if each else "" for each in nodes]
    radius = RADIUS_SEPARATOR.join(
        each.GetName() if hasattr(each, "GetName") else f"{each:g}" for each in radii_of(parameters)
    )
    cells = *names[:2], radius, parameters.weight, str(parameters.fractions or ""), names[2]
    parameters.courses = parameters.courses or _new_table(_("Summed doses"))
    append_row(parameters.courses, dict(zip(COURSE_COLUMNS, cells, strict=True)))


def list_structures(parameters: Any) -> None:
    """Give each segment a row in the table of structures."""
    table = parameters.structure_values = parameters.structure_values or _new_table(_("Values by structure"))
    listed = {cell for row in cells_of(table)[1:] for cell in row}
    for name in names_by_id(parameters.structures).values():
        if name not in listed:
            append_row(table, dict(zip(_STRUCTURE_COLUMNS, (name, "", ""), strict=True)))


def connect_tables(ui: Any, logic: Logic) -> Callable[[Any], None]:
    """Returns what shows the parameters."""
    ui.addCourseButton.connect("clicked()", lambda: add_course(logic.getParameterNode()))
    ui.listStructuresButton.connect("clicked()", lambda: list_structures(logic.getParameterNode()))

    def show(parameters: Any) -> None:
        show_table(ui.coursesView, parameters.courses)
        show_table(ui.structureValuesView, parameters.structure_values)
        ui.addCourseButton.enabled = parameters.dose is not None
        ui.listStructuresButton.enabled = parameters.structures is not None
        ui.applyButton.text = _("Apply to the table of doses") if parameters.courses else _("Apply")
        for each in (ui.minRadiusSpinBox, ui.maxRadiusSpinBox):
            each.enabled = parameters.boundary_mismatch
        ui.alphaBetaSpinBox.enabled = parameters.scale in BIOLOGICAL_SCALES

    return show

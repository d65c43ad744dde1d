"""The Dose Uncertainty panel's parameters as its jobs' inputs, and the two tables that it keeps. Needs no numba."""

import re
from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from doseconfidence.errors import InputError
from doseconfidence.panels.inputs import names_present, show_table
from doseconfidence.panels.logic import Logic, dvh_settings_of
from doseconfidence.scene import Node
from doseconfidence.scene.nodes import append_row, cells_of, names_by_id, records_of
from doseconfidence.settings import COURSE_COLUMNS, RADIUS_SEPARATOR, AccumulationSettings, ByName, PropagationSettings

_PLAIN = (
    *("kernel", "confidence", "correlation_length_mm", "seed", "extremes"),
    *("boundary_mismatch", "min_radius_mm", "max_radius_mm", "landmark_share"),
)
_STRUCTURE_COLUMNS = ("structure", "radius (mm)", "alpha/beta (Gy)")


def _numbers(typed: str, problem: str) -> tuple[float, ...]:
    try:
        # "50,4" may be one number or two, and so fails here.
        return tuple(float(each) for each in re.split(r",(?!\d)|[;\s]", typed) if each)
    except ValueError:
        raise InputError(problem) from None


def _by_structure(table: Node | None, column: str, unit: str) -> ByName:
    if table is None:
        return ()
    from doseconfidence.io.sheets import quantity_in  # needs numba, so only once a job starts

    if not {_STRUCTURE_COLUMNS[0], column} <= set(cells_of(table)[0]):
        raise InputError(
            _("the table of structures needs the columns {names}").format(names=", ".join(_STRUCTURE_COLUMNS))
        )
    values = []
    for row in (row for row in records_of(table) if row[column].strip()):
        if (value := quantity_in(row[column], unit)) is None:
            raise InputError(_("the column {column} takes only numbers").format(column=column))
        values.append((row[_STRUCTURE_COLUMNS[0]].strip(), value))
    return tuple(values)


def settings_of(parameters: Any, reads_table: bool = True) -> PropagationSettings:
    """Those of a sum, if a course table is selected."""
    table = parameters.structure_values if reads_table else None
    thresholds = re.sub(r"(?i)(?<=[\d\s])gy", " ", parameters.thresholds)
    values = {name: parameters.getValue(name) for name in _PLAIN} | dvh_settings_of(parameters)
    values |= {
        "thresholds_gy": _numbers(
            thresholds, _("write the thresholds in Gy with spaces between them, such as 50.4 70")
        ),
        "quantiles": _numbers(
            parameters.quantiles, _("write the quantiles with spaces between them, such as 0.25 0.5")
        ),
        "confined": names_present(parameters, "confined"),
        "structure_radii_mm": _by_structure(table, _STRUCTURE_COLUMNS[1], "mm"),
    }
    if parameters.courses is None:
        return PropagationSettings(**values)
    del values["fractions"]  # that control fills a row of the table
    if parameters.scale != "physical":
        values["alpha_beta_gy"] = parameters.alpha_beta_gy
        values["structure_alpha_beta_gy"] = _by_structure(table, _STRUCTURE_COLUMNS[2], "Gy")
    share = parameters.systematic_share
    return AccumulationSettings(**values, scale=parameters.scale, systematic_share=share if share >= 0 else None)


def course_of(parameters: Any) -> dict[str, Any]:
    """The keywords of `CourseNodes`."""
    is_margin_moot = parameters.radius_map and not parameters.radius_mm
    landmarks = parameters.fixed_landmarks, parameters.moving_landmarks
    return {
        "dose": parameters.dose,
        "radius": [parameters.radius_mm] * (not is_margin_moot) + [parameters.radius_map] * bool(parameters.radius_map),
        "transform": parameters.transform,
        "moving_structures": parameters.moving_structures,
        "landmarks": landmarks if all(landmarks) else None,
    }


def _new_table(name: str) -> Node:
    return slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", slicer.mrmlScene.GenerateUniqueName(name))


def add_course(parameters: Any) -> None:
    course = course_of(parameters)
    names = [each.GetName() if each else "" for each in map(course.get, ("dose", "transform", "moving_structures"))]
    radius = RADIUS_SEPARATOR.join(
        each.GetName() if hasattr(each, "GetName") else f"{each:g}" for each in course["radius"]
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
        ui.alphaBetaSpinBox.enabled = parameters.scale != "physical"

    return show

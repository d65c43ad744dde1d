"""Table nodes."""

from collections.abc import Sequence
from dataclasses import replace

import vtk

from doseconfidence.dvh import Constraint, sole_match
from doseconfidence.errors import concerning
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.nodes import cells_of, require_node
from doseconfidence.io.constraints import constraint_cells, constraints_from_rows
from doseconfidence.report.tables import Table
from doseconfidence.space import Structure


def constraints_in(source: Node) -> list[Constraint]:
    require_node(source, "vtkMRMLTableNode", "constraints")
    with concerning(source.GetName()):
        return constraints_from_rows(cells_of(source))


def constraints_node(scene: Node, name: str, constraints: Sequence[Constraint], segments: Sequence[str] = ()) -> Node:
    """All text, so that a limit can be typed with its unit. Structures are spelt as among the `segments`."""

    def spelt(name: str) -> str:
        return name if isinstance(found := sole_match(name, list(map(Structure.empty, segments))), str) else found.name

    node = scene.AddNewNodeByClass("vtkMRMLTableNode", scene.GenerateUniqueName(name))
    columns, rows = constraint_cells(replace(each, structure=spelt(each.structure)) for each in constraints)
    store_table(node, Table(columns, rows or [[""] * len(columns)]))
    return node


def store_table(node: Node, table: Table) -> None:
    """A column with a value that was not evaluated is text, with that cell empty: Slicer reloads a saved NaN as 0."""
    filled = vtk.vtkTable()
    for number, name in enumerate(table.columns):
        cells = [row[number] for row in table.rows]
        is_numeric = not any(cell is None or isinstance(cell, str) for cell in cells)
        column = vtk.vtkDoubleArray() if is_numeric else vtk.vtkStringArray()
        column.SetName(name)
        for cell in cells:
            column.InsertNextValue(cell if is_numeric else "" if cell is None else str(cell))
        filled.AddColumn(column)
    node.SetAndObserveTable(filled)
    node.SetUseColumnTitleAsColumnHeader(True)

"""Table nodes."""

from os import PathLike

import vtk

from doseconfidence.dvh import Constraint
from doseconfidence.errors import concerning
from doseconfidence.io.constraints import constraints_from_rows, read_constraints
from doseconfidence.io.images import FileName
from doseconfidence.report.tables import Table
from doseconfidence.scene.geometry import Node
from doseconfidence.scene.volumes import require_node

Constraints = list[Constraint] | tuple[Constraint, ...] | FileName | Node
"""As objects, as a CSV file, or as a table node with that file's columns."""


def constraints_of(source: Constraints) -> list[Constraint]:
    if isinstance(source, (str, PathLike)):
        return read_constraints(source)
    return list(source) if isinstance(source, list | tuple) else _constraints_in(source)


def _constraints_in(source: Node) -> list[Constraint]:
    require_node(source, "vtkMRMLTableNode", "constraints")
    columns = range(source.GetNumberOfColumns())
    rows = [[source.GetCellText(row, column) for column in columns] for row in range(source.GetNumberOfRows())]
    with concerning(source.GetName()):
        return constraints_from_rows([[source.GetColumnName(column) for column in columns], *rows])


def store_table(node: Node, table: Table) -> None:
    """A column with a value that was not evaluated is text, with that cell empty: Slicer reloads a saved NaN as 0."""
    for number, name in enumerate(table.columns):
        cells = [row[number] for row in table.rows]
        is_numeric = not any(cell is None or isinstance(cell, str) for cell in cells)
        column = vtk.vtkDoubleArray() if is_numeric else vtk.vtkStringArray()
        column.SetName(name)
        for cell in cells:
            column.InsertNextValue(cell if is_numeric else "" if cell is None else str(cell))
        node.GetTable().AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.Modified()

"""Results as plain tables, the same for a CSV file and for a table node."""

from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from doseconfidence.impact import Impact
from doseconfidence.io.tables import Cell
from doseconfidence.uncertainty import Propagation


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[Cell]]


def metrics_table(result: Propagation) -> Table:
    rows: list[list[Cell]] = [
        [
            each.constraint.structure,
            str(each.constraint.metric),
            each.nominal.measurement.value,
            *astuple(each.interval),
        ]
        for each in result.constraints
    ]
    return Table(["structure", "metric", "nominal", "lower", "upper", "p_violated"], rows)


def envelope_table(result: Propagation) -> Table:
    columns, curves = ["Dose (Gy)"], [result.envelopes[0].levels_gy]
    for each in result.envelopes:
        columns += [f"{each.structure.name} {curve} (%)" for curve in ("nominal", "lower", "upper")]
        curves += [each.nominal_percent, each.lower_percent, each.upper_percent]
    return Table(columns, np.column_stack(curves).tolist())


def changes_table(result: Impact) -> Table:
    rows: list[list[Cell]] = [
        [
            each.structure,
            str(each.constraint.metric),
            each.constraint.relation,
            each.constraint.limit,
            each.before.measurement.value,
            each.after.measurement.value,
            each.margin,
            str(each.change),
            each.note,
        ]
        for each in result.changes
    ]
    return Table(["structure", "metric", "relation", "limit", "before", "after", "margin", "change", "note"], rows)

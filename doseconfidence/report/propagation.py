"""The report of a propagation."""

from dataclasses import asdict
from typing import Any

from doseconfidence.report.document import Html, Report, assumptions, badge, number, settings_table, table, tag
from doseconfidence.report.dvh_chart import Trace, dvh_chart
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, slices
from doseconfidence.report.wording import cautions, constraint_data, dvh_assumptions, dvh_data
from doseconfidence.space import Volume
from doseconfidence.uncertainty import ConstraintInterval, Interval, Propagation
from doseconfidence.uncertainty.realisations import REALISATIONS


def _constraint_data(each: ConstraintInterval) -> dict[str, Any]:
    nominal = each.nominal.measurement
    return {
        **constraint_data(each.constraint),
        "nominal": nominal.value,
        **asdict(each.interval),
        "status": each.status,
        "note": each.note,
        "uncovered_share": nominal.uncovered_share,
        "uncovered_share_within_radius": each.uncovered_share,
        "covered_part": {"nominal": nominal.covered_value, **asdict(each.covered_part)},
    }


def _range(interval: Interval) -> str:
    return "–" if interval.lower is None else f"{number(interval.lower)} to {number(interval.upper)}"


def _constraint_row(each: ConstraintInterval) -> list[object]:
    nominal, note = each.nominal.measurement, each.note
    if note and each.covered_part.lower is not None:
        note += f"; the covered part alone has {number(nominal.covered_value)} ({_range(each.covered_part)})"
    return [
        each.constraint,
        number(nominal.value),
        _range(each.interval),
        number(each.interval.p_violated),
        badge(each.status),
        note,
    ]


def _assumptions(result: Propagation) -> list[Html]:
    settings, certainty = result.settings, result.certainty
    radius = "the radius volume" if isinstance(certainty.radius_mm, Volume) else f"{certainty.radius_mm:g} mm"
    own = [
        f"{certainty.containment:.0%} of points are taken to have their true partner within {radius} of where the "
        f"transform puts it, distributed by the {settings.kernel} kernel. All figures are only as right as that "
        "radius.",
        f"Intervals and probabilities of constraints come from {REALISATIONS} error fields with a correlation length "
        f"of {settings.correlation_length_mm:g} mm.",
    ]
    return assumptions([*own, *dvh_assumptions(result.prescriptions_gy, result.nominal.delivery)])


def _pictures(result: Propagation, reference: Volume | None) -> list[Html]:
    nominal, coverage = Wash.of_dose(result.nominal, reference), result.mean.coverage
    backdrop, framing = nominal.backdrop, Framing.on_dose(result.nominal)
    washes = {
        "Nominal dose": nominal,
        "Standard deviation": Wash(
            backdrop, result.std, float(result.std.values.max()), "Gy", SPREAD_COLOURS, coverage
        ),
    }
    for threshold_gy, probability in result.probabilities.items():
        washes[f"Probability of at least {threshold_gy:g} Gy"] = Wash(
            backdrop, probability, 1, "", SPREAD_COLOURS, coverage
        )
    outlined = [envelope.structure for envelope in result.envelopes]
    return [slices(wash, framing, f"{name}: ", wash.scale, outlined=outlined) for name, wash in washes.items()]


def propagation_report(result: Propagation, reference: Volume | None = None) -> Report:
    """`reference` is the pictures' backdrop."""
    percent = f"{100 * result.settings.confidence:g}%"
    covered_share = float(result.coverage.values.mean(dtype=float))
    body = cautions(result.nominal.delivery)
    if covered_share < 1:
        body.append(tag("p", f"The dose is unknown in {100 * (1 - covered_share):.2g}% of the reference grid."))
    if result.constraints:
        columns = ("Constraint", "Nominal", f"{percent} interval", "P(violated)", "Nominally", "")
        body += [tag("h2", "Constraints"), table(columns, map(_constraint_row, result.constraints))]
    traces = [Trace(each.nominal, (each.lower_percent, each.upper_percent)) for each in result.envelopes]
    body += dvh_chart(
        traces, f"Lines: the nominal dose. Bands: every voxel at the bounds of its own {percent} interval."
    )
    body += [tag("h2", "Dose"), *_pictures(result, reference)]
    body += [*_assumptions(result), *settings_table(asdict(result.settings))]
    radius_mm = result.certainty.radius_mm
    data = {
        "settings": asdict(result.settings),
        "radius_mm": None if isinstance(radius_mm, Volume) else float(radius_mm),
        "containment": result.certainty.containment,
        **dvh_data([each.structure for each in result.envelopes], result.nominal.delivery),
        "covered_share": covered_share,
        "structures": [
            {
                "name": each.structure.name,
                "volume_cc": each.structure.volume_cc,
                "uncovered_share": each.uncovered_share,
            }
            for each in result.envelopes
        ],
        "constraints": list(map(_constraint_data, result.constraints)),
    }
    return Report("propagate", "Dose with its uncertainty", data, body)

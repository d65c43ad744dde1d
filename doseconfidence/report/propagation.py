"""The report of a propagation."""

from dataclasses import asdict
from typing import Any

from doseconfidence.report.document import Html, Report, badge, number, table, tag
from doseconfidence.report.dvh_chart import dvh_chart
from doseconfidence.report.pictures import DOSE_COLOURS, SPREAD_COLOURS, Framing, Wash, grey, slices
from doseconfidence.space import Structure, Volume
from doseconfidence.uncertainty import ConstraintInterval, Interval, Propagation
from doseconfidence.uncertainty.realisations import REALISATIONS


def _constraint_data(each: ConstraintInterval) -> dict[str, Any]:
    constraint, nominal = each.constraint, each.nominal.measurement
    return {
        "structure": constraint.structure,
        "metric": str(constraint.metric),
        "relation": constraint.relation,
        "limit": constraint.limit,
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


def _assumptions(result: Propagation) -> Html:
    settings, certainty = result.settings, result.certainty
    radius = "the radius volume" if isinstance(certainty.radius_mm, Volume) else f"{certainty.radius_mm:g} mm"
    return tag(
        "p",
        f"Assumes that {certainty.containment:.0%} of points have their true partner within {radius} of where the "
        f"transform puts it, distributed by the {settings.kernel} kernel. Intervals and probabilities of constraints "
        f"come from {REALISATIONS} error fields with a correlation length of {settings.correlation_length_mm:g} mm. "
        "All figures are only as right as that radius.",
    )


def _pictures(result: Propagation, reference: Volume | None) -> list[Html]:
    nominal, backdrop, coverage = result.nominal, grey(reference), result.mean.coverage
    top_gy = float(nominal.gy.max())
    hottest = Structure("", nominal.gy >= 0.95 * top_gy, nominal.grid).points_mm()
    central = hottest[((hottest - hottest.mean(0)) ** 2).sum(1).argmin()]
    framing = Framing.around(nominal.gy > 0.3 * top_gy, nominal.grid, central)
    washes = {
        "Nominal dose": Wash(backdrop, Volume(nominal.gy, nominal.grid), top_gy, "Gy", DOSE_COLOURS, nominal.coverage),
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
    body = [_assumptions(result)]
    if covered_share < 1:
        body.append(tag("p", f"The dose is unknown in {100 * (1 - covered_share):.2g}% of the reference grid."))
    if result.constraints:
        columns = ("Constraint", "Nominal", f"{percent} interval", "P(violated)", "Nominally", "")
        body += [tag("h2", "Constraints"), table(columns, map(_constraint_row, result.constraints))]
    if drawn := [envelope for envelope in result.envelopes if envelope.structure.volume_cc]:
        caption = f"Lines: the nominal dose. Bands: every voxel at the bounds of its own {percent} interval."
        for each in drawn:
            if each.uncovered_share:
                caption += f" The dose is unknown in {100 * each.uncovered_share:.2g}% of {each.structure.name}."
        body += [tag("h2", "Dose-volume histograms"), dvh_chart(drawn, caption)]
    body += [tag("h2", "Dose"), *_pictures(result, reference)]
    radius_mm = result.certainty.radius_mm
    data = {
        "settings": asdict(result.settings),
        "radius_mm": None if isinstance(radius_mm, Volume) else float(radius_mm),
        "containment": result.certainty.containment,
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

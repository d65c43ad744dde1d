"""The report of a propagation."""

from dataclasses import asdict
from typing import Any

from doseconfidence.outcomes import outcome_of, probability_text, share_text, value_text
from doseconfidence.report.certainty import radius_picture, radius_sentences
from doseconfidence.report.conclusions import propagation_conclusion
from doseconfidence.report.document import Html, Report, assumptions, badge, banner, number, settings_table, table, tag
from doseconfidence.report.dvh_chart import Trace, dvh_chart
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, slices
from doseconfidence.report.wording import cautions, constraint_data, dvh_assumptions, dvh_data, waiver_sentences
from doseconfidence.settings import AccumulationSettings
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
        value_text(nominal.value, each.constraint.limit),
        _range(each.interval),
        probability_text(each.interval.p_violated),
        badge(outcome_of(each.status, each.interval.p_violated)),
        note,
    ]


def _sum_sentences(settings: AccumulationSettings) -> list[str]:
    share = settings.systematic_share
    sentences = [
        "For each figure, the doses' errors are taken as wholly systematic or wholly random, whichever is wider."
        if share is None
        else f"{share:.0%} of the variance of the doses' errors is systematic, and the rest is random."
    ]
    if settings.scale != "physical":
        own = "".join(f"{gy:g} Gy in {name}, " for name, gy in settings.structure_alpha_beta_gy)
        sentences.append(
            f"Every dose is converted to {settings.scale} before it is weighted, summed or averaged, with an α/β of "
            f"{own}{settings.alpha_beta_gy:g} Gy{' elsewhere' * bool(own)}. Results and limits are on that scale."
        )
    return sentences


def _assumptions(result: Propagation) -> list[Html]:
    settings = result.settings
    sentences = radius_sentences(result.certainty, settings)
    if settings.confined:
        sentences.append(f"No error carries a point into or out of {', '.join(settings.confined)}.")
    sentences.append(
        f"Calibrated bands, and intervals and probabilities of constraints, come from {REALISATIONS} error fields with "
        f"a correlation length of {settings.correlation_length_mm:g} mm."
    )
    sentences += _sum_sentences(settings) if isinstance(settings, AccumulationSettings) else []
    return assumptions([*sentences, *dvh_assumptions(result.prescriptions_gy, result.nominal.delivery)])


def _terms(result: Propagation) -> list[Html]:
    rows = [
        (
            count,
            f"{each.weight:.4g}",
            each.delivery.fractions or "–",
            number(each.highest_gy),
            "a map" if each.radius_mm is None else f"{each.radius_mm:g}",
            "; ".join(each.delivery.cautions),
        )
        for count, each in enumerate(result.terms, 1)
    ]
    columns = "Dose", "Weight", "Fractions", "Maximum (Gy)", "Radius (mm)", ""
    return [tag("h2", "Summed doses"), table(columns, rows)] if rows else []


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
    outlined = [each.structure for each in result.dvhs]
    pictures = [slices(wash, framing, f"{name}: ", wash.scale, outlined=outlined) for name, wash in washes.items()]
    return pictures + [radius_picture(each, reference, framing, outlined) for each in [result.radius_map] if each]


def propagation_report(result: Propagation, reference: Volume | None = None) -> Report:
    """`reference` is the pictures' backdrop."""
    percent = f"{100 * result.settings.confidence:g}%"
    covered_share = float(result.coverage.values.mean(dtype=float))
    body = [banner(propagation_conclusion(result)), *cautions(result.nominal.delivery)]
    body += [tag("p", each, class_="caution") for each in waiver_sentences(result)]
    if covered_share < 1:
        body.append(tag("p", f"The dose is unknown in {share_text(1 - covered_share)} of the reference grid."))
    if result.constraints:
        columns = ("Constraint", "Nominal", f"{percent} interval", "P(violated)", "Outcome", "")
        body += [tag("h2", "Constraints"), table(columns, map(_constraint_row, result.constraints))]
    traces = [Trace(each.nominal, list(each.bands.values()), each.expected_percent) for each in result.dvhs]
    body += dvh_chart(
        traces,
        f"Solid: nominal. Dashed: expected. Dark band: calibrated, the {percent} interval over whole error fields. "
        f"Light band: the envelope, with every voxel at the bounds of its own {percent} interval."
        + " Faint band: the extremes within the radius."
        * result.settings.extremes,
    )
    body += [tag("h2", "Dose"), *_pictures(result, reference), *_terms(result)]
    body += [*_assumptions(result), *settings_table(asdict(result.settings))]
    data = {
        "settings": asdict(result.settings),
        "radius_mm": result.certainty and result.certainty.constant_mm,
        "containment": result.certainty and result.certainty.containment,
        "doses": [
            {"weight": each.weight, "radius_mm": each.radius_mm, "delivery": asdict(each.delivery)}
            for each in result.terms
        ],
        **dvh_data([each.structure for each in result.dvhs], result.nominal.delivery),
        "covered_share": covered_share,
        "structures": [
            {
                "name": each.structure.name,
                "volume_cc": each.structure.volume_cc,
                "uncovered_share": each.uncovered_share,
                "in_out_waived_share": each.waived_share,
            }
            for each in result.dvhs
        ],
        "constraints": list(map(_constraint_data, result.constraints)),
    }
    job, title = ("accumulate", "Summed dose") if result.terms else ("propagate", "Dose")
    return Report(job, f"{title} with its uncertainty", data, body)

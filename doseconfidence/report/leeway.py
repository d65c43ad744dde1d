"""The report of an impact map."""

from dataclasses import asdict

from doseconfidence.impact import ImpactMap
from doseconfidence.impact.leeway import BUMP_WIDTH_MM, FARTHEST_MM
from doseconfidence.report.document import Report, assumptions, number, settings_table, table, tag
from doseconfidence.report.pictures import LEEWAY_COLOURS, Framing, Wash, grey, slices
from doseconfidence.report.tables import patches_table
from doseconfidence.report.wording import cautions, leeway_caveats
from doseconfidence.space import Volume

_LISTED = 10


def leeway_summary(result: ImpactMap) -> str:
    tight, name = [each for each in result.patches if each.constraint], result.target.name
    summary = f"No push of {name} by up to {FARTHEST_MM:g} mm is estimated to cross a limit."
    if tight:
        summary = (
            f"At {len(tight)} of {len(result.patches)} places, a push of {name} by under {FARTHEST_MM:g} mm is "
            f"estimated to cross a limit; at the tightest, {tight[0].leeway_mm:.1f} mm crosses {tight[0].constraint}."
        )
    return " ".join([summary, *leeway_caveats(result)])


def impact_map_report(result: ImpactMap, ct: Volume | None = None) -> Report:
    volume, (columns, rows) = result.volume, patches_table(result)
    wash = Wash(grey(ct), volume, FARTHEST_MM, "mm", LEEWAY_COLOURS, is_blocky=True)
    framing = Framing.around(volume.values > 0, volume.grid, result.patches[0].centre_mm)
    listed = [
        (number(each.leeway_mm, 1), each.constraint, ", ".join(f"{mm:.0f}" for mm in each.centre_mm))
        for each in result.patches[:_LISTED]
        if each.constraint
    ]
    sentences = [
        f"Each place is pushed outward alone, as a bump with a standard deviation of {BUMP_WIDTH_MM:g} mm, and the "
        "plan is optimised again with a fast beam model. A wider edit, or several, has less leeway.",
        "A leeway is the best estimate, so a push of that size is as likely to cross the limit as not.",
    ]
    body = [
        *cautions(result.dose.delivery),
        tag("p", leeway_summary(result)),
        slices(wash, framing, "How far the surface can be pushed: ", wash.scale),
        *[table(("Leeway (mm)", "First limit crossed", "Position (LPS, mm)"), listed)] * bool(listed),
        *assumptions(sentences),
        *settings_table(asdict(result.settings)),
    ]
    data = {
        "target": result.target.name,
        "places": [dict(zip(columns, row, strict=True)) for row in rows],
        "ignored": list(map(str, result.ignored)),
        "absent": result.absent,
        "settings": asdict(result.settings),
    }
    return Report("impact-map", f"Impact map of {result.target.name}", data, body)

"""DVH curves and bands as inline SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doseconfidence.dvh import Curve
from doseconfidence.findings.outcomes import figures
from doseconfidence.report.document import Html, tag
from doseconfidence.report.pictures import legend, printable_colours
from doseconfidence.space import Array

_WIDTH, _HEIGHT, _LEFT, _TOP = 690, 300, 50, 10
_OPACITIES = (0.28, 0.14, 0.07)


@dataclass(frozen=True, eq=False)
class Trace:
    curve: Curve
    bands_percent: Sequence[tuple[Array, Array]] = ()
    """From the narrowest. By default, what the unknown dose leaves open."""
    dashed_percent: Array | None = None


def dvh_chart(traces: Sequence[Trace], unit: str, caption: str) -> list[Html]:
    """With its heading; nothing if all structures are empty."""
    traces = [each for each in traces if each.curve.structure.volume_cc]
    if not traces:
        return []
    levels_gy = traces[0].curve.levels_gy
    xs = _LEFT + _WIDTH * levels_gy / levels_gy[-1]

    def ys(percent: Array) -> Array:
        return _TOP + _HEIGHT * (1 - percent / 100)

    def points(percent: Array, order: int = 1) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs[::order], ys(percent)[::order], strict=True))

    parts, bottom = [], _TOP + _HEIGHT
    for x, level_gy in zip(xs[::50], levels_gy[::50], strict=True):
        parts.append(tag("line", x1=x, x2=x, y1=_TOP, y2=bottom, stroke="#d9dee5"))
        parts.append(tag("text", f"{level_gy:g}", x=x, y=bottom + 16, text_anchor="middle"))
    for percent, y in zip(range(0, 101, 20), ys(np.arange(0, 101, 20)), strict=True):
        parts.append(tag("line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y, y2=y, stroke="#d9dee5"))
        parts.append(tag("text", percent, x=_LEFT - 6, y=y + 4, text_anchor="end"))
    parts.append(tag("text", f"Dose ({unit})", x=_LEFT + _WIDTH / 2, y=bottom + 34, text_anchor="middle"))
    parts.append(tag("text", "Volume (%)", transform=f"translate(12 {bottom / 2}) rotate(-90)", text_anchor="middle"))
    structures = [each.curve.structure for each in traces]
    for each, colour in zip(traces, printable_colours(structures), strict=True):
        curve = each.curve
        bands = each.bands_percent or [(curve.percent, curve.most_percent)]
        for (lower, upper), opacity in zip(bands, _OPACITIES, strict=False):
            if (upper > lower).any():
                parts.append(
                    tag("polygon", points=f"{points(upper)} {points(lower, -1)}", fill=colour, fill_opacity=opacity)
                )
        parts.append(tag("polyline", points=points(curve.percent), stroke=colour))
        if each.dashed_percent is not None:
            parts.append(tag("polyline", points=points(each.dashed_percent), stroke=colour, stroke_dasharray="5 4"))
        if curve.uncovered_proportion:
            part = f"{figures(100 * curve.uncovered_proportion, 3)}% of {curve.structure.name}"
            caption += f" The dose is unknown in {part}, which its band spans."
    chart = tag("svg", *parts, viewBox=f"0 0 {_LEFT + _WIDTH + 20} {bottom + 40}", role="img", aria_label="DVH")
    key = tag("div", *legend(structures))
    return [tag("h2", "Dose-volume histograms"), tag("figure", chart, tag("figcaption", key, caption))]

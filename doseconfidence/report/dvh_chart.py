"""DVH envelopes as inline SVG."""

from collections.abc import Sequence

import numpy as np

from doseconfidence.report.document import Html, tag
from doseconfidence.report.pictures import colour_of, legend
from doseconfidence.space import Array
from doseconfidence.uncertainty import DvhEnvelope

_WIDTH, _HEIGHT, _LEFT, _TOP = 690, 300, 50, 10


def dvh_chart(envelopes: Sequence[DvhEnvelope], caption: str) -> Html:
    levels_gy = envelopes[0].levels_gy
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
    parts.append(tag("text", "Dose (Gy)", x=_LEFT + _WIDTH / 2, y=bottom + 34, text_anchor="middle"))
    parts.append(tag("text", "Volume (%)", transform=f"translate(12 {bottom / 2}) rotate(-90)", text_anchor="middle"))
    for each in envelopes:
        colour, band = colour_of(each.structure), f"{points(each.upper_percent)} {points(each.lower_percent, -1)}"
        parts.append(tag("polygon", points=band, fill=colour, fill_opacity=0.22))
        parts.append(tag("polyline", points=points(each.nominal_percent), fill="none", stroke=colour, stroke_width=2))
    chart = tag("svg", *parts, viewBox=f"0 0 {_LEFT + _WIDTH + 20} {bottom + 40}", role="img", aria_label="DVH")
    return tag("figure", chart, tag("figcaption", tag("div", *legend([each.structure for each in envelopes])), caption))

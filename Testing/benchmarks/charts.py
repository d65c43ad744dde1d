"""The chart of stated against observed coverage."""

from doseconfidence.report.document import tag

_SIDE, _LEFT, _TOP = 300, 55, 15
_COLOURS = ("#1f5fbf", "#2f9e44", "#b07800", "#d03030")


def _at(stated, observed):
    return round(_LEFT + _SIDE * stated, 1), round(_TOP + _SIDE * (1 - float(observed)), 1)


def _line(points, colour, width=1):
    joined = " ".join("{},{}".format(*_at(*each)) for each in points)
    return tag("polyline", points=joined, stroke=colour, stroke_width=width, fill="none")


def _text(text, stated, observed, **more):
    x, y = _at(stated, observed)
    return tag("text", text, x=x, y=y, **{"text_anchor": "middle"} | more)


def coverage_chart(stated, observed_by_name):
    parts = [tag("rect", width="100%", height="100%", fill="white"), _line([(0, 0), (1, 1)], "#888")]
    for proportion in (0, 0.2, 0.4, 0.6, 0.8, 1):
        parts += [
            _line([(proportion, 0), (proportion, 1)], "#e2e2e2"),
            _line([(0, proportion), (1, proportion)], "#e2e2e2"),
        ]
        parts += [_text(f"{proportion:.0%}", proportion, -0.06), _text(f"{proportion:.0%}", -0.07, proportion - 0.015)]
    for number, (name, observed) in enumerate(observed_by_name.items()):
        parts.append(_line([(0, 0), *zip(stated, observed, strict=True)], _COLOURS[number], 2))
        parts.append(_text(name, 1.04, 0.95 - 0.07 * number, fill=_COLOURS[number], text_anchor="start"))
    parts.append(_text("Stated probability of the interval", 0.5, -0.13))
    parts.append(tag("text", "True voxel doses held", transform="translate(13 165) rotate(-90)", text_anchor="middle"))
    return tag(
        "svg", *parts, xmlns="http://www.w3.org/2000/svg", width=500, height=365, font_family="sans-serif", font_size=12
    )

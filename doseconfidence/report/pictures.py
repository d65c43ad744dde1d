"""Axial, coronal and sagittal slices, in radiological convention, with colour washes and contours."""

import base64
import colorsys
import io
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from doseconfidence.numerics.compute import in_blocks
from doseconfidence.report.document import Html, tag
from doseconfidence.settings.methods import BIOLOGICAL_SCALES
from doseconfidence.space import Array, Dose, Grid, Structure, Volume
from doseconfidence.space.interpolation import nearest

Painter = Callable[[Array], Array]
"""From (n, 3) points to (n, 3) colours between 0 and 1."""

_PIXELS, _ARROW_PIXELS = 336, 14
# For each view: the LPS directions to the right and downward, and the letters at its left and top.
_VIEWS = {
    "axial": ((1, 0, 0), (0, 1, 0), "R", "A"),
    "coronal": ((1, 0, 0), (0, 0, -1), "R", "S"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "A", "S"),
}
_PALETTE = ("#e6550d", "#3182bd", "#31a354", "#b450c8", "#d6a800", "#17becf", "#e377c2", "#8c564b")
_LIGHTEST, _ALIKE = 0.72, 0.2
_SOFT_WINDOW_HU, _LUNG_WINDOW_HU, _BONE_WINDOW_HU = (-250, 350), (-1100, 300), (-400, 1400)
_RULERS_MM = (1, 2, 5, 10, 20, 50, 100)
DOSE_COLOURS = ("#2040c0", "#20b0d0", "#40c040", "#f0e020", "#f08020", "#e02020")
CHANGE_COLOURS = ("#1040c0", "#70b0f0", "#ffffff", "#f0a070", "#c01010")
EXPANSION_COLOURS = ("#d01010", "#f08020", "#f0e060", "#80c0d0", "#3060c0")
SPREAD_COLOURS = ("#402080", "#c03880", "#f89040", "#fff0a0")


def colour_of(structure: Structure) -> str:
    if structure.colour and len(structure.colour) == 3:
        return _hex(np.array(structure.colour))
    return _PALETTE[zlib.crc32(structure.name.encode(errors="replace")) % len(_PALETTE)]


def _hex(rgb: Array) -> str:
    return "#" + bytes(np.rint(rgb.clip(0, 1) * 255).astype(np.uint8)).hex()


def _rgb(colour: str) -> Array:
    return np.array(list(bytes.fromhex(colour[1:]))) / 255


def printable_colours(structures: Sequence[Structure]) -> list[str]:
    """Their own, but dark enough for paper, and another where two would look alike."""
    own = [_rgb(colour_of(each)) for each in structures]
    chosen = [each * min(1, _LIGHTEST / max(float(each @ (0.3, 0.59, 0.11)), 1e-3)) for each in own]
    spare = np.array([colorsys.hsv_to_rgb(hue / 12, 0.85, value) for hue in range(12) for value in (0.8, 0.5)])
    for number, colour in enumerate(chosen):
        if any(np.linalg.norm(colour - earlier) < _ALIKE for earlier in chosen[:number]):
            chosen[number] = spare[np.linalg.norm(spare[:, None] - chosen, axis=2).min(1).argmax()]
    return list(map(_hex, chosen))


def _key(name: str, colour: str) -> Html:
    return tag("span", tag("span", style=f"background:{colour}"), name, class_="key")


def _blended(colours: Sequence[str], stops: Array, places: Array) -> Array:
    return np.stack([np.interp(places, stops, channel) for channel in np.transpose(list(map(_rgb, colours)))], 1)


def legend(structures: Sequence[Structure]) -> list[Html]:
    return [_key(each.name, colour) for each, colour in zip(structures, printable_colours(structures), strict=True)]


def unit_of(dose: Dose) -> str:
    return f"Gy {dose.metadata.scale}" if dose.metadata.scale in BIOLOGICAL_SCALES else "Gy"


def window_of(image: Volume, tissue_mm: Array | None = None) -> tuple[float, float]:
    """A CT gets one for soft tissue, unless those points are mostly lung or bone. Anything else spans its values."""
    some = image.values[::2, ::3, ::3].astype(np.float64)
    if some.min() >= -800:
        low, high = float(some.min()), float(np.percentile(some, 99.5))
        return low, high if high > low else np.inf
    hu = 0 if tissue_mm is None else np.median(np.nan_to_num(image.at(tissue_mm)))
    return _LUNG_WINDOW_HU if hu < -400 else _BONE_WINDOW_HU if hu > 250 else _SOFT_WINDOW_HU


def grey(image: Volume | None, tissue_mm: Array | None = None) -> Painter:
    if image is None:
        return lambda points_mm: np.zeros((len(points_mm), 3))
    low, high = window_of(image, tissue_mm)
    return lambda points_mm: np.nan_to_num((image.at(points_mm) - low) / (high - low)).clip(0, 1)[:, None].repeat(3, 1)


@dataclass(frozen=True)
class Wash:
    """A volume in colour over a backdrop. Values under a twentieth of `top` stay clear."""

    backdrop: Painter
    volume: Volume
    top: float
    unit: str
    colours: Sequence[str]
    coverage: Array | None = None
    is_signed: bool = False
    """Its colours then run from `-top`."""
    is_blocky: bool = False
    """For a volume in which a value stands for "none", and so must not blend with its neighbours. As with coverage."""

    @classmethod
    def of_dose(cls, dose: Dose, backdrop: Volume | None) -> "Wash":
        return cls(
            grey(backdrop),
            Volume(dose.gy, dose.grid),
            dose.top_gy,
            unit_of(dose),
            DOSE_COLOURS,
            dose.known_part.coverage,
        )

    def __call__(self, points_mm: Array) -> Array:
        indices, is_blocky = self.volume.grid.to_index(points_mm), self.is_blocky or self.coverage is not None
        values = nearest(self.volume.values, indices) if is_blocky else self.volume.at(points_mm)
        proportions = np.nan_to_num(values) / (self.top or 1)
        colours = _blended(self.colours, np.linspace(-self.is_signed, 1, len(self.colours)), proportions)
        opacity = np.where(np.abs(proportions) > 0.05, 0.55, 0)[:, None]
        painted = self.backdrop(points_mm) * (1 - opacity) + colours * opacity
        if self.coverage is not None:
            unknown = nearest(self.coverage, indices) == 0
            painted[unknown & (points_mm.sum(1) % 8 < 1.5)] = 0.55
        return painted

    @property
    def scale(self) -> Html:
        bar = tag("span", class_="scale", style=f"background:linear-gradient(90deg,{','.join(self.colours)})")
        hatching = " (hatched: unknown)" if self.coverage is not None else ""
        return tag("span", f"{-self.top:.3g}" if self.is_signed else "0", bar, f"{self.top:.3g} {self.unit}{hatching}")


@dataclass(frozen=True, eq=False)
class Framing:
    focus_mm: Array
    """The point that all three slices pass through, at their centre."""
    width_mm: float

    @classmethod
    def around(cls, mask: Array, grid: Grid, focus_mm: Array | None = None) -> "Framing":
        """Wide enough for the mask, or for the whole grid if it is empty."""
        region = Structure("", mask, grid)
        box = region.grid if region.volume_cc else grid
        return cls(box.centre_mm if focus_mm is None else focus_mm, 1.1 * float(np.ptp(box.corners_mm, axis=0).max()))

    @classmethod
    def on_anatomy(cls, image: Volume) -> "Framing":
        return cls.around(image.values > image.values.mean(dtype=float), image.grid)

    @classmethod
    def on_dose(cls, dose: Dose) -> "Framing":
        """Through the middle of its hottest part."""
        top_gy = dose.top_gy
        hottest_mm = Structure("", dose.gy >= 0.95 * top_gy, dose.grid).points_mm()
        return cls.around(dose.gy > 0.3 * top_gy, dose.grid, central_point_mm(hottest_mm))


def central_point_mm(points_mm: Array) -> Array:
    return points_mm[((points_mm - points_mm.mean(0)) ** 2).sum(1).argmin()]


def slices(
    painter: Painter,
    framing: Framing,
    *caption: object,
    outlined: Sequence[Structure] = (),
    arrows_mm: Painter | None = None,
    isolines: tuple[Volume, Sequence[float]] | None = None,
) -> Html:
    """`arrows_mm` gives vectors, which are drawn to scale. `isolines` is a dose and some of its levels in Gy."""
    levels_gy = sorted(isolines[1]) if isolines else []
    shades = _blended(DOSE_COLOURS, np.linspace(0, 1, len(DOSE_COLOURS)), np.linspace(1, 0, len(levels_gy))[::-1])
    keys = [_key(f"{gy:g} Gy", _hex(shade)) for gy, shade in zip(levels_gy, shades, strict=True)]
    steps_mm = (np.arange(_PIXELS) - (_PIXELS - 1) / 2) * framing.width_mm / _PIXELS
    outlined = [each for each in outlined if each.volume_cc]

    def view(number: int, _: int) -> Html:
        name, (right, down, left_letter, top_letter) = list(_VIEWS.items())[number]
        points_mm = (framing.focus_mm + steps_mm[:, None, None] * down + steps_mm[:, None] * right).reshape(-1, 3)
        pixels = painter(points_mm).reshape(_PIXELS, _PIXELS, 3)
        gy = isolines[0].at(points_mm) if isolines else np.empty(0)
        regions = [(gy >= level_gy, shade, 1) for level_gy, shade in zip(levels_gy, shades, strict=True)]
        for structure, colour in zip(outlined, printable_colours(outlined), strict=True):
            regions.append((structure.contains(points_mm), _rgb(colour), 2 if isolines else 1))
        for is_inside, rgb, width in regions:
            if (inside := is_inside.reshape(_PIXELS, _PIXELS)).any():
                pixels[inside & ~ndimage.binary_erosion(inside, iterations=width, border_value=1)] = rgb
        image, encoded = Image.fromarray((pixels * 255).astype(np.uint8)), io.BytesIO()
        pen = ImageDraw.Draw(image)
        if arrows_mm:
            starts = np.indices((_PIXELS // _ARROW_PIXELS,) * 2).reshape(2, -1).T * _ARROW_PIXELS + _ARROW_PIXELS // 2
            vectors_mm = arrows_mm(points_mm[starts[:, 1] * _PIXELS + starts[:, 0]]) @ np.transpose([right, down])
            ends = starts + vectors_mm * _PIXELS / framing.width_mm
            for line in np.hstack([starts, ends])[~np.isnan(ends[:, 0])].tolist():
                pen.line(line, "#ffd030")
                pen.ellipse((line[2] - 1, line[3] - 1, line[2] + 1, line[3] + 1), "#ff6020")
        pen.text((3, _PIXELS // 2), left_letter, "white")
        pen.text((_PIXELS // 2, 2), top_letter, "white")
        ruler_mm = min(_RULERS_MM, key=lambda mm: abs(mm - framing.width_mm / 5))
        pen.line((8, _PIXELS - 8, 8 + ruler_mm * _PIXELS / framing.width_mm, _PIXELS - 8), "white", 2)
        pen.text((8, _PIXELS - 22), f"{ruler_mm} mm", "white")
        image.save(encoded, "PNG", compress_level=1)
        return tag("img", src="data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode(), alt=name)

    images = in_blocks(view, len(_VIEWS), 1)
    return tag(
        "figure", tag("div", *images, class_="views"), tag("figcaption", *caption, tag("div", *legend(outlined), *keys))
    )

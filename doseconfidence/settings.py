"""What a user chooses about each job. The panels read this before numba is installed, so it imports nothing heavy."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from doseconfidence.errors import InputError, require_choice

MAX_DOSE_GY = 1000.0
MAX_RADIUS_MM = 200.0
MAX_FRACTIONS = 1000
MAX_THRESHOLDS = 32
MAX_CONFINED = 32
MAX_COURSES = 1000
MAX_STRUCTURES = 1000
MAX_WEIGHT = 1000.0
ALPHA_BETAS_GY = (0.1, 100.0)
MAX_CONFIDENCE = 0.99
"""Beyond it, each tail would rest on less than one of a voxel's samples."""
CORRELATION_LENGTHS_MM = (5.0, 1e6)

PRESET_NAMES = ("fast", "default", "accurate")
ALIGNMENTS = ("affine", "rigid", "none")
KERNEL_NAMES = ("uniform", "linear", "quadratic", "cubic", "gaussian")
SCALES = ("physical", "EQD2", "BED")
CONSTRAINT_COLUMNS = ("structure", "metric", "relation", "limit")
COURSE_COLUMNS = ("dose", "transform", "radius", "weight", "fractions", "structures")
POSITION_COLUMNS = ("x_mm", "y_mm", "z_mm")
"""In LPS, in a result table whose rows are places."""
RADIUS_SEPARATOR = " & "
PREDICTION_METHODS = ("auto", "network", "beams")
PROTOCOLS = {
    "glioblastoma": "60 Gy in 30 fractions, as in the contour-edit study of Willmann et al. (2025)",
    "head-and-neck": "70 Gy in 35 fractions, as in OpenKBP-Opt (Babier et al.)",
    "prostate": "conventional fractions: QUANTEC's limits, as table 2 of PMC8744000 gives them",
}
"""What each file in io/protocols is for, and its source."""
END_CAPS = ("half-slice", "none")

ByName = tuple[tuple[str, float], ...]
"""A value for each of some structures. A dict is accepted too."""


def named_number(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name.strip() or not re.fullmatch(r"\s*\d*\.?\d+\s*", value):
        raise InputError(f"write a name and a number, such as Rectum=5, not '{text.strip()}'")
    return name.strip(), float(value)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))


def _require_within(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{what} must be {least:g} to {most:g}, not {value:g}")


def _by_name(given: ByName | Mapping[str, float], what: str, least: float, most: float) -> ByName:
    pairs = tuple((name, float(value)) for name, value in (given.items() if isinstance(given, Mapping) else given))
    for name, value in pairs:
        _require_within(f"{name}'s {what}", value, least, most)
        if value != dict(pairs)[name]:
            raise InputError(f"{name} has more than one {what}")
    return pairs


def check_prescription(stated_gy: float | None) -> None:
    if stated_gy is not None and not 0 < stated_gy <= MAX_DOSE_GY:
        raise InputError(f"the prescription must be above 0 and at most {MAX_DOSE_GY:g} Gy, not {stated_gy:g}")


def check_fractions(fractions: int | None) -> None:
    if fractions is not None and not 1 <= fractions <= MAX_FRACTIONS:
        raise InputError(f"the number of fractions must be 1 to {MAX_FRACTIONS}, not {fractions}")


@dataclass(frozen=True, kw_only=True)
class DvhSettings:
    """What is stated here outranks the dose's plan."""

    prescription_gy: float | None = None
    fractions: int | None = None
    end_caps: str = "half-slice"
    """How far contours reach past their end slices."""

    def __post_init__(self) -> None:
        check_prescription(self.prescription_gy)
        check_fractions(self.fractions)
        require_choice("end caps", self.end_caps, END_CAPS)


@dataclass(frozen=True, kw_only=True)
class Guided:
    """What a transform is fitted to besides the images, and so cannot be checked on."""

    guided_by: tuple[str, ...] = ()
    """Structures that both scans have."""
    guided_by_landmarks: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "guided_by", _names(self.guided_by))

    def __or__(self, other: "Guided") -> "Guided":
        by_landmarks = self.guided_by_landmarks or other.guided_by_landmarks
        return Guided(guided_by=self.guided_by + other.guided_by, guided_by_landmarks=by_landmarks)


@dataclass(frozen=True)
class RegistrationSettings(Guided):
    preset: str = "default"
    alignment: str = "affine"
    """What precedes the deformation. With `none`, the scans are taken as already aligned."""
    weights: str | None = None
    """A file from `train registration`, in place of the shipped network."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", self.weights and str(self.weights))
        require_choice("preset", self.preset, PRESET_NAMES)
        require_choice("alignment", self.alignment, ALIGNMENTS)


@dataclass(frozen=True)
class PropagationSettings(DvhSettings):
    kernel: str = "uniform"
    confidence: float = 0.9
    """The probability inside each central interval."""
    thresholds_gy: tuple[float, ...] = ()
    correlation_length_mm: float = 20.0
    """Errors at points this far apart have a correlation of about 0.6."""
    seed: int = 0
    quantiles: tuple[float, ...] = ()
    extremes: bool = False
    """Also find the least and the greatest dose within the radius."""
    confined: tuple[str, ...] = ()
    """The structures under the in/out rule."""
    structure_radii_mm: ByName = ()
    """Inside its structure, each takes the place of a constant radius."""
    boundary_mismatch: bool = False
    min_radius_mm: float = 2.0
    max_radius_mm: float = 20.0
    """These two bound the radius from boundary mismatch."""
    landmark_share: float = 0.9

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds_gy", tuple(sorted(set(map(float, self.thresholds_gy)))))
        object.__setattr__(self, "quantiles", tuple(sorted(set(map(float, self.quantiles)))))
        object.__setattr__(self, "confined", _names(self.confined))
        object.__setattr__(
            self, "structure_radii_mm", _by_name(self.structure_radii_mm, "radius in mm", 0, MAX_RADIUS_MM)
        )
        for share in self.quantiles:
            _require_within("a quantile", share, round((1 - MAX_CONFIDENCE) / 2, 9), (1 + MAX_CONFIDENCE) / 2)
        _require_within("the minimum radius in mm", self.min_radius_mm, 0, MAX_RADIUS_MM)
        _require_within("the maximum radius in mm", self.max_radius_mm, self.min_radius_mm, MAX_RADIUS_MM)
        _require_within("the share of landmarks", self.landmark_share, 0.5, 1)
        if len(self.confined) > MAX_CONFINED:
            raise InputError(f"the in/out rule takes at most {MAX_CONFINED} structures")
        require_choice("kernel", self.kernel, KERNEL_NAMES)
        super().__post_init__()
        if not 0 < self.confidence <= MAX_CONFIDENCE:
            raise InputError(f"the confidence must be above 0 and at most {MAX_CONFIDENCE}, not {self.confidence:g}")
        if max(len(self.thresholds_gy), len(self.quantiles)) > MAX_THRESHOLDS:
            raise InputError(f"at most {MAX_THRESHOLDS} thresholds, and as many quantiles, can be given")
        for threshold_gy in self.thresholds_gy:
            if not 0 < threshold_gy <= MAX_DOSE_GY:
                raise InputError(f"a threshold must be above 0 and at most {MAX_DOSE_GY:g} Gy, not {threshold_gy:g}")
        if not CORRELATION_LENGTHS_MM[0] <= self.correlation_length_mm <= CORRELATION_LENGTHS_MM[1]:
            raise InputError(f"the correlation length must be 5 mm to 1 km, not {self.correlation_length_mm:g} mm")
        if self.seed < 0:
            raise InputError("the seed must not be negative")

    @property
    def tails(self) -> tuple[float, float]:
        return (1 - self.confidence) / 2, (1 + self.confidence) / 2


@dataclass(frozen=True)
class AccumulationSettings(PropagationSettings):
    scale: str = "physical"
    alpha_beta_gy: float = 3.0
    structure_alpha_beta_gy: ByName = ()
    systematic_share: float | None = None
    """Of the errors' variance, what all doses have in common. None: 0 or 1, whichever gives the wider result."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "structure_alpha_beta_gy", _by_name(self.structure_alpha_beta_gy, "α/β in Gy", *ALPHA_BETAS_GY)
        )
        require_choice("scale", self.scale, SCALES)
        _require_within("α/β in Gy", self.alpha_beta_gy, *ALPHA_BETAS_GY)
        _require_within("the systematic share", self.systematic_share or 0, 0, 1)
        if self.fractions is not None:
            raise InputError("each dose of a sum has its own number of fractions")
        if self.scale == "physical" and (
            self.structure_alpha_beta_gy or self.alpha_beta_gy != type(self).alpha_beta_gy
        ):
            raise InputError("α/β has no effect on physical dose; choose the scale EQD2 or BED")


@dataclass(frozen=True)
class TrainingSettings:
    steps: int = 20_000
    """In all, counting those of a run that is resumed."""
    rate: float = 2e-3
    seed: int = 0
    bfloat16: bool = False
    """On a CPU too. Faster only where it has such instructions."""
    batch: int = 1
    """Crops in each step and process."""
    crop_voxels: int = 48
    """Along each side."""

    def __post_init__(self) -> None:
        _require_within("the number of steps", self.steps, 1, 1e8)
        _require_within("the learning rate", self.rate, 1e-7, 0.1)
        _require_within("the seed", self.seed, 0, 2**32)
        _require_within("the batch", self.batch, 1, 64)
        if self.crop_voxels not in range(32, 161, 8):
            raise InputError(f"the crop must be a multiple of 8 from 32 to 160 voxels, not {self.crop_voxels}")


@dataclass(frozen=True)
class ImpactSettings(DvhSettings):
    targets: tuple[str, ...] = ()
    """Targets that neither their name nor a minimum-dose constraint gives away."""
    matches: tuple[tuple[str, str], ...] = ()
    """The case's name for a constraint's structure, where spelling alone does not find it. A dict is accepted too."""
    ranks_pieces: bool = True
    """Also judge each connected edit alone."""
    accepts_overwriting: bool = False
    """Give a verdict even where one structure has lost just what another has gained."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets", _names(self.targets))
        object.__setattr__(self, "matches", tuple(dict(self.matches).items()))
        super().__post_init__()


@dataclass(frozen=True)
class PredictionSettings(DvhSettings):
    """The prescription is for the targets whose name gives none."""

    method: str = "auto"
    """`auto` takes the network for a patient of the site that it was trained on, and else the beam model."""
    target_doses_gy: ByName = ()
    weights: str | None = None
    """A file from `train dose`, in place of the shipped head-and-neck network."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "target_doses_gy", _by_name(self.target_doses_gy, "dose in Gy", 0.1, MAX_DOSE_GY))
        object.__setattr__(self, "weights", self.weights and str(self.weights))
        require_choice("method", self.method, PREDICTION_METHODS)

"""What a user chooses about each job. The panels read this before numba is installed, so it imports nothing heavy."""

from dataclasses import dataclass

from doseconfidence.errors import InputError, require_choice

MAX_DOSE_GY = 1000.0
MAX_RADIUS_MM = 200.0
MAX_FRACTIONS = 1000
MAX_THRESHOLDS = 32
MAX_CONFIDENCE = 0.99
"""Beyond it, each tail would rest on less than one of a voxel's samples."""
CORRELATION_LENGTHS_MM = (5.0, 1e6)

PRESET_NAMES = ("fast", "default", "accurate")
ALIGNMENTS = ("affine", "rigid", "none")
KERNEL_NAMES = ("uniform", "linear", "quadratic", "cubic", "gaussian")
END_CAPS = ("half-slice", "none")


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


@dataclass(frozen=True)
class RegistrationSettings:
    preset: str = "default"
    alignment: str = "affine"
    """What precedes the deformation. With `none`, the scans are taken as already aligned."""

    def __post_init__(self) -> None:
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds_gy", tuple(sorted(set(map(float, self.thresholds_gy)))))
        require_choice("kernel", self.kernel, KERNEL_NAMES)
        super().__post_init__()
        if not 0 < self.confidence <= MAX_CONFIDENCE:
            raise InputError(f"the confidence must be above 0 and at most {MAX_CONFIDENCE}, not {self.confidence:g}")
        if len(self.thresholds_gy) > MAX_THRESHOLDS:
            raise InputError(f"at most {MAX_THRESHOLDS} thresholds can be given")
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
class ImpactSettings(DvhSettings):
    targets: tuple[str, ...] = ()
    """Targets that neither their name nor a minimum-dose constraint gives away."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "targets", (self.targets,) if isinstance(self.targets, str) else tuple(self.targets))
        super().__post_init__()

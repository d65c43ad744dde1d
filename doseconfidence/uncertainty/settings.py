"""What a user chooses about a propagation."""

from dataclasses import dataclass

from doseconfidence.errors import InputError, require_choice
from doseconfidence.space.dose import MAX_DOSE_GY, check_prescription
from doseconfidence.uncertainty.kernels import KERNELS

MAX_THRESHOLDS = 32


@dataclass(frozen=True)
class PropagationSettings:
    kernel: str = "uniform"
    confidence: float = 0.9
    """The probability inside each central interval."""
    thresholds_gy: tuple[float, ...] = ()
    correlation_length_mm: float = 20.0
    """Errors at points this far apart have a correlation of about 0.6."""
    prescription_gy: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "thresholds_gy", tuple(sorted(set(map(float, self.thresholds_gy)))))
        require_choice("kernel", self.kernel, KERNELS)
        check_prescription(self.prescription_gy)
        # Beyond 0.99, each tail would rest on less than one of a voxel's samples.
        if not 0 < self.confidence <= 0.99:
            raise InputError(f"the confidence must be above 0 and at most 0.99, not {self.confidence:g}")
        if len(self.thresholds_gy) > MAX_THRESHOLDS:
            raise InputError(f"at most {MAX_THRESHOLDS} thresholds can be given")
        for threshold_gy in self.thresholds_gy:
            if not 0 < threshold_gy <= MAX_DOSE_GY:
                raise InputError(f"a threshold must be above 0 and at most {MAX_DOSE_GY:g} Gy, not {threshold_gy:g}")
        if not 5 <= self.correlation_length_mm <= 1e6:
            raise InputError(f"the correlation length must be 5 mm to 1 km, not {self.correlation_length_mm:g} mm")
        if self.seed < 0:
            raise InputError("the seed must not be negative")

    @property
    def tails(self) -> tuple[float, float]:
        return (1 - self.confidence) / 2, (1 + self.confidence) / 2

"""What a user chooses about a registration."""

from dataclasses import dataclass

from doseconfidence.errors import require_choice


@dataclass(frozen=True)
class Preset:
    working_voxels: int
    """The most voxels that the finest level spends on the anatomy."""
    iterations: tuple[int, ...]
    """For each level from the finest; the last also holds for all coarser ones."""


PRESETS = {
    "fast": Preset(300_000, (20, 40)),
    "default": Preset(1_500_000, (25, 50)),
    "accurate": Preset(6_000_000, (60, 100)),
}
ALIGNMENTS = ("affine", "rigid", "none")


@dataclass(frozen=True)
class RegistrationSettings:
    preset: str = "default"
    alignment: str = "affine"
    """What precedes the deformation. With `none`, the scans are taken as already aligned."""

    def __post_init__(self) -> None:
        require_choice("preset", self.preset, PRESETS)
        require_choice("alignment", self.alignment, ALIGNMENTS)

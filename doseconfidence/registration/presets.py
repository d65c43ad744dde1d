"""How much work each preset spends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    working_voxels: int
    """The most voxels that the finest level spends on the anatomy."""
    iterations: tuple[int, ...]
    """For each level from the finest; the last also holds for all coarser ones."""
    net: int = 0


PRESETS = {
    "fast": Preset(300_000, (20, 40)),
    "default": Preset(1_500_000, (25, 50)),
    "accurate": Preset(6_000_000, (60, 100)),
}

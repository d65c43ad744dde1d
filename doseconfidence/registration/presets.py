"""How much work each preset spends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from doseconfidence.registration.pyramid import Level


def for_levels(counts: Sequence[int], levels: Sequence["Level"]) -> list[int]:
    """Coarsest first."""
    return [counts[min(finer, len(counts) - 1)] for finer in reversed(range(len(levels)))]


@dataclass(frozen=True)
class Preset:
    working_voxels: int
    """The most voxels that the finest level spends on the anatomy."""
    iterations: tuple[int, ...]
    """For each level from the finest; the last also holds for all coarser ones."""
    descriptor_voxels: int
    """The finest level with at most so many is searched. Between scans of like contrast, a finer one is matched by
    local correlation alone."""
    passes: tuple[int, ...] = ()
    """Of the network, like `iterations`, where its own function is the result."""

    def searched_level(self, levels: Sequence["Level"]) -> "Level":
        return [levels[0], *(each for each in levels if each.grid.voxel_count <= self.descriptor_voxels)][-1]


PRESETS = {
    "rigid": Preset(1_500_000, (8, 24), 400_000),
    "network": Preset(3_400_000, (8, 24), 400_000, (3, 2)),
    "fast": Preset(300_000, (10, 20), 100_000),
    "default": Preset(1_500_000, (12, 16, 30), 400_000),
    "accurate": Preset(6_000_000, (20, 35, 60), 400_000),
}

"""How much work each preset spends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    working_voxels: int
    """The most voxels that the finest level spends on the anatomy."""
    iterations: tuple[int, ...]
    """For each level from the finest; the last also holds for all coarser ones."""
    descriptor_voxels: int
    """Between scans of like contrast, a level with more voxels is matched by local correlation alone."""

    def steps(self, level_count: int) -> list[int]:
        """Coarsest first."""
        return [self.iterations[min(finer, len(self.iterations) - 1)] for finer in reversed(range(level_count))]


PRESETS = {
    "fast": Preset(300_000, (12, 25), 100_000),
    "default": Preset(1_500_000, (18, 25, 40), 400_000),
    "accurate": Preset(6_000_000, (30, 50, 80), 400_000),
}

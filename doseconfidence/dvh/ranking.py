"""Doses in ascending order, each of which may count several times."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from doseconfidence.space import Array


@dataclass(frozen=True, eq=False)
class Ranking:
    """Answers as numpy would of the one sorted array that repeats each dose as often as it counts."""

    runs: list[tuple[Array, int]]
    """Ascending float32 doses, and how often each of them counts."""

    @property
    def count(self) -> int:
        return sum(len(gy) * repeats for gy, repeats in self.runs)

    def mean_gy(self) -> float:
        return sum(float(gy.sum(dtype=np.float64)) * repeats for gy, repeats in self.runs) / self.count

    def count_below(self, level_gy: Any, side: Literal["left", "right"] = "left") -> Any:
        """Of float32 levels. On the right side, doses at a level are counted too."""
        return sum(gy.searchsorted(level_gy, side) * repeats for gy, repeats in self.runs)

    def quantile_gy(self, proportion: float) -> float:
        position = min(max(proportion, 0), 1) * (self.count - 1)
        low, high = self._at(math.floor(position)), self._at(math.ceil(position))
        return low if low == high else low + (high - low) * (position % 1)  # safe beside infinity

    def converted(self, rising: Callable[[Array], Array]) -> "Ranking":
        return Ranking([(rising(gy.astype(np.float64)).astype(np.float32), repeats) for gy, repeats in self.runs])

    def _at(self, rank: int) -> float:
        if len(self.runs) == 1:
            return float(self.runs[0][0][rank // self.runs[0][1]])
        beyond = (gy[bisect_right(gy, rank, key=lambda each: self.count_below(each, "right")) :] for gy, _ in self.runs)
        return min(float(gy[0]) for gy in beyond if len(gy))

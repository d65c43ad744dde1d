"""The constants behind the estimate's intervals. `make constants` fits them again: see docs/development.md."""

from typing import NamedTuple


class VoxelError(NamedTuple):
    """A voxel's error in Gy is the sum of these times the doses that they name."""

    of_target_dose: float
    of_change_nearby: float
    of_own_change: float


class TrimmedMeanError(NamedTuple):
    """How much lower than estimated the mean dose of tissue may be that is taken out of a target."""

    of_old_dose: float
    of_estimated_fall: float


MEAN_ERROR = VoxelError(0.0012, 0.0, 0.9)
OTHER_METRICS_ERROR = VoxelError(0.007, 0.65, 0.0)
"""Its first is raised above the fit to half a Gy in 70, by which two runs of an optimiser can differ."""
TRIMMED_MEAN_ERROR = TrimmedMeanError(0.05, 0.54)

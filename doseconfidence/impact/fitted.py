"""The constants behind the estimate's intervals. `make estimate-intervals` fits them."""

import json
from pathlib import Path
from typing import NamedTuple

CONSTANTS_FILE = Path(__file__).with_name("estimate_intervals.json")


class VoxelError(NamedTuple):
    """A voxel's error in Gy is the sum of these times the doses that they name."""

    of_target_dose: float
    of_change_nearby: float
    of_own_change: float


class TrimmedMeanError(NamedTuple):
    """How much lower than estimated the mean dose of tissue may be that is taken out of a target."""

    of_old_dose: float
    of_estimated_fall: float


_FITTED = json.loads(CONSTANTS_FILE.read_text(encoding="utf-8"))
MEAN_ERROR = VoxelError(**_FITTED["mean"])
OTHER_METRICS_ERROR = VoxelError(**_FITTED["other"])
TRIMMED_MEAN_ERROR = TrimmedMeanError(**_FITTED["trimmed"])

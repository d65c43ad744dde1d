"""Whether a dose is all that limits for a whole course are meant for."""

from collections.abc import Sequence

import numpy as np

from doseconfidence.dvh.naming import is_helper, prescription_in
from doseconfidence.findings import Code, Finding
from doseconfidence.settings import DvhSettings
from doseconfidence.space import Dose, DoseMetadata, Structure

# Four fifths of a course fall below these proportions of its prescription. No acceptable plan does.
_LEAST_MAXIMUM = 0.9
_LEAST_TARGET_MEDIAN = 0.85
_AIMED_PROPORTION = 0.5
"""Of the maximum. A target with a lower median is another course's."""
_POINTS = 2000


def _median_gy(dose: Dose, target: Structure) -> float:
    points_mm = target.points_mm()
    gy = dose.known_part.at(points_mm[:: len(points_mm) // _POINTS + 1])[0]
    return 0.0 if np.isnan(gy).any() else float(np.median(gy))


def proportion_of_course(metadata: DoseMetadata, top_gy: float) -> float | None:
    """That a dose with this maximum holds, by what it says of its own plan."""
    if metadata.is_partial:
        return metadata.course_proportion
    proportion = (metadata.original_top_gy or top_gy) / (metadata.course_gy or metadata.prescription_gy or np.nan)
    return proportion if proportion < _LEAST_MAXIMUM and not metadata.has_source_peaks else 1


def reservation_about(dose: Dose, structures: Sequence[Structure], settings: DvhSettings) -> Finding | None:
    """Why it cannot be said to meet a limit."""
    metadata = dose.metadata
    if metadata.mixes_fraction_sizes:
        return Code.MIXED_FRACTION_SIZES()
    if settings.whole_course:
        return None
    if metadata.is_partial:
        return Code.PART_OF_COURSE(part=metadata.summation)
    targets = [each for each in structures if each.is_target and each.volume_cc and not is_helper(each.name)]
    evidence_gy = [metadata.course_gy, metadata.prescription_gy, *(prescription_in(each.name) for each in targets)]
    if not (prescribed_gy := settings.prescription_gy or max(filter(None, evidence_gy), default=0)):
        return None
    # Plans and names prescribe physical dose, but the user does so on the dose's own scale.
    is_converted = metadata.is_effective and metadata.original_top_gy and not settings.prescription_gy
    top_gy = max(metadata.original_top_gy or 0, 0 if is_converted else dose.top_gy)
    if top_gy < _LEAST_MAXIMUM * prescribed_gy and not metadata.has_source_peaks:
        return Code.BELOW_PRESCRIPTION(level_gy=top_gy, prescribed_gy=prescribed_gy)
    highest = [each for each in targets if (prescription_in(each.name) or np.inf) >= prescribed_gy]
    level_gy = 0 if is_converted else max((_median_gy(dose, each) for each in highest), default=0)
    if _AIMED_PROPORTION * top_gy < level_gy < _LEAST_TARGET_MEDIAN * prescribed_gy:
        return Code.BELOW_PRESCRIPTION(level_gy=level_gy, prescribed_gy=prescribed_gy)
    return None


def with_reservation(cautions: Sequence[Finding], reservation: Finding | None) -> list[Finding]:
    """In place of the caution that it repeats."""
    if reservation is None:
        return list(cautions)
    return [reservation, *(each for each in cautions if each.about or each.code is not Code.PARTIAL_DOSE)]

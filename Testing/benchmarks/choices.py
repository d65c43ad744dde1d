"""How much the certainty map, the kernel and the in/out rule each move the DVH envelopes."""

import numpy as np

from benchmarks.accuracy import patients
from doseconfidence import io
from doseconfidence.phantom import pelvic_case
from doseconfidence.registration import register
from doseconfidence.settings.methods import KERNEL_NAMES
from doseconfidence.space import CertaintyMap, Structure
from doseconfidence.uncertainty import PropagationSettings, propagate
from tools.hard_pairs import hard_pair

MARGIN = CertaintyMap(3)


def _widths_gy(dose, found, structures, moving):
    """For each choice, the area of the envelope in Gy, averaged over the structures that have a counterpart."""
    structures = [each for each in structures if each.volume_cc and each.name in {other.name for other in moving}]
    names = [each.name for each in structures]
    choices = {f"3 mm, {kernel}": (MARGIN, {"kernel": kernel}) for kernel in KERNEL_NAMES} | {
        "5 mm": (CertaintyMap(5), {}),
        "3 mm, but 8 in organs": (
            MARGIN,
            {"structure_radii_mm": {name: 8 for name in names if not name.startswith(("PTV", "Prostate"))}},
        ),
        "boundary mismatch": ((), {"boundary_mismatch": True}),
        "QueryPhi's radius": (found.certainty, {}),
        "3 mm, in/out": (MARGIN, {"confined": names}),
        "boundary mismatch, in/out": ((), {"boundary_mismatch": True, "confined": names}),
    }

    def width_gy(given, chosen):
        inputs = dose, found.dvf.grid, given, found.dvf, structures, (), PropagationSettings(**chosen)
        dvhs = [each for each in propagate(*inputs, moving_structures=moving).dvhs if each.uncovered_proportion < 1e-3]
        return np.mean([np.ptp(each.envelope, axis=0).sum() / 100 * each.levels_gy[1] for each in dvhs])

    return {name: width_gy(*choice) for name, choice in choices.items()}


def envelopes():
    case, rows = pelvic_case(), []
    phantom = _widths_gy(case.dose, register(case.planning_ct, case.daily_ct), case.structures, case.daily_structures)
    for number, patient in enumerate(patients()[::4]):
        pair = hard_pair(io.read_volume(patient / "ct.nrrd"), number)
        moving = io.read_structures(patient / "structures.seg.nrrd")
        structures = [
            Structure(each.name, each.mask_on(pair.fixed.grid, pair.truth), pair.fixed.grid) for each in moving
        ]
        rows.append(
            _widths_gy(io.read_dose(patient / "dose.nrrd"), register(pair.fixed, pair.moving), structures, moving)
        )
    for name, width_gy in phantom.items():
        print(f"{name}: phantom {width_gy:.1f} Gy, {len(rows)} patients {np.mean([row[name] for row in rows]):.1f} Gy")

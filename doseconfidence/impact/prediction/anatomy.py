"""A patient as the beam model and the network see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.impact.beams.lattice import body_in, box_corners_mm, density_on, lattice_over, occupancy
from doseconfidence.impact.beams.planning import Planner
from doseconfidence.space import Array, Grid, Structure, Volume

REACH_MM = 80.0
"""Above and below the targets. Farther out, only leakage and scatter arrive, and nothing is predicted."""
ERROR_CONTAINMENT = 0.9
"""The proportion of voxels whose planned dose lies within the network's stated error of its prediction."""
GENERAL_CHANNELS = 12
PLANNED_CHANNEL = 0
# The organs' weight, and the number of steps. The network was trained on a loose and then a sparing rough plan.
_ROUGH = ((0.01, 40), (0.08, 40))
_FINISHED = (0.008, 150)
_MOST_VOXELS = 1_500_000
_TISSUE_HU = -750


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    mask: Array
    """(k, j, i): the voxels that the network sees."""
    channels: Array
    """(voxels, channels): the general ones, then one for each organ."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    lattice: Grid
    density: Array
    body: Array
    aims: Array
    """The prescription in each voxel, as a proportion of the highest."""
    top_gy: float

    @classmethod
    def of(cls, ct: Volume, targets_gy: Mapping[Structure, float], mask: Structure | None = None) -> "Anatomy":
        """`mask` adds to the body that the CT shows."""
        regions = [*targets_gy, *([mask] if mask else [])]
        corners_mm = [each.grid.corners_mm for each in regions] + [box_corners_mm(ct.values > _TISSUE_HU, ct.grid)]
        points_mm, heights_mm = np.concatenate(corners_mm), np.concatenate(corners_mm[: len(targets_gy)])[:, 2]
        points_mm[:, 2] = points_mm[:, 2].clip(heights_mm.min() - REACH_MM, heights_mm.max() + REACH_MM)
        lattice, top_gy = lattice_over(ct.grid, points_mm, _MOST_VOXELS), max(targets_gy.values())
        density = density_on(lattice, ct)
        aims = np.max(
            [(occupancy(each, lattice) >= 0.5) * np.float32(gy / top_gy) for each, gy in targets_gy.items()], 0
        )
        body = body_in(density)
        if not (body & (aims > 0)).any():
            raise InputError("the targets lie outside the body that the CT shows, or are under 3 mm across")
        return cls(
            lattice, density, body | (aims > 0) | (occupancy(mask, lattice) > 0 if mask else False), aims, top_gy
        )

    def finished_plan(self, organs: Array) -> Array:
        """One that can stand without the network. `organs` is the proportion of each voxel to spare."""
        return Planner(self.lattice, self.density, self.body, self.aims).optimise(organs, *_FINISHED)

    def occupancies(self, organs: Sequence[Structure | None]) -> list[Array]:
        return [occupancy(each or Structure.empty(""), self.lattice) for each in organs]

    def inputs(self, masks: Sequence[Array], whole_box: bool = False) -> NetworkInputs:
        """Of the body, unless `whole_box`. `masks` are the organs' `occupancies`."""
        planner, spared = Planner(self.lattice, self.density, self.body, self.aims), np.max([0 * self.aims, *masks], 0)
        open_fields = planner.dose
        loose, sparing = (planner.optimise(spared, *each) for each in _ROUGH)
        spacing_mm = self.lattice.spacing_mm[::-1]
        to_any_mm, to_top_mm = (
            ndimage.distance_transform_edt(~each, spacing_mm) for each in (self.aims > 0, self.aims == 1)
        )
        heights_mm = np.arange(len(self.aims)) * spacing_mm[0]
        treated_mm = heights_mm[self.aims.any((1, 2))]
        general = [
            (loose + sparing) / 2,
            4 * (loose - sparing),
            open_fields,
            self.density,
            self.aims > 0,
            np.where(self.aims > 0, 5 * (self.aims - 0.9), 0),
            np.exp(-to_any_mm / 20),
            np.exp(-to_top_mm / 20),
            np.tanh((heights_mm - treated_mm[0]) / 50)[:, None, None],
            np.tanh((heights_mm - treated_mm[-1]) / 50)[:, None, None],
            spacing_mm[1] / 2 - 2,
            spacing_mm[0] - 2.5,
        ]
        seen = self.body | whole_box
        channels = [np.broadcast_to(each, seen.shape)[seen] for each in (*general, *masks)]
        return NetworkInputs(seen, np.stack(channels, 1, dtype=np.float16))

"""Public pairs of real scans with landmarks or labels. docs/validation.md says where each comes from.

`public` is a folder with checkouts of the repositories pTVreg, WSL4MIS and CardiacMotionFlow.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.space import Array

_INHALED = {18: ("cyc_1_10", "cyc_3_10"), 19: ("cyc_1_6", "cyc_1_9")}


@dataclass(frozen=True, eq=False)
class Marked:
    patient: str
    fixed: sitk.Image
    moving: sitk.Image
    fixed_mm: Array
    moving_mm: Array

    @property
    def swapped(self) -> "Marked":
        return Marked(self.patient, self.moving, self.fixed, self.moving_mm, self.fixed_mm)


def _vtk_points(path: Path) -> Array:
    count, _, *numbers = path.read_text().partition("POINTS")[2].split()
    return np.array(numbers[: 3 * int(count)], float).reshape(-1, 3)


def livers(public: Path) -> Iterator[Marked]:
    """Exhale against inhale, with landmarks in and outside the liver."""
    for subject, states in _INHALED.items():
        folder = public / f"pTVreg/examples_ptv/data/ETHLiver/dataset{subject}"
        fixed = sitk.ReadImage(folder / "exhMaster_unmasked.force_direction.mha")
        for state in states:
            moving = sitk.ReadImage(folder / f"{state}.force_direction.mha")
            moving.CopyInformation(fixed)  # one header has the wrong slice spacing
            fixed_mm, moving_mm = (
                np.concatenate([_vtk_points(folder / f"{name}LM{part}.vtk") for part in ("liver", "outside")])
                for name in ("exhMaster", state)
            )
            yield Marked(f"liver {subject}", fixed, moving, fixed_mm, moving_mm)


def lung(data: Path) -> Marked:
    names, folder = ("baseline", "followup"), data / "registration/lung"
    fixed, moving = (sitk.ReadImage(folder / f"{name}.nrrd") for name in names)
    return Marked("lung", fixed, moving, *(np.loadtxt(folder / f"{name}_points.txt") for name in names))


def hearts(public: Path, patients: Iterable[int]) -> Iterator[list[sitk.Image]]:
    """For each, the scan and its labels at end-diastole, and the same at end-systole."""
    import h5py

    rows = map(str.split, (public / "CardiacMotionFlow/acdc_info/acdc_pixel_size.txt").read_text().splitlines())
    spacings_mm = {row[0]: (float(row[1]), float(row[1]), float(row[5])) for row in rows}
    for name in (f"patient{each:03d}" for each in patients):
        images = []
        for path in sorted(public.glob(f"WSL4MIS/data/ACDC/ACDC_training_volumes/{name}_frame*.h5")):
            with h5py.File(path) as file:
                images += [sitk.GetImageFromArray(file[key][:]) for key in ("image", "label")]
        images[::2] = (1000 * each for each in images[::2])  # the files hold 0 to 1, unlike a scanner's
        for each in images:
            each.SetSpacing(spacings_mm[name])
        yield images

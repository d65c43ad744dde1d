"""One input alone. Each takes a file or a DICOM folder, and those of volumes a SimpleITK image too."""

import SimpleITK as sitk

from doseconfidence.io.files import FileName
from doseconfidence.io.inputs import Inputs
from doseconfidence.settings import DvhSettings
from doseconfidence.space import Dose, Structure, Transform, Volume


def read_volume(name: FileName | sitk.Image) -> Volume:
    return Inputs().image(name)


def read_reference(name: FileName | sitk.Image) -> Volume:
    """An image wanted for its geometry. Its values are only a backdrop for pictures, so any will do."""
    return Inputs().image(name, geometry_only=True)


def read_dose(
    name: FileName | sitk.Image,
    plan: FileName | None = None,
    prescription_gy: float | None = None,
    fractions: int | None = None,
) -> Dose:
    return Inputs().dose(name, "dose", plan, DvhSettings(prescription_gy=prescription_gy, fractions=fractions))


def read_structures(name: FileName | sitk.Image) -> list[Structure]:
    return Inputs().structures(name)


def read_mask(name: FileName | sitk.Image, structure_name: str) -> Structure:
    return Inputs().mask(name, structure_name)


def read_transform(
    name: FileName | sitk.Image | sitk.Transform, fixed_frame: str = "", moving_frame: str = ""
) -> Transform:
    return Inputs().transform(name, fixed_frame, moving_frame)

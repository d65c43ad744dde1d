"""What all the DICOM objects that we write are made of."""

from collections.abc import Iterable
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataset import FileDataset, FileMetaDataset

from doseconfidence import __version__
from doseconfidence.io.dicom.catalogue import Entry
from doseconfidence.io.dicom.datasets import word

_PATIENT_AND_STUDY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_SOFTWARE = "DoseConfidence"


def item(**elements: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def code(value: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def decimals(values: Iterable[float]) -> list[str]:
    """A decimal string has at most 16 characters."""
    return [f"{value:.9g}" for value in values]


def _uid(*parts: str) -> str:
    return str(uid.generate_uid(entropy_srcs=[_SOFTWARE, __version__, *parts]))


def reference_to(header: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def new_object(beside: Entry, storage: str, modality: str, description: str, content: str) -> Dataset:
    """In a series of its own, with the patient, study and frame of reference of `beside`."""
    beside.require_study()
    identity = beside.header.StudyInstanceUID, description, content
    return item(
        SpecificCharacterSet="ISO_IR 192",
        **{keyword: word(beside.header, keyword) for keyword in _PATIENT_AND_STUDY},
        SOPClassUID=storage,
        SOPInstanceUID=_uid("instance", *identity),
        SeriesInstanceUID=_uid("series", *identity),
        Modality=modality,
        SeriesDescription=f"{_SOFTWARE} {description}"[:64],
        SeriesNumber=9001,
        InstanceNumber=1,
        Manufacturer=_SOFTWARE,
        ManufacturerModelName=_SOFTWARE,
        DeviceSerialNumber="0",
        SoftwareVersions=__version__,
    )


def save(path: Path, dataset: Dataset) -> None:
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = dataset.SOPClassUID, dataset.SOPInstanceUID
    meta.FileMetaInformationGroupLength, meta.FileMetaInformationVersion = 0, b"\0\1"
    meta.TransferSyntaxUID, meta.ImplementationClassUID = uid.ImplicitVRLittleEndian, uid.PYDICOM_IMPLEMENTATION_UID
    FileDataset(str(path), dataset, b"\0" * 128, meta, is_implicit_VR=True, is_little_endian=True).save_as(path)

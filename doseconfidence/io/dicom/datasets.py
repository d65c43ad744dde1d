"""One DICOM file as a pydicom dataset, and its elements as plain values."""

import hashlib
import logging
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset as read_elements
from pydicom.filereader import read_file_meta_info, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ExplicitVRLittleEndian

from doseconfidence.errors import InputError
from doseconfidence.io.files import require_bytes
from doseconfidence.io.metadata import header_in
from doseconfidence.space import Array

PRIVATE_GROUP, PRIVATE_CREATOR, COVERAGE_ELEMENT, HEADER_ELEMENT = 0x3005, "DoseConfidence 1", 0x01, 0x02
MAX_DEFLATED_BYTES = 1 << 29
_META_BYTES, _PIECE_BYTES = 4096, 1 << 20
_FUNCTIONAL_GROUPS = (
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence"),
    *("PixelValueTransformationSequence", "SegmentIdentificationSequence"),
)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_DAMAGED = "the DICOM file is truncated or damaged"


class Undecodable(InputError):
    """By pydicom."""


@contextmanager
def parsing() -> Iterator[None]:
    """pydicom parses an element when it is first used, warns of harmless flaws, and fails in many ways on real ones."""
    logger = logging.getLogger("pydicom")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{_DAMAGED} ({type(error).__name__}: {str(error)[:120]})") from error
    finally:
        logger.disabled = was_disabled


def read_meta(path: Path) -> Dataset:
    """Empty where there is none, or it is damaged."""
    try:
        return read_file_meta_info(path)
    except Exception:
        return Dataset()


def _require_bounded_if_deflated(path: Path) -> None:
    """pydicom unpacks such a file whole before it parses any of it."""
    with path.open("rb") as stream:
        if DeflatedExplicitVRLittleEndian.encode() not in stream.read(_META_BYTES):
            return
        stream.seek(0)
        read_preamble(stream, force=True)
        read_elements(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        unpacker, size_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not unpacker.eof and (packed := unpacker.unconsumed_tail or stream.read(_PIECE_BYTES)):
            size_bytes += len(unpacker.decompress(packed, _PIECE_BYTES))
            if size_bytes > MAX_DEFLATED_BYTES:
                raise InputError(f"it unpacks to more than {MAX_DEFLATED_BYTES:,} bytes, which is the limit")


def read_header(path: Path) -> Dataset:
    """Large elements stay on the disk until they are used."""
    require_bytes(path.stat().st_size)
    _require_bounded_if_deflated(path)
    return pydicom.dcmread(path, force=True, stop_before_pixels=True, defer_size=4096)


def read_dataset(path: Path) -> Dataset:
    dataset = pydicom.dcmread(path, force=True)
    # pydicom hands over what there is of an element that was cut short.
    for element in map(dataset.get_item, list(dataset.keys())[-1:]):
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
            raise InputError(_DAMAGED)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = (
            ExplicitVRLittleEndian if dataset.is_little_endian else ExplicitVRBigEndian
        )
    return dataset


def required(dataset: Dataset, keyword: str) -> Any:
    value = dataset.get(keyword)
    if value is None or (hasattr(value, "__len__") and not len(value)):
        raise InputError(f"it has no {keyword}: {_DAMAGED}, or was exported without one")
    return value


def numbers(dataset: Dataset, keyword: str, count: int | None = None) -> Array:
    values = np.array(required(dataset, keyword), np.float64).ravel()
    if len(values) != (count or len(values)) or not np.isfinite(values).all():
        raise InputError(f"its {keyword} does not hold {count or 'only'} finite numbers")
    return values


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return list(dataset.get(keyword) or ())


def word(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip()


def frame_of(dataset: Dataset, keyword: str = "FrameOfReferenceUID") -> str:
    """A digest, so that the volumes which record it carry no identifier."""
    uid = word(dataset, keyword)
    return uid and hashlib.sha256(uid.encode()).hexdigest()[:12]


def patient_of(dataset: Dataset) -> str:
    """See `DoseMetadata.patient`. Programs differ in how they pad an ID, and in what they keep of a name."""
    surname = re.split(r"[\W_]+", word(dataset, "PatientName").casefold())[0]
    parts = word(dataset, "PatientID").casefold().lstrip("0") or word(dataset, "PatientID")[:1], surname
    return "/".join(each and hashlib.sha256(each.encode()).hexdigest()[:12] for each in parts).rstrip("/")


def frames_in(dataset: Dataset) -> list[Dataset]:
    """What an enhanced object says of each frame, as a single slice would say it."""
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        return [dataset]
    frames = []
    for own in dataset.PerFrameFunctionalGroupsSequence:
        frames.append(frame := Dataset())
        frame.Rows, frame.Columns = dataset.Rows, dataset.Columns
        frame.FrameOfReferenceUID = word(dataset, "FrameOfReferenceUID")
        for groups in (*items(dataset, "SharedFunctionalGroupsSequence"), own):
            for item in (each for keyword in _FUNCTIONAL_GROUPS for each in items(groups, keyword)):
                frame.update(item)
    return frames


def private_bytes(dataset: Dataset, element: int) -> bytes | None:
    if PRIVATE_CREATOR not in dataset.private_creators(PRIVATE_GROUP):
        return None
    block = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)
    return block[element].value if element in block else None


def our_header(dataset: Dataset) -> dict[str, str]:
    """Empty unless we wrote the object, and no archive has stripped it since."""
    return header_in((private_bytes(dataset, HEADER_ELEMENT) or b"{}").rstrip(b"\0"))


def stored_pixels(dataset: Dataset) -> Array:
    """Shaped (frames, rows, columns)."""
    required(dataset, "PixelData")
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError("expected one value a pixel, found a colour image")
    try:
        pixels = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except (RuntimeError, NotImplementedError):
        syntax = dataset.file_meta.TransferSyntaxUID.name
        raise Undecodable(f"its pixels ({syntax}) cannot be decoded; export it uncompressed") from None
    unused_bits = dataset.BitsAllocated - dataset.BitsStored  # they may hold anything, which pydicom 2 keeps
    return (pixels << unused_bits) >> unused_bits if unused_bits else pixels

"""Small DICOM files, written from the standard's definitions and without the product's writer."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileDataset, FileMetaDataset

FRAME, OTHER_FRAME, STUDY = "1.2.3.1", "1.2.3.2", "1.2.3.9"
PATIENT_NAME, PATIENT_ID = "Müller^Zenobia", "MRN-90210"
SUPINE = (1, 0, 0, 0, 1, 0)


def item(**elements):
    dataset = Dataset()
    for keyword, value in elements.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def decimals(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def save(path, storage, modality, bare=False, **elements):
    """Its SOPInstanceUID follows from its file's name. `bare`: without preamble and meta elements."""
    shared = {"PatientName": PATIENT_NAME, "PatientID": PATIENT_ID, "StudyInstanceUID": STUDY}
    shared |= {"SeriesInstanceUID": uid_of(path) + ".1", "FrameOfReferenceUID": FRAME, "SOPInstanceUID": uid_of(path)}
    dataset = item(SpecificCharacterSet="ISO_IR 100", SOPClassUID=storage, Modality=modality, **(shared | elements))
    meta = FileMetaDataset()
    if not bare:
        meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    FileDataset(str(path), dataset, None if bare else b"\0" * 128, meta, True, True).save_as(path)
    return Path(path)


def uid_of(path):
    return uid.generate_uid(entropy_srcs=[Path(path).name])[:50]


def reference_to(path, storage):
    return [item(ReferencedSOPClassUID=storage, ReferencedSOPInstanceUID=uid_of(path))]


def _plane(orientation, pixel_mm, shape, centre_mm):
    """The (rows, columns, 3) positions of a plane's pixels, and its elements. `pixel_mm`: between rows, columns."""
    along, down = np.reshape(orientation, (2, 3))
    rows, columns = np.indices(shape)[..., None] - (np.reshape(shape, (2, 1, 1, 1)) - 1) / 2
    positions_mm = centre_mm + rows * pixel_mm[0] * down + columns * pixel_mm[1] * along
    return positions_mm, {
        "ImagePositionPatient": decimals(positions_mm[0, 0]),
        "ImageOrientationPatient": decimals(orientation),
        "PixelSpacing": decimals(pixel_mm),
        "Rows": shape[0],
        "Columns": shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
    }


def _pixels(values, kind):
    bits = 8 * np.dtype(kind).itemsize
    stored = {"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": int("i" in kind)}
    return stored | {"PixelData": np.rint(values).astype(kind).tobytes()}


def ramp_gy(points_mm):
    return 50 + points_mm @ (0.3, -0.2, 0.4)


def write_rtdose(path, gy_at=ramp_gy, orientation=SUPINE, heights_mm=range(-24, 25, 3), plan=None, **elements):
    """`heights_mm` are along the frames' normal."""
    normal, heights_mm = np.cross(*np.reshape(orientation, (2, 3))), np.array(heights_mm, float)
    first_mm, plane = _plane(orientation, (2.5, 2), (22, 26), heights_mm[0] * normal)
    offsets_mm = heights_mm - heights_mm[0]
    own = {
        "NumberOfFrames": len(heights_mm),
        "GridFrameOffsetVector": decimals(offsets_mm),
        "DoseUnits": "GY",
        "DoseType": "PHYSICAL",
        "DoseSummationType": "PLAN",
        "DoseGridScaling": "1e-6",
        "ReferencedRTPlanSequence": plan and reference_to(plan, uid.RTPlanStorage),
    }
    pixels = _pixels(1e6 * gy_at(first_mm + offsets_mm[:, None, None, None] * normal), "<u4")
    return save(path, uid.RTDoseStorage, "RTDOSE", **(plane | own | pixels | elements))


def write_series(folder, hu_at, heights_mm=range(-24, 25, 3), orientation=SUPINE, tilt=0, name="ct", **elements):
    """In an order that is not that of their positions."""
    normal, files = np.cross(*np.reshape(orientation, (2, 3))), []
    for number, height_mm in enumerate(np.random.default_rng(0).permutation(heights_mm)):
        positions_mm, plane = _plane(orientation, (2, 1.5), (30, 36), height_mm * (normal + np.array([0, tilt, 0])))
        own = {"SeriesInstanceUID": uid_of(name), "RescaleSlope": "0.5", "RescaleIntercept": "-1000"}
        own |= _pixels(2 * (hu_at(positions_mm) + 1000), "<i2")
        files.append(save(Path(folder, f"{name}{number}"), uid.CTImageStorage, "CT", **(plane | own | elements)))
    return files


def write_rtstruct(path, rois, frame=FRAME, **elements):
    """`rois` maps each name to its polygons; one with a single corner is a point."""
    described = [
        item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame) for number, name in enumerate(rois, 4)
    ]
    drawn = [
        item(
            ReferencedROINumber=number,
            ROIDisplayColor=[255, 0, 51],
            ContourSequence=[
                item(
                    ContourGeometricType="POINT" if len(each) == 1 else "CLOSED_PLANAR",
                    NumberOfContourPoints=len(each),
                    ContourData=decimals(np.round(each, 4)),
                )
                for each in polygons
            ],
        )
        for number, polygons in enumerate(rois.values(), 4)
    ]
    own = {"StructureSetLabel": "set", "StructureSetROISequence": described, "ROIContourSequence": drawn[::-1]}
    return save(path, uid.RTStructureSetStorage, "RTSTRUCT", FrameOfReferenceUID=None, **(own | elements))


def write_rtplan(
    path, label="plan", targets=(("SITE", 50),), fractions=25, structures=None, storage=uid.RTPlanStorage, **elements
):
    references = [
        item(DoseReferenceType="TARGET", DoseReferenceStructureType=kind, TargetPrescriptionDose=gy)
        for kind, gy in targets
    ]
    own = {
        "RTPlanLabel": label,
        "DoseReferenceSequence": references,
        "FractionGroupSequence": [item(NumberOfFractionsPlanned=fractions)],
        "ReferencedStructureSetSequence": structures and reference_to(structures, uid.RTStructureSetStorage),
    }
    return save(path, storage, "RTPLAN", **(own | elements))


def write_beams_plan(path, count):
    """With a field for imaging after its `count` beams."""
    kinds = ["TREATMENT"] * count + ["SETUP"]
    beams = [item(BeamNumber=n, TreatmentDeliveryType=kind) for n, kind in enumerate(kinds, 1)]
    listed = [item(ReferencedBeamNumber=each.BeamNumber) for each in beams]
    group = item(NumberOfFractionsPlanned=10, NumberOfBeams=len(beams), ReferencedBeamSequence=listed)
    return write_rtplan(path, targets=(), BeamSequence=beams, FractionGroupSequence=[group])


def part_of(plan, beam):
    """The elements of one beam's dose."""
    (link,) = reference_to(plan, uid.RTPlanStorage)
    beams = [item(ReferencedBeamNumber=beam)]
    link.ReferencedFractionGroupSequence = [item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=beams)]
    return {"DoseSummationType": "BEAM", "ReferencedRTPlanSequence": [link]}


def write_frames(path, storage, modality, frames, heights_mm, groups, **elements):
    """An enhanced object. `frames` are (n, 30, 36), and `groups` gives a frame's further functional groups."""
    planes = [_plane(SUPINE, (2, 1.5), (30, 36), np.array([0, 0, height_mm]))[1] for height_mm in heights_mm]
    per_frame = [
        item(PlanePositionSequence=[item(ImagePositionPatient=each.pop("ImagePositionPatient"))], **groups(n))
        for n, each in enumerate(planes)
    ]
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=planes[0].pop("PixelSpacing"), SliceThickness=3)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=planes[0].pop("ImageOrientationPatient"))],
    )
    own = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": per_frame}
    own |= planes[0] | _pixels(frames, frames.dtype.str) | {"NumberOfFrames": len(frames)}
    return save(path, storage, modality, **(own | elements))


def _matrices(*matrices):
    kind = {"FrameOfReferenceTransformationMatrixType": "AFFINE"}
    return [item(FrameOfReferenceTransformationMatrix=decimals(each), **kind) for each in matrices]


def write_rigid_reg(path, into_frame):
    """`into_frame` maps frames to the matrices that, in turn, carry their points into `FRAME`."""
    sequence = [
        item(FrameOfReferenceUID=frame, MatrixRegistrationSequence=[item(MatrixSequence=_matrices(*matrices))])
        for frame, matrices in ({FRAME: [np.eye(4)]} | into_frame).items()
    ]
    return save(path, uid.SpatialRegistrationStorage, "REG", RegistrationSequence=sequence)


def write_deformable_reg(path, offsets_mm, grid, pre, post):
    """From `FRAME` into `OTHER_FRAME`."""
    vectors = item(
        ImagePositionPatient=decimals(grid.origin_mm),
        ImageOrientationPatient=decimals(grid.direction.T[:2]),
        GridDimensions=list(grid.shape[::-1]),
        GridResolution=grid.spacing_mm.tolist(),
        VectorGridData=offsets_mm.astype("<f4").tobytes(),
    )
    deformed = item(
        SourceFrameOfReferenceUID=OTHER_FRAME,
        PreDeformationMatrixRegistrationSequence=_matrices(pre),
        PostDeformationMatrixRegistrationSequence=_matrices(post),
        DeformableRegistrationGridSequence=[vectors],
    )
    sequence = [item(SourceFrameOfReferenceUID=FRAME), deformed]
    return save(path, uid.DeformableSpatialRegistrationStorage, "REG", DeformableRegistrationSequence=sequence)

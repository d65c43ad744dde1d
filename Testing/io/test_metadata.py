"""What data says about itself comes back from every form that it is stored in."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from support import ball, blob_dose, centred_grid, circle_mm, shift
from synthetic_dicom import OTHER_FRAME, item, write_rigid_reg, write_rtdose, write_rtstruct, write_series

import doseconfidence as dc
from doseconfidence import io
from doseconfidence.io.deformation import write_deformation
from doseconfidence.io.dicom.catalogue import entry_in
from doseconfidence.io.dicom.writing import write_reg
from doseconfidence.io.dicom.writing import write_rtdose as write_our_rtdose
from doseconfidence.settings import Guided
from doseconfidence.space import IDENTITY, ImageIdentity, Role, SplineDeformation, TransformMetadata
from doseconfidence.space.dose_metadata import Derivation, Predictor, Scale, Statistic, Summation

GRID = replace(centred_grid((12, 13, 14), 5.0), frame="frame")
DOSES = [
    dc.DoseMetadata(60, 30, summation=Summation.BEAM_SESSION, derivation=Derivation.MAPPED),
    dc.DoseMetadata(
        scale=Scale.BED,
        alpha_beta_gy=2,
        structure_alpha_beta_gy=(("Rückenmark", 1.5),),
        statistic=Statistic.QUANTILE,
        quantile=0.0251,
        derivation=Derivation.SUMMED,
    ),
    dc.DoseMetadata(scale=Scale.EFFECTIVE, derivation=Derivation.ESTIMATED, predicted_by=Predictor.NETWORK),
]
CHECKED = TransformMetadata(
    ImageIdentity("frame", "a"),
    ImageIdentity("other", "b"),
    Guided(guided_by=["Ösophagus"]),
    ("Folded voxels",),
    ("Rectum Dice",),
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("metadata", DOSES)
def test_a_dose_keeps_its_metadata_in_a_file_in_simpleitk_in_dicom_and_on_a_node(app, tmp_path, metadata):
    from doseconfidence.host.scene.volumes import placed_dose

    source = write_rtdose(tmp_path / "plan", DoseSummationType=metadata.summation.name)
    metadata = replace(metadata, patient=io.read_dose(source).metadata.patient[:2])
    dose = replace(blob_dose(GRID), metadata=metadata)
    io.write_dose("d.nrrd", dose)
    write_our_rtdose(tmp_path / "d.dcm", dose, metadata.derivation, entry_in(source))
    on_node = placed_dose(app.load_volume(tmp_path / "d.nrrd")).in_world()
    copies = [io.read_dose("d.nrrd"), io.read_dose(dc.as_sitk(dose)), on_node]
    assert [each.grid.frame for each in copies] == ["frame"] * 3
    in_dicom = io.read_dose("d.dcm").metadata
    assert [*(each.metadata for each in copies), replace(in_dicom, patient=in_dicom.patient[:2])] == [metadata] * 4

    (stripped := pydicom.dcmread("d.dcm")).remove_private_tags()
    stripped.save_as("stripped.dcm")
    left = io.read_dose("stripped.dcm").metadata
    assert (left.scale, left.is_partial, left.label) == (metadata.scale, metadata.is_partial, metadata.label)


def test_a_patient_is_told_from_another_but_not_named():
    first, second = (io.read_dose(write_rtdose(name, PatientID=name)).metadata.patient for name in ("12345", "12346"))
    assert first != second
    io.write_dose("d.nrrd", io.read_dose("12345"))
    assert io.read_dose("d.nrrd").metadata.patient == first[:2]


def test_a_script_may_state_metadata_as_text():
    stated = dc.DoseMetadata("60 Gy", "30", "physical")
    assert (stated, stated.physical_fractions) == (dc.DoseMetadata(60, 30), 30)
    assert not replace(ball("Rectum", GRID), stated_role="OAR").is_target
    with pytest.raises(dc.InputError, match="the scale must be one of physical,"):
        dc.DoseMetadata(scale="eqd")


@pytest.mark.parametrize("other", [("BED", 3), ("EQD2", 10), ("EQD2", 3, (("Rectum", 5),)), ("physical",)])
def test_doses_on_two_scales_are_neither_summed_nor_compared(other):
    first, second = (
        replace(blob_dose(GRID), gy=n * blob_dose(GRID).gy, metadata=dc.DoseMetadata(None, None, *scale))
        for n, scale in ((1, ("EQD2", 3)), (2, other))
    )
    with pytest.raises(dc.InputError, match="not on one scale"):
        dc.accumulate([{"dose": first}, {"dose": second}], radius=1)
    limit = dc.Constraint.of("Rectum", "Max[Gy]", "<=", 50)
    with pytest.raises(dc.InputError, match="not on one scale"):
        dc.assess(structures=ball("Rectum", GRID), constraints=limit, dose=first, replanned_dose=second)


def test_a_transform_keeps_its_images_and_checks(app, tmp_path):
    from doseconfidence.host.scene.transforms import mapping_through

    zeros = np.zeros((*GRID.shape, 3))
    deformation = replace(SplineDeformation.on_knots(IDENTITY, zeros, zeros, GRID, GRID), metadata=CHECKED)
    write_deformation("d.safetensors", deformation)
    io.write_dvf("t.nrrd", dvf := deformation.as_field(GRID))
    node = app.load_transform(tmp_path / "t.nrrd")
    copies = [*map(io.read_transform, ("d.safetensors", "t.nrrd", dc.as_sitk(dvf))), mapping_through([node])]
    assert [each.metadata for each in copies] == [CHECKED] * 4
    node.Inverse()
    assert mapping_through([node]).metadata == CHECKED.inverted == deformation.inverse.metadata

    for name, uid in (("fixed", "1.2.3"), ("moving", "1.2.4")):
        (tmp_path / name).mkdir()
        write_series(tmp_path / name, lambda mm: 0 * mm[..., 0], FrameOfReferenceUID=uid)
    fixed, moving = (entry_in(tmp_path / name / "ct0") for name in ("fixed", "moving"))
    write_reg(tmp_path / "t.dcm", replace(dvf, grid=replace(GRID, frame="")), fixed, moving)
    turned = io.read_transform("t.dcm", *moving.frames, *fixed.frames).metadata
    assert (turned.fixed.checksum, {turned.fixed.frame}, turned.failed_checks) == ("b", moving.frames, ("Rectum Dice",))


def test_a_transform_node_keeps_its_direction_under_a_parent_and_turns_with_its_matrix(app, tmp_path):
    from doseconfidence.host.scene.registrations import registration_node
    from doseconfidence.host.scene.transforms import mapping_through

    io.write_dvf("t.nrrd", replace(IDENTITY.as_field(GRID), metadata=CHECKED))
    node, parent = app.load_transform(tmp_path / "t.nrrd"), app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    chained = mapping_through([parent, node]).metadata
    assert (chained.fixed, chained.moving) == (ImageIdentity("", "a"), CHECKED.moving)

    write_rigid_reg(tmp_path / "reg", {OTHER_FRAME: [shift((5, 0, 0)).matrix]})
    loaded = mapping_through([rigid := registration_node(app.scene, tmp_path / "reg", None, None)]).metadata
    assert "" != loaded.fixed.frame != loaded.moving.frame
    rigid.Inverse()
    assert mapping_through([rigid]).metadata == loaded.inverted


def test_a_transform_that_failed_its_checks_says_so_wherever_it_maps_a_dose():
    failed = replace(shift((1, 0, 0)), metadata=TransformMetadata(failed_checks=("Rectum Dice",)))
    dose = blob_dose(GRID)
    for result in (
        dc.propagate(dose, dose, 1, failed),
        dc.accumulate([{"dose": dose, "transform": failed}], dose, radius=1),
    ):
        (finding,) = result.findings
        assert finding.severity is dc.Severity.WARNING
        assert str(finding).endswith("out of tolerance for: Rectum Dice")


def test_a_volume_that_was_moved_has_left_its_frame(app, tmp_path):
    import slicer

    from doseconfidence.host.scene.segments import placed_structures
    from doseconfidence.host.scene.volumes import placed_dose

    (image := dc.as_sitk(blob_dose(GRID))).SetOrigin((5, 0, 0))
    assert io.read_dose(image).grid.frame == ""
    io.write_dose("d.nrrd", blob_dose(GRID))
    io.write_structures("s.seg.nrrd", [ball("a", GRID)], GRID)
    dose, structures = app.load_volume(tmp_path / "d.nrrd"), app.load_segmentation(tmp_path / "s.seg.nrrd")

    def frames():
        return placed_dose(dose).in_world().grid.frame, placed_structures(structures).in_world()[0].grid.frame

    assert frames() == ("frame", "frame")
    parent = app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(shift((3.3, 0, 0)).matrix))
    for node in (dose, structures):
        node.SetAndObserveTransformNodeID(parent.GetID())
    assert frames() == ("", "")
    for node in (dose, structures):
        node.HardenTransform()
    assert frames() == ("", "")


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["CTV", "ORGAN", "ORGAN", "CONTROL"], [Role.TARGET, Role.OAR, Role.PTV, Role.TARGET]),
        (["ORGAN"] * 4, [Role.OAR, Role.OAR, Role.PTV, Role.TARGET]),
    ],
)
def test_a_structures_role_is_its_files_unless_that_calls_everything_an_organ(app, tmp_path, kinds, expected):
    from doseconfidence.host.scene.segments import placed_structures

    rois = {name: [circle_mm(9, z) for z in (-3, 0, 3)] for name in ("Prostate", "Rectum_PTV", "PTV70", "Boost")}
    dataset = pydicom.dcmread(write_rtstruct("rs", rois), force=True)
    numbers = [each.ROINumber for each in dataset.StructureSetROISequence]
    dataset.RTROIObservationsSequence = [
        item(ReferencedROINumber=n, RTROIInterpretedType=kind) for n, kind in zip(numbers, kinds, strict=True)
    ]
    dataset.save_as("rs")
    io.write_structures("s.seg.nrrd", structures := io.read_structures("rs"), GRID)
    on_node = placed_structures(app.load_segmentation(tmp_path / "s.seg.nrrd")).in_world()
    for found in (structures, io.read_structures("s.seg.nrrd"), on_node):
        assert [each.role for each in found] == expected


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        *((name, Role.OAR, Role.TARGET) for name in ("Boost", "Tumor bed", "1_CTV")),
        *((name, Role.OAR, Role.PTV) for name in ("Eval_PTV70", "zPTV")),
        ("Lungs-GTV", Role.TARGET, Role.OAR),
        ("PTV70", Role.TARGET, Role.PTV),
        ("Boost", Role.PTV, Role.PTV),
    ],
)
def test_a_plain_name_outranks_a_careless_type(name, stated, expected):
    assert Role.of(name, stated) is expected

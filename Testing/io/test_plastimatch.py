"""Our DICOM through plastimatch, and its DICOM through us. It writes registrations, but cannot read them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from support import ROOT, blob_dose, centred_grid, itk_transforms
from synthetic_dicom import OTHER_FRAME, write_series

from doseconfidence import io
from doseconfidence.io.dicom.catalogue import entry_in
from doseconfidence.io.dicom.writing import write_rtdose
from doseconfidence.space.dose_metadata import Derivation

PROGRAM = shutil.which("plastimatch") or shutil.which(ROOT / ".venv/dvh-peer/bin/plastimatch")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="plastimatch is not installed")
POINTS_MM = np.random.default_rng(0).uniform(-15, 15, (200, 3))


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_series("fixed", lambda at: at[..., 0])
    write_series("moving", lambda at: at[..., 0], name="cbct", FrameOfReferenceUID=OTHER_FRAME)


def plastimatch(line):
    subprocess.run([PROGRAM, *line.split()], check=True, capture_output=True)


# It transposes an RTDOSE's axes, so only symmetric ones are tried here. GDCM checks the others in test_dicom_commands.
@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 180), (0, 180, 0), (180, 0, 0), (180, 0, 90)])
def test_it_reads_our_rtdose_to_the_same_values_and_positions(degrees):
    dose = blob_dose(centred_grid((20, 24, 28), np.array([1.7, 2.1, 2.6]), degrees))
    write_rtdose(Path("dose.dcm"), dose, Derivation.MAPPED, entry_in(Path("fixed/ct0")))
    plastimatch("convert --input dose.dcm --output-dose-img back.nrrd")
    back = io.read_dose("back.nrrd")
    np.testing.assert_allclose(back.gy, dose.gy, atol=6e-4)
    np.testing.assert_allclose(back.grid.corners_mm, dose.grid.corners_mm, atol=1e-4)


@pytest.mark.parametrize("kind", ["affine", "field"])
def test_we_read_its_registrations_as_the_transforms_that_it_was_given(kind):
    transform = itk_transforms()[kind]
    if kind == "field":
        sitk.WriteImage(sitk.Cast(transform.GetDisplacementField(), sitk.sitkVectorFloat32), "given.mha")
    else:
        sitk.WriteTransform(transform, "given.tfm")
    given = next(Path().glob("given.*"))
    plastimatch(f"xf-convert --input {given} --fixed-rcs fixed --moving-rcs moving --output-dicom reg")
    found = io.read_transform("reg", *(io.read_volume(each).grid.frame for each in ("fixed", "moving")))
    expected_mm = [transform.TransformPoint(each) for each in POINTS_MM.tolist()]
    np.testing.assert_allclose(found.map_points(POINTS_MM), expected_mm, atol=5e-3)

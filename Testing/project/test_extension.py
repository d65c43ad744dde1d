"""The extension as it is shipped."""

import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from slicer_host import MODULES
from support import ROOT

from doseconfidence.io.images import as_image
from doseconfidence.phantom import pelvic_case

pytestmark = pytest.mark.slow

package = runpy.run_path(str(ROOT / "tools/package.py"))
MODULE_FOLDER = "lib/Slicer-5.12/qt-scripted-modules"


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path for path in files if path.name != "CMakeLists.txt"}


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return package["write_archives"](tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def installed(archives, tmp_path_factory):
    folder = tmp_path_factory.mktemp("Extensions é")
    shutil.unpack_archive(archives[1], folder)
    return next(folder.iterdir()) / MODULE_FOLDER


def test_cmake_lists_every_file():
    on_disk = set().union(*(files_under(ROOT / folder) for folder in ("doseconfidence", *MODULES)))
    assert set(package["shipped_files"]().values()) == on_disk


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_installs_what_the_archive_holds(installed, tmp_path):
    configure = ["-S", ROOT, "-B", tmp_path / "build", f"-DSlicer_DIR={ROOT / 'Testing/slicer_host/cmake'}"]
    for arguments in (configure, ["--install", tmp_path / "build", "--prefix", tmp_path]):
        subprocess.run(["cmake", *arguments], check=True, capture_output=True)
    by_cmake, by_us = (
        {path.relative_to(folder) for path in files_under(folder)} for folder in (tmp_path / MODULE_FOLDER, installed)
    )
    assert by_cmake == by_us


def test_the_archives_are_laid_out_as_the_extension_manager_wants(archives):
    with tarfile.open(archives[0]) as tar, zipfile.ZipFile(archives[1]) as zipped:
        names = tar.getnames()
        assert set(names) == {name.rstrip("/") for name in zipped.namelist()}
        (top,) = {name.split("/")[0] for name in names}
        for version in ("5.10", "5.12"):
            assert f"{top}/lib/Slicer-{version}/qt-scripted-modules/doseconfidence/uncertainty/offsets.npy" in names
            lines = zipped.read(f"{top}/share/Slicer-{version}/DoseConfidence.s4ext").decode().splitlines()
            assert {"category Radiotherapy", "depends PyTorch", "enabled 1"} <= set(lines)
    assert top != "."


def test_the_unpacked_archive_is_clicked_through_from_sample_data_to_verdict(installed, tmp_path):
    script, environment = ROOT / "Testing/slicer_host/click_through.py", os.environ | {"PYTHONPATH": ""}
    done = subprocess.run(
        [sys.executable, script, "nodes", installed], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    found, case = np.load(tmp_path / "nodes.npz"), pelvic_case()
    assert Path(str(found["package"])).parents[1] == installed
    assert not found["imported_torch"]

    grid, field_mm = case.planning_ct.grid, found["field_ras"] * (-1, -1, 1)
    masks = {each.name: each.mask_on(grid) for each in case.structures}
    organs = masks["Bladder"] | masks["Rectum"]
    points_mm = grid.points_mm()[organs.ravel()]
    back_mm = case.daily_to_planning.map_points(points_mm + field_mm[organs])
    assert np.linalg.norm(back_mm - points_mm, axis=1).mean() < 1.5

    field = as_image(field_mm, grid)
    by_itk = sitk.Resample(
        as_image(case.dose.gy, case.dose.grid), field, sitk.DisplacementFieldTransform(sitk.Image(field))
    )
    gy = sitk.GetArrayFromImage(by_itk)
    np.testing.assert_allclose(found["nominal_gy"][organs], gy[organs], atol=0.05)
    assert (found["upper_gy"] - gy)[organs].max() > 5
    rectum_v70, edited_v70 = (
        100 * (gy[mask] >= 70).mean() for mask in (masks["Rectum"], case.edited_rectum.mask_on(grid))
    )
    assert [found["nominal_metrics"][1], found["before"][1], found["after"][1]] == pytest.approx(
        [rectum_v70, rectum_v70, edited_v70], abs=0.05
    )

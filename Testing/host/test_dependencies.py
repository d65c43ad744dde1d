"""Installing on first need. pip and the PyTorch extension are replaced by recorders."""

import os
import platform
import shutil
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
import slicer
import slicer_host

from doseconfidence.errors import InputError
from doseconfidence.host.panels import dependencies
from doseconfidence.host.panels.background import stop_idle_worker

pytestmark = pytest.mark.slow


class Site:
    """The installed packages, of which some can be made to look absent or old."""

    def __init__(self):
        self.versions, self.installs, self.real_version, self.fails = {}, [], metadata.version, False

    def version(self, name):
        if self.versions.get(name, "") is None:
            raise metadata.PackageNotFoundError(name)
        return self.versions.get(name) or self.real_version(name)

    def install(self, route, wanted):
        pins = Path(url2pathname(urlparse(os.environ["PIP_CONSTRAINT"].split()[-1]).path)).read_text().split()
        self.installs.append((route, wanted, pins))
        if self.fails:
            raise subprocess.CalledProcessError(1, "pip")
        for requirement in map(dependencies.Requirement, wanted):
            self.versions[requirement.name] = {"numpy": "1.26.4.post1", "numba": "0.62.1"}.get(requirement.name, "")


@pytest.fixture
def site(app, monkeypatch):
    site = Site()
    monkeypatch.setattr(metadata, "version", site.version)
    monkeypatch.setattr(slicer.util, "pip_install", lambda wanted: site.install("5.10", wanted))
    return site


def test_without_torch_the_panel_opens_asks_and_carries_on_once_it_is_installed(app, site):
    site.versions["torch"] = None
    app.logic("DoseUncertainty").load_phantom(voxel_mm=4)
    app.click(app.open("ContourImpact"))
    panel, environment = app.open("QueryPhiRegistration"), dict(os.environ)
    assert not slicer_host.questions

    slicer_host.answers.append(False)
    app.click(panel)
    assert "torch" in slicer_host.questions[0][0]
    assert (panel.ui.statusLabel.text, site.installs) == ("Stopped: nothing was installed, so this cannot run", [])

    slicer_host.answers.append(True)
    site.fails = True
    app.click(panel)
    assert "the installation failed" in panel.ui.statusLabel.text

    slicer_host.answers.append(True)
    site.fails = False
    app.click(panel)
    assert panel.nodes.result.folded_voxels == 0
    _, wanted, pins = site.installs[-1]
    assert wanted == ["torch>=2.2"]
    assert f"numpy=={np.__version__}" in pins
    assert dict(os.environ) == environment


@pytest.mark.parametrize("damage", ["import torch._C", "import os, signal; os.kill(os.getpid(), signal.SIGBUS)"])
def test_a_half_installed_torch_is_named_and_then_reinstalled(app, site, monkeypatch, tmp_path, damage):
    def uninstall(names):
        shutil.rmtree(tmp_path / names[0])

    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(damage)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    stop_idle_worker()  # it has the earlier environment
    monkeypatch.setattr(slicer.util, "pip_uninstall", uninstall)
    monkeypatch.setattr(dependencies, "sys", types.SimpleNamespace(platform="linux", modules={}))
    app.logic("DoseUncertainty").load_phantom(voxel_mm=4)
    app.click(panel := app.open("QueryPhiRegistration"))
    assert panel.problem == "torch is damaged or only partly installed; try again to reinstall it"
    slicer_host.answers.append(True)
    app.click(panel)
    assert "torch is damaged" in slicer_host.questions[0][0]
    assert (site.installs[0][1], panel.nodes.result.folded_voxels) == (["torch>=2.2"], 0)


def test_a_failing_gpu_is_told_beside_the_result(app, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch; torch.cuda.is_available = lambda: True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    stop_idle_worker()  # it has the earlier environment
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    app.logic("DoseUncertainty").load_phantom(voxel_mm=4)
    app.click(panel := app.open("QueryPhiRegistration"))
    assert panel.nodes.result.folded_voxels == 0
    assert panel.ui.statusLabel.text.endswith("so the work ran on the CPU.")


def test_slicers_installer_and_the_pytorch_extension_are_used_where_present(site, monkeypatch):
    def install_torch(askConfirmation, torchVersionRequirement):
        site.install("extension", [f"torch{torchVersionRequirement}"])

    logic = types.SimpleNamespace(installTorch=install_torch)
    installer = types.SimpleNamespace(pip_install=lambda wanted: site.install("5.12", wanted))
    monkeypatch.setitem(sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=lambda: logic))
    monkeypatch.setitem(sys.modules, "slicer.packaging", installer)
    slicer.modules.pytorchutils, site.versions = object(), {"torch": None, "numba": "0.58.0"}
    slicer_host.answers.append(True)
    dependencies.ensure(with_torch=True)
    assert [each[:2] for each in site.installs] == [("5.12", ["numba>=0.60"]), ("extension", ["torch>=2.2"])]


def test_loading_a_workbook_asks_for_its_reader(app, site):
    site.versions = {"openpyxl": None}
    slicer_host.answers.append(False)
    with pytest.raises(InputError, match="nothing was installed"):
        app.logic("ContourImpact").load_constraints("limits.XLSX")
    assert "openpyxl" in slicer_host.questions[0][0]


def test_an_intel_mac_gets_capped_versions_and_is_told_about_numpy(site, monkeypatch):
    monkeypatch.setattr(dependencies, "sys", types.SimpleNamespace(platform="darwin", modules=sys.modules))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    site.versions = {"torch": None, "numba": None, "numpy": "2.4.6"}
    slicer_host.answers.append(True)
    with pytest.raises(InputError, match="must be restarted"):
        dependencies.ensure(with_torch=True)
    assert "in place of Slicer's own" in slicer_host.questions[0][0]
    ((_, wanted, pins),) = site.installs
    assert sorted(wanted) == ["numba<0.63,>=0.60", "numpy<2,>=1.26.4", "torch>=2.2"]
    assert {pin.split("==")[0] for pin in pins} & {"numpy", "scipy"} == {"scipy"}


def test_the_panels_open_in_a_slicer_that_has_neither_numba_nor_torch(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["numba", "torch", "scipy", "SimpleITK", "safetensors"]))
import slicer_host
app = slicer_host.Application(".")
app.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Dose")
print([app.open(name).ui.applyButton.toolTip for name in slicer_host.MODULES], slicer_host.pythonqt.slot_errors)
"""
    environment = os.environ | {"PYTHONPATH": str(slicer_host.ROOT / "Testing")}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    reasons = ["Select the fixed scan.", "Select the reference scan.", "Select the original structures."]
    assert done.stdout.endswith(f"{reasons} []\n"), done.stderr

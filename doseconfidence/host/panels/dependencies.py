"""Installing what Slicer does not bundle, on first need and after asking."""

import importlib
import os
import platform
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import slicer
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from doseconfidence.errors import InputError, damaged_package

_BUNDLED = ("numpy", "scipy", "SimpleITK", "vtk", "pillow", "pydicom", "requests", "packaging")
_damaged: set[str] = set()
"""Packages that failed to load, which the next job that needs them offers to reinstall."""


def requirements(with_torch: bool) -> list[Requirement]:
    wanted = ["numba>=0.60", *(("torch>=2.2", "safetensors>=0.4") if with_torch else ())]
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        # Intel macOS has no wheels past numba 0.62 and torch 2.2, and those need an older numpy than Slicer's.
        wanted[0] += ",<0.63"
        wanted.append("numpy>=1.26.4,<2" if with_torch else "numpy<2.4")
    return list(map(Requirement, wanted))


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _unmet(wanted: list[Requirement]) -> list[Requirement]:
    return [each for each in wanted if not (found := _version(each.name)) or not each.specifier.contains(found, True)]


@contextmanager
def _slicers_packages_kept(replaced: set[str]) -> Iterator[None]:
    """Through the environment, which also reaches the pip that the PyTorch extension starts."""
    before = os.environ.get("PIP_CONSTRAINT")
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "constraints.txt")
        pins.write_text("".join(f"{name}=={_version(name)}\n" for name in set(_BUNDLED) - replaced if _version(name)))
        os.environ["PIP_CONSTRAINT"] = f"{before or ''} {pins.as_uri()}".strip()  # pip splits this at spaces
        try:
            yield
        finally:
            os.environ.pop("PIP_CONSTRAINT")
            os.environ.update({"PIP_CONSTRAINT": before} if before else {})


def repair_advice(error: Exception) -> str:
    """Empty unless a damaged package is the cause."""
    if isinstance(error, InputError) or not (name := damaged_package("".join(traceback.format_exception(error)))):
        return ""
    _damaged.add("numba" if name == "llvmlite" else name)
    return _("{package} is damaged or only partly installed; try again to reinstall it").format(package=name)


def _pip() -> Any:
    try:
        return importlib.import_module("slicer.packaging")  # since Slicer 5.12; it shows its progress
    except ImportError:
        return slicer.util


def _remove(damaged: Requirement) -> None:
    for name in ("numba", "llvmlite") if damaged.name == "numba" else (damaged.name,):
        try:
            _pip().pip_uninstall([name])
        except subprocess.CalledProcessError:  # pip cannot remove what it has no list of
            _pip().pip_install(["--ignore-installed", "--no-deps", name])


def _install(missing: list[Requirement]) -> None:
    torch = next((each for each in missing if each.name == "torch"), None)
    if not hasattr(slicer.modules, "pytorchutils"):
        torch = None
    if by_pip := [str(each) for each in missing if each is not torch]:
        _pip().pip_install(by_pip)
    if torch:
        logic = importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
        logic.installTorch(askConfirmation=False, torchVersionRequirement=str(torch.specifier))


def _question(missing: list[Requirement], replaced: set[str]) -> str:
    names = {each.name for each in missing}
    parts = [_("DoseConfidence needs to download and install: {packages}.").format(packages=", ".join(sorted(names)))]
    if damaged := sorted(names & _damaged):
        parts.append(
            _("What is there of {packages} is damaged, and is removed first.").format(packages=", ".join(damaged))
        )
    if "torch" in names:
        parts.append(_("torch can take several GB and some minutes."))
    if replaced:
        parts.append(_("On this Mac they need an older numpy in place of Slicer's own, and then a restart."))
    return " ".join([*parts, _("Install them now?")])


def ensure(with_torch: bool = False, with_workbooks: bool = False) -> None:
    """Raises `InputError` unless the packages can be used when this returns."""
    wanted = requirements(with_torch) + ([Requirement("openpyxl>=3.1")] if with_workbooks else [])
    damaged = [each for each in wanted if each.name in _damaged]
    if missing := list(dict.fromkeys([*_unmet(wanted), *damaged])):
        replaced = {each.name for each in missing} & set(_BUNDLED)
        if not slicer.util.confirmOkCancelDisplay(_question(missing, replaced), "DoseConfidence"):
            raise InputError(_("nothing was installed, so this cannot run"))
        try:
            with _slicers_packages_kept(replaced), slicer.util.WaitCursor():
                for each in damaged:
                    _remove(each)
                _install(missing)
        except subprocess.CalledProcessError:
            raise InputError(_("the installation failed; pip's output is in the application log")) from None
        importlib.invalidate_caches()
        if still_missing := _unmet(wanted):
            raise InputError(_("{package} could not be installed").format(package=still_missing[0]))
        _damaged.difference_update(names := {each.name for each in damaged})
        if loaded := names & {module.partition(".")[0] for module in sys.modules}:
            raise InputError(
                _("{package} was reinstalled, so Slicer must be restarted first").format(package=min(loaded))
            )
    if "numpy" in sys.modules and sys.modules["numpy"].__version__ != _version("numpy"):
        raise InputError(_("numpy was replaced, so Slicer must be restarted first"))

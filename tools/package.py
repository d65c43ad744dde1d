"""Write the archives for the Extension Manager's "Install from file", from the files that CMake lists."""

import json
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "DoseConfidence"
SLICER_VERSIONS = ("5.10", "5.12")


def _cmake_text(folder: Path) -> str:
    return (folder / "CMakeLists.txt").read_text(encoding="utf-8")


def shipped_files() -> dict[Path, Path]:
    """From each file's place among Slicer's scripted modules to its source."""
    files = {}
    for folder in re.findall(r"add_subdirectory\((\w+)\)", _cmake_text(ROOT)):
        text, is_package = _cmake_text(ROOT / folder), (ROOT / folder / "__init__.py").exists()
        pattern = r"\*\.\w+" if is_package else r"[\w/]+\.(?:py|ui|png)"
        for path in (path for each in re.findall(pattern, text) for path in (ROOT / folder).rglob(each)):
            files[path.relative_to(ROOT if is_package else ROOT / folder)] = path
    return files


def _description() -> str:
    stated = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', _cmake_text(ROOT)))
    entry = json.loads((ROOT / f"{NAME}.json").read_text(encoding="utf-8"))
    fields = {"scm": "git", "scmurl": entry["scm_url"], "scmrevision": entry["scm_revision"]}
    fields |= {"category": entry["category"], "build_subdirectory": ".", "enabled": "1"}
    return "".join(f"{key.lower()} {value}\n" for key, value in (fields | stated).items())


def write_archives(destination: Path) -> list[str]:
    top = f"{NAME}-{runpy.run_path(str(ROOT / 'doseconfidence/__init__.py'))['__version__']}"
    with tempfile.TemporaryDirectory() as scratch:
        for version in SLICER_VERSIONS:
            modules = Path(scratch, top, f"lib/Slicer-{version}/qt-scripted-modules")
            share = Path(scratch, top, f"share/Slicer-{version}")
            for place, source in shipped_files().items():
                (modules / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, modules / place)
            share.mkdir(parents=True)
            (share / f"{NAME}.s4ext").write_text(_description(), encoding="utf-8")
        shutil.copy(ROOT / "LICENSE", Path(scratch, top))
        return [shutil.make_archive(str(destination.resolve() / top), kind, scratch, top) for kind in ("gztar", "zip")]


if __name__ == "__main__":
    print(*write_archives(Path(sys.argv[1])), sep="\n")

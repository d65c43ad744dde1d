import ast
import subprocess
import sys

from support import ROOT

# A part may import only from the rows after its own.
LAYERS = [
    {"__main__"},
    {"panels"},
    {"cli", "scene"},
    {"worker"},
    {"export", "phantom"},
    {"report"},
    {"registration", "uncertainty", "impact", "io"},
    {"dvh", "learning"},
    {"space"},
    {"banded"},
    {"compute", "lanes"},
    {"settings", "header_keys", "outcomes", "folders"},
    {"errors", "progress", "__init__", "__version__"},
]
OWNERS = {name: {"scene", "panels"} for name in ("slicer", "vtk", "vtkmodules")}
OWNERS |= {name: {"panels"} for name in ("qt", "packaging", "SampleData")}
OWNERS |= {name: {"io"} for name in ("SimpleITK", "pydicom", "openpyxl")} | {
    "torch": {"registration", "impact", "learning"}
}
LIBRARIES = {"numpy", "scipy", "numba", "llvmlite", "PIL", "safetensors"} | set(sys.stdlib_module_names)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def depth_of(part):
    return next(depth for depth, layer in enumerate(LAYERS) if part in layer)


def test_imports_point_one_way_and_only_at_what_we_declare():
    paths = list((ROOT / "doseconfidence").rglob("*.py"))
    assert paths
    for path in paths:
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for top, *rest in imports_of(path):
            if top == "doseconfidence":
                assert rest[0] == part or depth_of(rest[0]) > depth_of(part), f"{path} imports {rest[0]}"
            else:
                assert top in LIBRARIES or part in OWNERS.get(top, ()), f"{path} imports {top}"


def loaded_by(code, cwd):
    script = f"import sys; sys.path.append({str(ROOT / 'Testing')!r})\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], cwd=cwd, capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_loading_the_modules_imports_nothing_heavy(tmp_path):
    loaded = loaded_by("import host; host.load_modules(host.CHECKOUT)", tmp_path)
    assert loaded >= {"QueryPhiRegistration", "DoseUncertainty", "ContourImpact"}
    assert not loaded & {"torch", "numba", "SimpleITK", "scipy"}


def test_dose_and_contour_jobs_run_without_torch(tmp_path):
    code = """
import host
from support import *
from pathlib import Path
import doseconfidence.cli.impact, doseconfidence.cli.uncertainty, doseconfidence.cli.evaluation
import doseconfidence.scene.jobs.propagation, doseconfidence.scene.jobs.impact
from doseconfidence import dvh, export, impact, space, uncertainty
grid = oblique_grid()
dose, organs, limits = blob_dose(grid), [ball("a", grid)], [dvh.Constraint.of("a", "Max[Gy]", "<", 9)]
mapped = uncertainty.propagate(dose, grid, space.CertaintyMap(2), space.IDENTITY, organs, limits)
export.write_propagation(Path(), mapped)
export.write_impact(Path(), impact.assess_edits(dose, organs, [ball("a", grid, radius_mm=5)], limits))
"""
    assert not loaded_by(code, tmp_path) & {"torch", "safetensors", "pydicom", "openpyxl"}
    assert (tmp_path / "dose_after.nrrd").exists()

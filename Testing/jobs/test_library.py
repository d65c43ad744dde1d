"""`import doseconfidence as dc`."""

import inspect
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from support import ROOT, array_in, ball, blob_dose, centred_grid, oblique_grid, ramp_dose

import doseconfidence as dc
from doseconfidence import io
from doseconfidence.jobs.propagate import PropagateJob
from doseconfidence.settings import ImpactSettings, Option, PropagationSettings

GRID = oblique_grid()
LIMITS = [dc.Constraint.of("Cord", "Max[Gy]", "<=", 45)]


def mask_image(structure):
    return dc.as_sitk(dc.Volume(structure.mask_on(GRID).astype(np.uint8), GRID))


def test_importing_it_loads_nothing_and_every_name_is_there():
    code = "import sys, doseconfidence as dc; dc.propagate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "torch", "SimpleITK"} & set(loaded)
    assert all(getattr(dc, name).__name__ == name for name in dc.__all__)
    typed = (ROOT / "doseconfidence/__init__.py").read_text("utf-8").partition("if TYPE_CHECKING")[2].split()
    assert set(dc.__all__) <= {word.strip(",") for word in typed}
    assert (ROOT / "doseconfidence/py.typed").exists()


def test_a_call_has_its_jobs_signature_and_help():
    assert list(inspect.signature(dc.assess).parameters)[:5] == [
        "dose",
        "structures",
        "constraints",
        "edited",
        "replanned_dose",
    ]
    assert (
        "confidence: the probability inside each central interval [above 0 and at most 0.99; default 0.9]"
        in dc.propagate.__doc__
    )


def test_simpleitk_images_go_in_and_come_out():
    dose, cord = ramp_dose(GRID), ball("Cord", GRID, (4, 0, 0), 8)
    image, shift = dc.as_sitk(dose), sitk.TranslationTransform(3, (5, 0, 0))
    result = dc.propagate(image, image, 0, shift, {"Cord": mask_image(cord)}, LIMITS)
    mapped = sitk.GetArrayFromImage(dc.as_sitk(result.nominal))
    assert 0 < np.isnan(mapped).mean() < 0.3
    np.testing.assert_allclose(mapped[8:-8, 8:-8, 8:-8], dose.gy[8:-8, 8:-8, 8:-8] + 1.5, atol=1e-3)
    (row,) = pd.DataFrame(result.records()).itertuples()
    assert (row.structure, row.status) == ("Cord", "violated")
    assert row.nominal == pytest.approx(dose.gy[cord.mask_on(GRID)].max() + 1.5, abs=1e-3)


def test_a_partly_unknown_dose_cannot_lose_its_coverage_through_simpleitk(tmp_path):
    wider = centred_grid((20, 20, 20), 6.0)
    result = dc.propagate(ramp_dose(GRID), dc.Volume(np.zeros(wider.shape), wider), 1)
    result.save(tmp_path)
    with pytest.raises(dc.InputError, match="only the file beside it says where"):
        dc.read_dose(sitk.ReadImage(tmp_path / "mean.nrrd"))
    with pytest.raises(dc.InputError, match="not finite"):
        dc.read_dose(dc.as_sitk(result.mean))


def test_records_are_the_rows_of_the_files_that_a_result_saves(tmp_path):
    dose, cord = blob_dose(GRID), ball("Cord", GRID)
    result = dc.evaluate(dose, cord, ["Mean[Gy]", dc.Metric.parse("Max[Gy]")], LIMITS)
    inside = dose.gy[cord.mask_on(GRID)]
    assert pd.DataFrame(result.records()).value.tolist() == pytest.approx([inside.mean(), inside.max()], rel=1e-5)
    assert result.save(tmp_path) == tmp_path / "report.html"
    for name in ("metrics", "constraints_judged", "dvh"):
        pd.testing.assert_frame_equal(
            pd.DataFrame(result.records(name)).replace("", np.nan),
            pd.read_csv(tmp_path / f"{name}.csv"),
            check_dtype=False,
        )
    with pytest.raises(dc.InputError, match="only: metrics, constraints_judged, dvh"):
        result.records("curves")
    with pytest.raises(dc.InputError, match="dvh has no DICOM output"):
        result.save(tmp_path, dicom=True)


def test_a_result_is_not_saved_over_its_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_dose("mean.nrrd", dose := blob_dose(GRID))
    result = dc.propagate("mean.nrrd", dose, 2)
    monkeypatch.chdir(ROOT)
    with pytest.raises(dc.InputError, match="would change an input"):
        result.save(tmp_path)
    np.testing.assert_array_equal(array_in(tmp_path / "mean.nrrd"), dose.gy)


def test_the_bounds_of_a_mapped_dose_count_alike_in_memory_and_in_its_folder(tmp_path):
    dose, organs, edited = blob_dose(GRID), [ball("Cord", GRID, (14, 0, 0), 5)], ball("Cord", GRID, (12, 0, 0), 5)
    mapped = dc.propagate(dose, dose, 3, None, organs, LIMITS)
    mapped.save(tmp_path)
    (in_memory,) = dc.assess(mapped.nominal, organs, LIMITS, edited, bounds=mapped).records()
    (from_files,) = dc.assess(tmp_path / "nominal.nrrd", organs, LIMITS, edited).records()
    for key in ("lower", "upper", "p_violated"):
        assert in_memory[key] == pytest.approx(from_files[key], rel=1e-4)
    assert in_memory["lower"] < in_memory["after"] < in_memory["upper"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dose": np.zeros((3, 3, 3))}, "the dose cannot be a ndarray"),
        ({"dose": None}, "propagate needs the dose"),
        ({"dose": sitk.Image(4, 4, sitk.sitkFloat32)}, "the dose: expected a 3D volume"),
        ({"dose": sitk.TranslationTransform(3)}, "the dose: expected an image"),
        ({"structures": ["Cord"]}, "the structures cannot be a str"),
        ({"constraints": [("Cord", "Max[Gy]", "<", 4)]}, "the constraints cannot be a tuple"),
        ({"transform": np.eye(4)}, "the transform cannot be a ndarray"),
        ({"radius": "wide"}, "not a number of mm"),
        ({"radius": None}, "a radius is needed"),
        ({"landmarks": "points.csv"}, "two lists"),
        ({"confidence": 90}, "above 0 and at most 0.99, not 90"),
        ({"confidence": float("nan")}, "not nan"),
        ({"extremes": "no"}, "must be True or False"),
        ({"thresholds_gy": "50,4"}, "ambiguous"),
        ({"structure_radii_mm": [3]}, "write a name and a number"),
    ],
)
def test_careless_arguments_are_named(changes, cause):
    with pytest.raises(dc.InputError, match=cause):
        dc.propagate(**{"dose": blob_dose(GRID), "reference": blob_dose(GRID), "radius": 2} | changes)


def test_an_option_takes_what_a_user_types():
    typed = PropagationSettings(
        thresholds_gy="70 Gy, 50.4;20gy", prescription_gy="60,5", structure_radii_mm="A=B=3 mm; C=2"
    )
    assert typed == PropagationSettings(
        thresholds_gy=np.array([20, 50.4, 70]), prescription_gy=60.5, structure_radii_mm={"A=B": 3, "C": 2}
    )
    assert ImpactSettings(matches=["Eye_L = Eye1"], targets="Boost").matches == (("Eye_L", "Eye1"),)


def test_one_declaration_puts_an_option_into_the_command_and_the_parameter_node(app):
    from doseconfidence.cli.arguments import Parser
    from doseconfidence.host.panels.parameters import arguments_of, parameters_of

    @dataclass(frozen=True, eq=False, kw_only=True)
    class Extended(PropagateJob):
        floor_gy: Annotated[float, Option("the floor", "a lower dose is not sampled", "Gy", (0, 5))] = 0.5

    (parser := Parser()).declare(Extended)
    assert "--floor GY a lower dose is not sampled [0 to 5 Gy; default 0.5]" in " ".join(parser.format_help().split())
    parameters = parameters_of(Extended)(type("Form", (), {}))(app.scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode"))
    parameters.floor_gy = 2.0
    assert arguments_of(Extended, parameters)["floor_gy"] == 2
    with pytest.raises(dc.InputError, match="the floor must be 0 to 5 Gy, not 6"):
        Extended("dose", "ct", floor_gy="6")

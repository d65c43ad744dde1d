"""One held-out patient at any size, and every feature on that patient through every interface."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from known_deformation import deformed_patient
from support import DATA

import doseconfidence as dc
from doseconfidence import dvh, impact, io
from doseconfidence.io.images import grid_of
from doseconfidence.space import DisplacementField, Dose, Volume

PATIENT = DATA / "openkbp/validation/pt_207"
SHAPES = {"small": (128, 128, 128), "large": (205, 320, 320)}
_EDITS = {"organ": ("Brainstem", 0), "target": ("PTV70", 0), "next": ("PTV70", -1)}

_MAPPED = "--reference fixed.nrrd --structures fixed.seg.nrrd"
_MOVED = "--transform field.nrrd --moving-structures moving.seg.nrrd"
_JUDGED = "--constraints limits.csv --threshold 70"
_PLANNED = "--dose dose.nrrd --ct moving.nrrd --structures moving.seg.nrrd --constraints limits.csv"
COMMANDS = {
    "register": "register fixed.nrrd moving.nrrd -o out",
    "check": f"check fixed.nrrd moving.nrrd --structures fixed.seg.nrrd {_MOVED} -o out",
    "certainty": f"certainty {_MAPPED} {_MOVED} --radius 3 --boundary-mismatch -o out",
    "propagate": f"propagate --dose dose.nrrd --transform field.nrrd --radius 3 {_MAPPED} {_JUDGED} -o out",
    "export": None,
    "accumulate": f"accumulate courses.csv {_MAPPED} {_JUDGED} -o out",
    "dvh": "dvh --dose dose.nrrd --structures moving.seg.nrrd --metric D95%[Gy]",
    "organ edit": f"impact {_PLANNED} --edited-structures organ.seg.nrrd -o out",
    "target edit": f"impact {_PLANNED} --edited-structures target.seg.nrrd -o out",
    "next target edit": None,
    "impact map": f"impact-map {_PLANNED} -o out",
    "predict": "predict --ct moving.nrrd --structures moving.seg.nrrd -o out",
}


def _with_bump(structure, grid, place):
    centre_mm = structure.points_mm()[place]
    bump = grid.evaluate(lambda points_mm: np.linalg.norm(points_mm - centre_mm, axis=1) < 9) > 0
    return replace(structure, mask=structure.mask_on(grid) | bump, grid=grid)


def write_cases(sizes=SHAPES):
    """Into the working folder. The dose and the field have as many voxels as the scans."""
    *scans, true_field, _ = deformed_patient(PATIENT, 0)
    native, random = grid_of(true_field), np.random.default_rng(0)
    field = DisplacementField(sitk.GetArrayFromImage(true_field), native)
    dose, structures = io.read_dose(PATIENT / "dose.nrrd"), io.read_structures(PATIENT / "structures.seg.nrrd")
    for size in sizes:
        own, shape = Path(size), SHAPES[size]
        own.mkdir()
        step = native.size / shape[::-1]
        grid = native.window((step - 1) / 2, shape, step)
        for name, scan in zip(("fixed", "moving"), scans, strict=True):
            hu = Volume(sitk.GetArrayFromImage(scan), native).resampled(grid).values + random.normal(0, 10, shape)
            io.write_volume(own / f"{name}.nrrd", Volume(hu.round().astype(np.int16), grid))
        io.write_dose(own / "dose.nrrd", Dose(dose.resampled(grid).gy, grid))
        io.write_dvf(own / "field.nrrd", field.as_field(grid))
        io.write_structures(own / "moving.seg.nrrd", structures, grid)
        carried = [replace(each, mask=each.mask_on(grid, field), grid=grid) for each in structures]
        io.write_structures(own / "fixed.seg.nrrd", carried, grid)
        for edit, (name, place) in _EDITS.items():
            edited = _with_bump(dvh.named(name, structures, "an edit"), grid, place)
            io.write_structures(own / f"{edit}.seg.nrrd", [edited], grid)
        limits = [each for each in io.read_constraints("head-and-neck") if dvh.matching(each.structure, structures)]
        io.write_constraints(own / "limits.csv", limits)
        (own / "courses.csv").write_text("dose,transform,radius,weight\n" + "dose.nrrd,field.nrrd,3,1/3\n" * 3)


def as_calls():
    """Here and below: each feature as a function without arguments, for the case in the working folder."""
    fixed, moving, dose = io.read_volume("fixed.nrrd"), io.read_volume("moving.nrrd"), io.read_dose("dose.nrrd")
    own, other, *edits = (io.read_structures(f"{name}.seg.nrrd") for name in ("fixed", "moving", *_EDITS))
    field, limits, kept = io.read_transform("field.nrrd"), io.read_constraints("limits.csv"), {}
    courses, planned = [{"dose": dose, "transform": field, "radius": 3, "weight": 1 / 3}] * 3, (dose, other, limits)

    def organ_edit():
        kept["review"] = impact.Review(*planned, ct=moving)
        impact.assess(kept["review"], edits[0])

    return {
        "register": lambda: dc.register(fixed, moving),
        "check": lambda: dc.check(fixed, moving, field, structures=own, moving_structures=other),
        "certainty": lambda: dc.certainty(fixed, 3, field, own, moving_structures=other, boundary_mismatch=True),
        "propagate": lambda: kept.update(mapped=dc.propagate(dose, fixed, 3, field, own, limits, thresholds_gy=70)),
        "export": lambda: kept.pop("mapped").save("out"),
        "accumulate": lambda: dc.accumulate(courses, fixed, own, limits, thresholds_gy=70),
        "dvh": lambda: dc.evaluate(dose, other, "D95%[Gy]"),
        "organ edit": organ_edit,
        "target edit": lambda: impact.assess(kept["review"], edits[1]),
        "next target edit": lambda: impact.assess(kept["review"], edits[2]),
        "impact map": lambda: impact.impact_map(kept["review"]),
        "predict": lambda: dc.predict(moving, other),
    }


def _nodes(app):
    app.scene.Clear()
    volumes = [app.load_volume(Path(f"{name}.nrrd").resolve()) for name in ("fixed", "moving", "dose")]
    structures = [app.load_segmentation(Path(f"{name}.seg.nrrd").resolve()) for name in ("fixed", "moving", *_EDITS)]
    limits = app.logic("ContourImpact").load_constraints("limits.csv")
    return *volumes, app.load_transform(Path("field.nrrd").resolve()), limits, *structures


def as_logic_calls(app):
    fixed, moving, dose, field, limits, own, other, *edits = _nodes(app)
    registering, mapping, judging = map(app.logic, sys.modules["slicer_host"].MODULES)
    courses, kept = [{"dose": dose, "transform": field, "radius": 3, "weight": 1 / 3}] * 3, {}
    return {
        "register": lambda: registering.register(fixed, moving),
        "check": lambda: registering.check(fixed, moving, field, structures=own, moving_structures=other),
        "certainty": lambda: mapping.certainty(fixed, 3, field, own, moving_structures=other, boundary_mismatch=True),
        "propagate": lambda: kept.update(
            mapped=mapping.propagate(dose, fixed, 3, field, own, limits, thresholds_gy=[70])
        ),
        "export": lambda: mapping.export(kept.pop("mapped"), "out"),
        "accumulate": lambda: mapping.accumulate(courses, fixed, own, limits, thresholds_gy=[70]),
        "dvh": lambda: mapping.evaluate(dose, other, "D95%[Gy]"),
        "organ edit": lambda: judging.assess(dose, other, limits, edits[0], ct=moving),
        "target edit": lambda: judging.assess(dose, other, limits, edits[1], ct=moving),
        "next target edit": lambda: judging.assess(dose, other, limits, edits[2], ct=moving),
        "impact map": lambda: judging.impact_map(dose, other, limits, ct=moving),
        "predict": lambda: judging.predict(moving, other),
    }


def as_clicks(app):
    """From choosing the inputs to the result in the views."""
    fixed, moving, dose, field, limits, own, other, *edits = _nodes(app)
    registering, mapping, judging = sys.modules["slicer_host"].MODULES

    def clicked(module, button, added_courses=0, **choices):
        def click():
            panel = app.open(module)
            for name, value in choices.items():
                panel.logic.getParameterNode().setValue(name, value)
            for _ in range(added_courses):
                panel.logic.add_to_sum()
            sys.modules["slicer_host"].answers[:] = ["out"]
            getattr(panel.ui, button).click()
            app.wait_until(lambda: not panel.background.is_busy)
            assert panel.nodes, panel.ui.statusLabel.text
            assert not panel.problem, panel.problem

        return click

    mapped = {"dose": dose, "reference": fixed, "transform": field, "structures": own, "constraints": limits}
    planned = {"dose": dose, "ct": moving, "structures": other, "constraints": limits}
    return {
        "register": clicked(registering, "applyButton", fixed=fixed, moving=moving),
        "check": clicked(registering, "checkButton", checked=field, structures=own, moving_structures=other),
        "certainty": clicked(
            mapping, "previewButton", **mapped, radius_map=None, moving_structures=other, boundary_mismatch=True
        ),
        "propagate": clicked(mapping, "applyButton", moving_structures=None, boundary_mismatch=False, thresholds="70"),
        "export": clicked(mapping, "exportButton"),
        "accumulate": clicked(mapping, "applyButton", 3, weight="1/3"),
        "organ edit": clicked(judging, "applyButton", **planned, edited=edits[0]),
        "target edit": clicked(judging, "applyButton", edited=edits[1]),
        "next target edit": clicked(judging, "applyButton", edited=edits[2]),
        "impact map": clicked(judging, "mapButton"),
        "predict": clicked(judging, "predictButton"),
    }

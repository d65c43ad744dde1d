"""Every job, through the library, the command, the logic and the worker."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import array_in, circle_mm, rows_in
from synthetic_dicom import write_rtdose, write_rtplan, write_rtstruct

import doseconfidence as dc
from doseconfidence import io
from doseconfidence.cli.main import run
from doseconfidence.jobs.job import job_named
from doseconfidence.phantom import pelvic_case

PAIR = {"fixed": "ct.nrrd", "moving": "daily.nrrd"}
BOTH = {"structures": "all.seg.nrrd", "moving_structures": "daily.seg.nrrd"}
PLANNED = {"dose": "dose.nrrd", "structures": "all.seg.nrrd", "constraints": "limits.csv"}
MAPPED = PLANNED | {"reference": "ct.nrrd", "transform": "dvf.nrrd", "radius": 3}
ON_BOTH = "--structures all.seg.nrrd --moving-structures daily.seg.nrrd"
JUDGED = "--structures all.seg.nrrd --constraints limits.csv"
ON_CT = "--dose dose.nrrd --reference ct.nrrd --radius 3"
# Each job's arguments, and its command as a user types it
JOBS = {
    "register": (
        PAIR | BOTH | {"preset": "fast", "guided_by": "Bladder", "inverse": True},
        f"register ct.nrrd daily.nrrd {ON_BOTH} --preset fast --guided-by Bladder --inverse",
    ),
    "check": (PAIR | BOTH | {"transform": "dvf.nrrd"}, f"check ct.nrrd daily.nrrd {ON_BOTH} --transform dvf.nrrd"),
    "commission": ({"fixed": "ct.nrrd", "preset": "fast"}, "commission ct.nrrd --preset fast"),
    "certainty": (
        BOTH | {"reference": "ct.nrrd", "transform": "dvf.nrrd", "boundary_mismatch": True, "max_radius_mm": 9},
        f"certainty --reference ct.nrrd --transform dvf.nrrd {ON_BOTH} --boundary-mismatch --max-radius 9",
    ),
    "propagate": (
        MAPPED | {"thresholds_gy": [70], "structure_radii_mm": {"Rectum": 5}},
        f"propagate {ON_CT} --transform dvf.nrrd {JUDGED} --threshold 70 --structure-radius Rectum=5",
    ),
    "accumulate": (
        {"courses": "courses.csv", "reference": "ct.nrrd", "structures": "all.seg.nrrd", "scale": "EQD2"},
        "accumulate courses.csv --reference ct.nrrd --structures all.seg.nrrd --scale EQD2",
    ),
    "reirradiation": (
        {"courses": "courses.csv", "reference": "ct.nrrd", "structures": "all.seg.nrrd"}
        | {"constraints": "cumulative.csv", "new_fractions": 5},
        "reirradiation courses.csv --reference ct.nrrd --structures all.seg.nrrd --constraints cumulative.csv "
        "--new-fractions 5",
    ),
    "adaptive": (
        PLANNED | {"images": "fractions.csv", "reference": "ct.nrrd", "fractions": 39, "preset": "fast"},
        f"adaptive fractions.csv --dose dose.nrrd --reference ct.nrrd {JUDGED} --fractions 39 --preset fast",
    ),
    "evaluate": (PLANNED | {"metrics": "D95%[Gy]"}, f"dvh --dose dose.nrrd {JUDGED} --metric D95%[Gy]"),
    "evaluate_folder": ({"folder": "dicom", "metrics": ["Mean[%]"]}, "report dicom --metric Mean[%]"),
    "assess": (
        PLANNED | {"edited": "edited.seg.nrrd"},
        f"impact --dose dose.nrrd {JUDGED} --edited-structures edited.seg.nrrd",
    ),
    "impact_map": (PLANNED | {"target": "PTV78"}, f"impact-map --dose dose.nrrd {JUDGED} --of PTV78"),
    "predict": (
        {"ct": "ct.nrrd", "structures": "all.seg.nrrd", "method": "beams"},
        "predict --ct ct.nrrd --structures all.seg.nrrd --method beams",
    ),
    "demo": ({"voxel_mm": 10}, "demo --voxel 10"),
    "train_registration": (
        {"folders": "patients", "include": "*/ct.nrrd", "steps": 1, "crop_voxels": 32},
        "train registration patients --include */ct.nrrd --steps 1 --crop 32",
    ),
    "train_dose": ({"folder": "patients", "steps": 1, "crop_voxels": 32}, "train dose patients --steps 1 --crop 32"),
}
SLOW = ("register", "commission", "demo", "impact_map", "predict", "train_registration", "train_dose")
# A job, what is wrong as arguments and as further words of its command, and the cause
REFUSALS = [
    (
        "register",
        {"preset": "slow"},
        "--preset slow",
        "the preset must be one of rigid, network, fast, default, accurate, not 'slow'",
    ),
    ("register", {"structures": "elsewhere.seg.nrrd"}, "--structures elsewhere.seg.nrrd", "different DICOM frames"),
    ("check", {"transform": "back.nrrd"}, "--transform back.nrrd", "leads the wrong way"),
    ("commission", {"alignment": "loose"}, "--alignment loose", "the alignment must be one of"),
    ("certainty", {"max_radius_mm": 201}, "--max-radius 201", "the maximum radius must be 0 to 200 mm, not 201"),
    ("propagate", {"transform": "back.nrrd"}, "--transform back.nrrd", "made with the reference as its moving image"),
    ("propagate", {"dose": "elsewhere.nrrd"}, "--dose elsewhere.nrrd", "the transform's moving image and the dose lie"),
    ("propagate", {"dose": "radius.nrrd"}, "--dose radius.nrrd", "not a dose, but a result's radius"),
    ("accumulate", {"confined": ["Liver"]}, "--in-out Liver", "the in/out rule needs Liver"),
    ("reirradiation", {"constraints": "limits.csv"}, "--constraints limits.csv", "leave out those on targets"),
    ("adaptive", {"dose": "elsewhere.nrrd"}, "--dose elsewhere.nrrd", "different DICOM frames"),
    ("evaluate", {"dose": "elsewhere.nrrd"}, "--dose elsewhere.nrrd", "different DICOM frames of reference"),
    ("evaluate", {"fractions": 2.5}, "--fractions 2.5", "the number of fractions must be a whole number, not '2.5'"),
    ("evaluate_folder", {"plan": "none"}, "--plan none", "'none' is no file, and no plan's label"),
    ("assess", {"edited": "elsewhere.seg.nrrd"}, "--edited-structures elsewhere.seg.nrrd", "different DICOM frames"),
    ("assess", {"ct": "elsewhere.nrrd"}, "--ct elsewhere.nrrd", "the CT and the dose lie in different DICOM frames"),
    ("impact_map", {"target": "Rectum"}, "--of Rectum", "the impact map needs Rectum among the targets"),
    ("predict", {"target_doses_gy": {"Liver": 50}}, "--target-dose Liver=50", "a target's dose needs Liver"),
    ("demo", {"voxel_mm": 0}, "--voxel 0", "the voxel size must be 1 to 10 mm, not 0"),
    ("train_registration", {"crop_voxels": 33}, "--crop 33", "a multiple of 8"),
    ("train_dose", {"start": "shipped", "oars": "Eye"}, "--from shipped --organ Eye", "keeps its OARs"),
]


def in_frame(data, frame):
    return replace(data, grid=replace(data.grid, frame=frame))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, case = tmp_path_factory.mktemp("inputs"), pelvic_case(8)
    ct, daily = in_frame(case.planning_ct, "one"), in_frame(case.daily_ct, "one")
    io.write_volume(folder / "ct.nrrd", ct)
    io.write_volume(folder / "daily.nrrd", daily)
    io.write_dose(folder / "dose.nrrd", in_frame(case.dose, "one"))
    io.write_dose(folder / "elsewhere.nrrd", in_frame(case.dose, "other"))
    sets = {"all": case.structures, "daily": case.daily_structures, "edited": [case.edited_rectum]}
    for name, structures in sets.items():
        io.write_structures(folder / f"{name}.seg.nrrd", structures, ct.grid)
    io.write_structures(folder / "elsewhere.seg.nrrd", case.structures, in_frame(ct, "other").grid)
    io.write_constraints(folder / "limits.csv", case.constraints)
    registered = dc.register(ct, daily, preset="fast")
    io.write_dvf(folder / "dvf.nrrd", registered.dvf)
    io.write_dvf(folder / "back.nrrd", replace(registered.dvf, metadata=registered.dvf.metadata.inverted))
    io.write_certainty(folder / "radius.nrrd", registered.certainty)
    (folder / "courses.csv").write_text(
        "dose,transform,radius,weight,fractions\ndose.nrrd,,1,30/39,39\ndose.nrrd,dvf.nrrd,radius.nrrd & 2,9/39,39\n"
    )
    (folder / "cumulative.csv").write_text("structure,metric,relation,limit,recovery\nRectum,D1cc[Gy],<,90,25%\n")
    (folder / "fractions.csv").write_text("image,couch\ndaily.nrrd,1 0 -2\n")
    (export := folder / "dicom").mkdir()
    contours = write_rtstruct(export / "rs", {"Organ": [circle_mm(9, z) for z in (-3, 0, 3)]})
    write_rtdose(export / "rd", plan=write_rtplan(export / "rp", structures=contours))
    (patient := folder / "patients/one").mkdir(parents=True)
    for source, name in (("ct.nrrd",) * 2, ("dose.nrrd",) * 2, ("all.seg.nrrd", "structures.seg.nrrd")):
        shutil.copy(folder / source, patient / name)
    return folder


def as_nodes(app, arguments):
    def node_of(name):
        if name in ("dicom", "patients", "fractions.csv"):
            return Path(name).resolve()
        if not str(name).endswith((".nrrd", "courses.csv")) or "*" in name:
            return (
                app.logic("ContourImpact").load_constraints(name) if name in ("limits.csv", "cumulative.csv") else name
            )
        if name == "courses.csv":
            dose, dvf, radius = map(node_of, ("dose.nrrd", "dvf.nrrd", "radius.nrrd"))
            moved = {"transform": dvf, "radius": [radius, 2], "weight": 9 / 39}
            return [{"dose": dose, "fractions": 39} | each for each in ({"radius": 1, "weight": 30 / 39}, moved)]
        if name in ("dvf.nrrd", "back.nrrd"):
            return app.load_transform(Path(name).resolve())
        return (app.load_segmentation if name.endswith(".seg.nrrd") else app.load_volume)(Path(name).resolve())

    return {key: node_of(value) for key, value in arguments.items()}


def by_library(app, job, arguments, words, folder):
    result = getattr(dc, job)(**arguments)
    assert result.records()
    if "output" not in arguments:
        result.save(folder)


def by_command(app, job, arguments, words, folder):
    return run([*words.split(), "-o", str(folder)])


def by_logic(app, job, arguments, words, folder):
    from slicer_host import MODULES

    (logic,) = (each for each in map(app.logic, MODULES) if hasattr(each, job))
    nodes = getattr(logic, job)(**as_nodes(app, arguments))
    if "output" not in arguments:
        logic.export(nodes, folder)


def by_worker(app, job, arguments, words, folder):
    from doseconfidence.host.panels.background import Background
    from doseconfidence.host.results.call import export_steps, job_steps

    problems, done = [], []
    background = Background(lambda *progress: None, problems.append)

    def in_background(make_steps):
        background.start(make_steps, done.append)
        app.wait_until(lambda: not background.is_busy)
        if problems[-1]:
            raise dc.InputError(problems[-1])

    in_background(lambda: job_steps(job_named(job)(**as_nodes(app, arguments)), update=False))
    if "output" not in arguments:
        in_background(lambda: export_steps(done[0], folder))


def through_each_interface(app, job, arguments, words, tmp_path):
    for way in (by_library, by_command, by_logic, by_worker):
        folder = tmp_path / way.__name__
        output = {"output": str(folder)} if job.startswith("train") else {}
        yield folder, lambda way=way, folder=folder, output=output: way(app, job, arguments | output, words, folder)


def numbers_in(data):
    """Every number and flag of a report, by its place."""
    if isinstance(data, dict | list):
        items = data.items() if isinstance(data, dict) else enumerate(data)
        return {
            (key, *rest): value for key, each in items if key != "inputs" for rest, value in numbers_in(each).items()
        }
    return {} if isinstance(data, str | None) else {(): data}


def assert_same(found, expected):
    names = {each.relative_to(expected) for each in expected.rglob("*.*")}
    assert {each.relative_to(found) for each in found.rglob("*.*")} == names != set()
    for name in names:
        if name.suffix == ".nrrd":
            np.testing.assert_allclose(array_in(found / name), array_in(expected / name), 1e-4, 1e-3, err_msg=str(name))
        elif name.suffix == ".safetensors":
            own, other = (safetensors.numpy.load_file(each / name) for each in (found, expected))
            for key, values in other.items():
                np.testing.assert_allclose(own[key], values, atol=1e-3, err_msg=key)
        elif name.suffix == ".json":
            own, other = (json.loads((each / name).read_text("utf-8")) for each in (found, expected))
            assert numbers_in(own) == pytest.approx(numbers_in(other), rel=1e-4, abs=1e-3)
            assert (own.get("verdict"), own["findings"]) == (other.get("verdict"), other["findings"])
        elif name.suffix == ".csv":
            assert list(map(list, rows_in(found / name))) == list(map(list, rows_in(expected / name)))


CASES = [pytest.param(job, {}, "", None, id=job, marks=[pytest.mark.slow] * (job in SLOW)) for job in dc.JOBS]
CASES += [pytest.param(*each, id=f"{each[0]} {each[2]}") for each in REFUSALS]


@pytest.mark.parametrize(("job", "changes", "more_words", "cause"), CASES)
@pytest.mark.slow
def test_every_interface_gives_the_same_numbers_and_refusals(
    app, files, job, changes, more_words, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(files)
    arguments, words = JOBS[job]
    for folder, call in through_each_interface(app, job, arguments | changes, f"{words} {more_words}", tmp_path):
        try:
            problem = capsys.readouterr().err if call() == 2 else ""
        except dc.InputError as error:
            problem = str(error)
        if cause:
            assert cause in problem, folder.name
            assert not folder.exists()
        else:
            assert not problem, folder.name
            assert_same(folder, tmp_path / "by_library")


def test_every_job_has_a_refusal_above():
    assert {each[0] for each in REFUSALS} == set(dc.JOBS)

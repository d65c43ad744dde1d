"""Whatever else goes wrong on a user's machine: no crash, no changed input, and no half of a result."""

import errno
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from support import ROOT, array_in, ball, blob_dose, centred_grid, positions_mm, rows_in, snapshot

from doseconfidence import io, uncertainty
from doseconfidence.errors import InputError
from doseconfidence.io import itk_paths
from doseconfidence.io.folder import output_folder
from doseconfidence.numerics import compute
from doseconfidence.numerics.learning import devices
from doseconfidence.numerics.learning.loop import train
from doseconfidence.registration import register
from doseconfidence.runtime.progress import silent
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Structure, Volume

pytestmark = pytest.mark.slow

GRID = centred_grid((30, 34, 38), 3.0)
DOSE = blob_dose(GRID)
PROPAGATE = "propagate --dose dose.nrrd --reference ct.nrrd --radius 3 -o out"
JUDGED = "--structures s.seg.nrrd --constraints c.csv"


def write_case(organs):
    body = np.linalg.norm(positions_mm(GRID)[..., :2], axis=3) < 45
    io.write_dose("dose.nrrd", DOSE)
    io.write_volume("ct.nrrd", Volume(np.where(body, DOSE.gy, -1000), GRID))
    io.write_structures("s.seg.nrrd", [*organs, ball("PTV50", GRID, (2, -3, 1), 8)], GRID)
    rows = "".join(f"{each.name},Mean[Gy],<=,40\n" for each in organs)
    Path("c.csv").write_text(f"structure,metric,relation,limit\n{rows}", encoding="utf-8")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's données (1)").mkdir()
    monkeypatch.chdir(folder)
    write_case([ball("Moëlle", GRID, (20, 0, 0), 6)])


def process(line, before="", **options):
    code = f"import sys\n{before}\nfrom doseconfidence.cli.main import main\nsys.exit(main())"
    return subprocess.Popen([sys.executable, "-c", code, *line.split()], stderr=subprocess.PIPE, text=True, **options)


def ended(started):
    printed = started.communicate()[1]
    return started.returncode, printed


def test_a_disk_that_fills_up_leaves_the_earlier_result_whole(command):
    assert command(*PROPAGATE.split()) == 0
    before = snapshot(Path())
    for most_bytes in (2000, Path("out/report.html").stat().st_size - 2000):  # in a volume, and in the last file

        def limited(most_bytes=most_bytes):
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

        status, printed = ended(process(f"{PROPAGATE} --threshold 20", preexec_fn=limited))
        assert (status, len(printed.splitlines()), printed[:6]) == (1, 1, "error:")
        assert snapshot(Path()) == before


def test_a_file_that_cannot_be_replaced_leaves_the_earlier_result_whole(command, monkeypatch):
    command(*PROPAGATE.split())
    before, rename = snapshot(Path()), Path.rename

    def unless_open_elsewhere(source, target):
        if source == Path("out/std.nrrd").resolve():
            raise PermissionError(errno.EACCES, "used by another process")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", unless_open_elsewhere)
    assert command(*f"{PROPAGATE} --radius 5".split()) == 1
    assert snapshot(Path()) == before


def test_running_out_of_memory_is_one_line(command, capsys, monkeypatch):
    monkeypatch.setattr(uncertainty.statistics.Statistics, "zeros", lambda *_: np.zeros(2**60, np.uint8))
    assert command(*PROPAGATE.split()) == 1
    assert (capsys.readouterr().err, Path("out").exists()) == (
        "error: there is not enough memory for this job\n",
        False,
    )


def test_of_two_jobs_into_one_folder_the_last_to_end_stands_alone():
    def write(folder, name):
        (folder / name).touch()
        (folder / "report.json").write_text(json.dumps({"job": "dvh", "files": [name]}))

    with output_folder("out", "dvh") as slow:
        with output_folder("out", "dvh") as quick:
            write(quick, "quick.csv")
        write(slow, "slow.csv")
    assert sorted(os.listdir("out")) == ["report.json", "slow.csv"]  # noqa: PTH208


def test_two_processes_at_once_use_no_network_unpickle_no_input_and_agree(command):
    guard = """
def guard(event, details):
    is_numbas_cache = "numba" in sys._getframe(1).f_code.co_filename if event == "pickle.find_class" else True
    assert is_numbas_cache and not event.startswith("socket."), (event, details)
sys.addaudithook(guard)
"""
    io.write_structures("e.seg.nrrd", [ball("PTV50", GRID, (4, -3, 1), 9)], GRID)
    line = f"impact --ct ct.nrrd {JUDGED} --edited-structures e.seg.nrrd --method network -o"
    assert command(*line.split(), "alone") == 0
    for started in [process(f"{line} {name}", guard) for name in "ab"]:
        status, printed = ended(started)
        assert status == 0, printed
    for name in "ab":
        np.testing.assert_allclose(array_in(f"{name}/dose_after.nrrd"), array_in("alone/dose_after.nrrd"), atol=1e-3)


def test_it_runs_where_neither_its_own_folder_nor_the_users_is_writable(tmp_path):
    """A file in a folder's place stops root too."""
    installed = shutil.copytree(
        ROOT / "doseconfidence", tmp_path / "doseconfidence", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {path.parent for path in installed.rglob("*.py")}:
        (folder / "__pycache__").touch()
    homeless = {"PYTHONPATH": str(tmp_path), "HOME": os.devnull}
    check = f"import doseconfidence; assert doseconfidence.__file__.startswith({str(tmp_path)!r})"
    line = "dvh --dose dose.nrrd --structures s.seg.nrrd --metric Max[Gy] -o out"
    assert ended(process(line, check, env=homeless)) == (0, "")
    assert float(rows_in("out/metrics.csv")[1]["value"]) == pytest.approx(DOSE.gy.max())


def test_a_hundred_structures_down_to_one_slice_and_one_voxel_go_through_every_job(command):
    masks = np.zeros((100, *GRID.shape), bool)
    masks[0, 15, 10:20, 8:14] = True
    for number in range(1, 100):
        masks[number, 10 + number % 10, 12 + number // 10, 24] = True
    write_case([Structure(f"Organ {number}", mask, GRID) for number, mask in enumerate(masks)])
    means_gy = [DOSE.gy[mask].mean() for mask in masks]
    io.write_structures("e.seg.nrrd", [Structure("Organ 1", DOSE.gy == DOSE.gy.max(), GRID)], GRID)
    io.write_structures("t.seg.nrrd", [Structure("PTV50", DOSE.gy == DOSE.gy.max(), GRID)], GRID)
    Path("courses.csv").write_text("dose,radius,weight\ndose.nrrd,2,0.5\ndose.nrrd,0,0.5\n")
    sitk.WriteTransform(sitk.TranslationTransform(3), "none.tfm")
    planned, paired = f"--dose dose.nrrd --ct ct.nrrd {JUDGED}", "--moving-structures s.seg.nrrd"
    for line in (
        f"{PROPAGATE} {JUDGED} {paired} --boundary-mismatch --extremes",
        f"accumulate courses.csv {JUDGED} -o sum",
        f"impact {planned} --edited-structures e.seg.nrrd -o organ",
        f"impact {planned} --edited-structures t.seg.nrrd -o target",
        f"register ct.nrrd ct.nrrd --preset fast --structures s.seg.nrrd {paired} -o registered",
        f"check ct.nrrd ct.nrrd --transform none.tfm --structures s.seg.nrrd {paired} -o checked",
    ):
        assert command(*line.split()) == 0, line
    for folder, column in (
        ("out/metrics", "nominal"),
        ("sum/metrics", "nominal"),
        ("organ/constraints_judged", "before"),
    ):
        np.testing.assert_allclose([float(row[column]) for row in rows_in(f"{folder}.csv")], means_gy, rtol=1e-5)
    assert rows_in("organ/constraints_judged.csv")[1]["change"] == "new breach"
    assert "taken out of PTV50" in json.loads(Path("target/report.json").read_text())["reason"]
    assert [row["after"] for row in rows_in("checked/checks.csv") if row["check"] == "Dice"] == ["1"] * 101


def test_a_failing_gpu_leaves_the_work_and_the_network_to_the_cpu(monkeypatch, caplog, a_coarse_case, a_registration):
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("meta"))  # it has no values to give back
    result = register(a_coarse_case.planning_ct, a_coarse_case.daily_ct)
    np.testing.assert_allclose(result.dvf.displacement_mm, a_registration.dvf.displacement_mm, atol=1e-3)
    assert re.fullmatch(r"The GPU failed \([^\n]+\), so the work ran on the CPU\.", caplog.messages[0])


def test_training_on_a_failing_gpu_says_how_to_go_on(monkeypatch):
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("meta"))
    with pytest.raises(InputError, match=r"GPU failed .* CUDA_VISIBLE_DEVICES=-1"):
        train(
            torch.nn.Linear(2, 1),
            lambda _, device: torch.ones(1, device=device).item(),
            "",
            {},
            Path("t"),
            TrainingSettings(),
            silent,
        )


@pytest.mark.parametrize("content", [None, "import torch._C", "raise OSError('libtorch_cpu.so: file too short')"])
def test_a_half_installed_torch_is_one_line_with_the_remedy(tmp_path, content):
    (package := tmp_path / "site/torch").mkdir(parents=True)
    if content:
        (package / "__init__.py").write_text(content)
    spec = f"importlib.machinery.PathFinder.find_spec('torch', [{str(package.parent)!r}])"
    finder = f"type('', (), dict(find_spec=lambda name, *_: {spec} if name == 'torch' else None))"
    before = f"import importlib.machinery; sys.meta_path.insert(0, {finder})"
    status, printed = ended(process("register ct.nrrd ct.nrrd -o out", before))
    assert (status, len(printed.splitlines())) == (1, 1), printed
    assert printed.startswith("error: torch is damaged or only partly installed; repair it with")


def test_a_folder_that_refuses_as_on_windows_is_asked_only_once(monkeypatch):
    refusals = []

    def refuse(path, *mode):
        refusals.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(InputError, match="cannot write there"), output_folder("out", "dvh"):
        pass
    assert len(refusals) == 1


def test_results_are_made_in_a_folder_with_the_usual_rights():
    """On Windows, they keep its rights."""
    Path("usual").mkdir()
    with output_folder("out", "dvh") as scratch:
        assert scratch.stat().st_mode == Path("usual").stat().st_mode


def test_compiled_loops_go_to_the_users_cache_if_their_path_would_be_too_long(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(compute, "__file__", str(package := tmp_path / ("deep" * 30) / "numerics/compute.py"))
    package.parent.mkdir(parents=True)
    (release := package.parents[1] / "__init__.py").touch()
    assert Path(compute.cache_folder.__wrapped__()).is_relative_to(release.parent)
    monkeypatch.setattr(compute, "_LONGEST_CACHE_PATH", len(str(tmp_path)) + 60)
    assert Path(first := compute.cache_folder.__wrapped__()).is_relative_to(tmp_path / "user")
    os.utime(release, (1, 1))
    assert compute.cache_folder.__wrapped__() != first


def test_an_itk_that_opens_only_ascii_paths_reads_and_writes_all_the_same(command, monkeypatch, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), "décalage.tfm")
    sitk.WriteImage(sitk.ReadImage("ct.nrrd"), "ct.mhd")
    line = f"propagate --dose dose.nrrd --reference ct.mhd --transform décalage.tfm --radius 3 {JUDGED} -o".split()
    assert command(*line, "plain") == 0

    def strict(function, position):
        def call(*arguments):
            if not str(Path(arguments[position]).absolute()).isascii():
                raise RuntimeError("Unable to open")
            return function(*arguments)

        return call

    (temporary := tmp_path / "temporary").mkdir()
    with monkeypatch.context() as windows:
        for owner, name, position in (
            (sitk, "WriteImage", 1),
            (sitk, "ReadTransform", 0),
            (sitk.ImageFileReader, "SetFileName", 1),
        ):
            windows.setattr(owner, name, strict(getattr(owner, name), position))
        assert command(*line, "résultat") == 2
        windows.setattr(itk_paths, "_ASCII_ONLY", True)
        windows.setattr(tempfile, "tempdir", str(Path.cwd()))
        windows.setenv("PROGRAMDATA", str(temporary))
        assert command(*line, "résultat") == 0
    np.testing.assert_array_equal(array_in("résultat/mean.nrrd"), array_in("plain/mean.nrrd"))
    assert list(temporary.iterdir()) == []


def test_a_scan_too_small_to_be_placed_is_refused(a_coarse_case):
    ct = a_coarse_case.planning_ct
    small = Volume(ct.values[14:22, 26:34, 20:28], ct.grid.window((20, 26, 14), (8, 8, 8)))
    with pytest.raises(InputError, match="would fit in many places"):
        register(small, ct)

"""Telling tissue that was painted over from edits that merely meet. Boxes give the true volumes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import centred_grid, ramp_dose, sphere_contours

from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.impact import assess_edits
from doseconfidence.impact.edits import Edit, editable_copies, paired_edits
from doseconfidence.impact.overwriting import overwritten_among
from doseconfidence.space import Structure
from doseconfidence.space.stacking import Drawing, stacked

GRID = centred_grid((20, 20, 40), 2.0)


def columns(start, stop, rows=slice(5, 15)):
    mask = np.zeros(GRID.shape, bool)
    mask[5:15, rows, start:stop] = True
    return mask


def edit(name, before, after):
    return Edit(Structure(name, before, GRID), Structure(name, after, GRID), name.endswith("TV"))


def found(*edits):
    return {each.tissue.name: (round(each.tissue.volume_cc / 0.8, 6), each.by) for each in overwritten_among(edits)}


@pytest.mark.parametrize(
    ("edits", "columns_lost"),
    [
        ([("PTV", (2, 15), (2, 18)), ("Rectum", (15, 30), (18, 30))], {"Rectum": (3, ["PTV"])}),
        ([("PTV", (2, 20), (2, 21)), ("Rectum", (15, 30), (21, 30))], {"Rectum": (6, ["PTV"])}),
        ([("PTV", (2, 15), (2, 12)), ("Rectum", (15, 30), (12, 30))], {"PTV": (3, ["Rectum"])}),
        ([("PTV", (2, 15), (2, 20)), ("Nerve", (16, 18), (0, 0))], {"Nerve": (2, ["PTV"])}),
        ([("CTV", (2, 10), (2, 13)), ("PTV", (2, 13), (2, 10))], {"PTV": (3, ["CTV"])}),
        ([("PTV", (2, 15), (2, 18)), ("CTV", (4, 12), (4, 10))], {"CTV": (2, ["PTV"])}),
        ([("PTV", (2, 30), (2, 33)), ("CTV", (4, 12), (6, 12))], {}),
        ([("Cord", (2, 15), (2, 18)), ("Brainstem", (15, 30), (18, 30))], {}),
        ([("PTV", (2, 15), (2, 18)), ("Rectum", (15, 30), (15, 27))], {}),
        ([("PTV", (2, 15), (2, 17)), ("Rectum", (15, 30), (22, 30))], {"Rectum": (7, ["PTV"])}),
        ([("PTV", (2, 20), (3, 20)), ("Rectum", (15, 30), (20, 30))], {"Rectum": (5, ["PTV"])}),
        ([("PTV", (2, 20), (2, 18)), ("CTV", (4, 17), (4, 15))], {}),
        ([("PTV", (2, 15), (2, 17)), ("Cord", (15, 21), (18, 24))], {}),
    ],
    ids=[
        "gain",
        "old overlap",
        "organ",
        "whole",
        "nested",
        "beside",
        "far",
        "a moved border",
        "elsewhere",
        "partly erased again",
        "smoothed",
        "trimmed together",
        "drawn anew",
    ],
)
def test_only_what_a_brush_would_cut_counts(edits, columns_lost):
    assert found(*(edit(name, columns(*before), columns(*after)) for name, before, after in edits)) == columns_lost


def test_an_organs_own_edit_elsewhere_neither_hides_the_cut_nor_is_restored():
    edits = edit("PTV", columns(2, 15), columns(2, 18)), edit("Rectum", columns(15, 35), columns(18, 27))
    assert found(*edits) == {"Rectum": (3, ["PTV"])}


def test_the_command_withholds_the_verdict_even_with_a_replan_unless_told_otherwise(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_dose("dose.nrrd", ramp_dose(GRID, (-0.5, 0, 0)))
    for name, border in (("before", 15), ("after", 18)):
        parts = [Structure("PTV", columns(2, border), GRID), Structure("Rectum", columns(border, 30), GRID)]
        io.write_structures(f"{name}.seg.nrrd", parts, GRID)
    Path("c.csv").write_text("structure,metric,relation,limit\nRectum,Max[Gy],<=,53\n")
    line = "impact --dose dose.nrrd --replanned-dose dose.nrrd --structures before.seg.nrrd --constraints c.csv -o out"
    verdicts = []
    for option in ([], ["--accept-overwriting"]):
        assert command(*line.split(), "--edited-structures", "after.seg.nrrd", *option) == 0
        report = json.loads(Path("out/report.json").read_text())
        verdicts.append((report["verdict"], report["organs"][0]["after"], len(report["overwritten"])))
    assert verdicts == [("not evaluated", None, 1), ("better", pytest.approx(51.5), 0)]


def test_a_copy_of_contours_is_no_edit_until_it_is_painted():
    contoured = stacked([Drawing("Rectum", sphere_contours(9, 2, 1)), Drawing("Point", [])])
    copies = editable_copies(contoured, [], GRID)
    assert [each.name for each in copies] == ["Rectum"]
    assert copies[0].volume_cc == pytest.approx(contoured[0].volume_cc, rel=0.1)
    assert paired_edits(contoured, copies, set()) == []
    painted = Structure("Rectum", copies[0].mask_on(GRID) | columns(25, 27), GRID)
    limits = [Constraint.of("Rectum", "Max[Gy]", "<", 53.5)]
    assert assess_edits(ramp_dose(GRID), contoured, [painted], limits).verdict == "worse"


@pytest.mark.parametrize("is_contoured", [True, False])
def test_an_edit_in_coarse_voxels_leaves_the_rest_of_a_finer_original_exact(is_contoured):
    """On a ramp of 0.3 Gy/mm, the maximum tells how far the structure reaches."""
    (sphere,) = stacked([Drawing("Cord", sphere_contours(8.6, 0.5, 0.1))])
    if not is_contoured:
        sphere = Structure("Cord", sphere.mask_on(fine := GRID.subdivided(5)), fine)
    limits, voxels = (
        [Constraint.of("Cord", "Max[Gy]", "<", 52.4), Constraint.of("Cord", "Volume[cc]", "<", 9)],
        sphere.mask_on(GRID),
    )

    def changes(mask):
        found = assess_edits(ramp_dose(GRID), [sphere], [Structure("Cord", mask, GRID)], limits).changes
        return [each.after.measurement.value - each.before.measurement.value for each in found]

    assert changes(voxels & ~columns(0, 17))[0] == pytest.approx(0, abs=0.01)
    assert changes(voxels & ~columns(22, 40))[0] == pytest.approx(0.3 * (4 - 8.6), abs=0.1)
    most_gy, added_cc = changes(voxels | columns(28, 30))
    assert (most_gy, added_cc) == (pytest.approx(0.3 * (20 - 8.6), abs=0.1), pytest.approx(1.6, abs=0.02))

"""Our own parsers under arbitrary input: a right result or an `InputError`, and nothing else."""

import csv
import json
import math
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation
from support import circle_mm

from doseconfidence import io
from doseconfidence.dvh import Constraint, Metric, naming
from doseconfidence.errors import InputError
from doseconfidence.io.bounds import bounds_beside
from doseconfidence.io.constraints import constraints_from_rows
from doseconfidence.io.courses import read_courses
from doseconfidence.io.folder import earlier_run
from doseconfidence.io.metadata import DOSE_KEY, dose_header, dose_metadata_in
from doseconfidence.settings.numbers import number_in
from doseconfidence.space import DoseMetadata, Grid, Structure, Volume
from doseconfidence.space.stacking import Drawing, stacked

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
many = settings(max_examples=100)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(codec="utf-8"), max_size=6).map("".join)


NUMERALS = st.sampled_from(["0", "1", "54", "1,5", "1.500", "0.00001", "-1", "1e999", "nan", "9" * 400, "٣", "²", ""])
UNITS = st.sampled_from(["Gy", "cGy", "%", "cc", "EQD2Gy(3)", "EQD2Gy(0.00001)", f"EQD2Gy({'9' * 400})", ""])
KINDS = st.sampled_from(["D", "DC", "V", "CV", "Max", "Dmean", "Volume"])
METRIC_TEXTS = st.builds("{}{}{}[{}]".format, KINDS, NUMERALS, UNITS, UNITS) | made_of("D", "95", "%", "[Gy]", "(", ".")
CELLS = NUMERALS | made_of("1", "0", ",", ".", "/", "%", '"', "'", "=", "#", " & ", "mm", "\n", "\0", "e", " ")
NAMES = made_of("PTV", "_", "70", "5040", "20240115", "Gy", "cGy", "L", "Right", "Cord", "-", "+", "?", ".", " ")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "123", "LPS", "\ud800", 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("123"), inner, max_size=3),
    max_leaves=4,
)
POINTS_MM = st.lists(st.tuples(*[st.floats(-2000, 2000)] * 3), min_size=1, max_size=4)


@pytest.fixture(scope="module", autouse=True)
def _in_a_scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("fuzz"))
        yield


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def tables(header, *cells):
    rows = st.lists(st.tuples(*cells) | st.lists(CELLS, max_size=5), min_size=1, max_size=2)
    return st.builds(lambda gap, rows: "\n".join(map(gap.join, [header, *rows])), st.sampled_from(",;\t|"), rows)


@many
@given(METRIC_TEXTS)
@example("D0.00001cc[Gy]")
@example(f"D{'9' * 400}cc[Gy]")
@example("Max[EQD2Gy(0.00001)]")
def test_a_metric_is_refused_or_is_written_as_it_reads(text):
    try:
        metric = Metric.parse(text)
    except InputError:
        return
    again = Metric.parse(str(metric))
    assert (str(again), again.amount) == (str(metric), pytest.approx(metric.amount))


@many
@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_a_grouped_number_reads_as_meant(hundredths, marks):
    assert number_in(f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks)), "x") == hundredths / 100


@many
@given(NAMES, NAMES)
@example("PTV_20240115", "PTV5040Gy")
@example("?", "*")
def test_names_match_both_ways_never_across_sides_and_prescribe_only_doses(first, second):
    one, other = Structure.empty(first), Structure.empty(second)
    assert bool(naming.matching(first, [other])) == bool(naming.matching(second, [one]))
    assert not naming.matching(f"{first} L", [Structure.empty(f"{first} R")])
    assert not naming.matching("#" * 9, [one])
    assert all(gy is None or 0 < gy <= 1000 for gy in naming.prescriptions_gy_of([one, other]).values())


@many
@given(
    NAMES.map(lambda name: f"={name}x".replace("\r", "").replace("\0", "")),
    st.sampled_from(["D{}cc[cGy]", "V{}cGy[cc]", "CV{}Gy[cc]"]),
    st.integers(1, 10**6),
    st.integers(0, 10**7),
)
def test_constraints_come_back_from_their_file(name, metric, amount, limit):
    constraints = [Constraint.of(name, metric.format(f"{amount / 1000:.4f}"), "<=", limit / 1000)]
    io.write_constraints("c.csv", constraints)
    assert io.read_constraints("c.csv") == constraints


@many
@given(
    tables(
        ("structure", "metric", "relation", "limit", "unit"),
        NAMES,
        METRIC_TEXTS | st.sampled_from(["Max", "V20Gy[cc]"]),
        st.sampled_from(["<", "≥"]),
        CELLS,
        UNITS,
    )
)
def test_any_constraint_table_is_refused_or_has_finite_limits(text):
    with suppress(InputError):
        assert all(0 <= each.limit < math.inf for each in io.read_constraints(saved("c.csv", text)))


@many
@given(tables(("dose", "radius", "weight", "fractions"), NAMES, CELLS, CELLS, NUMERALS))
@example("dose,weight\na,1e999/1e999")
def test_any_course_table_is_refused_or_has_numbers(text):
    with suppress(InputError):
        for course in read_courses(saved("c.csv", text)):
            assert course.dose
            assert math.isfinite(course.weight or 0)
            assert course.fractions is None or 1 <= course.fractions <= 1000


@many
@given(
    st.tuples(st.just("a.csv"), tables(("label", "r", "a", "s"), NAMES, CELLS, NUMERALS, NUMERALS))
    | st.tuples(st.just("a.fcsv"), tables(["# CoordinateSystem = 0"], *[CELLS] + [NUMERALS] * 10, CELLS))
)
@example(("a.fcsv", "# CoordinateSystem = 0\n" + "x" * 200_000))
def test_any_landmark_table_is_refused_or_has_a_point_for_each_label(file):
    with suppress(InputError):
        found = io.read_landmarks(saved(*file))
        assert found.points_mm.shape == (len(found.labels), 3)


@many
@given(JSON | st.lists(JSON, min_size=3, max_size=3), JSON)
@example("123", "a")
@example([1, 2, 10**400], "a")
@example([1, 2, 3], "\ud800")
def test_any_markups_file_is_refused_or_gives_its_position(position, label):
    markup = {"coordinateSystem": "LPS", "controlPoints": [{"position": position, "label": label}]}
    with suppress(InputError):
        found = io.read_landmarks(saved("a.mrk.json", json.dumps({"markups": [markup]})))
        assert isinstance(position, list)
        assert found.points_mm.tolist() == [list(map(float, position))]
        assert found.labels[0].encode()


@given(POINTS_MM, st.text('a, "é\u2028', max_size=5).map("x{}x".format))
def test_landmarks_in_ras_come_back_in_lps(points_mm, label):
    for name, header, cells in [
        ("a.csv", "label,r,a,s", lambda point: [label, *point]),
        ("a.fcsv", "# CoordinateSystem = RAS", lambda point: ["id", *point, *[0] * 7, label]),
    ]:
        with Path(name).open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([header.split(","), *map(cells, points_mm)])
        found = io.read_landmarks(name)
        assert found.labels == (label,) * len(points_mm)
        np.testing.assert_array_equal(found.points_mm, np.multiply(points_mm, (-1, -1, 1)))


@pytest.mark.parametrize("piece", ["1", "1,000", ",000", " 000", " ", "(1", "A", "not_", "-", "+ ", "#A", "PTV "])
def test_a_cell_of_a_million_characters_does_not_hang(piece):
    text = "1" + piece * (10**6 // len(piece)) + ".5"
    for row in (["a", "D" + text, "<", "1"], ["a", "Max[Gy]", "<", text + "!"], ["a", "Max[Gy]", "<", "-" + text]):
        with pytest.raises(InputError):
            constraints_from_rows([["structure", "metric", "relation", "limit"], row])
    assert Structure.empty(text).is_target == ("PTV" in piece)
    assert naming.is_helper("_" + text[:-1])
    assert not naming.are_mirrored(text[: 10**5], "a")


@many
@given(
    st.dictionaries(
        st.tuples(st.integers(0, 2), st.sampled_from(["ID", "Name", "Layer", "LabelValue", "Color"])),
        st.sampled_from([b"0", b"1", b"2", b"-1", b"300", b"1.5", b"9" * 30, b"", b"\xe9", b"1 0 0", b"nan 0 0"]),
    )
)
@example({(0, "Layer"): b"-1"})
@example({(0, "LabelValue"): b"0"})
@example({(2, "Name"): b"\xe9", (2, "Layer"): b"1", (2, "Color"): b"nan 0 0"})
def test_any_segment_keys_are_refused_or_give_each_segment_its_voxels(keys):
    keys = {(0, "ID"): b"a"} | keys
    layers = np.array([[1, 1, 2, 0, 0, 0, 0], [0, 2, 2, 2, 1, 1, 1]], np.uint8)
    header = b"NRRD0004\ntype: uint8\ndimension: 4\nsizes: 2 7 1 1\nkinds: list domain domain domain\nencoding: raw\n"
    header += b"".join(b"Segment%d_%b:=%b\n" % (n, key.encode(), value) for (n, key), value in keys.items())
    Path("a.seg.nrrd").write_bytes(header + b"\n" + layers.T.tobytes())
    with suppress(InputError):
        found = io.read_structures("a.seg.nrrd")
        for n, each in zip(sorted({n for n, key in keys if key in ("ID", "Name")}), found, strict=True):
            layer, label = dict(enumerate(layers))[int(keys.get((n, "Layer"), n))], keys.get((n, "LabelValue"))
            assert each.mask.sum() == sum(voxel > 0 and (not label or voxel == int(label)) for voxel in layer.tolist())
            assert each.name.encode()
            assert each.colour in (None, (1, 0, 0))


@given(arrays(np.uint8, (3, 4, 5), elements=st.integers(0, 3)), st.sampled_from(["u1", "i2", "u4", "i8", "f4", "f8"]))
def test_labels_of_any_type_and_size_keep_their_voxels(ranks, kind):
    ranks[0, 0, :2], grid = (1, 3), Grid.of(ranks.shape, (1, 2, 3), (4, 5, 6))
    labels = np.array([0, 1, 7, 200 if np.dtype(kind).itemsize < 4 else 2**30], kind)[ranks]
    io.write_volume("a.nrrd", Volume(labels, grid))
    found = {each.name: each.mask_on(grid).tolist() for each in io.read_structures("a.nrrd")}
    assert found == {f"Label_{int(label)}": (labels == label).tolist() for label in np.unique(labels) if label}


FILES = ["nominal.nrrd", "mean.nrrd", "std.nrrd"]


@many
@given(JSON | st.just("propagate"), JSON | st.just(FILES), JSON)
@example(None, FILES, 1)
@example("propagate", FILES, 1)
@example("propagate", FILES, "nan")
def test_any_report_is_ignored_refused_or_gives_finite_intervals(job, files, lower):
    for name in FILES:
        saved(name, "")
    row = dict.fromkeys(("structure", "metric", "relation", "limit", "nominal", "upper", "p_violated"), 1)
    saved(
        "report.json", json.dumps({"job": job, "files": files, "settings": {}, "constraints": [row | {"lower": lower}]})
    )
    found_job, found_files = earlier_run(Path.cwd())
    assert isinstance(found_job, str) or not found_files
    with suppress(InputError) if lower != 1 else nullcontext():
        beside = bounds_beside("nominal.nrrd")
        assert bool(beside) == ((job, files) == ("propagate", FILES))
        assert not beside or math.isfinite(beside.rows[0]["lower"] or 0)


def test_a_report_nested_without_end_is_no_earlier_run():
    saved("report.json", "[" * 200_000)
    assert earlier_run(Path.cwd()) == (None, set())


TYPED_RECORD = json.loads(dose_header(DoseMetadata(60))[DOSE_KEY])


@many
@given(st.dictionaries(st.sampled_from(list(TYPED_RECORD)), JSON, max_size=1), st.booleans())
@example({"fractions": 2.5}, False)
@example({"is_effective": "false"}, False)
@example({"part": 5}, False)
def test_any_dose_metadata_is_refused_or_has_its_types(stated, is_typed):
    with suppress(InputError):
        found = dose_metadata_in({DOSE_KEY: json.dumps((TYPED_RECORD if is_typed else {}) | stated)})
        assert found.is_effective in (True, False)
        assert found.fractions in (None, *range(1, 1001))
        assert all(map(str, found.cautions))


COORDINATES_MM = st.integers(-3, 3).map(float) | st.floats(-40, 40)
POLYGONS_MM = st.builds(
    lambda corners, z: np.array([(*corner, z) for corner in corners]),
    st.lists(st.tuples(COORDINATES_MM, COORDINATES_MM), min_size=1, max_size=6),
    st.sampled_from([0, 0.05, 0.3, 2, 4, 8, 30]),
) | arrays(float, (3, 3), elements=COORDINATES_MM | st.sampled_from([math.nan, math.inf, 1e300]))


@many
@given(st.lists(st.lists(POLYGONS_MM, max_size=4), min_size=1, max_size=2), st.sampled_from([None, 2.0]))
def test_any_polygons_are_refused_or_make_a_solid_that_holds_its_samples(structures, slice_mm):
    with suppress(InputError):
        for solid in stacked([Drawing("a", polygons, slice_mm=slice_mm) for polygons in structures]):
            assert -1e-9 < solid.volume_cc <= solid.grid.voxel_count * solid.grid.voxel_cc
            if solid.volume_cc > 1e-3:
                assert solid.mask.contains(solid.mask.points(200)).all()


@given(
    st.lists(st.floats(2, 40), min_size=2, max_size=5),
    st.integers(3, 9),
    st.floats(0.6, 5),
    st.tuples(*[st.floats(-180, 180)] * 3),
    st.booleans(),
)
def test_regular_polygons_have_their_areas_times_their_thickness(radii_mm, corners, slice_mm, degrees, is_hollow):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True)
    polygons_mm = [
        rotation.apply(circle_mm(proportion * radius_mm, n * slice_mm, corners=corners)) + np.array([100, -200, 700])
        for n, radius_mm in enumerate(radii_mm)
        for proportion in (1, 0.5)[: 1 + is_hollow]
    ]
    areas_mm2 = corners / 2 * math.sin(2 * math.pi / corners) * np.square(radii_mm) * (0.75 if is_hollow else 1)
    (solid,) = stacked([Drawing("a", polygons_mm[::-1])])
    assert solid.volume_cc == pytest.approx(areas_mm2.sum() * slice_mm / 1000, rel=1e-6)

import numpy as np
import pytest
import slicer

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.space import IDENTITY, LandmarkPairs, Landmarks

LPS_MM = [[1.5, -2, 30], [-4, 5.25, -6]]


@pytest.mark.parametrize("system", ["RAS", "LPS"])
@pytest.mark.parametrize(
    ("suffix", "storage"),
    [
        (".mrk.json", "vtkMRMLMarkupsJsonStorageNode"),
        (".fcsv", "vtkMRMLMarkupsFiducialStorageNode"),
        (".csv", "vtkMRMLMarkupsFiducialStorageNode"),
    ],
)
def test_points_saved_by_slicer_read_as_lps(app, tmp_path, suffix, storage, system):
    node = app.scene.AddNode(slicer.vtkMRMLMarkupsFiducialNode())
    writer = app.scene.AddNode(getattr(slicer, storage)())
    path = tmp_path / f"a{suffix}"
    for label, (x, y, z) in zip(("carina", "apex, left"), LPS_MM, strict=True):
        node.AddControlPoint(-x, -y, z, label)
    if suffix == ".csv":
        table = app.scene.AddNewNodeByClass("vtkMRMLTableNode")
        writer = app.scene.AddNode(slicer.vtkMRMLTableStorageNode())
        slicer.vtkSlicerMarkupsLogic.ExportControlPointsToTable(
            node, table, getattr(writer, f"CoordinateSystem{system}")
        )
        node = table
    else:
        writer.SetCoordinateSystem(getattr(writer, f"CoordinateSystem{system}"))
    writer.SetFileName(str(path))
    assert writer.WriteData(node)
    found = io.read_landmarks(path)
    assert (found.labels, found.points_mm.tolist()) == (("carina", "apex, left"), LPS_MM)


def test_a_typed_table_may_have_a_title_semicolons_and_decimal_commas(tmp_path):
    (tmp_path / "a.csv").write_text("\ufeffDay 3\n\nName;S;L;P\nx;30;1,5;−2\n;;;\n;-6;-4;5,25\n", encoding="utf-8")
    found = io.read_landmarks(tmp_path / "a.csv")
    assert (found.labels, found.points_mm.tolist()) == (("x", "#2"), LPS_MM)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x,y,z\n1,2,3\n", "could be either"),
        ("a.csv", "l,p,s\n1,5,2,3\n", "row 2: .*decimal comma"),
        ("a.csv", "l,p,s\n1,two,3\n", "row 2: the coordinate 'two'"),
        ("a.csv", "l,p,s\n", "no points"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"positionStatus": "missing"}]}]}', "not been placed"),
        ("a.mrk.json", '{"markups": [', "damaged"),
        ("a.fcsv", "1,1,2,3,0,0,0,1,1,1,0,a\n", "CoordinateSystem"),
    ],
)
def test_doubtful_landmarks_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        io.read_landmarks(tmp_path / name)


def test_pairs_go_by_label_or_else_by_order_and_never_by_a_guess():
    fixed = Landmarks(("a", "b"), LPS_MM)
    assert LandmarkPairs.of(fixed, Landmarks(("b", "a"), LPS_MM[::-1])).tre_mm(IDENTITY).tolist() == [0, 0]
    assert LandmarkPairs.of(fixed, Landmarks(("F-1", "F-2"), np.add(LPS_MM, (0, 3, 4)))).tre_mm(IDENTITY).tolist() == [
        5,
        5,
    ]
    for labels, cause in {("c", "a"): "neither in their labels nor", ("a",): "2 fixed landmarks but 1"}.items():
        with pytest.raises(InputError, match=cause):
            LandmarkPairs.of(fixed, Landmarks(labels, LPS_MM[: len(labels)]))

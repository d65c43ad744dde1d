import io as text_io

import pytest

from doseconfidence import io
from doseconfidence.dvh import Constraint
from doseconfidence.errors import InputError
from doseconfidence.io.tables import write_csv

HEADER = "structure,metric,relation,limit\n"
EXPECTED = [Constraint.of("Cord", "D0.1cc[Gy]", "<=", 45.5), Constraint.of("PTV70", "V95%[%]", ">=", 98)]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Cord,D0.1cc[Gy],<=,45.5\nPTV70,V95%[%],>=,98\n",
        "\ufeffStructure;Metric;Relation;Limit\r\nCord;D0,1cc[Gy];≤;45,5\r\n;;;\r\nPTV70;V95%[%];≥;98 %\r\n",
        "Our limits, 2027\n\nLIMIT\tstructure\tmetric\trelation\tnote\n"
        "4550 cGy\tCord\td0.1CC [gy]\t<=\tx\n98\tPTV70\tV95%[%]\t>=",
        'structure, metric, relation, limit\n# organs\n Cord , D0.1cc[Gy], <=, "45,5 Gy"\nPTV70,V95%[%],=>,98,\n',
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "c.csv").write_bytes(text.encode())
    assert io.read_constraints(tmp_path / "c.csv") == EXPECTED


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Cord,Max[Gy],<=,45,5", "decimal comma"),
        ("Cord,Max[Gy],<=,4500", "cGy"),
        ("Cord,Max[cGy],<=,4.500", "thousands"),
        ("Cord,Max[Gy],<=,45%", "is in %"),
        ("Cord,Max[Gy],<=,nan", "not a number"),
        ("Cord,Max[Gy],<=,-1", "0 or more"),
        ("Cord,Max[Gy],=,45", "relation"),
        ("Cord,V20,<=,45", "not a metric"),
        ("Cord,Max[Gy],<=", "no limit"),
    ],
)
def test_a_doubtful_row_is_named_with_its_cause(tmp_path, row, cause):
    (tmp_path / "c.csv").write_text(f"{HEADER}\n{row}\n")
    with pytest.raises(InputError, match=f"row 3: .*{cause}"):
        io.read_constraints(tmp_path / "c.csv")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "header"), (HEADER.encode(), "no constraints"), (HEADER.encode("utf-16"), "UTF-8")]
)
def test_what_is_no_table_is_refused(tmp_path, content, cause):
    (tmp_path / "c.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        io.read_constraints(tmp_path / "c.csv")


def test_written_constraints_read_back(tmp_path):
    io.write_constraints(tmp_path / "c.csv", EXPECTED)
    assert io.read_constraints(tmp_path / "c.csv") == EXPECTED


def test_a_name_stays_text_in_a_spreadsheet():
    stream = text_io.StringIO()
    write_csv(stream, ["a", "b", "c"], [["=1+1", -1.5, None]])
    assert stream.getvalue() == "a,b,c\n'=1+1,-1.5,\n"

"""Compressed files, R's files, and columns that play no part."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxbasis.cli.options import Reader
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.table import Table
from tests.oracles import close

CLEAN = b"x,y\n1,2.5\n2,4\n"


@pytest.fixture
def sheet(tmp_path):
    def read(content, name="in.csv", **options):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Reader(**options).read(path)

    return read


def assert_clean(sheet):
    problem = Problem("y ~ x", sheet)
    close([problem.x["x"], problem.y], [[1, 2], [2.5, 4]])


@pytest.mark.parametrize(("name", "module"), [("in.csv.gz", gzip), ("IN.TSV.BZ2", bz2), ("in.txt.xz", lzma)])
def test_compressed_text(name, module, sheet):
    assert_clean(sheet(module.compress(CLEAN), name))
    assert_clean(sheet(module.compress(CLEAN.decode().encode("utf-16")), name, encoding="utf-16"))
    for damaged in (module.compress(CLEAN)[:-12], CLEAN):
        with pytest.raises(ValueError, match=r"cannot be read as \..*Unpack"):
            sheet(damaged, name)


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
    assert_clean(Reader().read(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(ValueError, match=r"b\.csv.*Unpack"):
        Reader().read(path)


@pytest.mark.parametrize(
    ("name", "message"), [("in.xlsx.gz", "Unpack"), ("in.7z", "Unpack"), ("in.csv.zst", "Unpack"), ("in.rds", "Save")]
)
def test_other_formats_are_named(name, message, sheet):
    with pytest.raises(ValueError, match=message):
        sheet(gzip.compress(CLEAN), name)


def test_unused_columns_may_share_a_name(sheet):
    table = sheet("note,x,y,note\na,1,2.5,1\nb,2,4,2\n")
    assert_clean(table)
    assert table.take(np.arange(1)).columns == ["note (column 1)", "x", "y", "note (column 4)"]
    close(Problem("y ~ t", sheet("g,unit,1,2,unit\na,m,3,4,m\n"), wide=True).y, [3, 4])


@pytest.mark.parametrize(
    ("header", "formula", "options"),
    [
        ("x,y,n,n", "y ~ N", {}),
        ("x,y,n,n", "y ~ .", {}),
        ("x,y,n,n", "y ~ x", {"by": "n"}),
        ("x,y,n,n", "y ~ x", {"weights": "n"}),
        ("x,y,n,n", "v ~ x", {"wide": True}),
        ("g,1960,1961,1961", "y ~ x", {"wide": True}),
    ],
)
def test_a_shared_name_that_is_used_is_refused(header, formula, options, sheet):
    with pytest.raises(ValueError, match=r"more than one column named '(n|1961)'\. Rename"):
        Problem(formula, sheet(f"{header}\n1,2,3,4\n"), **options)


# As R 4 writes one data frame: write.table, the same with row.names=FALSE and with sep="\t", and write.csv.
FROM_R = [
    r""""g" "x" "t"
"1" "a b" 1 2024-01-02 10:00:00
"2" "say \"hi\", NA" NA 2024-01-02 10:00:01
"3" NA 3.5 2024-01-02 10:00:02
"4" "NA" 1e-04 NA
""",
    r""""g" "x" "t"
"a b" 1 2024-01-02 10:00:00
"say \"hi\", NA" NA 2024-01-02 10:00:01
NA 3.5 2024-01-02 10:00:02
"NA" 1e-04 NA
""",
    """"g"\t"x"\t"t"
"1"\t"a b"\t1\t2024-01-02 10:00:00
"2"\t"say \\"hi\\", NA"\tNA\t2024-01-02 10:00:01
"3"\tNA\t3.5\t2024-01-02 10:00:02
"4"\t"NA"\t1e-04\tNA
""",
    """"","g","x","t"
"1","a b",1,2024-01-02 10:00:00
"2","say ""hi"", NA",NA,2024-01-02 10:00:01
"3",NA,3.5,2024-01-02 10:00:02
"4","NA",1e-04,NA
""",
]


@pytest.mark.parametrize("text", [*FROM_R, FROM_R[0].replace("\n", "  \n")])
def test_what_r_writes(text, sheet):
    table = sheet(text)
    assert table.names == ["g", "x", "t"] and table.labels("g").tolist() == ["a b", 'say "hi", NA', None, "NA"]
    close(table.numbers("x"), [1, np.nan, 3.5, 1e-4])
    assert table.numbers("t")[2] == np.datetime64("2024-01-02T10:00:02")


@pytest.mark.parametrize(
    "text",
    [
        "x y\n1 1 2.5\n2 2 4\n",
        "x\ty\nA\t1\t2.5\nB\t2\t4\n",
        "x\ty\n1\t2.5\t\n2\t4\t\n",
        "  x    y\n  1  2.5 \n  2    4\n",
        '"x" "y" "Notes"\r\n"1" 1 2.5 NA\r\n"2" 2 4 NA\r\n',
        '"x","y"\n"a",1,2.5\n"b",2,4\n',
        'a"b,x,y,c"d\n0,1,2.5,0\n0,2,4,0\n',
        "sep=;\nx;y\n1;2.5\n2;4\n",
    ],
)
def test_spaces_and_row_names(text, sheet):
    assert_clean(sheet(text))


def test_row_names_label_a_wide_table(sheet):
    problem = Problem("y ~ t", sheet('"0" "6"\n"gene a" 1 2\n"gene b" 3 4\n'), wide=True)
    assert problem.layout.datasets["column 1"].to_list() == ["gene a", "gene b"]
    close([problem.x["t"], problem.y], [[0, 0, 6, 6], [1, 3, 2, 4]])


@pytest.mark.parametrize(
    "text", ["x,y\n1,2,5\n2,4,5\n", '"x","y"\n1,2,5\n2,4,5\n', "x y\n2024-01-02 10:00 1\n2024-01-03 10:00 2\n"]
)
def test_a_cell_that_was_split_is_no_row_name(text, sheet):
    with pytest.raises(ValueError, match=r"3 cells.*quotes"):
        sheet(text)


def test_one_column_of_points(sheet):
    close(sheet("body mass\n1.5\n2\n").numbers("body mass"), [1.5, 2])
    close(sheet("x\n1,5\n2\n", decimal=",").numbers("x"), [1.5, 2])


@pytest.mark.parametrize("blank", ["", "NA"])
def test_an_empty_column_after_the_years_is_no_label(blank, sheet):
    text = f"country,1960,1961,Notes\nA,1,2,{blank}\nB,3,4,{blank}\n"
    frame = pd.DataFrame({"country": ["A", "B"], 1960: [1, 3], 1961: [2, 4], "Notes": np.nan})
    for table in (sheet(text), Table(frame)):
        problem = Problem("y ~ year", table, wide=True)
        assert problem.layout.datasets.to_dict(as_series=False) == {"country": ["A", "B"]}
        close(problem.y, [1, 3, 2, 4])


def test_advice_on_a_wide_table_pools_no_rows(sheet):
    with pytest.raises(ValueError, match="group by all of 'country', 'Notes'"):
        Problem("y ~ year", sheet("country,1960,1961,Notes\nA,1,2,1\nB,3,4,\n"), wide=True)
    with pytest.raises(ValueError, match=r"'Notes' holds text.*Remove"):
        Problem("y ~ year", sheet("year,A,Notes\n1960,1,revised\n1961,3,\n"), wide=True)

import numpy as np
import pandas as pd
import pytest

from jaxbasis.cli.options import Reader
from jaxbasis.tables.problem import Problem

CLEAN = "g,day,y\n007,2024-01-02,1.5\nNA,2024-01-13,\nZoë,2024-02-01,1200.25\n"


def dated(*days):
    return CLEAN.replace("2024-01-02", days[0]).replace("2024-01-13", days[1]).replace("2024-02-01", days[2])


def read(path, formula="y ~ day", **options):
    return Problem(formula, Reader(**options).read(path), by="g")


def assert_clean(problem):
    assert problem.layout.datasets["g"].to_list() == ["007", "NA", "Zoë"]
    np.testing.assert_array_equal(problem.y, [1.5, np.nan, 1200.25])
    np.testing.assert_array_equal(problem.x["day"], np.array(["2024-01-02", "2024-01-13", "2024-02-01"], "M8[D]"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",\n", ",n/a\n"),
        CLEAN.replace("ë", "e\u0308"),
        CLEAN.replace("g,day,y", "G,Day,Y"),
        dated("02/01/2024", "13/01/2024", "01/02/2024"),
        dated("1/2/24", "1/13/24", "2/1/24"),
        dated("2 Jan 2024", '"January 13, 2024"', "2024-02-01T01:00+01:00"),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (path := tmp_path / "in.csv").write_bytes(text.encode())
    assert_clean(read(path))


@pytest.mark.parametrize(
    ("content", "message", "mend"),
    [
        (CLEAN.replace(",", ";").replace(".", ",").encode(), "Row 2 .*'1,5'.*--decimal", {"decimal": ","}),
        (CLEAN.replace("1200.25", '"1,200.25"').encode(), "Row 4 .*--thousands", {"thousands": ","}),
        (f"Results\n{CLEAN}".encode(), "--skip", {"skip": 1}),
        (f"Results,,\n{CLEAN}".encode(), "--skip", {"skip": 1}),
        (f"{CLEAN}Total,,1201.75\n".encode(), "Row 5 .*--footer", {"footer": 1}),
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.replace(",\n", ",lost\n").encode(), "Row 3 of column 'y' is 'lost'", {"missing": ["lost"]}),
        (dated("02/01/2024", "2024-01-13", "01/02/2024").encode(), "--day-first", {"day_first": True}),
        (dated("01/02/2024", "2024-01-13", "02/01/2024").encode(), "--month-first", {"day_first": False}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_mends_it(content, message, mend, tmp_path):
    (path := tmp_path / "in.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(path)
    assert_clean(read(path, **mend))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g,x,y\na,1,2\n\na,two,3\na,3,4\n", "Row 4 of column 'x' is 'two'"),
        ("g,x,y\na,1,2\na,2,3,5\n", "Row 3 .* 4 cells"),
        ("g,x,y\na,1,2\na,2\n", "Row 3 .* 2 cells"),
        ('x,y,g\n1,2,"a\n2,3,a\n', "Row 2 .* never closed"),
        ("g,x,x,y\na,1,2,3\n", "more than one column named 'x'"),
        ("g,x,y\na,2024-01-01,1\na,2024-02-30,1\n", "Row 3 .* not a date"),
        ("g,x,y\n", "at least one row"),
        ("", "at least one row"),
    ],
)
def test_rows_are_never_lost_in_silence(text, message, tmp_path):
    (path := tmp_path / "in.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(path, "y ~ x")


def test_workbooks_and_parquet(tmp_path):
    days = pd.to_datetime(["2024-01-02", "2024-01-13", "2024-02-01"])
    table = pd.DataFrame({"g": ["007", "NA", "Zoë"], "day": days, "y": [1.5, np.nan, 1200.25]})
    table.set_index("day").to_parquet(tmp_path / "in.parquet")
    assert_clean(read(tmp_path / "in.parquet"))
    with pd.ExcelWriter(tmp_path / "in.xlsx") as writer:
        table.head(1).to_excel(writer, sheet_name="Draft")
        table.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    with pytest.raises(ValueError, match=r"'Draft', 'Data'.*--sheet"):
        read(tmp_path / "in.xlsx")
    assert_clean(read(tmp_path / "in.xlsx", sheet="Data"))


def test_levels_are_text_in_a_natural_order(tmp_path):
    (path := tmp_path / "in.csv").write_text("g,zip,k,y\na,007,10,1\na,120,9,2\n")
    (basis,) = read(path, "y ~ zip + factor(k)").candidates.values()
    assert [term.levels for term in basis.terms] == [("007", "120"), ("9", "10")]

from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxbasis.cli.options import Reader
from jaxbasis.tables.problem import Problem
from tests.oracles import slow

CLEAN = "g,day,y\n007,2024-01-02,1.5\nNA,2024-01-13,\nZoë,2024-02-01,1200.25\n"


def dated(*days):
    return CLEAN.replace("2024-01-02", days[0]).replace("2024-01-13", days[1]).replace("2024-02-01", days[2])


def read(path, formula="y ~ day", **options):
    return Problem(formula, Reader(**options).read(path), by="g")


def assert_clean(problem):
    assert problem.layout.datasets["g"].to_list() == ["007", "NA", "Zoë"]
    np.testing.assert_array_equal(problem.y, [1.5, np.nan, 1200.25])
    np.testing.assert_array_equal(problem.x["day"], np.array(["2024-01-02", "2024-01-13", "2024-02-01"], "M8[D]"))


@slow(after=17)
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
        dated("1/2/2024", "1/13/2024", "2/1/2024"),
        dated("Tue 02/01/2024", "Sat 13/01/2024", "Thursday 01/02/2024"),
        dated("20240102", "20240113", "20240201"),
        dated("2024-01-02 02:00 GMT+2", "2024-01-12 18:30 UTC-05:30", "2024-02-01T01:00+01:00"),
        CLEAN.replace(",", "\t").replace("\n", "\tnote, free\n"),
        CLEAN.replace(",", ";").replace("\n", ";\n").replace(";y;", ";y;a, b, c, d, e"),
        CLEAN.replace("\n", ',"two\nlines"\n'),
        dated("2 Jan 2024", '"January 13, 2024"', "2024M02"),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (path := tmp_path / "in.csv").write_bytes(text.encode())
    assert_clean(read(path))


@slow(after=13)
@pytest.mark.parametrize(
    ("content", "message", "mend"),
    [
        (CLEAN.replace(",", ";").replace(".", ",").encode(), "Row 2 .*'1,5'.*--decimal", {"decimal": ","}),
        (CLEAN.replace("1200.25", '"1,200.25"').encode(), "Row 4 .*--thousands", {"thousands": ","}),
        (f"Results\n{CLEAN}".encode(), "--skip", {"skip": 1}),
        (f"Results,,\n{CLEAN}".encode(), "--skip", {"skip": 1}),
        (f"{CLEAN}Total,,1201.75\n".encode(), "Row 5 .*--footer", {"footer": 1}),
        (f"{CLEAN}Total,,1201.75\nSource: us,,\n".encode(), "Row 5 .*--footer", {"footer": 2}),
        (CLEAN.replace("NA,", "Total,,1\nNA Total,,2\nNA,").encode(), "Row 3 .*--drop-totals", {"keep_totals": False}),
        (CLEAN.replace("\n", ',"\n').replace('y,"', "y,note").encode(), "Row 2 .*--no-quotes", {"quotes": False}),
        (
            CLEAN.replace("\n", ',"a\nb,c,d,e"\n').replace('y,"a\nb,c,d,e"', "y,n").encode(),
            "--quotes",
            {"quotes": True},
        ),
        (dated("1/2/24", "1/13/24", "2/1/24").encode(), "--years-from", {"years_from": 1950}),
        (dated("2-Jan-24", "13-Jan-24", "1-Feb-24").encode(), "--years-from", {"years_from": 2024}),
        (
            dated("24-01-02", "24-01-13", "24-02-01").encode(),
            "--date-format",
            {"date_format": "%y-%m-%d", "years_from": 2000},
        ),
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
        ("g,x,y\na,01,1\na,02,1\na,oops,1\na,10,1\n", "Row 4 of column 'x' is 'oops'"),
        ("g,x,y\na,2009-10,1\na,2010-11,1\n", "look like seasons"),
        ("g,x,y\na,Jan-24,1\na,Feb-24,1\n", "Row 2 .*--date-format"),
        ("g,x,y\na,9:00 AM,1\na,1:00 PM,1\n", "Row 2 .*--date-format"),
        ("g,x,y\n1.1,1,1\n1.10,2,1\n", "same number.*--text"),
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


def column(tmp_path, values, formula="y ~ x", **options):
    (path := tmp_path / "in.csv").write_text("g,x,y\n" + "".join(f"a,{each},1\n" for each in values))
    (x,) = read(path, formula, **options).x.values()
    return x


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["31/12/60", "31/12/05"], {"years_from": 1950}, ["1960-12-31", "2005-12-31"]),
        (["Jan-60", "Feb-24"], {"years_from": 1900, "date_format": "%b-%y"}, ["1960-01-01", "1924-02-01"]),
        (["2024Q1", "2024 Q2", "Q3 2024", "11/2024"], {}, ["2024-01", "2024-04", "2024-07", "2024-11"]),
        (["31JAN2024", "Feb 2024", "March 3rd 2024"], {}, ["2024-01-31", "2024-02-01", "2024-03-03"]),
        (['"2024-01-02 10:00:00,5"'], {}, ["2024-01-02T10:00:00.5"]),
        (["9:00 AM", "1:00 PM"], {"date_format": "%I:%M %p"}, ["1900-01-01T09", "1900-01-01T13"]),
    ],
)
def test_spellings_of_dates(values, options, expected, tmp_path):
    np.testing.assert_array_equal(column(tmp_path, values, **options), np.array(expected, "M8[us]"))


@pytest.mark.parametrize(
    ("values", "formula", "expected"),
    [
        (["Market 2019", "Market 2020"], "y ~ x", ["Market 2019", "Market 2020"]),
        (["Decile 1-10", "Decile 11-20"], "y ~ x", ["Decile 1-10", "Decile 11-20"]),
        (["1", "NA", "1.0", "n/a", "2.50"], "y ~ factor(x)", ["1", None, "1", None, "2.50"]),
        (["TRUE", "NA", "True", "FALSE"], "y ~ x", ["TRUE", None, "TRUE", "FALSE"]),
        (["NO", "NA", "#N/A"], "y ~ x", ["NO", "NA", None]),
    ],
)
def test_spellings_of_levels(values, formula, expected, tmp_path):
    assert column(tmp_path, values, formula).tolist() == expected


def test_a_column_can_be_kept_as_written(tmp_path):
    assert column(tmp_path, ["1.1", "1.10", "NA"], text=["X"]).tolist() == ["1.1", "1.10", "NA"]


def test_new_labels_are_matched_to_those_that_were_fitted(tmp_path):
    (path := tmp_path / "in.csv").write_text("g,y\n1.0,1\nNA,2\n2,3\n")
    assert Reader().read(path).labels("g", {"1", "NA", "2.0"}).tolist() == ["1", "NA", "2.0"]


def test_a_removed_column_is_found_in_any_case(tmp_path):
    (path := tmp_path / "in.csv").write_text("g,ID,x,Y\na,1,2,3\n")
    assert list(read(path, "y ~ . - id").x) == ["x"]


@pytest.mark.parametrize("header", ["1960*,1961,1962,1963", "1960,1961,1962,1963 (est)", "l960,1961,1962,1963"])
def test_a_damaged_header_does_not_turn_data_into_labels(header, tmp_path):
    (path := tmp_path / "in.csv").write_text(f"iso3,{header}\nA,1,2,3,4p\n")
    with pytest.raises(ValueError, match=r"The header '.96.* is not a value of 'x'"):
        Problem("y ~ x", Reader().read(path), wide=True)


def test_merged_cells_errors_and_formulas_in_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "in.xlsx"
    for row in [["g", "x", "y"], ["a", 1, 2], [None, 2, "#N/A"], ["b", timedelta(hours=36), 6], [None, 2, 7]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("A4:A5")
    book.save(path)
    problem = read(path, "y ~ x")
    np.testing.assert_array_equal([problem.layout.owners, problem.y], [[0, 0, 1, 1], [2, np.nan, 6, 7]])
    assert problem.x["x"][2] == 1.5
    for cell, message in [("#DIV/0!", "Row 3 .*'#DIV/0!'"), ("=B3*2", "Cell C3 .* never calculated")]:
        book.active["C3"] = cell
        book.save(path)
        with pytest.raises(ValueError, match=message):
            read(path, "y ~ x")


def test_parquet_text_is_stripped(tmp_path):
    table = pd.DataFrame({"g": ["a ", "a", " b"], "x": [1, 2, 3], " y": [" 1", "NA ", "3"]})
    table.to_parquet(tmp_path / "in.parquet")
    problem = read(tmp_path / "in.parquet", "y ~ x")
    assert problem.layout.datasets["g"].to_list() == ["a", "b"]
    np.testing.assert_array_equal(problem.y, [1, np.nan, 3])

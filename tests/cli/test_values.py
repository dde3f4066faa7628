"""Numbers, labels, durations and time zones, as people write them."""

from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxbasis.cli import main
from jaxbasis.cli.options import Reader
from jaxbasis.tables.problem import Problem
from tests.oracles import close, slow

SALES = [693, 807, 893, 1007, 1093]
GROUPED = ["693", "807", "893", "1.007", "1.093"]


@pytest.fixture
def sheet(tmp_path):
    def read(text, **options):
        (path := tmp_path / "in.csv").write_text(text, encoding="utf-8")
        return Reader(**options).read(path)

    return read


def table(values, mark=";"):
    return f"x{mark}y\n" + "".join(f"{each}{mark}{i}\n" for i, each in enumerate(values))


def workbook(path, rows, number_format=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"] if number_format else ():
        cell.number_format = number_format
    book.save(path)
    return Reader().read(path)


@pytest.mark.parametrize(
    "text",
    [
        table(GROUPED),
        table(GROUPED, ","),
        table(GROUPED, "\t"),
        table(["1.007", "1.093"]),
        table(["5", "1.200"], ","),
        table(["-693", "NA", "-1.007"], ","),
        "x\tshare\n1.007\t0,25\n1.093\t0,5\n",
        "x;day\n1.007;01.02\n1.093;11.02\n",
        "x;version\n893;1.2\n1.093;1.3\n",
    ],
)
def test_dots_that_may_group_thousands_are_refused(text, sheet):
    with pytest.raises(ValueError, match=r"in column 'x' may stand between thousands.*--thousands \..*--decimal \."):
        sheet(text).numbers("x")


def test_an_option_says_what_a_dot_means(sheet):
    close(sheet(table(GROUPED), thousands=".").numbers("x"), SALES)
    close(sheet(table(GROUPED), thousands=".", decimal=",").numbers("x"), SALES)
    close(sheet(table(GROUPED), decimal=".").numbers("x"), [693, 807, 893, 1.007, 1.093])
    close(sheet(table(["1.007,5", "1.000.000"]), thousands=".").numbers("x"), [1007.5, 1e6])
    with pytest.raises(ValueError, match=r"'1.007'.*--thousands \."):
        sheet(table(GROUPED), decimal=",").numbers("x")


@pytest.mark.parametrize(
    "text",
    [
        table(["1.007", "2.513", "0.250"]),
        table(["1.007", "2.513", "3.250"], ","),
        table(["1.007", "2", "2.513"], "\t"),
        table(["893", "1.007", "4.82"]),
        table(["893", "1.007", "1500"]),
        "x;y\n1.007;0.25\n2.513;3\n",
    ],
)
def test_three_decimals_need_no_option(text, sheet):
    close(
        sheet(text).numbers("x"),
        [float(line.replace(",", ";").replace("\t", ";").split(";")[0]) for line in text.splitlines()[1:]],
    )


def test_other_digits_and_groups(sheet):
    close(sheet(table(["６９３．５", "12,34,567"]), thousands=",").numbers("x"), [693.5, 1234567])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("0.250", "how numbers are written"),
        ("(5)", "minus"),
        ("5-", "minus"),
        ("1\xa0500", "--thousands ' '"),
        ("5%", "unit"),
        ("mg", "units"),
    ],
)
def test_a_cell_that_is_no_number_gets_its_own_cure(cell, message, sheet):
    with pytest.raises(ValueError, match=f"Row 2 .*{message}"):
        sheet(table([cell, "1", "2"]), thousands=".").numbers("x")


def test_typed_numbers_need_no_option_but_their_text_does(tmp_path):
    values = list(map(float, GROUPED))
    close(workbook(tmp_path / "in.xlsx", [["x"], *zip(values)]).numbers("x"), values)
    pd.DataFrame({"x": values, "text": GROUPED}).to_parquet(tmp_path / "in.parquet")
    close((parquet := Reader().read(tmp_path / "in.parquet")).numbers("x"), values)
    for each in (parquet, workbook(tmp_path / "in.xlsx", [["text"], [893], ["1.007"]])):
        with pytest.raises(ValueError, match="between thousands"):
            each.numbers("text")


@pytest.mark.parametrize(
    ("text", "formula", "wide"),
    [
        ("shop,2020,2021\na,693,1.007\nb,807,1.093\n", "y ~ x", True),
        ("well,250,500,1.000\na,1,2,3\n", "y ~ x", True),
        (table(["1", "10", "100", "1.000"], ","), "y ~ factor(x)", False),
    ],
)
def test_dots_across_a_wide_table_in_its_header_and_in_labels(text, formula, wide, sheet):
    with pytest.raises(ValueError, match="between thousands"):
        Problem(formula, sheet(text), wide=wide)
    problem = Problem(formula, sheet(text, thousands="."), wide=wide)
    assert {1000, 1007, "1.000"} & {*problem.y, *next(iter(problem.x.values()))}


@pytest.mark.parametrize("control", ["None", "none", "null"])
def test_a_control_group_is_kept_and_gaps_stay_gaps(control, sheet):
    doses = sheet(table([control, "10", "NA", "20", "", "NULL", "10.0"]))
    assert Problem("y ~ factor(x)", doses).x["factor(x)"].tolist() == [control, "10", None, "20", None, None, "10"]
    assert Problem("y ~ 1", doses, by="x").layout.datasets["x"].to_list() == [control, "10", None, "20"]


def test_none_among_numbers_may_be_zero(sheet):
    text = table(["None", "None", "None", "10", "20"])
    with pytest.raises(ValueError, match=r"Row 2 .*'None'.*zero.*--missing 'None'.*factor\(x\)"):
        Problem("y ~ x", sheet(text))
    close(sheet(text, missing=["None"]).numbers("x"), [np.nan] * 3 + [10, 20])
    assert sheet(text, missing=["None"]).levels("x") == ["10", "20"]
    assert np.isnat(sheet(table(["2024-01-02", "None"])).numbers("x")[1])


@pytest.mark.parametrize(
    ("values", "options", "minutes"),
    [
        (["0:10:00", "NA", "30:10:00", "100:00:30"], {}, [10, np.nan, 1810, 6000.5]),
        (["0", "00:00:01.5", "-1:30:00"], {}, [0, 0.025, -90]),
        (["0 days 00:10:00", "1 day, 6:10:00", "1.06:10:00", "-1 days +23:00:00"], {}, [10, 1810, 1810, -60]),
        (["0:00:00", "12:00:00", "23:00:00", "0:00:00", "12:00:00"], {}, [0, 720, 1380, 0, 720]),
        (["0:10", "30:10"], {"elapsed": "h:mm"}, [10, 1810]),
        (["0:30", "30:01.5", "1:00:00"], {"elapsed": "m:ss"}, [0.5, 30.025, 60]),
        (["23:00:00", "23:30:00", "0:00:00", "0:30:00"], {"elapsed": "h:mm"}, [1380, 1410, 0, 30]),
    ],
)
def test_elapsed_time_is_in_days(values, options, minutes, sheet):
    close(Problem("y ~ x", sheet(table(values), **options)).x["x"] * 1440, minutes)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["0:10", "30:10"], "--elapsed h:mm .* --elapsed m:ss"),
        (["23:00:00", "23:30:00", "0:00:00", "0:30:00"], "passes midnight.*its date"),
        (["0:10:00", "0:20:00", "0:70:00"], "Row 4 .*'0:70:00'"),
        (["0:10:00", "0:20:00", "5"], "Row 4 .*'5'"),
        (["2024-01-02 10:00 CET", "2024-01-02 11:00"], "has a time zone, but '2024-01-02 11:00' has none"),
        (["2024-01-02", "2024-01-02T11:00Z"], "has a time zone, but '2024-01-02' has none"),
        (["2024-01-02 10:00 CST", "2024-07-02 10:00 CDT"], "'CST', 'CDT'.*several meanings.*--zone CST="),
        (["2024-01-02 10:00 PST"], "--zone PST="),
        (["2024-01-02 10:00 XYZT"], "--zone XYZT="),
    ],
)
def test_unclear_times_are_refused(values, message, sheet):
    with pytest.raises(ValueError, match=message):
        Problem("y ~ x", sheet(table(values)))


def test_durations_as_headers_and_as_levels(sheet):
    close(Problem("od ~ t", sheet("well,0:10:00,30:10:00\nA1,1,2\n"), wide=True).x["t"] * 1440, [10, 1810])
    assert sheet(table(["10:00:00", "2:00:00"])).levels("x") == ["2:00:00", "10:00:00"]


def test_parquets_durations_and_decimals(tmp_path):
    columns = {"t": pd.to_timedelta(["12h", None, "36h"]), "x": [Decimal("1.007"), None, Decimal("2.500")]}
    pd.DataFrame(columns).to_parquet(tmp_path / "in.parquet")
    typed = Reader(thousands=".").read(tmp_path / "in.parquet")
    close([typed.numbers("t"), typed.numbers("x")], [[0.5, np.nan, 1.5], [1.007, np.nan, 2.5]])


@pytest.mark.parametrize("number_format", ["h:mm:ss", "[h]:mm:ss", "h:mm"])
def test_durations_in_a_workbook(number_format, tmp_path):
    rows = [["x"], [time(0, 10)], [timedelta(minutes=1810)]]
    close(workbook(tmp_path / "in.xlsx", rows, number_format).numbers("x") * 1440, [10, 1810])


@slow(after=8)
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["2024-01-02 11:00:00 CET", "2024-07-02 12:00:00 CEST"], {}),
        (["02.01.2024 11:00 MEZ", "02.07.2024 12:00 MESZ"], {"day_first": True}),
        (["Jan 2 2024 2:00 AM PST", "Jul 2 2024 3:00 AM PDT"], {}),
        (["2024-01-02 15:30 IST", "2024-07-02 05:00 CDT"], {"zone": ["IST=+05:30", "cdt=-5"]}),
        (["2024-01-02T10:00:00.000Z", "20240702T120000+0200"], {}),
        (["Tue Jan  2 11:00:00 CET 2024", "2024-07-02 18:00:00 +0800 CST"], {}),
        (["2024|02|01 11:00 CET", "2024|02|07 12:00 CEST"], {"date_format": "%Y|%d|%m %H:%M %Z"}),
        (["2024-01-02 11:00 CET", "2024-07-02 11:00 CET"], {"date_format": "%Y-%m-%d %H:%M CET"}),
        (["2024-01-02 10:00 GMT", "2024-07-02 11:00 BST"], {}),
        (["Tue Jan 02 2024 11:00:00 GMT+0100 (Central European Time)", "2024-07-02T12:00+02:00[Europe/Rome]"], {}),
        (["2024-01-02 11:00 Europe/Rome", "2024-07-02 12:00 Europe/Rome"], {"date_format": "%Y-%m-%d %H:%M %Z"}),
        (["2024-01-02 11:00+01:00", "2024-07-02 05:00-05:00"], {"date_format": "%Y-%m-%d %H:%M%z"}),
    ],
)
def test_times_with_a_zone_are_in_utc(values, options, sheet):
    times = sheet(table([*values, "NA"]), **options)
    expected = np.array(["2024-01-02T10", "2024-07-02T10", "NaT"], "M8[us]")
    np.testing.assert_array_equal(Problem("y ~ x", times).x["x"], expected, strict=True)
    assert times.is_zoned("x") and not times.is_zoned("y")
    assert times.take(np.arange(2))["x"].to_list() == values


@pytest.mark.parametrize(
    "values", [["2024-01-02 10:00", "2024-01-02 1:00 PM"], ["2024-01-02"], ["2-Jan-2024"], ["0:10:00"], ["CET"], [""]]
)
def test_other_columns_have_no_zone(values, sheet):
    assert not sheet(table(values)).is_zoned("x")


def test_zones_of_days_headers_and_typed_columns(sheet, tmp_path):
    assert Problem("y ~ x", sheet(table(["2024-01-02 CET"]))).x["x"][0] == np.datetime64("2024-01-01T23")
    wide = Problem("y ~ t", sheet("g,2024-01-02 11:00 CET,2024-01-02 12:00 CET\na,1,2\n"), wide=True)
    assert wide.layout.is_zoned("t") and wide.x["t"][0] == np.datetime64("2024-01-02T10")
    days = pd.date_range("2024-01-02", periods=2)
    pd.DataFrame({"plain": days, "zoned": days.tz_localize("Asia/Tokyo")}).to_parquet(tmp_path / "in.parquet")
    assert list(map(Reader().read(tmp_path / "in.parquet").is_zoned, ["plain", "zoned"])) == [False, True]


@slow
def test_the_command_line_fits_and_predicts_such_values(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{10 * i}:10:00;{each}\n" for i, each in enumerate(GROUPED)]
    (tmp_path / "in.csv").write_text("Zeit;Umsatz\n" + "".join(rows))
    assert main(["fit", "in.csv", "Umsatz ~ Zeit"]) == 2 and "--thousands ." in capsys.readouterr().err
    assert main(["fit", "in.csv", "Umsatz ~ Zeit", "--thousands", ".", "--save", "fit.npz"]) == 0
    assert main(["predict", "fit.npz", "--at", "Zeit=20:10:00,30:10:00", "--output", "out.csv"]) == 0
    close(pd.read_csv("out.csv")["prediction"], [898.6, 998.6])

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxbasis as jb
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.table import Table

TABLE = pd.DataFrame(
    {
        "y": [1.0, 2, 4, 8],
        "a": [0.0, 1, 2, 3],
        "b": [5, 3, 4, 1],
        "g": ["NA", "007", "NA", None],
        "body mass": [1.0, 2, 3, 4],
        "yield": [1.0, 2, 3, 4],
        "Solar.R": [1.0, 2, 3, 4],
    }
)
A, B, G = jb.Linear("a"), jb.Linear("b"), jb.Factor("g")


def read(formula, table=TABLE, **options):
    return Problem(formula, Table(table), **options)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a + g + ns(b, df=5)", A + G + jb.NaturalSpline("b", df=5)),
        ("poly(a, 3, raw=TRUE) + bs(b, 6)", jb.Polynomial("a", degree=3) + jb.BSpline("b", df=6)),
        ("bs(a, knots=c(1, 2), degree=1, Boundary.knots=c(-1, 4))", jb.BSpline("a", df=3, degree=1)),
        ("rbf(a, b, 4)", jb.RBF(["a", "b"], centers=4)),
        ("fourier(a, 2, period=12)", jb.Fourier("a", harmonics=2, period=12)),
        ("s(a, k=8, bs='cp', boundary=c(0, 9))", jb.PSpline("a", 8, boundary=(0, 9), periodic=True)),
        ("te(a, b, k=c(5, 6))", jb.PSpline("a", 5) * jb.PSpline("b", 6)),
        ("g + s(a, by=g)", G * jb.PSpline("a")),
        ("s(a, by=g) + s(b, by=g)", (jb.PSpline("a") + jb.PSpline("b")) * G),
        ("a + a * b + a", A * B),
        ("a + b + a:b", A * B),
        ("a * b + a * g", A * (B + G)),
        ("a - 0", A),
        ("a + b - (b - 1)", A),
        ("a * b - a:b", A + B),
        ("`body mass` + yield + Solar.R", jb.Linear("body mass") + jb.Linear("yield") + jb.Linear("Solar.R")),
        (". - `body mass` - yield - Solar.R", A + B + G),
        ("factor(b) + I(a^2)", jb.Factor("factor(b)") + jb.Linear("I(a^2)")),
    ],
)
def test_formulas_read_as_in_r(right, expected):
    problem = read(f"y ~ {right}")
    assert list(map(repr, problem.candidates.values())) == [repr(expected)] and problem.intercept


@pytest.mark.parametrize("right", ["a - 1", "0 + a", "-1 + a", "a + 0"])
def test_the_intercept_can_be_removed(right):
    assert not read(f"y ~ {right}").intercept


def test_ranges_and_lists_of_formulas_make_candidates():
    problem = read(["y ~ 1", "y ~ ns(a, df=range(2, 4)) + poly(b, 1:2)"])
    assert list(problem.candidates) == ["1", *(f"ns(a, df={i}) + poly(b, degree={j})" for i in (2, 3) for j in (1, 2))]
    assert repr(problem.candidates["1"]) == "Polynomial('a', degree=0)"


def test_arithmetic_is_done_on_columns():
    problem = read("log2(y) ~ ns(sqrt(`body mass` / 2), 2)")
    np.testing.assert_allclose([problem.y, *problem.x.values()], [[0, 1, 2, 3], np.sqrt([0.5, 1, 1.5, 2])])


def test_knots_may_be_dates():
    table = TABLE.assign(t=pd.date_range("1970-01-01", periods=4))
    (basis,) = read("y ~ ns(t, knots=['1970-01-03'])", table).candidates.values()
    assert basis.knots.tolist() == [2]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("ns(a, 3)", "one ~"),
        ("y ~ a ~ b", "one ~"),
        ("y ~ body mass", "back-quotes"),
        ("y ~ ns(a, 3", "brackets"),
        ("y ~ a # + b", "cannot be read"),
        ("y ~ age", "no column 'age'"),
        ("y ~ . - age", "no column 'age'"),
        ("y ~ fourier(a, 2)", "needs period="),
        ("y ~ spline(a)", "Terms are poly"),
        ("y ~ ns(a, dof=3)", "settings are df, knots"),
        ("y ~ ns(a)", r"In ns\(a\).*df="),
        ("y ~ ns(a, df=b)", "b is not a number"),
        ("y ~ ns(g, 3)", "Row 0 of column 'g' is the text 'NA'"),
        ("y ~ s(a, b)", "te"),
        ("y ~ a:b", "lacks a"),
        ("y ~ a * b + b * g + a * g", "lacks a:b:g"),
        ("y ~ a^2", r"I\(x\^2\)"),
        ("y ~ log(a)", r"Row 0 .* log\(a\) no finite value"),
        ("y ~ ns(a, df=range(2, 1000000000))", "10,000"),
        ("y ~ __import__('os').getcwd()", "cannot"),
        ("y ~ ns(a, df=len('abc'))", "not a number"),
        (["y ~ a", "b ~ a"], "same response"),
    ],
)
def test_a_mistake_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        read(formula)


def test_a_numeric_column_with_a_stray_word_is_not_a_factor():
    with pytest.raises(ValueError, match="Row 2 of column 'a' is the text 'oops'"):
        read("y ~ a", TABLE.assign(a=["1", "2.5", "oops", "4"]))


@pytest.mark.parametrize("text", ["2024-01-0{}", "0,{}", "Jan-2{}", "2024Q{}"])
def test_numbers_and_dates_as_text_are_not_a_factor(text):
    with pytest.raises(ValueError, match=r"Row 0 of column 'a' is the text .* factor\(a\)"):
        read("y ~ a", TABLE.assign(a=[text.format(i) for i in range(1, 5)]))


def test_an_ordered_dictionary_keeps_its_order():
    table = pa.Table.from_pandas(TABLE.assign(g=pd.Categorical(list("uvwu"), list("wvu"), ordered=True)))
    assert read("y ~ g", table).candidates["g"].levels == ("w", "v", "u")


def test_the_rows_of_a_wide_table_are_labelled_by_their_index():
    table = pd.DataFrame({2000: [1, 2], 2001: [2, 3]}, index=[101, 205])
    assert read("y ~ year", table, wide=True).layout.datasets["row"].to_list() == [101, 205]


def test_fit_refuses_candidates():
    with pytest.raises(ValueError, match="Use select"):
        jb.tables.fit("y ~ poly(a, 1:3)", TABLE)

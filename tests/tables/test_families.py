"""Families and offsets at every edge give what the call for arrays gives. One shape and one basis serve them all."""

import shlex

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import jaxbasis as jb
from jaxbasis.cli import main
from jaxbasis.sklearn import BasisRegressor
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.table import Table
from tests.oracles import close, quietly, slow

matplotlib.use("Agg")
RNG = np.random.default_rng(0)
X, TIME = np.linspace(0, 2, 40), RNG.uniform(1, 9, 40)
COUNTS = RNG.negative_binomial(4, 4 / (4 + TIME * np.exp(X)), (2, 40)).astype(float)
LEVELS = X + RNG.uniform(-0.1, 0.1, (2, 40)) + 5 * (np.arange(80).reshape(2, 40) == 47)
FLAGS = RNG.random((2, 40)) < (X + 1) / 4
TABLE = pd.DataFrame({"g": np.repeat(["a", "b"], 40), "x": np.tile(X, 2), "time": np.tile(TIME, 2)})
TABLE = TABLE.assign(count=COUNTS.ravel(), level=LEVELS.ravel(), flag=FLAGS.ravel())
LINE, AT, OFFSET = jb.Linear("x"), {"x": X}, np.log(TIME)


def rates():
    return jb.fit(LINE, AT, COUNTS, family="negative_binomial", offset=OFFSET)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("in.csv", index=False)
    return lambda line: main(shlex.split(line))


@pytest.mark.parametrize(
    ("formula", "offset"),
    [
        ("count ~ . + offset(log(time))", None),
        ("count ~ .", "log(time)"),
        ("count ~ x", np.tile(OFFSET, 2)),
        ("count ~ x + offset(log(time) - time)", "time"),
    ],
)
def test_ways_to_give_an_offset(formula, offset):
    problem = Problem(formula, Table(TABLE[["x", "time", "count"]]), offset=offset)
    assert list(problem.x) == ["x"]
    close(problem.per_row["offset"], np.tile(OFFSET, 2))


def test_an_offset_is_no_dataset_of_a_wide_table():
    table = Table(pd.DataFrame({"x": X, "time": TIME, "a": COUNTS[0], "b": COUNTS[1]}))
    problem = Problem("n ~ x + offset(log(time))", table, wide=True)
    close([problem.y, problem.per_row["offset"]], [COUNTS.ravel(), np.tile(OFFSET, 2)])
    with pytest.raises(ValueError, match="same offset"):
        Problem(["a ~ x", "a ~ offset(time)"], table)


def test_a_table_of_counts_predicts_with_the_new_offset():
    table, plain = pl.from_pandas(TABLE), rates()
    results = jb.tables.fit("count ~ x + offset(log(time))", table, by="g", family="negative_binomial")
    summary, later = results.summary(), table.with_columns(time=2 * table["time"])
    assert not {"rss", "sigma"} & set(summary.columns)
    close([summary["deviance"], summary["theta"]], [plain.deviance, plain.theta])
    found = results.predict(later, interval="confidence")
    close(found["prediction"], 2 * plain.predict(AT, offset=OFFSET).ravel())
    close(found["upper"], 2 * plain.interval(AT, offset=OFFSET)[1].ravel())
    close(results.predict(pl.DataFrame(AT), scale="link", offset=0)["prediction"], np.log(plain.predict(AT)).ravel())
    with pytest.raises(ValueError, match="need a value of 'time'"):
        results.predict(pl.DataFrame(AT))
    with pytest.raises(ValueError, match="needs offset="):
        jb.tables.fit("count ~ x", table, by="g", family="negative_binomial", offset=np.tile(OFFSET, 2)).predict(table)


def test_a_saved_fit_keeps_its_offset(run):
    options = "--family negative-binomial --offset 'log(time)' --save fits.npz --plot out.png"
    assert run(f"fit in.csv 'count ~ x' --by g {options}") == 0
    assert run("predict fits.npz in.csv --scale link --output out.csv") == 0
    close(pd.read_csv("out.csv")["prediction"], rates().predict(AT, scale="link", offset=OFFSET).ravel())


def test_flags_are_a_binomial_response(run):
    expected = jb.fit(LINE, AT, FLAGS.astype(float), family="binomial").deviance
    close(jb.tables.fit("flag ~ x", TABLE, by="g", family="binomial").summary()["deviance"], expected)
    TABLE.to_parquet("in.parquet")
    for name in ("in.csv", "in.parquet"):
        assert run(f"fit {name} 'flag ~ x' --by g --family binomial --output out.csv") == 0
        close(pd.read_csv("out.csv")["deviance"], expected)


def test_an_outlier_is_counted_listed_and_ringed(run):
    options = "--family bisquare --output out.csv --robust-weights rows.csv --plot out.png"
    assert run(f"fit in.csv 'level ~ x' --by g {options}") == 0
    summary, rows, plain = pd.read_csv("out.csv"), pd.read_csv("rows.csv"), jb.fit(LINE, AT, LEVELS, family="bisquare")
    assert list(summary["outliers"]) == [0, 1] and not {"aic", "r_squared"} & set(summary)
    close(rows["robust_weight"], plain.robust_weights(AT, LEVELS).ravel())
    assert rows.query("robust_weight < 0.5")[["g", "row"]].to_numpy().tolist() == [["b", 49]]
    (rings,) = (each for each in jb.plot.fit(plain[1], AT, LEVELS[1]).lines if each.get_label() == "down-weighted")
    close(rings.get_data(), [[X[7]], [LEVELS[1, 7]]])
    plt.close("all")


def test_a_picture_of_counts_shows_rates():
    ax = jb.plot.batch(plain := rates(), AT, COUNTS, offset=OFFSET)[1]
    close(ax.lines[0].get_ydata(), COUNTS[1] / TIME)
    grid, curve = ax.lines[1].get_data()
    close(curve, plain[1].predict({"x": grid}))
    close(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), np.unique(plain[1].interval({"x": grid})))
    plt.close("all")


def test_a_cube_of_counts():
    cube, plain = xr.DataArray(COUNTS, {"site": [1, 2], "x": X}).chunk(), rates()
    options = {"family": "negative_binomial", "offset": xr.DataArray(OFFSET, {"x": X})}
    result = jb.xarray.fit(LINE, cube, "x", at=cube, **options).compute()
    assert "sigma" not in result
    close([result.deviance, result.theta], [plain.deviance, plain.theta])
    close(result.prediction, plain.predict(AT, offset=OFFSET))
    close(jb.xarray.fit(LINE, cube, "x", at=X, at_offset=0, **options).prediction, plain.predict(AT))
    for message, changes in [("needs at_offset", {}), ("not on the cube", {"at_offset": options["offset"][::-1]})]:
        with pytest.raises(ValueError, match=message):
            jb.xarray.fit(LINE, cube, "x", at=X, **options, **changes)
    with pytest.raises(ValueError, match="no likelihood"):
        jb.xarray.select([LINE], cube, "x", family="huber")


def test_a_regressor_of_shares():
    model, frame = BasisRegressor(LINE, family="binomial"), pd.DataFrame(AT)
    close(model.fit(frame, FLAGS.T).predict(frame).T, jb.fit(LINE, AT, FLAGS, family="binomial").predict(AT))
    with quietly(), pytest.raises(ValueError, match="outside the range"):
        model.fit(frame, COUNTS.T)


@slow(after=1)
@pytest.mark.parametrize("words", [("no", "yes"), ("FALSE", "True "), ("alive", "dead")])
def test_two_outcomes_in_words(words):
    sick = np.array([0, 0, 1, 0, 1, 1, 0, 1, 1, np.nan])
    table = pd.DataFrame({"x": np.arange(10), "sick": pd.Series(sick).map(dict(enumerate(words)))})
    expected = jb.fit(jb.Linear("x"), table, sick, family="binomial").coef
    close(jb.tables.fit("factor(sick) ~ x", table, family="binomial")[()].coef, expected)
    if "dead" in words:
        with pytest.raises(ValueError, match=r"write factor\(sick\)"):
            jb.tables.fit("sick ~ x", table, family="binomial")
    else:
        close(jb.tables.fit("sick ~ x", table, family="binomial")[()].coef, expected)
        close(jb.fit(jb.Linear("x"), table, table.sick, family="binomial").coef, expected)


def test_a_row_with_no_trials_is_left_out():
    table = pd.DataFrame({"x": [1, 2, 0, 4, 5], "k": [1, 3, 0, 6, 8], "m": [10, 10, 0, 10, 10]})
    whole, rest = (
        jb.tables.fit("I(k / m) ~ log(x)", each, weights="m", family="binomial")[()] for each in (table, table.drop(2))
    )
    assert whole.n == 4
    close(whole.coef, rest.coef)
    with pytest.raises(ValueError, match="no finite value"):
        jb.tables.fit("I(k / m) ~ x", table, family="binomial")

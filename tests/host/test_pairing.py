"""Rows are paired by position, so labels that disagree are refused. So are times with and without a zone."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import jaxbasis as jb
from jaxbasis.cli import main
from tests.oracles import close, slow

D = pd.DataFrame({"x": np.arange(8.0), "z": np.cos(np.arange(8)), "y": np.arange(8) + np.sin(np.arange(8)), "w": 1.0})
BACK, LINE = D[::-1], jb.Linear("x")
CUBE = xr.DataArray(D.y.to_numpy(), {"time": D.index.to_numpy()}, "time")


@pytest.mark.parametrize(
    "call",
    [
        lambda: jb.fit(LINE, BACK, D.y),
        lambda: jb.fit(LINE, D[1:], D.y[:-1]),
        lambda: jb.fit(jb.Linear(), D.x, D.y, weights=BACK.w),
        lambda: jb.fit(jb.Linear(), D.x.to_numpy(), D.y, offset=BACK.z),
        lambda: jb.fit(jb.Linear(["x", "z"]), {"x": D.x, "z": BACK.z}, D.y.to_numpy()),
        lambda: jb.fit(LINE, BACK, D[["y", "z"]].T),
        lambda: jb.fit(LINE, D, D[["y", "z"]].T, weights=D[["z", "y"]].T ** 2),
        lambda: jb.fit(LINE, BACK, CUBE),
        lambda: jb.fit(LINE, D, [D.y, BACK.y]),
        lambda: jb.sklearn.BasisRegressor(LINE).fit(D[["x"]], BACK.y),
        lambda: jb.sklearn.BasisRegressor(LINE).fit(D[["x"]], D.y, BACK.w),
        lambda: jb.select([LINE], BACK, D.y),
        lambda: jb.search_knots(BACK.x, D.y),
        lambda: jb.collinearity(jb.Linear(["x", "z"]), D, weights=BACK.w),
        lambda: jb.fit_stream(LINE, [(BACK, D.y)]),
        lambda: jb.fit(LINE, D, D.y).predict(D, offset=BACK.z),
        lambda: jb.fit(LINE, D, D.y).residuals(BACK, D.y),
        lambda: jb.fit(LINE, D, D.y).loocv(BACK, D.y),
        lambda: jb.plot.fit(jb.fit(LINE, D, D.y), BACK, D.y),
        lambda: jb.tables.fit("y ~ x", D, weights=BACK.w),
        lambda: jb.tables.fit("y ~ x", D, offset=BACK.z),
        lambda: jb.xarray.fit(jb.Linear(), CUBE, weights=BACK.w),
    ],
)
def test_indexes_that_differ_are_refused(call):
    with pytest.raises(ValueError, match="different indexes"):
        call()


def test_indexes_that_agree_or_say_nothing_pass():
    slope = np.polyfit(D.x, D.y, 1)[0]
    close(jb.fit(LINE, BACK, BACK.y, weights=np.ones(8)).coef[1], slope)
    close(jb.tables.fit("y ~ x", BACK, weights=BACK.w)[()].coef[1], slope)
    # Headers that are x itself have nothing to do with the row numbers of x.
    close(jb.fit(jb.Linear(), D.x + 1990, pd.DataFrame([D.y.to_numpy()], columns=D.x + 1990)).coef[0, 1], slope)


NAIVE = pd.Series(pd.date_range("2024-06-01", periods=8, freq="h"))
TOKYO = NAIVE.dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    "form",
    [
        lambda times: times,
        pd.DatetimeIndex,
        list,
        pl.from_pandas,
        pa.array,
        lambda times: [each.to_pydatetime() for each in times],
    ],
)
def test_a_fit_keeps_whether_its_times_had_a_zone(form):
    zoned, naive = (jb.fit(jb.Linear(), form(times), D.y.to_numpy()) for times in (TOKYO, NAIVE))
    close(zoned.predict(form(TOKYO.dt.tz_convert("UTC"))), naive.predict(NAIVE.to_numpy()), 1e-8)
    for fit, other in ((zoned, NAIVE), (naive, TOKYO)):
        for points in (form(other), other[0]):
            with pytest.raises(ValueError, match="time zone"):
                fit.predict(points)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jb.fit(jb.BSpline(knots=NAIVE[3:4]), TOKYO, D.y),
        lambda: jb.fit(jb.PSpline(boundary=(TOKYO[0], TOKYO[7])), NAIVE, D.y),
        lambda: jb.fit(jb.RBF(centers=[datetime.date(2024, 6, 1)]), TOKYO, D.y),
        lambda: jb.BSpline(knots=TOKYO[3:4], boundary=(NAIVE[0], NAIVE[7])),
        lambda: jb.fit(jb.Linear(), [*TOKYO[:4], *NAIVE[4:]], D.y),
        lambda: jb.fit_stream(jb.Linear(), [(TOKYO, D.y), (NAIVE, D.y)]),
        lambda: jb.tables.fit("y ~ ns(t, knots=['2024-06-01T03:00'])", D.assign(t=TOKYO)),
        lambda: jb.tables.fit("y ~ I(t - u)", D.assign(t=TOKYO, u=NAIVE)),
        lambda: jb.tables.fit("y ~ t", D.assign(t=TOKYO)).predict(D.assign(t=NAIVE)),
        lambda: jb.tables.fit("y ~ t", D.assign(t=TOKYO))[()].predict({"t": NAIVE}),
        lambda: jb.xarray.fit(jb.Linear(), CUBE.assign_coords(time=pd.DatetimeIndex(TOKYO)), at=["2024-06-01T03"]),
    ],
)
def test_times_with_and_without_a_zone_never_meet(call):
    with pytest.raises(ValueError, match="zone"):
        call()


def test_a_formulas_knots_may_have_a_zone():
    fit = jb.tables.fit("y ~ bs(t, degree=1, knots=['2024-06-01T03:00+09:00'])", D.assign(t=TOKYO))[()]
    close(fit.predict({"t": TOKYO}), jb.fit(jb.BSpline(knots=[3], degree=1), D.x, D.y).predict(D.x), 1e-8)


@slow
@pytest.mark.parametrize("command", ["fit", "knots"])
def test_a_saved_fit_keeps_its_zone(command, tmp_path, capsys):
    D.assign(t=TOKYO).to_csv(tmp_path / "d.csv")
    saved = str(tmp_path / "fit.npz")
    assert main([command, str(tmp_path / "d.csv"), "y ~ t", "--save", saved]) == 0
    assert main(["predict", saved, "--at", "t=2024-06-01T03:00+09:00"]) == 0
    assert main(["predict", saved, "--at", "t=2024-06-01T03:00"]) == 2 and "time zone" in capsys.readouterr().err
    with pytest.raises(ValueError, match="time zone"):
        jb.load(saved).predict({"t": NAIVE})

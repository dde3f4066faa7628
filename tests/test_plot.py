"""What each picture holds, read back from its axes."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import jaxbasis as jb
from tests.oracles import close, curves, programs, quietly, slow

matplotlib.use("Agg")
DOCS = Path(__file__).parents[1] / "docs"
X, Y = curves(14)
SPLINE = jb.BSpline(knots=[3.0, 7.0])
HOSTILE = r"$\nonsense{$ 5"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_data()


def texts(figure):
    """What a reader sees. Drawing fails if HOSTILE is read as mathtext."""
    figure.canvas.draw()
    return {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}


def test_a_fit_shows_its_data_curve_band_and_knots():
    fit, given = jb.fit(SPLINE, X, Y[0]), plt.subplots()[1]
    ax = jb.plot.fit(fit, pd.Series(X, name="depth"), pd.Series(Y[0], name=HOSTILE), ax=given)
    grid, curve = line(ax, "fit")
    assert ax is given and {"depth", HOSTILE} <= texts(ax.figure)
    close(ax.lines[0].get_data(), [X, Y[0]])
    close(grid[[0, -1]], [X.min(), X.max()])
    close(curve, fit.predict(grid))
    close(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), np.unique(fit.interval(grid)))
    close(line(ax, "knots")[0], [3, 7])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_stay_dates(zone):
    days = pd.Series(pd.date_range("2020-01-01", periods=60, tz="UTC")).dt.tz_convert(zone)
    knots = np.array(["2020-01-20", "2020-02-10"], "datetime64[us]")
    ax = jb.plot.fit(jb.fit(jb.BSpline(knots=days[[19, 40]]), days, Y[0]), days, Y[0])
    assert (line(ax, "knots")[0] == knots).all() and line(ax, "fit")[0][0] == np.datetime64("2020-01-01")
    assert "Feb" in texts(ax.figure)


def test_a_batch_shows_its_first_datasets_and_their_trouble():
    y = Y.copy()
    y[1], y[2, X > 8] = np.nan, np.nan
    with quietly():
        fit = jb.fit(SPLINE, X, y)
    axes = jb.plot.batch(fit, X, y)
    assert [ax.get_title() for ax in axes] == [str(i) for i in range(12)] and len(axes[0].figure.axes) == 12
    assert [text.get_text() for text in axes[1].texts] == ["NO_DATA"] and line(axes[2], "fit")[0].max() <= 8
    grid, curve = line(axes[5], "fit")
    close(curve, fit[5].predict(grid))
    close(axes[5].lines[0].get_ydata(), y[5])
    axes = jb.plot.batch(fit, X, titles=[HOSTILE, *range(13)], axes=plt.subplots(1, 2)[1])
    assert len(axes) == 2 and HOSTILE in texts(axes[0].figure)
    with pytest.raises(ValueError, match=r"result\[0\], or use plot.batch"):
        jb.plot.fit(fit, X)
    with pytest.raises(ValueError, match=r"y has shape \(60, 14\)"):
        jb.plot.batch(fit, X, y.T)


def test_a_selection_shows_its_scores_and_its_winner():
    y = np.stack([Y[0], np.where(np.arange(60) < 6, Y[1], np.nan), np.where(np.arange(60) < 2, Y[2], np.nan)])
    with quietly():
        chosen = jb.select([jb.Polynomial(degree=d) for d in (1, 2, 5)], X, y)
    ax = jb.plot.criterion(chosen[0], labels=["a", HOSTILE, "c"])
    close(ax.lines[0].get_ydata(), chosen.scores[0])
    assert list(line(ax, "best")[0]) == [chosen.best[0]] and {HOSTILE, "AICc"} <= texts(ax.figure)
    assert [list(each.get_xdata()) for each in jb.plot.criterion(chosen[1]).lines if each.get_marker() == "x"] == [[2]]
    grid, curve = line(jb.plot.fit(chosen[0], X), "fit")
    close(curve, chosen[0].predict(grid))
    assert "SATURATED" in texts(jb.plot.fit(chosen[2], X, y[2]).figure)
    with pytest.raises(ValueError, match="labels holds 1, but there are 3"):
        jb.plot.criterion(chosen[0], labels=["a"])
    with pytest.raises(TypeError, match=r"selection\.fit"):
        jb.plot.terms(chosen[0], X)


def test_a_basis_shows_each_column():
    ax = jb.plot.basis(SPLINE, X)
    close(np.transpose([each.get_ydata() for each in ax.lines[:-1]]), SPLINE.bind(X)(ax.lines[0].get_xdata()))
    close(line(ax, "knots")[0], [3, 7])


def test_each_kind_of_term_shows_its_effect():
    rng = np.random.default_rng(0)
    table = {name: rng.random(120) for name in "uvwx"} | {"g": rng.choice(["_a", HOSTILE], 120)}
    table["h"] = rng.choice(["p", "q", "r"], 120)
    model = jb.Factor("h") + jb.PSpline("x", n_basis=5) * jb.Factor("g") + jb.Linear(["u", "v", "w"])
    fit = jb.fit(model, table, rng.normal(size=120) + table["u"] - table["v"], smoothing=1.0)
    levels, smooths, surface = jb.plot.terms(fit, table)
    close(levels.lines[0].get_ydata(), fit.predict({"h": ["p", "q", "r"]}, term="h"))
    grid, curve = line(smooths, "_a")
    close(curve, fit.predict({"x": grid, "g": "_a"}, term="x"))
    assert grid[0] == table["x"][table["g"] == "_a"].min() and len(smooths.collections) == 2
    corners = {"u": [table["u"].max(), table["u"].min()], "v": [table["v"].min(), table["v"].max()]}
    filled = surface.collections[0]
    close([filled.zmax, filled.zmin], fit.predict(corners | {"w": np.median(table["w"])}, term=2))
    assert {"_a", HOSTILE, "q", f"at w = {np.median(table['w']):.4g}"} <= texts(levels.figure)
    with pytest.raises(ValueError, match=r"Use plot\.terms"):
        jb.plot.fit(fit, table)
    with pytest.raises(ValueError, match="axes holds 2, but the fit has 3 terms"):
        jb.plot.terms(fit, table, axes=plt.subplots(2)[1])


def test_a_factor_alone_shows_its_means():
    groups = np.repeat(["a", "b", "c"], 20)
    ax = jb.plot.fit(jb.fit(jb.Factor(), groups, Y[0]), groups, Y[0])
    close(line(ax, "fit")[1], Y[0].reshape(3, 20).mean(1))


def test_mistakes_are_named_and_leave_no_figure():
    fit = jb.fit(SPLINE, X, Y[0])
    for error, message, call in [
        (TypeError, "must be a Fit or a Selection, not a BSpline", lambda: jb.plot.fit(SPLINE, X)),
        (TypeError, "must be a Selection, not a Fit", lambda: jb.plot.criterion(fit)),
        (TypeError, "must be a basis", lambda: jb.plot.basis(fit, X)),
        (TypeError, "not be the one string", lambda: jb.plot.batch(fit, X, titles="abc")),
        (ValueError, r"y has shape \(14, 60\)", lambda: jb.plot.fit(fit, X, Y)),
        (ValueError, "must be one dataset's", lambda: jb.plot.fit(fit, Y)),
        (ValueError, "term is 3", lambda: jb.plot.term(fit, X, 3)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()


@slow
def test_the_manual_draws_its_pictures(tmp_path):
    """To renew them, copy them from this test's folder."""
    page, made = (DOCS / "plots.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), made)
    for name in ("curves", "effects"):
        made[name].savefig(tmp_path / f"{name}.png", dpi=90)
        assert plt.imread(tmp_path / f"{name}.png").shape[:2] == plt.imread(DOCS / f"{name}.png").shape[:2]


def test_a_picture_of_winners_of_different_sizes_runs_two_kernels():
    chosen = jb.select([jb.NaturalSpline(df=df) for df in range(1, 9)], X, Y)
    with programs() as ran:
        jb.plot.batch(chosen, X, Y)
    assert len(set(chosen.best[:12])) > 2 and len(set(ran)) == 2

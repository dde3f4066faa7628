import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.cli import main
from jaxbasis.designs.knot_table import table_of, tabled_equations
from jaxbasis.shortcuts import knot_sets
from tests.evaluating import jit
from tests.oracles import as_users, bsplines, central_difference, close, curves, quietly, slow

RNG = np.random.default_rng(0)
CLUSTERED = RNG.permutation(
    np.r_[RNG.random(400) / 3, 0.5 + 1e-4 * RNG.random(400), 1 - RNG.integers(0, 30, 300) / 100]
)
SETS = RNG.random((70, 5))
SETS[:8, 1] = SETS[:8, 0] + np.r_[0, 10.0 ** -np.arange(3, 17, 2)]
SETS[8:12] = [[0.35, 0.38, 0.41, 0.44, 0.47], [np.nan, 0.2, 2, -1, 0.8], [np.nan] * 5, 0.5 + 2e-5 * np.arange(5)]
X = np.linspace(0, 1, 200)
BENT = abs(X - 0.313) - 2 * abs(X - 0.5) + abs(X - 0.77)


@pytest.mark.parametrize(("n", "degree"), [(1100, 3), (7, 1), (49, 2)])
def test_the_table_keeps_every_entry_of_the_gram_matrix(x64, n, degree):
    x, weights = CLUSTERED[:n], RNG.choice([0, 1, 3.5], n)
    splines = jb.BSpline(knots=SETS, degree=degree, boundary=(np.zeros(70), np.ones(70)))
    gram, right = jit(lambda: tabled_equations(table_of(*map(jnp.asarray, (x, weights, 1 + x)), degree), splines))()
    for i in (*range(9), *range(11, 70)):
        columns = bsplines(x, SETS[i], (0, 1), degree)
        expected = columns.T @ (weights[:, None] * columns)
        for k in range(degree + 1):
            np.testing.assert_allclose(gram[: len(gram) - k, k, i], np.diag(expected, k), rtol=1e-7, atol=1e-28)
        np.testing.assert_allclose(right[:, i], columns.T @ (weights * (1 + x)), rtol=1e-7, atol=1e-15)


@slow
@pytest.mark.parametrize(
    "basis",
    [jb.BSpline(knots=SETS), jb.BSpline(knots=SETS[12:].repeat(2, 0) / 3, degree=1), jb.NaturalSpline(knots=SETS)],
)
def test_select_by_the_table_equals_select_by_the_points(basis, monkeypatch):
    y = np.sin(9 * CLUSTERED) + np.array([[0.2], [1e-7], [0.2]]) * RNG.normal(size=(3, 1100)) + 100
    y[0, ::9], y[2], weights = np.nan, np.nan, RNG.uniform(0.5, 2, 1100)
    with quietly():
        tabled = jb.select(basis, CLUSTERED, y, weights=weights)
        alone = jb.select(basis, CLUSTERED, y[0], weights=weights)
        monkeypatch.setattr(knot_sets, "_MANY_SETS", np.inf)
        plain = jb.select(basis, CLUSTERED, y, weights=weights)
    close(tabled.scores, plain.scores)
    assert (tabled.status == plain.status).all()
    close(tabled.predict(X), plain.predict(X), 1e-7)
    close(alone.fit.interval(X), plain[0].fit.interval(X), 1e-7)


@slow
def test_a_traced_table_has_the_general_routes_gradient(x64):
    x, y = RNG.random(1100), RNG.normal(size=1100)
    total = jit(lambda knots: jb.select(jb.BSpline(knots=knots), x, y).scores.sum())
    knots, direction = RNG.uniform(0.1, 0.9, (64, 2)), RNG.normal(size=(64, 2))
    close(total(knots), jb.select(jb.BSpline(knots=knots), x, y).scores.sum())
    close((jit(jax.grad(total))(knots) * direction).sum(), central_difference(total, knots, direction, 1e-6), 1e-4)


@slow
def test_a_batch_finds_its_breaks_and_none_in_a_line():
    y = X + np.random.default_rng(1).normal(0, 0.03, (104, 200))
    y[0], y[1], y[2], y[3, 5:] = BENT, y[1] + BENT, np.nan, np.nan
    with quietly():
        fit = jb.search_knots(X, y, degree=1)
    counts = np.isfinite(fit.basis.knots).sum(1)
    assert np.mean(counts[4:] == 0) >= 0.9 and list(counts[:4]) == [3, 3, 0, 0]
    close(fit.basis.knots[0, :3], [0.313, 0.5, 0.77], 1e-8)
    close(fit.basis.knots[1, :3], [0.313, 0.5, 0.77], 0.03)
    assert list(fit.status[:4]) == [0, 0, jb.Status.NO_DATA, 0] and (fit.edf[3:] == 2 + 2 * counts[3:]).all()


@slow
@as_users
def test_a_fixed_number_of_breaks_is_as_good_as_any_on_a_grid():
    y = np.sin(7 * X) + np.random.default_rng(2).normal(0, 0.3, 200)
    fit = jb.search_knots(1.8e12 + 1e6 * X, 1e-9 * y, degree=1, min_knots=2, max_knots=2)
    grid = np.stack(np.meshgrid(X[5:-5], X[5:-5]), -1).reshape(-1, 2)
    assert len(fit.basis.knots) == 2 and 1e18 * fit.rss <= jb.select(jb.BSpline(knots=grid, degree=1), X, y).rss


@slow
def test_trends_heavy_weights_and_scarce_points_hide_no_knots():
    y, weights = np.tile(BENT + np.random.default_rng(1).normal(0, 0.02, 200), (4, 1)), np.ones((4, 200))
    y[1], weights[2, 100], weights[3, 100] = y[1] + 1e9 * X, 1e10, 1e30
    with quietly():
        fit = jb.search_knots(X, y, degree=1, weights=weights)
    close(fit.basis.knots[:3, :3], [[0.313, 0.5, 0.77]] * 3, 0.03)
    assert fit.status[3] != jb.Status.OK
    assert len(jb.search_knots(X[:24], y[0, :24], degree=1, min_knots=5, max_knots=5).basis.knots) == 5


@slow
def test_every_piece_keeps_its_points_and_many_knots_are_found():
    rng = np.random.default_rng(3)
    x = rng.integers(0, 150, 600) / 150
    y = np.sin(40 * x) + 5 * (x > 0.5) + rng.normal(0, 0.1, 600)
    knots = jb.search_knots(x, y, degree=1, min_points=3).basis.knots
    assert len(knots) > 12 and np.bincount(np.searchsorted(knots, np.unique(x), "right")).min() == 3


@slow
def test_a_traced_search_moves_its_knots_with_y(x64):
    y, direction = BENT + np.random.default_rng(4).normal(0, 0.03, 200), RNG.normal(size=200)
    knots = jit(lambda y: jb.search_knots(X, y, degree=1, max_knots=4).basis.knots[:3])
    close(knots(y), jb.search_knots(X, y, degree=1).basis.knots, 1e-4)
    slopes = jit(lambda y: jax.jvp(knots, (y,), (direction,))[1])(y)
    close(slopes, central_difference(knots, y, direction, 1e-4), 0.05)


@slow
def test_tables_and_the_command_line_search_too(tmp_path, capsys):
    table = pd.DataFrame({"g": np.repeat(["bent", "flat"], 200), "t": np.tile(X, 2), "y": np.r_[BENT, X]})
    summary = jb.tables.search_knots("y ~ t", table, by="g", degree=1).summary()
    assert list(summary["knots"]) == ["t: 0 0.313 0.5 0.77 1", "t: 0 1"]
    table.to_csv(tmp_path / "in.csv", index=False)
    assert main(["knots", str(tmp_path / "in.csv"), "y ~ t", "--by", "g", "--degree", "1"]) == 0
    assert "0.313 0.5 0.77" in capsys.readouterr().out
    with pytest.raises(ValueError, match="one numeric variable"):
        jb.tables.search_knots("y ~ t + g", table)


@slow
def test_free_knots_beat_even_ones(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["", "--output", str(tmp_path / "out.png")])
    errors = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "free_knots.py"))["errors"]
    assert errors["free"] < errors["even"] / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "loocv"}, "one of"),
        ({"min_knots": 3, "max_knots": 2}, "at least 3"),
        ({"min_knots": 50}, "cannot"),
    ],
)
def test_wrong_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        jb.search_knots(X, BENT, **options)


@slow
def test_an_invalid_dataset_gets_no_knots():
    x, y = curves(3)
    y[1, 4] = np.inf
    with pytest.warns(jb.FitWarning, match="1 INVALID"):
        fit = jb.search_knots(x, y)
    assert np.isfinite(fit.basis.knots).any(1).tolist() == [True, False, True]

"""Small inputs of kinds that often go wrong in fitting libraries."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import as_users, close, curves, least_squares, like_bs, quietly, slow

X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 7])
RNG = np.random.default_rng(0)
U, V = RNG.normal(size=(2, 100))


def test_aic_counts_the_variance_as_r_does():
    assert jb.fit(jb.Linear(), X, Y).aic == pytest.approx(21.712163, abs=1e-6)


@pytest.mark.parametrize("scale", [1, 100])
def test_weights_are_precisions(scale):
    fit = jb.fit(jb.Linear(), X, Y, weights=scale * np.array([1, 4, 1, 9, 1, 4]))
    assert (fit.loglik, fit.aic) == pytest.approx((-6.750112, 19.500223), abs=1e-6)


def test_missing_y():
    y = np.where(X == 2, np.nan, Y)
    fit = jb.fit(jb.Linear(), X, y)
    assert (fit.n, fit.aic) == (5, pytest.approx(17.954315, abs=1e-6))
    gradient = jit(jax.grad(lambda y: jb.fit(jb.Linear(), X, y).aic))(jnp.asarray(y))
    assert gradient[2] == 0
    close(gradient, np.nan_to_num(2 * 5 * fit.residuals(X, y) / fit.rss), 1e-4)


def test_missing_x():
    fit = jb.fit(jb.BSpline(df=4), np.r_[np.arange(10.0), np.nan], U[:11])
    assert (list(fit.basis.knots), fit.n) == ([4.5], 10)


def test_one_empty_dataset():
    x, y = curves()
    y[3] = np.nan
    with pytest.warns(jb.FitWarning, match="1 of 12 fits are not OK: 1 NO_DATA") as caught:
        fit = jb.fit(jb.BSpline(knots=[3, 5, 7]), x, y)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert (fit.status[3], fit.aic[3]) == (jb.Status.NO_DATA, np.inf)
    assert np.isnan(fit.predict(x)[3]).all() and np.isnan(fit.coef[3]).all()
    for i in (2, 4):
        close(fit.predict(x)[i], like_bs(x, [3, 5, 7]) @ least_squares(like_bs(x, [3, 5, 7]), y[i])[0])


def test_unsorted_tied_x():
    x = np.array([4.0, 1, 3, 1, 5, 2, 4, 0, 2, 5])
    for order in (x, np.sort(x), x[::-1]):
        close(jb.fit(jb.BSpline(knots=[2], degree=1), order, abs(order - 2)).predict(x), abs(x - 2), 1e-14)


def test_empty_knot_intervals():
    x = np.r_[np.linspace(0, 2, 15), np.linspace(8, 10, 15)]
    with quietly():
        fit = jb.fit(jb.BSpline(knots=[3, 4, 5, 6, 7]), x, x**2)
    assert (fit.rank, len(fit.coef)) == (8, 9)
    close(fit.predict(x), x**2, 1e-13)
    assert np.isnan(fit.predict(5.0))


def test_parallel_variables():
    with pytest.warns(jb.FitWarning, match="RANK_DEFICIENT"):
        fit = jb.fit(jb.Linear([0, 1]), np.c_[U, 2 * U + 3], V)
    assert list(fit.dropped) == [False, False, True] and fit.status == jb.Status.RANK_DEFICIENT
    close(fit.coef, [*np.polyfit(U, V, 1)[::-1], 0])
    close(fit.predict(np.array([[1.0, 5], [1, 6]])), [fit.coef.sum(), np.nan])


def test_nearly_parallel_variables():
    x = np.c_[U, U + 1e-6 * V]
    assert jb.fit(jb.Linear([0, 1]), x, x @ [2, -1]).coef[1:] == pytest.approx([2, -1], abs=1e-8)


def test_a_variable_beside_its_own_spline():
    with quietly():
        both = jb.fit(jb.Linear("x") + jb.BSpline("x", df=5), {"x": U}, V)
    assert both.rank == 6 and list(np.flatnonzero(both.dropped)) == [6]
    close(both.aic, least_squares(like_bs(U, np.quantile(U, [1 / 3, 2 / 3])), V)[2])


@slow(after=10)
@pytest.mark.parametrize(
    "basis",
    [
        jb.Linear(),
        jb.BSpline(df=4),
        jb.Polynomial(degree=9),
        jb.TruncatedPower(df=5),
        jb.NaturalSpline(df=3),
        jb.BSpline(knots=[1, 3], boundary=(0, 4)),
        jb.RBF(centers=3),
        jb.RBF(centers=[0.0, 1.0], width=0.1),
        jb.Fourier(harmonics=2, period=7),
        jb.Custom(fn=lambda x, _: jnp.array([x, jnp.exp(x)])),
    ],
    ids=repr,
)
@pytest.mark.parametrize("x", [np.full(10, 2.0), np.tile([0.3, 0.1 + 0.2], 5), np.zeros(10)], ids=["2", "0.3", "0"])
def test_constant_x(basis, x):
    with quietly():
        fit = jb.fit(basis, x, np.arange(10) + 0.5)
    assert (fit.status, fit.rank) == (jb.Status.RANK_DEFICIENT, 1)
    close(fit.predict(x), np.full(10, 5.0))
    close(fit.coef, np.r_[5, np.zeros(len(fit.coef) - 1)])


def test_too_few_points():
    candidates = [jb.Polynomial(degree=degree) for degree in range(1, 6)]
    by_aic = jb.select(candidates, X[:4], Y[:4], criterion="aic")
    assert np.isfinite(by_aic.scores).tolist() == [True, True, False, False, False] and by_aic.best < 2
    with pytest.warns(jb.FitWarning, match="SATURATED"):
        jb.fit(candidates[2], X[:4], Y[:4])
    with pytest.warns(jb.FitWarning, match="SATURATED"):
        by_aicc = jb.select(candidates, X[:4], Y[:4])
    assert by_aicc.best == -1 and np.isnan(by_aicc.predict(1.0)) and not by_aicc.akaike_weights.any()
    with pytest.raises(ValueError, match="No candidate is usable"):
        _ = by_aicc.fit


@slow(after=1)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("batch", [(), (9,)], ids=str)
def test_no_noise(dtype, batch):
    x = np.linspace(-1, 2, 50).astype(dtype)
    chosen = jb.select([jb.Polynomial(degree=degree) for degree in range(1, 9)], x, np.tile(1 + x - x**2, (*batch, 1)))
    assert np.all(chosen.best == 1) and chosen.scores.dtype == dtype


@pytest.mark.parametrize("layout", [{}, {"gaps": 0.1}, {"own_x": True}], ids=str)
def test_large_mean(layout):
    x, y = curves(noise=1, **layout)
    candidates = [jb.BSpline(df=df) for df in range(3, 9)]
    plain, lifted = jb.select(candidates, x, y), jb.select(candidates, x, y + 1e8)
    assert list(plain.best) == list(lifted.best)
    np.testing.assert_allclose(lifted.rss, plain.rss, rtol=1e-6)
    basis = jb.BSpline(knots=[3, 5, 7])
    np.testing.assert_allclose(jb.fit(basis, x, y + 1e8).rss, jb.fit(basis, x, y).rss, rtol=1e-6)


def test_timestamps():
    i = np.arange(100)
    x, y = 1.8e12 + 60000 * i, 7 + 0.25 * i
    exact, rounded = jb.fit(jb.Linear(), x, y), jb.fit(jb.Linear(), x, jnp.asarray(y))
    for fit, tolerance in ((exact, 1e-14), (rounded, 1e-6)):
        close(fit.coef[1], 0.25 / 60000, tolerance)
        close(fit.predict(x), y, tolerance)
    close(jit(lambda fit: fit.predict(x))(rounded), y, 1e-6)
    in_ms = x.astype("int64").astype("datetime64[ms]")
    for dates in (in_ms, in_ms.astype("datetime64[ns]")):
        fit = jb.fit(jb.Linear(), dates, y)
        close(fit.coef[1], 360, 1e-9)
        close(fit.predict(in_ms), y, 1e-9)


def test_unequal_scales_in_float32():
    u = np.linspace(0, 1, 100)
    fit = jb.fit(jb.Linear([0, 1]), np.c_[1e5 * u, np.cos(9 * u)].astype("f4"), (u + 2 * np.cos(9 * u)).astype("f4"))
    assert fit.coef.dtype == np.float32 and fit.coef[1:] == pytest.approx([1e-5, 2], rel=1e-3)


@pytest.mark.parametrize("kind", [jb.BSpline, jb.NaturalSpline])
def test_extrapolation(kind):
    x = np.linspace(0, 10, 30)
    close(jb.fit(kind(df=4), x, 3 * x + 1).predict([-2, 13]), [-5, 40])


def test_powers_at_zero():
    x = np.linspace(-2, 3, 20)
    fit = jb.fit(jb.Polynomial(degree=3), x, 5 - 2 * x + x**3)
    close(fit.coef, [5, -2, 0, 1])
    close(fit.predict(0.0, derivative=1), -2)
    close(jit(jax.grad(fit.predict))(0.0), -2, 1e-5)


@pytest.mark.parametrize(("x_shape", "y_shape"), [((6,), (6, 1)), ((6,), (6, 3)), ((6, 1), (6, 1)), ((6, 1), (6,))])
def test_transposed_data(x_shape, y_shape):
    with pytest.raises(ValueError, match="Observations go on the last axis"):
        jb.fit(jb.Linear(), np.ones(x_shape), np.ones(y_shape))


@slow
def test_very_large_batch():
    x, y = curves(300_000, 12, own_x=True)
    fit = jb.fit(jb.BSpline(knots=[5.0]), x, y)
    for i in (0, 150_000, -1):
        close(fit.coef[i], jb.fit(jb.BSpline(knots=[5.0]), x[i], y[i]).coef)


@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_the_choice_of_lambda_does_not_depend_on_units(criterion):
    x, y = curves(count=1)
    plain, scaled = (jb.fit(jb.PSpline(), x * unit, y[0] / unit, smoothing=criterion) for unit in (1, 1e6))
    assert 3 < plain.edf < 19
    close(scaled.edf, plain.edf, 1e-8)


@pytest.mark.parametrize("lam", [1e16, np.inf])
def test_a_huge_lambda_gives_the_line(lam):
    x = np.linspace(0, 1, 40)
    fit = jb.fit(jb.PSpline(), x, np.exp(x), smoothing=lam)
    close(fit.predict(x), 0.87568 + 1.69242 * x, 1e-5)
    close(fit.edf, 2)


def test_nanoseconds_as_integers_keep_their_resolution():
    x, y = 1_800_000_000_000_000_000 + 1000 * np.arange(100), np.arange(100.0)
    fit = jb.fit(jb.Linear(), x, y)
    assert fit.coef[1] == pytest.approx(1e-3, 1e-12)
    close(fit.predict(x), y)


def test_a_break_near_few_doses():
    x = np.repeat([0, 25, 50, 100, 150, 200], 4)
    fit = jb.search_knots(x, 2 + 0.04 * np.minimum(x, 80) + 0.08 * np.sin(np.arange(24) ** 2), degree=1)
    assert fit.basis.knots == pytest.approx([79.0436], abs=1e-4) and fit.rss == pytest.approx(0.072, abs=5e-4)


@slow
@as_users
def test_few_doses_on_a_line_have_no_break():
    x = np.repeat([0, 25, 50, 100, 150, 200], 4)
    fit = jb.search_knots(x, 0.04 * x + np.random.default_rng(0).normal(size=(2000, 24)), degree=1)
    assert np.mean(fit.edf == 2) > 0.9


@slow(after=1)
@pytest.mark.parametrize("size", [1e-20, 1e-30, 0])
def test_a_tiny_column_under_a_ridge(size):
    t = np.arange(6, dtype="f4")
    fit = jb.fit(jb.Ridge(jb.Linear([0, 1])), np.c_[t, size * np.cos(t)].astype("f4"), t**2, smoothing=1)
    assert fit.predict(np.array([[2, 1]], "f4")) == pytest.approx([6.8018], abs=1e-4)
    assert fit.edf == pytest.approx(1 + 17.5 / 18.5, abs=1e-5)


@slow
@pytest.mark.parametrize("size", [1e-24, 1e-21, 1e-15, 1e10, 1e18])
def test_a_ridge_in_extreme_units_is_right_or_says_that_it_is_not(size):
    t = np.arange(12, dtype="f4")
    with quietly():
        plain, fit = (
            jb.fit(jb.Ridge(jb.Linear()), np.float32(unit) * t, t / 2 + 3 * np.sin(t**2)) for unit in (1, size)
        )
    assert (fit.status == jb.Status.OK) == (1e-16 < size < 1e11)
    assert fit.status or fit.edf == pytest.approx(plain.edf, abs=1e-3)


@slow
@pytest.mark.parametrize("level", [0, 7])
def test_a_constant_column_under_a_ridge_has_a_gradient(level):
    t = np.arange(6.0)

    def prediction(z):
        fit = jb.fit(jb.Ridge(jb.Linear([0, 1])), jnp.c_[t, z], t**2, smoothing=1)
        return fit.predict(np.array([[2, level + 1]]))[0]

    slope = jit(jax.grad(prediction))(jnp.full(6, float(level)))
    assert slope == pytest.approx([2.658, -1.072, -2.802, -2.532, -0.261, 4.009], abs=1e-3)


@slow
@pytest.mark.parametrize("gaps", [0, 0.05])
def test_float32_chooses_well_among_nearly_collinear_candidates(gaps):
    x, y = curves(100, 64, gaps=gaps)
    x, y = (x / 10).astype("f4"), y.astype("f4")
    candidates = [jb.RBF(centers=np.linspace(0, 1, 12), width=width) for width in np.geomspace(0.03, 0.6, 16)]
    with quietly():
        narrow, wide = jb.select(candidates, x, y), jb.select(candidates, x.astype(float), y.astype(float))
    assert (wide.scores[np.arange(100), narrow.best] < wide.scores.min(1) + 1).all()
    close(narrow.predict(x), wide.predict(x), 1e-4)


def test_no_datasets_give_empty_results():
    x, y = curves()
    fit, chosen = jb.fit(jb.PSpline(), x, y), jb.select([jb.Linear(), jb.BSpline(df=4)], x, y)
    none = fit[fit.status == 5]
    curves_of_none = (
        none.predict(x),
        none.predict_se(x),
        *none.interval(x),
        none.residuals(x, y[:0]),
        chosen[:0].predict(x),
    )
    assert {each.shape for each in curves_of_none} == {(0, 60)}
    assert none.coef_se.shape == (0, 20) and none.cov.shape == (0, 20, 20) and "0 fits" in none.summary()
    assert jb.compare(none, none).p_value.shape == (0,)


@slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@as_users
def test_a_fit_in_a_forked_process_works_or_names_spawn():
    script = """
import multiprocessing, jax, numpy as np, jaxbasis as jb
def slope(put):
    try:
        return round(float(jb.fit(jb.Linear(), np.arange(9), held if put else 2.0 * np.arange(9)).coef[1]), 6)
    except RuntimeError as error:
        return "spawn" in str(error)
jax.config.update("jax_platforms", "cpu")
held = jax.numpy.arange(9.0)
assert slope(True) == 1
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(slope, [False, True]))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert run.stdout.strip() == "[2.0, True]", run.stderr

"""float32, which an accelerator runs: the same rank, fitted values within 1e-3 SD, a winner within 1 of the best."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests import reference
from tests.oracles import as_users, curves, quietly, slow


def check(basis, x, y, narrow_x=None, narrow=jnp.asarray, **options):
    with quietly():
        exact, rounded = (
            jb.fit(basis, x, y, **options),
            jb.fit(basis, x if narrow_x is None else narrow_x, narrow(y), **options),
        )
    assert rounded.coef.dtype == np.float32
    assert np.array_equal(rounded.rank, exact.rank) and np.array_equal(rounded.status, exact.status)
    apart = np.where(np.isnan(y + exact.predict(x)), 0, rounded.predict(x) - exact.predict(x))
    assert (abs(apart).max(-1) <= 1e-3 * np.nanstd(y, -1)).all()


@slow(after=2)
@reference.needed
@pytest.mark.parametrize("case", reference.named(c for c in reference.CASES if c["mode"] != "sweep"))
def test_reference_fits(case):
    x, y, weights = reference.problem(case)
    options = {"weights": weights, "family": case["family"], "smoothing": case["select"] or "reml"}
    check(reference.basis(case["terms"]), x, np.asarray(y, float), **options)


@reference.needed
@pytest.mark.parametrize("case", reference.named(c for c in reference.CASES if c["mode"] == "sweep"))
def test_reference_sweeps(case):
    x, y, _ = reference.problem(case)
    chosen = jb.select(map(reference.basis, case["candidates"]), x, jnp.asarray(np.asarray(y)), criterion="aic")
    assert case["expect"]["aic"][chosen.best] < min(case["expect"]["aic"]) + 1


@slow
@pytest.mark.parametrize("own_x", [False, True])
@pytest.mark.parametrize(("mean", "noise"), [(1000, 0.01), (100, 1e-3)])
def test_clean_curves_with_a_large_mean(own_x, mean, noise):
    x, y = (each.astype("f4") for each in curves(64, 200, own_x=own_x, noise=noise))
    y, candidates = y + np.float32(mean), [jb.BSpline(df=k) for k in range(4, 34)]
    wide = x.astype(float), y.astype(float)
    check(candidates[12], *wide, x, lambda _: y)
    exact, best = jb.select(candidates, *wide).scores, jb.select(candidates, x, y).best
    assert (exact[np.arange(64), best] < exact.min(1) + 1).all()


@slow
@as_users
@pytest.mark.parametrize("put", [np.asarray, jnp.asarray])
def test_a_million_rows(put):
    rng = np.random.default_rng(0)
    x = rng.random(1_000_000, "f4")
    y = 100 + np.sin(9 * x) + rng.normal(0, 0.1, len(x)).astype("f4")
    wide, candidates = (x.astype(float), y.astype(float)), [jb.BSpline(df=k) for k in range(12, 26, 2)]
    check(candidates[0], *wide, x, lambda _: put(y))
    exact, best = jb.select(candidates, *wide).scores, jb.select(candidates, x, put(y)).best
    assert exact[best] < exact.min() + 1


@slow
def test_a_curve_of_a_few_dozen_steps_of_float32_is_still_seen():
    x = np.linspace(0, 1, 100, dtype="f4")
    y = (1e6 + 2 * np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.6, 100)).astype("f4")
    candidates = [jb.Polynomial(degree=d) for d in range(1, 7)]
    exact = jb.select(candidates, x.astype(float), y.astype(float)).scores
    assert exact[jb.select(candidates, x, y).best] < exact.min() + 1


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_errors_survive_where_their_squares_do_not(unit):
    x, y = curves(1)
    exact, narrow = jb.fit(jb.Linear(), x, y), jb.fit(jb.Linear(), x.astype("f4"), (y * unit).astype("f4"))
    np.testing.assert_allclose(np.array(narrow.interval(5.0), float) / unit, exact.interval(5.0), 1e-5)


@slow
@pytest.mark.parametrize("criterion", ["aicc", "loocv"])
@pytest.mark.parametrize("own_x", [False, True])
def test_noise_of_a_few_steps_of_float32_is_still_noise(own_x, criterion):
    x, y = curves(64, 200, own_x=own_x, noise=0.003)
    x, y, candidates = x.astype("f4"), (y + 1e4).astype("f4"), [jb.BSpline(df=k) for k in range(4, 34)]
    exact = jb.select(candidates, x.astype(float), y.astype(float), criterion=criterion).scores
    exact = 200 * np.log(exact) if criterion == "loocv" else exact
    assert (exact[np.arange(64), jb.select(candidates, x, y, criterion=criterion).best] < exact.min(1) + 1).all()

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import close, curves, least_squares, like_bs, quietly, slow

X, Y = curves(gaps=0.1)
SPLINE = jb.BSpline(knots=[3, 5, 7])


@slow(after=1)
@pytest.mark.parametrize(
    "optimizer",
    [None, optax.adam(0.02), optax.sgd(0.3), optax.lbfgs()],
    ids=["default", "adam", "sgd", "lbfgs"],
)
def test_it_reaches_the_least_squares_solution(optimizer):
    fit = jb.fit(SPLINE, X, 1e6 * Y, solver=jb.Descent(optimizer))
    close(fit.coef, [least_squares(like_bs(X, [3, 5, 7]), y)[0] for y in 1e6 * Y], 1e-6)
    assert fit.steps.min() > 0


def test_each_dataset_stops_by_its_own_test():
    y = np.stack([Y[0], np.full(60, 3.0), np.full(60, np.nan), Y[1]])
    with quietly():
        fit = jb.fit(SPLINE, X, y, solver=jb.Descent(history=True, max_steps=30))
    assert list(fit.status) == [0, 0, jb.Status.NO_DATA, 0] and list(fit.steps > 0) == [True, False, False, True]
    assert fit.loss_history.shape == (4, 31) and list(np.isfinite(fit.loss_history).sum(1)) == list(fit.steps + 1)
    losses = fit.loss_history[0, : fit.steps[0] + 1]
    close(losses[[0, -1]], [np.nansum((Y[0] - np.nanmean(Y[0])) ** 2), fit.rss[0]])
    assert np.all(np.diff(losses) < 1e-12)


@pytest.mark.parametrize("solver", [jb.Descent(max_steps=2), jb.Descent(optax.sgd(50.0))], ids=["starved", "diverging"])
def test_a_failing_optimiser_is_reported(solver):
    with pytest.warns(jb.FitWarning, match="12 NOT_CONVERGED"):
        both = jb.cross_check(SPLINE, X, Y, solver=solver)
    assert not both.agree.any() and np.isposinf(both.descent.aic).all() and not both.closed_form.status.any()
    apart = np.where(np.isnan(Y), np.nan, both.descent.predict(X) - both.closed_form.predict(X))
    close(both.gap, np.sqrt(np.nanmean(apart**2, 1)) / np.nanstd(Y, 1))


@slow(after=1)
@pytest.mark.parametrize(
    "basis",
    [
        jb.Linear() + jb.Polynomial(degree=6),
        jb.Linear(),
        jb.Polynomial(degree=14),
        jb.TruncatedPower(df=12),
        jb.BSpline(df=20),
        jb.NaturalSpline(df=9),
        jb.RBF(centers=10),
        jb.Fourier(harmonics=4, period=12),
        jb.Custom(fn=lambda x, rates: jnp.exp(-rates * x), params=[0.1, 0.5, 2]),
        jb.Linear() * jb.Fourier(harmonics=1, period=3),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-6), ("f4", 1e-3)])
def test_the_solvers_agree_on_every_basis(basis, dtype, tolerance):
    with quietly():
        both = jb.cross_check(basis, X.astype(dtype), Y[0].astype(dtype))
    assert both.agree and both.gap < tolerance and both.descent.status == both.closed_form.status
    assert list(both.descent.dropped) == list(both.closed_form.dropped)
    close(both.descent.predict(X), both.closed_form.predict(X), 10 * tolerance)


@slow
def test_cross_check_traces_on_own_x_with_weights_and_no_intercept():
    x, y = curves(own_x=True)
    both = jit(lambda y: jb.cross_check(SPLINE, x, y, weights=1 + x**2, intercept=False))(y)
    assert both.agree.all()


def test_mistakes_raise():
    with pytest.raises(TypeError, match="optax optimiser"):
        jb.Descent(optax.adam)
    with pytest.raises(ValueError, match="max_steps must be at least 1"):
        jb.Descent(max_steps=0)
    with pytest.raises(ValueError, match="tol must be a positive number"):
        jb.cross_check(SPLINE, X, Y, tol=-1)

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr

import jaxbasis as jb
import jaxbasis.tables
import jaxbasis.xarray
from tests.evaluating import jit
from tests.oracles import as_users, close, curves, least_squares, like_bs, programs, quietly, slow

X, Y = curves(gaps=0.1)
SPLINE = jb.BSpline(knots=[3, 5, 7])
LOG_COSH = jb.Loss(lambda y, eta: jnp.logaddexp(y - eta, eta - y))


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


@slow
@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (jb.Polynomial(degree=3) + jb.Linear(), {"intercept": False}),
        (jb.PSpline(n_basis=6), {"family": "gamma", "smoothing": 1.0}),
        (SPLINE, {"family": LOG_COSH}),
    ],
    ids=["collinear", "gamma", "loss"],
)
def test_a_start_at_the_optimum_takes_no_steps(basis, options):
    with quietly():
        exact = jb.fit(basis, X, Y[:2], **options)
        warm = jb.fit(basis, X, Y[:2], solver=jb.Descent(init=exact), **options)
    assert not warm.steps.any() and list(warm.status) == list(exact.status)
    close(warm.coef, exact.coef)


@slow
def test_starts_broadcast_and_need_no_new_trace():
    exact = jb.fit(SPLINE, X, y := 1e60 * Y[0])
    starts = exact.coef * np.array([[1], [1.5], [np.nan]])
    with programs() as seen:
        first, second = (jb.fit(SPLINE, X, y, solver=jb.Descent(init=each)) for each in (starts, starts[::-1]))
    assert seen[0][1] is seen[-1][1] and list(first.steps > 0) == list(second.steps > 0)[::-1] == [False, True, True]
    close(first.coef, np.tile(exact.coef, (3, 1)), 1e-6)
    coef = jb.fit(SPLINE, X, 100 + Y[0]).coef + np.array([[0], [1]])
    steps = jit(jax.vmap(lambda init: jb.fit(SPLINE, X, 100 + Y[0], solver=jb.Descent(init=init)).steps))(coef)
    assert list(steps > 0) == [False, True]


@slow
def test_starts_for_cubes_and_tables():
    cube = xr.DataArray(Y, {"time": X}, ("site", "time"))
    exact = jb.xarray.fit(SPLINE, cube)
    warm = jb.xarray.fit(SPLINE, cube.chunk(site=6), solver=jb.Descent(init=exact, max_steps=1)).compute()
    assert not warm.status.any()
    table, coef = pd.DataFrame({"x": X, "y": Y[0]}), jb.fit(jb.Polynomial(degree=1), X, Y).coef
    assert not jb.tables.fit("y ~ x", table, solver=jb.Descent(optax.sgd(1e-9), 1, init=coef[0])).status.any()
    with pytest.raises(ValueError, match="share one vector"):
        jb.tables.fit("y ~ x", table, solver=jb.Descent(init=coef))
    with pytest.raises(ValueError, match="must be a DataArray"):
        jb.xarray.fit(jb.Linear(), cube, solver=jb.Descent(init=coef))


@slow
@as_users
@pytest.mark.parametrize(
    ("optimizer", "family"),
    [(None, "poisson"), (None, LOG_COSH), (optax.adam(0.01), "gaussian")],
    ids=["poisson", "loss", "adam"],
)
def test_minibatches_converge(optimizer, family):
    x, y = curves(2, 4000, gaps=0.1)
    solver = jb.Descent(optimizer, batch_size=64)
    both = jb.cross_check(jb.BSpline(knots=[0.05, 5]), x, y, weights=0.01 + x**2, family=family, solver=solver)
    assert both.agree.all() and both.descent.steps.min() > 4000 / 64


@slow
def test_a_minibatch_step_touches_only_its_rows():
    x, y = curves(1, 1234)

    def sizes(jaxpr, depth):
        """Of the arrays that are made inside the loop of steps, which is inside that of epochs."""
        for equation in jaxpr.eqns:
            yield from (each.aval.size for each in equation.outvars if depth > 1)
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                draws = equation.primitive.name == "while" and "shift_right_logical" in str(inner)
                yield from sizes(inner, depth + draws)

    traced = jax.make_jaxpr(lambda y: jb.fit(SPLINE, x, y, solver=jb.Descent(batch_size=16)).coef)(y[0])
    assert max(sizes(traced.jaxpr, 0)) == 16 * 7


@slow
def test_minibatches_follow_their_seed_and_can_fail():
    with pytest.warns(jb.FitWarning, match="NOT_CONVERGED"):
        batch, alone, other = (
            jb.fit(SPLINE, X, y, solver=jb.Descent(max_steps=20, batch_size=8, seed=seed))
            for y, seed in ((Y, 0), (Y[1], 0), (Y[1], 1))
        )
    close(alone.coef, batch.coef[1])
    assert (batch.steps == 20).all() and abs(alone.coef - other.coef).max() > 1e-3


@slow
@pytest.mark.parametrize("family", ["gaussian", "poisson", "huber", LOG_COSH], ids=str)
def test_a_descent_that_did_not_converge_has_no_gradient(x64, family):
    start = jb.fit(SPLINE, X, Y[:2], family=family).coef * np.array([[1], [0.5]])

    def values(knots, y, solver):
        fit = jb.fit(jb.BSpline(knots=knots), X, y, family=family, solver=solver)
        return fit.predict(X[:3]).sum(1), fit.status

    def gradients(knots, y):
        starved = jb.Descent(max_steps=1, init=start)
        _, pull_back, status = jax.vjp(lambda *at: values(*at, starved), knots, y, has_aux=True)
        exact = jax.grad(lambda *at: values(*at, jb.Cholesky())[0][0], (0, 1))(knots, y)
        tangent = jax.jvp(lambda y: values(knots, y, starved)[0], (y,), (jnp.ones_like(y),))[1]
        return status, pull_back(jnp.where(status == jb.Status.OK, 1.0, 0)), pull_back(jnp.ones(2))[1], tangent, exact

    status, masked, whole, tangent, exact = jit(gradients)(np.array([3.0, 5, 7]), Y[:2])
    assert list(status) == [jb.Status.OK, jb.Status.NOT_CONVERGED] and list(np.isnan(tangent)) == [False, True]
    for found, expected in zip((*masked, whole[0]), (*exact, exact[1][0]), strict=True):
        close(found, expected, 1e-6)
    assert np.isnan(whole[1][~np.isnan(Y[1])]).all()


def test_mistakes_raise():
    with pytest.raises(ValueError, match="init has 3 coefficients, but the fit has 7"):
        jb.fit(SPLINE, X, Y, solver=jb.Descent(init=[1, 2, 3]))
    with pytest.raises(ValueError, match="init"):
        jb.fit(SPLINE, X, Y, solver=jb.Descent(init=np.zeros((5, 7))))
    with pytest.raises(ValueError, match="select takes no init"):
        jb.select([SPLINE], X, Y, solver=jb.Descent(init=np.zeros(7)))
    with pytest.raises(TypeError, match="init must be a Fit"):
        jb.Descent(init=SPLINE)
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        jb.Descent(batch_size=0)
    with pytest.raises(TypeError, match="optax optimiser"):
        jb.Descent(optax.adam)
    with pytest.raises(ValueError, match="max_steps must be at least 1"):
        jb.Descent(max_steps=0)
    with pytest.raises(ValueError, match="tol must be a positive number"):
        jb.cross_check(SPLINE, X, Y, tol=-1)

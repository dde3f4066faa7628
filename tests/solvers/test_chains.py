"""Optimisers that constrain, regularise or mask the coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import projections
from scipy import optimize

import jaxbasis as jb
from jaxbasis.solvers.chains import chain_of
from tests.evaluating import jit
from tests.oracles import as_users, central_difference, close, curves, like_bs, slow

X, Y = curves(2)
Y = Y - 1.7
KNOTS = np.array([4.0, 6])
SPLINE, B = jb.BSpline(knots=KNOTS), like_bs(X, KNOTS)
SLOPES = [False] + [True] * 5
NONNEGATIVE = optax.chain(optax.adam(0.05), optax.keep_params_nonnegative())
RIDGE = optax.chain(optax.add_decayed_weights(2.0, SLOPES), optax.sgd(0.1))
FROZEN = optax.chain(optax.adam(0.05), optax.freeze([not each for each in SLOPES]))


def projected(projection, optimizer):
    return optax.chain(optimizer, optax.stateless(lambda updates, coef: projection(coef + updates) - coef))


BALL = projected(projections.projection_l2_ball, optax.adam(0.05))


def ridge(y, strengths):
    return np.linalg.solve(B.T @ B + np.diag(strengths * np.ones(6)), B.T @ y)


def in_ball(y):
    return ridge(y, optimize.brentq(lambda lam: np.linalg.norm(ridge(y, lam)) - 1, 0, 1e3))


def in_box(y, low, high):
    return optimize.lsq_linear(B, y, (low, high), method="bvls").x


@slow
@as_users
@pytest.mark.parametrize(
    ("optimizer", "oracle"),
    [
        (
            projected(lambda coef: projections.projection_box(coef, -0.5, 1), optax.sgd(0.5)),
            lambda y: in_box(y, -0.5, 1),
        ),
        (BALL, in_ball),
        (RIDGE, lambda y: ridge(y, np.array(SLOPES))),
        (FROZEN, lambda y: np.r_[0, np.linalg.lstsq(B[:, 1:], y)[0]]),
    ],
    ids=["box", "ball", "ridge", "frozen"],
)
def test_it_reaches_the_chains_optimum(optimizer, oracle):
    fit = jb.fit(SPLINE, X, Y, solver=jb.Descent(optimizer))
    close(fit.coef, list(map(oracle, Y)), 1e-6)
    close(fit.predict(X), fit.coef @ B.T)
    assert np.isnan([fit.aic, fit.edf, fit.loocv(X, Y), jb.compare(jb.fit(jb.Linear(), X, Y), fit).p_value]).all()
    assert np.isnan(fit.coef_se).all() and np.isnan(fit.term_edf).all()


@slow
@as_users
def test_adamw_tends_to_the_plain_fit_while_that_is_within_its_bound():
    fit, exact = (jb.fit(SPLINE, X, Y, solver=each) for each in (jb.Descent(optax.adamw(0.05)), jb.Cholesky()))
    close(fit.coef, exact.coef, 1e-6)
    close(fit.aic, exact.aic)


@slow
@as_users
def test_nonnegative_in_any_units():
    x, y = (
        1e3 * np.c_[X, X**2, np.sin(X)],
        np.array([1e-6, 1e6, 1])[:, None] * [*Y, 2 + X + X**2 + np.sin(X) + Y[0] / 9],
    )
    fit = jb.fit(basis := jb.Linear([0, 1, 2]), x, y, solver=jb.Descent(NONNEGATIVE))
    for coef, each in zip(fit.coef, y, strict=True):
        close(coef, optimize.nnls(np.c_[np.ones(60), x], each)[0], 1e-6)
    assert fit.coef.min() == 0 and np.isnan(fit.aic[:2]).all()
    # The last is free of the constraint, and keeps its criteria.
    close(fit.aic[2], jb.fit(basis, x, y[2]).aic)
    assert not jb.fit(basis, x, y, solver=jb.Descent(NONNEGATIVE, init=fit)).steps.any()


@slow
@as_users
def test_a_deviance_under_a_constraint():
    y = np.random.default_rng(0).poisson(np.exp(1 + Y[0]))
    fit = jb.fit(SPLINE, X, y, family="poisson", solver=jb.Descent(NONNEGATIVE))
    gradient = B.T @ (np.exp(B @ fit.coef) - y)
    assert fit.coef.min() == 0 and gradient.min() > -1e-5 and abs(gradient[fit.coef > 0]).max() < 1e-5


@slow
@pytest.mark.parametrize("optimizer", [BALL, RIDGE, FROZEN], ids=["ball", "ridge", "frozen"])
def test_gradients_are_those_of_what_was_found(x64, optimizer):
    def total(at):
        solver = jb.Descent(optimizer, tol=1e-11, init=at["init"])
        fit = jb.fit(jb.BSpline(knots=at["knots"]), X, at["y"], solver=solver)
        return jnp.where(fit.status == jb.Status.OK, (fit.coef**3).sum() + fit.rss, jnp.nan)

    at = {"knots": KNOTS, "y": Y[0], "init": np.full(6, 0.1)}
    direction = jax.tree.map(lambda each: np.random.default_rng(2).normal(size=each.shape), at)
    expected, gradient = central_difference(jit(total), at, direction, 1e-4), jit(jax.grad(total))(at)
    assert np.isfinite(expected)
    close(sum(np.vdot(gradient[name], direction[name]) for name in at), expected, 1e-5)


@slow
def test_a_gradient_that_is_not_known_is_nan(x64):
    def shrunk(updates, coef):
        return jnp.sign(coef + updates) * jnp.maximum(abs(coef + updates) - 0.005, 0) - coef

    lasso = jb.Descent(optax.chain(optax.sgd(0.005), optax.stateless(shrunk)))

    def total(y):
        fit = jb.fit(SPLINE, X, y, solver=lasso)
        return fit.coef.sum(), fit

    gradient, fit = jit(jax.grad(total, has_aux=True))(Y[0])
    pull = 2 * B.T @ (Y[0] - B @ np.asarray(fit.coef))
    close(pull[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), 1e-5)
    assert fit.status == jb.Status.OK and np.isnan(gradient).all()


@slow
def test_which_optimisers_act_on_the_coefficients():
    names, warm_up = ("a", "b", "c"), optax.linear_schedule(0, 0.1, 10)
    for plain in (optax.adam(warm_up), optax.lbfgs(), optax.apply_if_finite(optax.sgd(0.1, 0.9), 3)):
        assert chain_of(plain, names) is None
    assert not chain_of(optax.adamw(warm_up), names).projects
    assert chain_of(optax.chain(optax.lbfgs(), optax.keep_params_nonnegative()), names).cone
    by_name = optax.selective_transform(optax.sgd(0.1), freeze_mask={"c": True, "a": False, "b": False})
    assert list(chain_of(by_name, names[::-1]).frozen) == [True, False, False]
    assert list(chain_of(optax.scale(np.array([-1.0, 0, -1])), names).frozen) == [False, True, False]


@slow
def test_mistakes_raise():
    solver = jb.Descent(NONNEGATIVE)
    with pytest.raises(ValueError, match="nothing to compare"):
        jb.cross_check(SPLINE, X, Y, solver=solver)
    with pytest.raises(ValueError, match="select has no criterion"):
        jb.select([SPLINE], X, Y, solver=solver)
    with pytest.raises(ValueError, match="Use a Loss"):
        jb.fit(SPLINE, X, Y, family="huber", solver=solver)
    with pytest.raises(ValueError, match="A mask must be a list"):
        jb.fit(SPLINE, X, Y, solver=jb.Descent(optax.adamw(0.1, mask=np.array(SLOPES))))
    with pytest.raises(ValueError, match="traced value"):
        jax.grad(lambda decay: jb.fit(SPLINE, X, Y[0], solver=jb.Descent(optax.adamw(0.1, weight_decay=decay))).rss)(
            1.0
        )

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize

import jaxbasis as jb
import jaxbasis.tables
import jaxbasis.xarray
from tests.evaluating import jit
from tests.oracles import central_difference, close, curves, like_bs, slow

X, Y = curves(3, gaps=0.1)
KNOTS = np.array([3.0, 5, 7])
SPLINE, B = jb.BSpline(knots=KNOTS), like_bs(X, KNOTS)
RNG = np.random.default_rng(1)
WEIGHTS, OFFSET = RNG.uniform(0.5, 2, 60), RNG.normal(0, 0.2, 60)
SIGNS = np.where(np.isnan(Y), np.nan, np.sign(Y - 2 + RNG.normal(0, 1.5, Y.shape)))
COUNTS = RNG.poisson(np.exp(np.nan_to_num(Y))).astype(float)


def pinball(y, eta):
    return jnp.maximum(0.8 * (y - eta), 0.2 * (eta - y))


def log_cosh(y, eta):
    return jnp.logaddexp(y - eta, eta - y)


PINBALL, LOG_COSH = jb.Loss(pinball), jb.Loss(log_cosh)
# Each as the greatest of some lines, aη + b.
KINKED = {
    "pinball": (Y, lambda y: [(-0.8, 0.8 * y), (0.2, -0.2 * y)]),
    "insensitive": (1e3 * Y, lambda y: [(-1.0, y - 100), (1.0, -y - 100), (0.0, 0.0)]),
    "hinge": (SIGNS, lambda y: [(-y, 1.0), (0.0, 0.0)]),
}


def linear_programme(lines, y):
    used = ~np.isnan(y)
    n, p = B[used].shape
    pieces = [(a * np.ones(n), b) for a, b in lines(y[used])]
    rows = np.vstack([np.c_[a[:, None] * B[used], -np.eye(n)] for a, _ in pieces])
    limits = np.concatenate([-b - a * OFFSET[used] for a, b in pieces])
    found = optimize.linprog(np.r_[np.zeros(p), WEIGHTS[used]], rows, limits, bounds=(None, None))
    return found.x[:p], found.fun


@slow
@pytest.mark.parametrize("name", KINKED)
def test_both_solvers_reach_the_linear_programme(name):
    y, lines = KINKED[name]
    loss = jb.Loss(lambda y, eta: jnp.max(jnp.stack([a * eta + b for a, b in lines(y)])))
    both = jb.cross_check(SPLINE, X, y, weights=WEIGHTS, offset=OFFSET, family=loss)
    coef, least = zip(*(linear_programme(lines, each) for each in y), strict=True)
    assert both.agree.all() and both.descent.steps.min() > 0
    for fit in (both.closed_form, both.descent):
        close(fit.coef, coef, 1e-6)
        close(fit.deviance, least, 1e-8)


@slow(after=1)
@pytest.mark.parametrize(
    ("family", "fn", "y", "share"),
    [
        ("poisson", lambda y, eta: jnp.exp(eta) - y * eta, COUNTS, 0.5),
        ("binomial", lambda y, eta: optax.sigmoid_binary_cross_entropy(eta, y), (SIGNS + 1) / 2, 0.5),
        ("gaussian", lambda y, eta: (y - eta) ** 2, 1e-6 * Y, 1),
    ],
    ids=["poisson", "logistic", "squared"],
)
def test_a_likelihood_gives_its_familys_fit(family, fn, y, share):
    basis, options = jb.PSpline(n_basis=7), {"weights": WEIGHTS, "offset": OFFSET}
    fit = jb.fit(basis, X, y, family=jb.Loss(fn), smoothing=2 * share, **options)
    close(fit.coef, jb.fit(basis, X, y, family=family, smoothing=2.0, **options).coef, 1e-8)
    assert np.isnan([fit.aic, fit.edf, fit.r_squared, fit.sigma]).all() and np.isnan(fit.coef_se).all()
    assert np.isnan(fit.interval(X)).all() and "no likelihood" in fit[0].summary() and "deviance" in fit.summary()


@slow
@pytest.mark.parametrize(
    ("fn", "y", "status"),
    [
        (lambda y, eta: jax.nn.softplus(-y * eta), np.sign(X - 5), "NOT_CONVERGED"),
        (lambda y, eta: -((y - eta) ** 2), Y[0], "NOT_CONVERGED"),
        (lambda y, eta: jnp.where(eta > 1, jnp.nan, (y - eta) ** 2), Y[0], "NOT_CONVERGED"),
        (lambda y, eta: jnp.log(-y) * eta**2, Y[0], "INVALID"),
    ],
    ids=["separated", "concave", "NaN on the way", "NaN"],
)
def test_a_loss_with_no_minimum_has_a_status(fn, y, status):
    with pytest.warns(jb.FitWarning, match=status):
        jb.fit(jb.Linear(), X, y, family=jb.Loss(fn))


@slow
def test_a_loss_may_have_a_domain():
    fit = jb.fit(SPLINE, X, COUNTS, family=jb.Loss(lambda y, eta: eta - y * jnp.log(eta)))
    close(fit.coef, jb.fit(SPLINE, X, COUNTS, family=jb.Poisson("identity")).coef, 1e-7)


@slow
@pytest.mark.parametrize("loss", [PINBALL, LOG_COSH], ids=str)
def test_gradients_are_those_of_the_optimum(x64, loss):
    def total(at):
        basis = jb.Ridge(jb.BSpline(knots=at["knots"]))
        options = {"weights": at["weights"], "offset": at["offset"], "smoothing": at["lam"], "family": loss}
        fit = jb.fit(basis, X, at["y"], **options)
        return jnp.where(fit.status == jb.Status.OK, fit.predict(X[:5]).sum(1) + fit.deviance, 0).sum()

    at = {"knots": KNOTS, "weights": WEIGHTS, "offset": OFFSET, "lam": 0.1, "y": np.r_[Y[:2], np.inf * Y[2:]]}
    direction = jax.tree.map(lambda each: np.random.default_rng(2).normal(size=np.shape(each)), at)
    expected = central_difference(jit(total), at, direction, 1e-6)
    gradient = jit(jax.grad(total))(at)
    close(sum(np.vdot(gradient[name], direction[name]) for name in at), expected, 1e-5)


@slow
def test_float32_under_vmap():
    found = jit(jax.vmap(lambda y: jb.fit(SPLINE, X, y, family=PINBALL)))(jnp.asarray(Y))
    assert not found.status.any()
    close(found.coef, jb.fit(SPLINE, X, Y, family=PINBALL).coef, 1e-3)


@slow
def test_tables_cubes_and_files(tmp_path):
    fit = jb.fit(jb.Linear(), X, Y, family=LOG_COSH)
    table = pd.DataFrame({"x": np.tile(X, 3), "y": Y.ravel(), "g": np.repeat([0, 1, 2], 60)})
    close(jb.tables.fit("y ~ x", table, by="g", family=LOG_COSH).summary()["deviance"], fit.deviance)
    cube = xr.DataArray(Y, {"time": X}, ("site", "time"))
    close(jb.xarray.fit(jb.Linear(), cube, family=LOG_COSH).coef, fit.coef)
    fit.save(path := tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"Pass functions=\{'log_cosh'"):
        jb.load(path)
    loaded = jb.load(path, functions={"log_cosh": log_cosh})
    assert loaded.family == LOG_COSH != PINBALL and np.array_equal(loaded.predict(X), fit.predict(X))
    with pytest.raises(ValueError, match="one family with a deviance"):
        jb.compare(fit, fit)


def test_mistakes_raise():
    for fn in (
        lambda y, eta: jnp.stack([y, eta]),
        lambda y, eta: y > eta,
        lambda y, eta: (y, eta),
        lambda y, eta: None,
    ):
        with pytest.raises(ValueError, match=r"one float, of shape \(\)"):
            jb.Loss(fn)
    for fn in ("huber", lambda eta: eta, lambda y, eta: max(y - eta, 0), lambda y, eta: np.abs(y - eta)):
        with pytest.raises(TypeError, match=r"function fn\(y, eta\)"):
            jb.Loss(fn)
    with pytest.raises(ValueError, match="traced value"):
        jax.jit(lambda tau: jb.Loss(lambda y, eta: tau * abs(y - eta)))(0.5)
    with pytest.raises(ValueError, match="give λ"):
        jb.fit(jb.PSpline(), X, Y, family=PINBALL)
    with pytest.raises(ValueError, match=r"loss\(pinball\)' has no likelihood"):
        jb.select([SPLINE], X, Y, family=PINBALL, criterion="gcv")

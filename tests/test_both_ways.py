"""Every kernel gives the same answers evaluated by NumPy as compiled by XLA, with users' settings.

NumPy stands in for the CPU alone. Where there is an accelerator, it runs the compiled side.
"""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbasis as jb
from jaxbasis.host.sizes import LONG
from tests.evaluating import jit
from tests.oracles import close, compilations, compiling, curves, programs, quietly, slow

X, Y = curves(40)
OWN_X, OWN_Y = curves(40, own_x=True, gaps=0.05)
# Rank deficient, saturated, empty and invalid.
TROUBLED = Y.copy()
TROUBLED[0, X > 4], TROUBLED[1, 3:], TROUBLED[2], TROUBLED[3, 0] = np.nan, np.nan, np.nan, np.inf
COUNTS = np.random.default_rng(0).negative_binomial(3, 3 / (3 + np.exp(Y[:8])))
LONG_X, (LONG_Y,) = curves(1, LONG + 1000)
SPLINE, SMOOTH = jb.BSpline(knots=[3, 5, 7]), jb.PSpline(n_basis=8)
SIZES = [jb.NaturalSpline(df=df) for df in range(1, 7)]
KNOT_SETS = jb.BSpline(knots=np.sort(np.random.default_rng(0).uniform(1, 9, (64, 2))))
DECAY = jb.Custom(fn=lambda x, rate: jnp.exp(-rate * x), params=np.array([0.5]))
OVERLAPPING = [np.diff(np.eye(6), order, 0).T @ np.diff(np.eye(6), order, 0) for order in range(3)]
ADAM = optax.adam(0.05)


def of_fit(fit):
    return {name: getattr(fit, name) for name in ("status", "rank", "dropped", "n", "coef", "edf", "rss", "aic")}


def of_selection(chosen):
    return {name: getattr(chosen, name) for name in ("best", "status", "scores", "edf")}


def with_errors(fit, x):
    return of_fit(fit) | {"interval": fit.interval(x), "se": fit.coef_se}


def one_dataset():
    fit = jb.fit(SPLINE, X, Y[0])
    return with_errors(fit, X) | {"loocv": fit.loocv(X, Y[0]), "columns": fit.design_matrix(X)}


def every_term():
    basis = (
        jb.Linear(0) * jb.Factor(1)
        + jb.Polynomial(2, degree=2)
        + jb.TruncatedPower(3, df=4)
        + jb.RBF(4, centers=3)
        + jb.Fourier(0, harmonics=1, period=3)
    )
    x = np.c_[X, np.arange(60) % 2, OWN_X[:3].T]
    return of_fit(jb.fit(basis, x, Y[0])) | {"columns": basis(x)}


def knot_sets():
    x, y = curves(2, 1100)
    # The table cannot settle the second dataset, whose fits are exact.
    chosen = jb.select(KNOT_SETS, x, [y[0], abs(x - KNOT_SETS.knots[5, 0]) ** 3])
    return {"best": chosen.best, "status": chosen.status, "scores": chosen.scores[0]}


def winner():
    chosen = jb.select([*SIZES, jb.Polynomial(degree=3)], X, Y[0], criterion="loocv")
    return of_selection(chosen) | {"coef": chosen.fit.coef}


def comparison():
    tested = jb.compare(jb.fit(jb.Linear(), X, Y[0]), jb.fit(SMOOTH, X, Y[0]))
    return {"statistic": tested.statistic, "df": tested.df}


def descent():
    check = jb.cross_check(SPLINE, X, Y[:3])
    return {"agree": check.agree, **of_fit(jb.fit(SPLINE, X, Y[:3], solver=jb.Descent()))}


def knots_found():
    x, y = curves(6, 100)
    fit = jb.search_knots(x, y, degree=1, max_knots=6)
    return {"status": fit.status, "rank": fit.rank, "rss": fit.rss, "curve": fit.predict(x)}


def stream():
    # The second spline repeats the first one's cubic, which sends the rows to QR.
    basis = jb.BSpline(knots=[5], boundary=(-1, 11)) + jb.BSpline(knots=[3], boundary=(-1, 11))
    return of_fit(jb.fit_stream(basis, [(LONG_X[:500], LONG_Y[:500]), (LONG_X[500:900], LONG_Y[500:900])]))


def family(name, y, basis=SPLINE):
    return lambda: of_fit(jb.fit(basis, X, y, family=name))


# Each with its tolerance. A search ends within its own tolerance of the optimum, wherever rounding leads it.
CALLS = {
    "one dataset": (one_dataset, 1e-11),
    "every term": (every_term, 1e-9),
    "shared x": (lambda: with_errors(jb.fit(SPLINE, X, Y), X), 1e-11),
    "every status": (lambda: with_errors(jb.fit(SPLINE, X, TROUBLED), X), 1e-7),
    "own x": (lambda: of_fit(jb.fit(jb.NaturalSpline(df=5), OWN_X, OWN_Y, weights=1 + X**2)), 1e-11),
    "float32": (lambda: of_fit(jb.fit(SPLINE, OWN_X.astype("f4"), OWN_Y.astype("f4"))), 1e-4),
    "many variables": (
        lambda: of_fit(jb.fit(jb.Linear(range(120)), curves(120, 300, own_x=True)[0].T, LONG_Y[:300])),
        1e-10,
    ),
    "several designs": (lambda: of_fit(jb.fit(SPLINE, OWN_X[:2, None], Y.reshape(1, 40, 60))), 1e-11),
    "select on shared x": (lambda: of_selection(jb.select(SIZES, X, Y)), 1e-11),
    "select with every status": (lambda: of_selection(jb.select(SIZES, X, TROUBLED)), 1e-9),
    "knot sets": (knot_sets, 1e-10),
    "winner": (winner, 1e-10),
    "shared smooths": (lambda: with_errors(jb.fit(SMOOTH, X, Y), X), 1e-6),
    "own smooths": (lambda: of_fit(jb.fit(SMOOTH, OWN_X, OWN_Y, smoothing="gcv")), 1e-6),
    "two penalties": (lambda: of_fit(jb.fit(jb.PSpline(0) + jb.PSpline(1), np.c_[X, OWN_X[1]], Y[0] + OWN_Y[1])), 1e-6),
    "overlapping penalties": (lambda: of_fit(jb.fit(jb.Penalised(SPLINE, OVERLAPPING), X, Y[:3], smoothing=2.0)), 1e-9),
    "integrals": (lambda: {"area": jb.fit(SPLINE + DECAY, X, Y[:3]).integrate(0, [2, 11])}, 1e-9),
    "comparison": (comparison, 1e-6),
    "poisson": (family("poisson", COUNTS), 1e-9),
    "negative binomial smooths": (family("negative_binomial", COUNTS, SMOOTH), 1e-6),
    "binomial": (family("binomial", COUNTS > 7), 1e-8),
    "gamma": (family("gamma", Y[:8] + 1), 1e-9),
    "huber": (family("huber", Y[:8]), 1e-8),
    "bisquare": (family("bisquare", Y[:8]), 1e-8),
    "descent": (descent, 1e-6),
    "decay": (lambda: of_fit(jb.optimize_basis(DECAY, X, 20 * np.exp(-X / 3) + Y[:4])), 1e-6),
    "adam": (lambda: of_fit(jb.optimize_basis(DECAY, X, 20 * np.exp(-X / 3), optimizer=ADAM, max_steps=20)), 1e-8),
    "knots found": (knots_found, 1e-6),
    "tall": (lambda: of_fit(jb.fit(SPLINE, LONG_X, LONG_Y)), 1e-10),
    "stream": (stream, 1e-9),
    "collinearity": (lambda: {"vif": jb.collinearity(jb.Linear(range(4)), OWN_X[:4].T).vif}, 1e-11),
}


def traced(call, y=TROUBLED):
    def run():
        with jax.enable_x64(True):
            return jax.device_get(jit(call)(y))

    return run


def slope(y):
    both = jax.grad(lambda knots, y: jb.fit(jb.BSpline(knots=knots), X, y).aic.sum(), (0, 1))(np.array([3.0, 6]), y)
    return dict(zip(("knots", "y"), both, strict=True))


def heads(y):
    fit = jb.fit(jb.RBF(centers=4), OWN_X[:2, None], y)
    return of_fit(fit) | {"curve": fit.predict(X)}


TRACED = {
    "traced fit": (traced(lambda y: of_fit(jb.fit(SPLINE, X, y))), 1e-7),
    "traced select": (traced(lambda y: of_selection(jb.select([*SIZES, jb.Linear()], X, y))), 1e-9),
    "traced smooths": (traced(lambda y: of_fit(jb.fit(SMOOTH, X, y)), Y), 1e-6),
    "traced knot sets": (traced(lambda y: of_selection(jb.select(KNOT_SETS, LONG_X[:1100], y)), LONG_Y[:1100]), 1e-10),
    "traced heads": (traced(heads, np.stack([TROUBLED[:5], Y[:5]])), 1e-9),
    "gradient": (traced(slope, Y), 1e-9),
}


@slow
def test_the_calls_reach_every_kernel_and_none_has_to_be_compiled():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(jb.__file__).parent.rglob("*.py"))
    kernels = set(re.findall(r"(?:Kernel|return _at_points)\(\s*(?:\w+\.)?(\w+)", source)) - {"function"}
    only_traced = {
        "best_of_groups",
        "_or_fallback",
        "_in_turn",
        "will_settle",
        "each_design",
        "unmasked",
        "determined",
        "_lacks_rank",
    }
    with jax.default_device("cpu"), compiling("never"), quietly(), programs() as ran, compilations() as compiled:
        for call, _ in CALLS.values():
            call()
    assert {name for name, _ in ran} == kernels - only_traced
    assert not compiled


@slow(after=1)
@pytest.mark.compiled
@pytest.mark.parametrize("name", CALLS | TRACED)
def test_the_two_ways_differ_only_by_rounding(name):
    call, tolerance = (CALLS | TRACED)[name]
    with jax.default_device("cpu"), compiling("never"), quietly():
        evaluated = call()
    with compiling("always"), quietly():
        compiled = call()
    for field, expected in compiled.items():
        assert np.asarray(evaluated[field]).dtype == np.asarray(expected).dtype, field
        if np.asarray(expected).dtype.kind == "f":
            close(evaluated[field], expected, tolerance)
        else:
            np.testing.assert_array_equal(evaluated[field], expected, field)

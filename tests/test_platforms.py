"""Work that is arranged for an accelerator, run on the default device, against the CPU's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.core import loops
from jaxbasis.core.arrays import first_flagged
from jaxbasis.core.platform import CPU, arranged_for
from jaxbasis.host.program import Program
from tests.evaluating import jit
from tests.oracles import TINY_ACCELERATOR, close, compiling, curves, quietly, slow

# A prime number of datasets makes the last chunk overlap, and more than 64 make every route go in several blocks.
X, Y = curves(131)
OWN_X, OWN_Y = curves(131, own_x=True)
COUNTS = np.random.default_rng(0).poisson(np.exp(Y)).astype(float)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, Y.shape)
# Among plain datasets: gaps, an empty stretch that needs QR, no data, an infinity, an extreme size, a nearly exact fit.
for y in (Y, OWN_Y, COUNTS):
    y[5:45:2, ::7], y[[0, 77, 130]], y[60], y[61, 3] = np.nan, np.where(X > 5, np.nan, y[0]), np.nan, np.inf
Y[62], Y[63], OWN_X[64] = Y[62] * 1e15, X + Y[63] / 1e3, np.round(OWN_X[64] / 4)
# Counts that are separated, and that take many steps.
COUNTS[70], COUNTS[71] = np.where(X > 5, 0, COUNTS[70]), np.round(np.exp(2 + 5 * np.sin(X)))
SPLINE, SMOOTH, SIZES = jb.BSpline(df=7), jb.PSpline(n_basis=8), [jb.BSpline(df=df) for df in (4, 5, 7)]


def of_fit(fit):
    return {"status": fit.status, "edf": fit.edf, "aic": fit.aic, "curve": fit.predict(np.array([1.0, 2.0]))}


def of_selection(chosen):
    return {"status": chosen.status, "scores": chosen.scores, "curve": chosen.predict(np.array([1.0, 2.0]))}


CALLS = {
    "shared": (lambda y: of_fit(jb.fit(SPLINE, X.astype(y.dtype), y)), Y),
    "own": (lambda x, y: of_fit(jb.fit(SPLINE, x, y)), OWN_X, OWN_Y),
    "counts": (lambda x, y: of_fit(jb.fit(SPLINE, x, y, family="poisson")), X, COUNTS),
    "weights": (lambda x, y, w: of_fit(jb.fit(SPLINE, x, y, weights=w)), X, Y, WEIGHTS),
    "tails": (lambda x, y: of_fit(jb.fit(jb.NaturalSpline(df=3, boundary=(1, 9)), x, y)), OWN_X, OWN_Y),
    "dense": (lambda x, y: of_fit(jb.fit(jb.Polynomial(degree=2), x, y)), OWN_X, OWN_Y),
    "select": (lambda y: of_selection(jb.select(SIZES, X.astype(y.dtype), y)), Y),
    "select, traced x": (lambda x, y: of_selection(jb.select(SIZES, x, y)), X, Y),
    "select, own": (lambda x, y: of_selection(jb.select(SIZES, x, y)), OWN_X, OWN_Y),
    "smooth": (lambda y: of_fit(jb.fit(SMOOTH, X.astype(y.dtype), y)), Y),
    "smooth, own": (lambda x, y: of_fit(jb.fit(SMOOTH, x, y)), OWN_X, OWN_Y),
}
TOLERANCES = {"float64": 1e-7, "float32": 2e-3}


def assert_same_on_both(function, arguments, dtype):
    results = []
    for chosen, device in ((CPU, "cpu"), (TINY_ACCELERATOR, None)):
        with arranged_for(chosen), jax.default_device(device), jax.enable_x64(dtype == "float64"), quietly():
            results.append(jax.device_get(function(*(each.astype(dtype) for each in arguments))))
    for name, expected in results[0].items():
        assert results[1][name].dtype == expected.dtype
        # Dataset by dataset, since their sizes differ widely.
        for found, wanted in zip(np.atleast_1d(results[1][name]), np.atleast_1d(expected), strict=True):
            np.testing.assert_allclose(found, wanted, TOLERANCES[dtype], TOLERANCES[dtype], err_msg=name)


@slow(after=2)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", CALLS)
def test_traced_calls(name, dtype):
    function, *arguments = CALLS[name]
    assert_same_on_both(jit(function), arguments, dtype)


@slow(after=2)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", CALLS)
def test_host_calls(name, dtype):
    function, *arguments = CALLS[name]
    assert_same_on_both(function, arguments, dtype)


@slow
@pytest.mark.compiled
@pytest.mark.parametrize(("name", "dtype"), [("shared", "float32"), ("own", "float32"), ("counts", "float64")])
def test_traced_calls_as_xla_compiles_them(name, dtype):
    function, *arguments = CALLS[name]
    assert_same_on_both(jax.jit(function), arguments, dtype)


@slow
@pytest.mark.parametrize("name", ["shared", "own", "dense", "counts"])
def test_gradients(name):
    """A dense basis is conditioned on the rows in use only where it can be differentiated."""
    function, *arguments = CALLS[name]

    def total(*arguments):
        curve = function(*arguments)["curve"]
        return jnp.where(abs(curve) < 100, curve, 0).sum()

    gradient = jax.grad(total, range(len(arguments)))
    assert_same_on_both(jit(lambda *arguments: dict(enumerate(gradient(*arguments)))), arguments, "float64")


@slow
def test_second_derivatives_inside_a_scan():
    def total(knot, y):
        step = lambda total, _: (total + jb.fit(jb.BSpline(knots=knot[None]), X, y).rss.sum(), None)  # noqa: E731
        return jax.lax.scan(step, 0.0, length=2)[0]

    curvature = jit(lambda knot, y: {"curvature": jax.grad(jax.grad(total))(knot, y)})
    assert_same_on_both(curvature, [np.array(4.0), Y[1:12]], "float64")


def test_a_design_that_is_known_when_a_call_is_traced_is_not_factored_at_every_run():
    def usual_path(x):
        with arranged_for(TINY_ACCELERATOR):
            jaxpr = jax.make_jaxpr(lambda x_there, y: jb.fit(SPLINE, x(x_there), y).coef)(X, Y)
        return sum(equation.primitive.name == "jit" for equation in jaxpr.eqns)

    assert usual_path(lambda _: X) == usual_path(lambda there: there) - 1


@pytest.mark.parametrize("y", [Y[1:5].repeat(9, 0), np.asfortranarray(Y[90:127])], ids=["in place", "staged"])
def test_chunks_from_the_host_overlap_and_keep_their_order(monkeypatch, y):
    overlapped, run = [], Program.run_overlapped
    monkeypatch.setattr(Program, "run_overlapped", lambda *arguments: overlapped.append(1) or run(*arguments))
    with arranged_for(TINY_ACCELERATOR), compiling("always"):
        found = jb.fit(jb.Linear(), X, y).coef
    close(found, np.polyfit(X, y.T, 1).T[:, ::-1])
    assert overlapped


def test_only_stragglers_go_in_blocks():
    def advance(index, state):
        left, together, apart = state
        return left - 1, together + isinstance(index, slice), apart + (not isinstance(index, slice))

    needed, zeros = jnp.array([2, 3, 3, 9, 3, 0, 1, 5]), jnp.zeros(8, int)
    with arranged_for(TINY_ACCELERATOR):
        left, together, apart = loops.until_done(advance, lambda state: state[0] > 0, (needed, zeros, zeros), 3)
    assert not left.any() and apart.tolist() == [0, 0, 0, 6, 0, 0, 0, 2] and (together + apart == needed).all()


@pytest.mark.parametrize("chosen", [CPU, TINY_ACCELERATOR])
@pytest.mark.parametrize(("count", "expected"), [(2, [1, 3]), (3, [1, 3, 4]), (5, [1, 3, 4, 1, 1])])
def test_the_first_flags(chosen, count, expected):
    with arranged_for(chosen):
        assert first_flagged(jnp.array([0, 1, 0, 1, 1, 0], bool), count).tolist() == expected

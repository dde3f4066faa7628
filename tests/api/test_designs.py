"""Responses that share a design have it factored once, and get the answers of a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.host import grouping
from jaxbasis.solvers import cholesky, one_design, qr
from tests.evaluating import jit
from tests.oracles import chunks_of, close, curves, programs, quietly, slow

RNG = np.random.default_rng(0)
X = curves(3, 30, own_x=True)[0]
WEIGHTS = RNG.uniform(0.5, 2, X.shape)
SPLINE = jb.BSpline(knots=[3, 7])
FIELDS = "status", "n", "rank", "dropped", "coef", "edf", "rss", "r_squared", "aic"


def responses(count):
    return 5 + np.sin(X)[:, None] + RNG.normal(0, 0.3, (3, count, 30))


def apart(call, basis, x, y, **options):
    """With an x for each dataset, so that no design is shared."""
    shape = np.broadcast_shapes(x.shape, y.shape, np.shape(options.get("weights", 1)))
    if "smoothing" in options:
        shape = np.broadcast_shapes(shape, (*np.shape(options["smoothing"])[:-1], 1))
    return call(basis, np.broadcast_to(x, shape).copy(), y, **options)


def same(fit, expected, tolerance=1e-9):
    for name in FIELDS:
        close(getattr(fit, name), getattr(expected, name), tolerance)
    close(fit.interval(X[0, :5]), expected.interval(X[0, :5]), tolerance)


Y = responses(40)
LAYOUTS = {
    "x for each group": (SPLINE, X[:, None], Y, {}),
    "responses first": (SPLINE, X, Y.transpose(1, 0, 2), {}),
    "designs in the middle": (SPLINE, X[:, None], Y.reshape(3, 4, 10, 30).transpose(1, 0, 2, 3), {}),
    "bootstrap": (SPLINE, X[0], Y[0], {"weights": WEIGHTS[:, None]}),
    "knots for each group": (jb.BSpline(knots=[[[3, 7]], [[2, 5]], [[4, 6]]]), X[0], Y, {}),
    "offset": (jb.Polynomial(degree=3), X[:, None], Y[:, :1], {"offset": Y[0] / 2}),
    "given λ": (jb.PSpline(n_basis=6), X[0], Y[0], {"smoothing": [[[0.1]], [[10.0]], [[np.inf]]]}),
    "chosen λ": (jb.PSpline(n_basis=6), X[:, None], Y, {}),
    "two λ": (jb.PSpline(n_basis=5) + jb.Ridge(jb.RBF(centers=3)), X[:, None], Y, {"smoothing": [1.0, 2.0]}),
    "no intercept": (jb.Polynomial(degree=2), X[:, None], Y, {"intercept": False}),
}


@slow(after=3)
@pytest.mark.parametrize("name", LAYOUTS)
def test_designs_are_found_along_any_axes(name):
    basis, x, y, options = LAYOUTS[name]
    with programs() as ran:
        fit = jb.fit(basis, x, y, **options)
    assert [kernel for kernel, _ in ran] == ["_by_design"]
    offset = np.broadcast_to(options.get("offset", 0), (*fit.shape, 30))
    same(fit, apart(jb.fit, basis, x, y + 0 * offset, **options), 1e-6 if name == "chosen λ" else 1e-9)


@slow(after=1)
@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("gap", [False, True])
def test_traced_calls_find_them_too(x64, name, gap):
    basis, x, y, options = LAYOUTS[name]
    y = np.where(gap & (np.arange(y.size).reshape(y.shape) == 40), np.nan, y)
    fit = jit(lambda y: jb.fit(basis, x, y, **options))(y)
    same(jax.device_get(fit), jb.fit(basis, x, y, **options), 1e-6 if name == "chosen λ" else 1e-9)


@slow(after=1)
@pytest.mark.parametrize("count", [40, 9])
def test_trouble_stays_with_its_design_or_its_response(monkeypatch, count):
    monkeypatch.setattr("jaxbasis.shortcuts.driver._SMALL", 0)
    x, y = X[[0, 1, 2, 0, 1], None], responses(count)[[0, 1, 2, 0, 1]]
    x[1], x[3], x[4, 0, :3] = x[1] // 4 * 4, np.nan, np.nan
    y[0, 1, :4], y[0, 2], y[2, 3, 0], y[2, 4], y[2, 5] = np.nan, np.nan, np.inf, y[2, 4] * 1e200, y[2, 5] + 1e6
    with quietly():
        fit, expected = jb.fit(SPLINE, x, y), apart(jb.fit, SPLINE, x, y)
    assert set(fit.status.flat) == {jb.Status.OK, jb.Status.RANK_DEFICIENT, jb.Status.NO_DATA, jb.Status.INVALID}
    for name in FIELDS:
        np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), 1e-7, 1e-8, err_msg=name)


@slow
@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray])
def test_many_responses_go_in_blocks(monkeypatch, x64, wrap):
    expected = apart(jb.fit, SPLINE, X[:, None], Y[:, :37])
    monkeypatch.setattr(grouping, "_FEWEST_RESPONSES", 10)
    with chunks_of(1):
        same(jb.fit(SPLINE, X[:, None], wrap(Y[:, :37])), expected)


def test_knots_that_the_designs_share_stay_shared():
    assert jb.fit(jb.BSpline(df=5), X[0], Y[0], weights=WEIGHTS[:, None]).basis.knots.shape == (2,)


@slow
@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("criterion", ["aicc", "loocv"])
def test_candidates_are_factored_once_for_each_design(x64, wrap, criterion):
    candidates, y = [jb.NaturalSpline(df=df) for df in (1, 3, 5)], Y.copy()
    y[1, 2, 3] = np.nan
    with programs() as ran:
        chosen = jb.select(candidates, X[:, None], wrap(y), criterion=criterion)
    assert wrap is jnp.asarray or ran[0][0] == "_by_design"
    expected = apart(jb.select, candidates, X[:, None], y, criterion=criterion)
    close(chosen.scores, expected.scores)
    close(chosen.predict(X[0]), expected.predict(X[0]))


@slow
@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("basis", [SPLINE, jb.Ridge(jb.Polynomial(degree=2))], ids=repr)
def test_gradients_are_those_of_separate_fits(x64, basis, count):
    def loss(call, x, y, weights, lam):
        fit = call(basis, x[:, None], y, weights=weights[:, None], **{"smoothing": lam} if basis.is_penalised else {})
        return fit.aic.sum() + (fit.coef**2).sum() + fit.predict_se(5.0).sum()

    def separately(basis, x, y, **options):
        return jb.fit(basis, jnp.broadcast_to(x, y.shape), y, **options)

    at = X, Y[:, :count], WEIGHTS, np.array(0.5)
    ours, theirs = (jit(jax.grad(lambda *at, c=c: loss(c, *at), (0, 1, 2, 3)))(*at) for c in (jb.fit, separately))
    for a, b in zip(ours, theirs, strict=True):
        close(a, b, 1e-8)


def factorisations(monkeypatch, function, *arguments):
    """Runs a function under `jit`, and counts the matrices that it factors."""
    counts = []

    def counting(module, name, size):
        original = getattr(module, name)

        def counted(*given):
            found = original(*given)
            jax.debug.callback(lambda matrix: counts.append(size(matrix)), given[0])
            return found

        monkeypatch.setattr(module, name, counted)

    counting(cholesky, "cholesky", lambda gram: gram.shape[-1])
    counting(one_design, "factor_and_inverse", len)
    counting(qr, "_gram_schmidt", len)
    jax.clear_caches()
    found = jax.block_until_ready(jax.jit(function)(*arguments))
    jax.effects_barrier()
    jax.clear_caches()
    return found, sum(counts)


@slow
@pytest.mark.parametrize("count", [3, 9])
def test_vmap_over_y_factors_each_design_once(monkeypatch, x64, count):
    def fit(x, y):
        return jax.vmap(lambda y: jb.fit(SPLINE, x, y).coef)(y)

    coef, made = factorisations(monkeypatch, jax.vmap(fit), X, Y[:, :count])
    assert made == 3
    close(coef, apart(jb.fit, SPLINE, X[:, None], Y[:, :count]).coef)

"""The routes of a fit under `jit` give the answers of the host, in their usual case and in their rare ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.routes import traced_fit
from jaxbasis.solvers import dense_factor
from tests.evaluating import jit
from tests.oracles import close, compilations, quietly, slow

RNG = np.random.default_rng(0)
LINE, SPLINE = jb.Linear(...), jb.BSpline(knots=[0.25, 0.5, 0.75], boundary=(0, 1))


def tasks(features, outputs, rows=40, trouble=False):
    x, y = RNG.normal(size=(3, rows, features)), RNG.normal(3, 1, (3, outputs, rows))
    if trouble:
        x[1, :, 1] = 2 * x[1, :, 0]
        x[2, 5, 0] = y[0, 0, :7] = y[1, 1] = y[2, 1, 3:] = np.nan
        y[2, 0, 0] = np.inf
    return x, y, np.concatenate([x[:, :4], RNG.normal(size=(3, 4, features))], axis=1)


def read(fit, query):
    return fit.status, fit.rank, fit.coef, fit.edf, fit.predict(query), fit.predict_se(query)


def heads(basis, mapping, **options):
    def one(x, y, query):
        return read(jb.fit(basis, x, y, **options), query)

    return {
        "vmap": jax.vmap(one),
        "nested": jax.vmap(jax.vmap(one, (None, 0, None))),
        "axes": lambda x, y, query: one(x[:, None], y, query[:, None]),
    }[mapping]


@slow(after=1)
@pytest.mark.parametrize("trouble", [True, False])
@pytest.mark.parametrize("mapping", ["vmap", "nested", "axes"])
@pytest.mark.parametrize("outputs", [3, 14])
def test_gaps_rank_and_status_are_those_of_the_host(x64, mapping, outputs, trouble):
    data = tasks(4, outputs, trouble=trouble)
    with quietly():
        expected = heads(LINE, "axes")(*data)
    assert len(set(expected[0].flat)) == (5 if trouble else 1) and np.isnan(expected[4][1, 0]).any() == trouble
    for found, wanted in zip(jit(heads(LINE, mapping))(*data), expected, strict=True):
        close(found, wanted, 1e-8)


@slow
@pytest.mark.compiled
@pytest.mark.parametrize("lam", [1.0, 1e-4])
def test_more_features_than_rows_in_float32(lam):
    data, head = tasks(40, 2, rows=12), heads(jb.Ridge(LINE), "vmap", smoothing=lam)
    with quietly():
        found, expected = jax.jit(head)(*data), heads(jb.Ridge(LINE), "axes", smoothing=lam)(*data)
    assert found[2].dtype == np.float32
    for each in range(5):
        close(found[each], expected[each], 1e-4)


@slow
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("gap", [False, True])
def test_the_gradient_of_a_head_is_that_of_separate_fits(monkeypatch, x64, gap, large):
    monkeypatch.setattr(traced_fit, "_MOST_FACTORS", 0 if large else 2**22)
    x, y, query = tasks(8, 3, rows=6)
    y[1, 2, 0] = np.nan if gap else 0

    def loss(x, y, lam):
        return (jb.fit(jb.Ridge(LINE), x, y, smoothing=lam).predict(query[:, None]) ** 2).sum()

    shared = jit(jax.grad(lambda x, *rest: loss(x[:, None], *rest), (0, 1, 2)))(x, y, 0.5)
    apart = jit(jax.grad(lambda x, *rest: loss(jnp.repeat(x[:, None], 3, 1), *rest), (0, 1, 2)))(x, y, 0.5)
    jax.tree.map(close, shared, apart)


@slow
def test_factors_that_are_not_stored_are_found_again_where_a_curve_is_undetermined(monkeypatch, x64):
    monkeypatch.setattr(traced_fit, "_MOST_FACTORS", 0)
    x, y, query = tasks(7, 3, rows=20, trouble=True)
    with quietly():
        expected = jb.fit(LINE, x[:, None], y).predict(query[:, None])
    assert np.isnan(expected[1, 0]).tolist() == [False] * 4 + [True] * 4
    close(jit(jax.vmap(lambda x, y, query: jb.fit(LINE, x, y).predict(query)))(x, y, query), expected)


@slow(after=1)
@pytest.mark.parametrize("first_row", [None, 0.0, 1e30, np.nan])
@pytest.mark.parametrize("basis", [SPLINE, jb.RBF(centers=np.linspace(0, 1, 6), width=0.3)], ids=repr)
def test_weightings_of_one_y_keep_float32s_digits_whatever_an_unweighted_row_holds(basis, first_row):
    x, weights = np.linspace(0, 1, 50, dtype="f4"), RNG.exponential(size=(4, 1, 50)).astype("f4")
    y = (1000 + np.sin(6 * x) + RNG.normal(0, 0.1, (16, 50))).astype("f4")
    weights[..., 0], y[:, 0] = 0, y[:, 0] if first_row is None else first_row
    coef, rss = jit(lambda y: ((fit := jb.fit(basis, x, y, weights=weights)).coef, fit.rss))(y)
    expected = jb.fit(basis, x.astype(float), y.astype(float), weights=weights)
    close(coef[..., 1:], expected.coef[..., 1:], 1e-4)
    close(rss, expected.rss, 1e-4)


@slow
@pytest.mark.compiled
@pytest.mark.parametrize("p", [3, 24, 25, 70])
def test_a_dense_factor_and_its_inverse_under_nested_vmaps(x64, p):
    columns = RNG.normal(size=(2, 7, 1, p, 2 * p))
    gram = columns @ columns.swapaxes(-1, -2)
    factor, inverse = jax.jit(jax.vmap(jax.vmap(dense_factor.factor_and_inverse)))(gram)
    close(factor, np.linalg.cholesky(gram).swapaxes(-1, -2))
    close(inverse, np.linalg.inv(factor))


@slow
def test_a_gradient_outside_jit_compiles_once():
    x, y, query = (jnp.asarray(each[0]) for each in tasks(2, 1))
    gradient = jax.grad(lambda x: jb.fit(LINE, x, y).predict(query).sum())
    gradient(x)
    with compilations() as compiled:
        gradient(x)
    assert not compiled


@slow(after=1)
@pytest.mark.parametrize("fill", [np.float32(1e36), np.float64(1e200)])
def test_a_fill_value_of_weight_0_does_not_spoil_a_close_fit_on_shared_x(fill):
    x = np.linspace(0, 1, 50, dtype=fill.dtype)
    y = (x + RNG.normal(0, 1e-3, (20, 50))).astype(fill.dtype)
    fit = jb.fit(SPLINE, x, np.where(np.arange(50) == 7, fill, y), weights=np.arange(50) != 7)
    close(fit.rss, jb.fit(SPLINE, np.delete(x, 7), np.delete(y, 7, 1)).rss, 1e-3)


@slow
@pytest.mark.parametrize("large", [False, True])
def test_a_prediction_has_second_derivatives_under_jit(monkeypatch, x64, large):
    monkeypatch.setattr(traced_fit, "_MOST_FACTORS", 0 if large else 2**22)
    x, y, query = (each[0] for each in tasks(3, 3, rows=8))

    def ours(t):
        return (jb.fit(jb.Ridge(LINE), jnp.tanh(t * x), y, smoothing=t).predict(t * query) ** 2).sum()

    def plain(t):
        centred = (own := jnp.tanh(t * x)) - own.mean(0)
        slopes = jnp.linalg.solve(centred.T @ centred + t * jnp.eye(3), centred.T @ y.T)
        return ((y.mean(1) + (t * query - own.mean(0)) @ slopes) ** 2).sum()

    close(jit(jax.grad(jax.grad(ours)))(0.7), jit(jax.grad(jax.grad(plain)))(0.7))

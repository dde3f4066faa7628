"""Every call, and all that a result offers, under JAX's strict promotion of dtypes and ranks."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.oracles import curves, slow

X, Y = curves()
LINE, SPLINE, SMOOTH = jb.Linear(), jb.BSpline(df=5), jb.PSpline(n_basis=6)
RESULTS = {
    "spline": lambda x, y: jb.fit(SPLINE, x, y),
    "smooth": lambda x, y: jb.fit(SMOOTH + jb.Fourier(harmonics=1, period=3), x, y, weights=x, offset=x),
    "ridge": lambda x, y: jb.fit(jb.Ridge(jb.RBF(centers=x[:3], width=x[5])), x, y, smoothing=x[1]),
    "counts": lambda x, y: jb.fit(SPLINE, x, y, family="negative_binomial", offset=x),
    "binomial": lambda x, y: jb.fit(LINE, x, y, family=jb.QuasiBinomial(link="probit")),
    "gamma": lambda x, y: jb.fit(LINE, x, y, family=jb.Gamma(link="inverse")),
    "robust": lambda x, y: jb.fit(LINE, x, y, family="bisquare"),
    "descent": lambda x, y: jb.cross_check(LINE, x, y, solver=jb.Descent(history=True)).descent,
    "select": lambda x, y: jb.select([LINE, SPLINE, jb.BSpline(df=4)], x, y, criterion="gcv"),
    "stacked": lambda x, y: jb.select(jb.BSpline(knots=x[:2, None]), x, y).fit,
    "optimize_basis": lambda x, y: jb.optimize_basis(SPLINE, x, y),
    "search_knots": lambda x, y: jb.search_knots(x, y, degree=1, max_knots=2),
    "compare": lambda x, y: jb.compare(jb.fit(LINE, x, y), jb.fit(SPLINE, x, y)),
    "collinearity": lambda x, y: jb.collinearity(SPLINE, y),
}


def everything(result, x, y):
    named = [name for name, _ in inspect.getmembers(type(result), lambda each: isinstance(each, property))]
    found = [result] + [getattr(result, name) for name in named if not name.startswith("_") and name != "fit"]
    if isinstance(result, jb.Selection | jb.Fit):
        found += [result.predict(x), result[1:].predict(x[0], derivative=1)]
    if isinstance(result, jb.Fit):
        found += [result.interval(x), result.predict_se(x, term=0), result.design_matrix(x), result.basis(x)]
        found += [result.residuals(x, y, offset=x)]
        if result.family.is_least_squares:
            found += [result.interval(x, kind="prediction"), result.loocv(x, y, offset=x)]
        if result.family.is_robust:
            found += [result.robust_weights(x, y, weights=x)]
    return [leaf for leaf in jax.tree.leaves(found) if isinstance(leaf, jax.Array)]


@slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_traced_call_gives_float32(name):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.enable_x64(True):
        x, y = jnp.asarray(X, "float32"), jnp.asarray(Y, "float32")
        found = jax.eval_shape(lambda x, y: everything(RESULTS[name](x, y), x, y), x, y)
    assert {leaf.dtype.name for leaf in found} <= {"float32", "int32", "bool"}


@slow
@pytest.mark.parametrize("name", ["spline", "smooth", "ridge", "counts", "select"])
def test_a_gradient_under_vmap_is_traced(name):
    def loss(x, y):
        return jax.vmap(lambda y: RESULTS[name](x, y).predict(x))(y).sum()

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert jax.eval_shape(jax.grad(loss), jnp.asarray(X), jnp.asarray(Y)).shape == X.shape


def test_a_host_call_gives_the_same():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        strict = jb.fit(SMOOTH, X, Y).interval(X)
    np.testing.assert_array_equal(strict, jb.fit(SMOOTH, X, Y).interval(X))

"""Results under JAX's ordinary habits."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.oracles import close, slow

pytestmark = pytest.mark.usefixtures("x64")

X, NEW = np.linspace(0, 1, 40), np.array([0.1, 0.55, 0.9])
Y = np.sin(np.arange(3, 13)[:, None] * X) + np.random.default_rng(0).normal(0, 0.1, (10, 40))
SPLINE = jb.BSpline(df=6)
RESULTS = {
    "shared": lambda y: jb.fit(SPLINE, X, y),
    "smooth": lambda y: jb.fit(jb.PSpline(n_basis=8), X, y),
    "chosen": lambda y: jb.select([jb.BSpline(df=df) for df in (4, 6, 9)], X, y),
    "mixed list": lambda y: jb.select([jb.Polynomial(degree=3), SPLINE, jb.BSpline(df=9)], X, y),
    "own x": lambda y: jb.fit(SPLINE, X ** np.linspace(1, 2, 10)[:, None], y),
    "counts": lambda y: jb.fit(SPLINE, X, (3 * y**2).round(), family="poisson"),
}


def read(result):
    return result.predict(NEW), result.aic


@slow(after=1)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", RESULTS)
def test_a_batch_can_be_mapped_wherever_it_came_from(name, traced):
    result = RESULTS[name](jnp.asarray(Y) if traced else Y)
    expected = read(result)
    jax.tree.map(close, jax.vmap(read)(result), expected)
    jax.tree.map(close, read(jax.tree.map(lambda leaf: leaf[3], result)), read(result[3]))
    close(jax.lax.map(lambda one: one.aic, result), result.aic)
    close(jax.lax.scan(lambda total, one: (total + one.edf, one), 0.0, result)[1].predict(NEW), expected[0])


@slow
def test_results_that_share_different_things_can_be_joined():
    fits = [jb.fit(SPLINE, x, Y) for x in (X, X**2, X ** np.linspace(1, 2, 10)[:, None])]
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *fits)
    close(joined.predict(NEW), np.concatenate([fit.predict(NEW) for fit in fits]))
    close(joined.coef_se, np.concatenate([fit.coef_se for fit in fits]))
    assert joined.basis.knots.shape == (30, 3)


@slow
def test_either_batch_axis_can_be_mapped():
    fit = jb.fit(SPLINE, np.stack([X, X**2])[:, None], Y.reshape(2, 5, -1))
    for axis in (0, 1):
        close(jax.vmap(lambda part: part.predict(NEW), axis, axis)(fit), fit.predict(NEW))


@slow
def test_what_is_shared_is_held_once_again_after_jit(tmp_path):
    host = RESULTS["shared"](np.tile(Y, (20, 1)))
    for fit in (jax.jit(RESULTS["shared"])(np.tile(Y, (20, 1))), jax.tree.map(np.copy, host)):
        close(jax.jit(fit.predict)(NEW), host.predict(NEW))
        assert fit.basis.knots.shape == (3,)
        fit.save(tmp_path / "fit.npz")
        close(jb.load(tmp_path / "fit.npz").predict(NEW), host.predict(NEW))
    assert len(pickle.dumps(fit)) < 1.1 * len(pickle.dumps(host))


def test_equinox_can_take_a_result_apart():
    fit = RESULTS["shared"](Y)
    close(eqx.combine(*eqx.partition(fit, eqx.is_inexact_array)).predict(NEW), fit.predict(NEW))


@slow
@pytest.mark.parametrize("name", ["shared", "smooth", "mixed list"])
def test_a_function_that_returns_a_result_can_be_exported(name):
    exported = jax.export.export(jax.jit(RESULTS[name]), platforms=["cpu", "cuda", "tpu"])(Y)
    found = jax.export.deserialize(exported.serialize()).call(Y)
    jax.tree.map(lambda a, b: close(a, b, 1e-6), read(found), read(RESULTS[name](Y)))

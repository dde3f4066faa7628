"""Training a basis moves its parameters, and not its boundary, period or scales."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import close, compilations, compiling, slow

pytestmark = slow

X = np.linspace(0.5, 2, 30)
Y = np.sin(4 * X)


def loss(basis, x=X):
    return (basis(x) ** 2 * jnp.arange(1.0, 1 + basis.size)[None]).sum()


def trained(basis, optimizer=None, x=X):
    optimizer, arrays = optimizer or optax.adamw(0.01, weight_decay=0.5), eqx.filter(basis, eqx.is_array)
    updates, _ = optimizer.update(eqx.filter_grad(loss)(basis, x), optimizer.init(arrays), arrays)
    return eqx.apply_updates(basis, updates)


@pytest.mark.parametrize("wrap", [lambda f: f, eqx.filter_jit, jax.jit], ids=["plain", "filter_jit", "jit"])
@pytest.mark.parametrize("bind", [False, True])
def test_only_the_parameters_move(wrap, bind):
    basis = jb.BSpline(knots=[1.0, 1.5], boundary=None if bind else (0.5, 2)) + jb.Fourier(harmonics=1, period=1.1)
    basis += jb.Penalised(jb.Polynomial(degree=2), np.eye(2)) + jb.Linear()
    basis = basis.bind(X) if bind else basis
    (spline, waves, powers, line), before = (after := wrap(trained)(basis)).terms, basis.terms
    assert (abs(spline.knots - np.array([1.0, 1.5])) > 1e-3).all()
    assert (
        spline.boundary == (0.5, 2) and waves.period == 1.1 and (after.penalty_matrices[0][7:9, 7:9] == np.eye(2)).all()
    )
    assert (powers.radius, line.shift, waves.reach) == (before[2].radius, before[3].shift, before[1].reach)


def test_radial_scales_and_batched_boundaries_stay():
    x = np.c_[X, Y]
    bound = jb.RBF([0, 1], centers=3).bind(x)
    after = trained(bound, x=x)
    assert (after.scale == bound.scale).all() and (after.centers != bound.centers).all()
    assert (after.width != bound.width).all()
    batch = jb.BSpline(df=4).bind(np.array([X, X + 0.1]))
    gradient = eqx.filter_grad(lambda basis: (basis(X)[..., 1] ** 2).sum())(batch)
    assert not np.any(gradient.boundary) and gradient.knots.all()
    close(jax.vmap(lambda basis: basis(X))(batch), batch(X), 1e-5)


def test_a_jax_array_asks_for_training():
    asked = jb.Fourier(harmonics=1, period=jnp.array(1.1)) + jb.BSpline(df=4, boundary=(0.0, jnp.array(2.5)))
    waves, spline = trained(asked.bind(X)).terms
    assert waves.period != np.float32(1.1) and spline.boundary[0] == 0 and spline.boundary[1] != 2.5
    freed = jb.fit(jb.Fourier(harmonics=1, period=1.1), X, Y).basis.replace(period=jnp.array(1.1))
    assert trained(freed, optax.sgd(0.01)).period != np.float32(1.1)


def test_a_boundary_bound_in_a_trace_follows_x_and_not_the_optimiser(x64):
    after = jit(lambda x: trained(jb.BSpline(df=4).bind(x), optax.adam(0.01)))(X)
    assert after.boundary == (0.5, 2) and abs(after.knots - 1.25) > 1e-3

    def stretched(factor):
        return loss(jb.BSpline(df=4).bind(factor * X))

    close(jit(jax.grad(stretched))(1.2), (stretched(1.2 + 1e-6) - stretched(1.2 - 1e-6)) / 2e-6, 1e-7)


def test_new_values_compile_nothing():
    def columns(end):
        basis = jb.Fourier(harmonics=1, period=end) + jb.BSpline(df=3, boundary=(0, end))
        return jb.fit(basis, X, Y).basis(X)

    with compiling("always"):
        first = columns(2.0)
        with compilations() as seen:
            assert not np.allclose(columns(3.0), first) and not seen

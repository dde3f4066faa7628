"""What gradients cost, and nonlinear fits by variable projection."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import curve_fit

import jaxbasis as jb
from benchmarks.least_squares import X
from benchmarks.workload import Peer, Workload, curves, even_knots, ours_of


def gradient(loss, knots, x, y, argument=0):
    """The sum of the criteria and its gradient in the knots or in y, under `jit`, beside the sum alone."""
    jax.config.update("jax_enable_x64", True)
    arguments = jax.device_put(jax.tree.map(lambda array: ours_of(array)[0], (knots, x, y)))
    value, both = jax.jit(loss), jax.jit(jax.value_and_grad(loss, argument))

    def run(function):
        return lambda: [np.atleast_1d(jax.tree.leaves(jax.block_until_ready(function(*arguments)))[0])]

    return Workload(run(both), [Peer("the value alone", run(value), ceiling=4)])


def aic(knots, x, y):
    return jb.fit(jb.BSpline(knots=knots, boundary=(0, 1)), x, y).aic.sum()


def grad_shared(size):
    """`shared`, with its gradient"""
    return gradient(aic, even_knots(16), X, curves(int(100_000 * size), X))


def grad_shared_y(size):
    """`shared`, with its gradient in y, which is as large as y"""
    return gradient(aic, even_knots(16), X, curves(int(100_000 * size), X), argument=2)


def grad_gaps(size):
    """`gaps`, with its gradient"""
    y = curves(int(20_000 * size), X)
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    return gradient(aic, even_knots(16), X, y)


def grad_own(size):
    """`own`, with its gradient"""
    x = np.sort(np.random.default_rng(1).random((int(20_000 * size), 200)))
    return gradient(aic, even_knots(8), x, curves(len(x), x))


def grad_select(size):
    """`select`, with the gradient of all its scores"""

    def scores(knots, x, y):
        return jb.select([jb.BSpline(knots=each, boundary=(0, 1)) for each in knots], x, y).scores.sum()

    return gradient(scores, [even_knots(count) for count in range(30)], X, curves(int(20_000 * size), X))


def exponentials(t, rates):
    return jnp.exp(-rates * t)


def by_rate(rates, amounts):
    return [np.take_along_axis(each, rates.argsort(), 1) for each in (rates, amounts)]


def decays(size):
    """5,000 sums of two exponentials on 64 shared points"""
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 64)
    rates, amounts = rng.uniform([0.2, 2], [0.6, 5], (int(5000 * size), 2)), rng.uniform(1, 3, (int(5000 * size), 2, 1))
    y = (amounts * np.exp(-rates[:, :, None] * t)).sum(1) + rng.normal(0, 0.02, (len(rates), len(t)))
    basis, sample = jb.Custom(fn=exponentials, params=[0.5, 3.0]), y[:500]

    data = ours_of(t, y)

    def ours():
        fit = jb.optimize_basis(basis, *data, intercept=False)
        return by_rate(fit.basis.params, fit.coef)

    def model(t, a, b, r, s):
        return a * np.exp(-r * t) + b * np.exp(-s * t)

    def scipy():
        found = np.array([curve_fit(model, t, each, [2, 2, 0.5, 3])[0] for each in sample])
        return by_rate(found[:, 2:], found[:, :2])

    # curve_fit itself stops about this far from the optimum.
    return Workload(ours, [Peer("SciPy `curve_fit` loop", scipy, len(y) / len(sample), 10)], tolerance=1e-4)


WORKLOADS = [grad_shared, grad_shared_y, grad_gaps, grad_own, grad_select, decays]

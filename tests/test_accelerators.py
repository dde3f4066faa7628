"""What can be checked of GPUs and TPUs without one: every call lowers, in-graph and at full precision."""

import dataclasses
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.core.platform import ACCELERATOR, CPU, arranged_for
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.units import Units
from jaxbasis.host import chunks, memory, sizes
from jaxbasis.host.inputs import aligned
from jaxbasis.shortcuts import blocks
from tests.oracles import TINY_ACCELERATOR, curves, slow

X, Y = curves()
OWN_X = curves(own_x=True)[0]
EVERY_TERM = (
    jb.Linear() * jb.Polynomial(degree=2)
    + jb.NaturalSpline(df=3)
    + jb.TruncatedPower(df=4)
    + jb.RBF(centers=3)
    + jb.Fourier(harmonics=1, period=3)
    + jb.Custom(fn=lambda x, _: jnp.tanh(x))
)


def with_prediction(result):
    return result, result.predict(X, derivative=1)


def stream_kernels(y):
    model = Model(aligned(jb.BSpline(knots=[5], boundary=(0, 10)) + jb.BSpline(knots=[3], boundary=(0, 10)), 1), True)
    model, data = jax.tree.map(jnp.asarray, (model, Data((OWN_X, OWN_X), y)))
    gram, totals = blocks.block_grams(model, data)
    return blocks.block_rows(model, data), blocks.conclude((model, gram, Units(y[:, 0], y[:, 1]), totals), Data(()))


CALLS = {
    "own": lambda y: with_prediction(jb.fit(jb.BSpline(df=6), OWN_X, y)),
    "shared": lambda y: with_prediction(jb.fit(jb.BSpline(df=6), X, y)),
    "every term": lambda y: jb.fit(EVERY_TERM, X, y[0], intercept=False, solver=jb.QR()),
    "columns": lambda y: EVERY_TERM(y),
    "select": lambda y: with_prediction(jb.select([jb.BSpline(df=4), jb.BSpline(df=6), jb.Linear()], X, y)),
    "stacked": lambda y: jb.select(jb.BSpline(knots=[[3], [6]]), X, y[0]).fit,
    "cross_check": lambda y: jb.cross_check(jb.BSpline(df=6), X, y[0]),
    "optimize_basis": lambda y: jb.optimize_basis(jb.BSpline(df=5), X, y),
    "fit_stream": stream_kernels,
    "one penalty": lambda y: jb.fit(jb.PSpline(n_basis=6), X, y).interval(X, derivative=1),
    "own penalties": jax.grad(lambda y: jb.fit(jb.PSpline(n_basis=6), OWN_X, y, smoothing="gcv").coef_se.sum()),
    "two penalties": lambda y: jb.fit(jb.PSpline(n_basis=6) + jb.Ridge(jb.RBF(centers=2)), X, y).predict_se(X, term=0),
    "loocv": lambda y: jb.select([jb.Linear(), jb.PSpline(n_basis=6)], X, y, criterion="loocv"),
    "counts": lambda y: jb.fit(jb.PSpline(n_basis=6), X, y, family="negative_binomial", offset=X).interval(X),
    "outliers": jax.grad(lambda y: jb.fit(jb.BSpline(df=5), X, y, family="huber").sigma.sum()),
    "search_knots": lambda y: jb.search_knots(X, y, degree=1, max_knots=2),
    "grad": jax.grad(lambda y: jb.fit(jb.BSpline(knots=y[0, :2]), X, y).coef.sum()),
    "vmap of grad": jax.vmap(jax.grad(lambda y: jb.fit(jb.NaturalSpline(knots=y[:2]), X, y).aic)),
}


@slow
@pytest.mark.parametrize("name", CALLS)
def test_a_call_lowers(name):
    with arranged_for(dataclasses.replace(TINY_ACCELERATOR, unrolled=4)):
        traced = jax.jit(CALLS[name]).trace(Y)
    for platform in ("cuda", "tpu"):
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line or "stablehlo.convolution" in line]
        assert products and [line for line in products if line.count("HIGHEST") != 2] == []
        assert [line for line in lines if "custom_call" in line or "callback" in line] == []


def test_an_accelerator_gets_smaller_chunks_from_the_host_only_where_copying_is_most_of_the_work():
    for chosen, expected in ((ACCELERATOR, [2**16, 2**16, 2**14]), (CPU, [2**12, 2**9, 2**7])):
        with arranged_for(chosen):
            assert [sizes.host_chunk_length(10**6, 1024, cost) for cost in (1, 8, 32)] == expected


@pytest.mark.parametrize(("memory", "chunks"), [(np.inf, 4), (80e9, 4), (40e9, 8)])
def test_chunks_on_a_device_grow_with_the_input_as_far_as_its_memory_allows(monkeypatch, memory, chunks):
    monkeypatch.setattr(sizes, "memory_of", lambda _: memory)
    with arranged_for(ACCELERATOR):
        assert sizes.device_chunk_length(10**7, 4000, 10**10) == 10**7 // chunks


@pytest.mark.parametrize(("y", "whole"), [(Y, True), (Y.astype("f4"), False), (np.asfortranarray(Y), False)])
def test_an_accelerator_reads_in_place_the_chunks_that_need_no_change(y, whole):
    stage = chunks._Stage((), Data((), y), np.dtype(float), 8, 60)
    (first,) = stage.fill(buffers := stage.buffers(), slice(0, 8), in_place=True)
    assert buffers[0].cache_info().currsize == (not whole)
    (last,) = stage.fill(stage.buffers(), slice(8, 16), in_place=True)
    assert np.shares_memory(first, y) == whole and not np.shares_memory(last, y)
    np.testing.assert_array_equal(np.r_[first, last], y[np.minimum(np.arange(16), 11)])


@pytest.mark.skipif(sys.platform == "win32", reason="the machine's memory is not looked up there")
def test_more_than_the_host_and_its_devices_hold_is_refused():
    with pytest.raises(ValueError, match="this process may have"):
        jb.fit(jb.Linear(), np.ones((10**6, 1, 3)), np.ones((10**6, 3)))


def test_results_for_the_host_must_fit_there_however_large_the_accelerator(monkeypatch):
    monkeypatch.setattr(memory, "usable_devices", lambda: [types.SimpleNamespace(platform="gpu")])
    monkeypatch.setattr(memory, "memory_of", lambda _: 1e15)
    monkeypatch.setattr(memory, "_most", lambda: 1e9)
    y = np.broadcast_to(Y[0], (10**7, 60))
    with pytest.raises(ValueError, match=r"this process may have 1\.0"):
        jb.fit(jb.BSpline(df=20), X, y)
    with pytest.raises(ValueError, match=r"this process may have 1\.0"):
        jb.fit(jb.Linear(), X, Y).predict(np.broadcast_to(1.0, 2 * 10**7))
    on_device = jax.eval_shape(lambda y: jb.fit(jb.BSpline(df=20), X, y).coef, jax.ShapeDtypeStruct(y.shape, "float32"))
    assert on_device.shape == (10**7, 21)

"""Checks that need four devices, and so a process of their own: `python -m tests.sharded NAME`."""

import os
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxbasis as jb
from jaxbasis.core.platform import arranged_for
from jaxbasis.host.program import Program
from tests.oracles import TINY_ACCELERATOR, chunks_of, close, curves, quietly

SPLINE = jb.BSpline(knots=[3, 5, 7])
COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")


# Small chunks make each device scan over its own datasets.
@chunks_of(2**13)
def sharded(axis_type):
    sharding = NamedSharding(jax.make_mesh((4,), ("datasets",), (axis_type,)), PartitionSpec("datasets"))
    x, y = curves(256)
    own_x = curves(256, own_x=True)[0]
    y[3, x > 6], y[100] = np.nan, np.nan

    def calls(own_x, y):
        own, chosen = jb.fit(SPLINE, own_x, y), jb.select([jb.BSpline(df=4), jb.BSpline(df=7)], x, y)
        return own.coef, own.predict(own_x[:, :2] * 0 + 2), chosen.scores, chosen.best, chosen.predict(2.0)

    with quietly():
        expected = calls(own_x, y)
    arguments = jax.device_put((own_x.astype("f4"), y.astype("f4")), sharding)
    program = jax.jit(calls).lower(*arguments).compile()
    assert not COLLECTIVES.findall(program.as_text())
    for ours, theirs in zip(program(*arguments), expected, strict=True):
        assert ours.sharding.is_equivalent_to(sharding, ours.ndim)
        close(ours, theirs, 1e-3)
    eager = jb.fit(SPLINE, x, arguments[1])
    assert eager.aic.sharding.is_equivalent_to(sharding, 1)
    close(eager.aic[...], jb.fit(SPLINE, x, jax.numpy.asarray(y)).aic, 1e-4)


def auto():
    sharded(AxisType.Auto)


def explicit():
    sharded(AxisType.Explicit)


def gradient():
    sharding = NamedSharding(jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2), PartitionSpec("a"))
    x, y = curves(8, own_x=True)
    slope = jax.jit(jax.grad(lambda knots, y: jb.fit(jb.BSpline(knots=knots), x, y).aic.sum()))
    knots = np.array([3.0, 6.0])
    close(slope(knots, jax.device_put(y.astype("f4"), sharding)), slope(knots, y), 1e-3)


@chunks_of(2**14)
def host():
    os.environ["JAXBASIS_COMPILE"] = "always"
    used, run = set(), Program.run_chunk

    def spy(*arguments):
        result = run(*arguments)
        used.update(jax.tree.leaves(result)[-1].devices())
        return result

    Program.run_chunk = spy
    x, y = curves(20_000)
    fit = jb.fit(SPLINE, x, y)
    assert used == set(jax.devices())
    used.clear()
    with jax.default_device(jax.devices()[2]):
        close(jb.fit(SPLINE, x, y).coef, fit.coef, 1e-12)
    assert used == {jax.devices()[2]}


def accelerators():
    os.environ["JAXBASIS_COMPILE"] = "always"
    x, y = curves(2000)
    expected = jb.fit(SPLINE, x, y).coef
    with arranged_for(TINY_ACCELERATOR):
        close(jb.fit(SPLINE, x, y).coef, expected)
        sharded(AxisType.Auto)


def one_on_each_accelerator():
    sharding = NamedSharding(jax.make_mesh((4,), ("datasets",), (AxisType.Auto,)), PartitionSpec("datasets"))
    own_x, y = curves(4, own_x=True)
    # Both need QR.
    own_x[1], y[2, own_x[2] > 5] = np.round(own_x[1] / 4), np.nan
    for x in (own_x, own_x[2]):
        with quietly():
            expected = jb.fit(SPLINE, x, y)
        with arranged_for(TINY_ACCELERATOR), jax.enable_x64(True):
            found = jb.fit(SPLINE, x, jax.device_put(y, sharding))
            close(found.coef, expected.coef, 1e-7)
        assert expected.status[2] == jb.Status.RANK_DEFICIENT


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    globals()[sys.argv[1]]()

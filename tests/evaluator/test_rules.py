"""The evaluator gives XLA's answers, or says that it cannot."""

import threading
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

from jaxbasis import evaluator
from jaxbasis.evaluator.rules import RULES
from tests.evaluator.cases import CASES, TABLE

pytestmark = pytest.mark.usefixtures("x64", "on_cpu")


def evaluated(function, *arguments, meter=None):
    return evaluator.evaluate(jax.make_jaxpr(function)(*arguments), arguments, meter or evaluator.Meter())


@pytest.mark.parametrize("name", CASES)
def test_a_rule_agrees_with_xla(name):
    function, *arguments = CASES[name]
    before = [np.copy(each) for each in arguments]
    found, expected = evaluated(function, *arguments), jax.tree.leaves(jax.jit(function)(*arguments))
    for position, (ours, theirs) in enumerate(zip(found, map(np.asarray, expected), strict=True)):
        digits = 100 * np.finfo(theirs.dtype).eps if theirs.dtype.kind == "f" else 0
        check = np.testing.assert_allclose if digits else np.testing.assert_array_equal
        check(np.asarray(ours), theirs, *[digits] * bool(digits), strict=True, err_msg=f"result {position}")
    for argument, copy in zip(arguments, before, strict=True):
        np.testing.assert_array_equal(argument, copy)


def test_every_rule_has_a_case():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from primitives(inner)

    seen = {name for f, *arguments in CASES.values() for name in primitives(jax.make_jaxpr(f)(*arguments).jaxpr)}
    only_in_some_releases = {"call_hi_primitive", "closed_call", "empty", "empty2", "eval_jaxpr", "log2"}
    assert set(RULES) - seen <= only_in_some_releases


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lax.digamma, "no rule for digamma"),
        (lambda x: x.astype(jnp.bfloat16), "bfloat16"),
        (lambda x: jax.debug.print("{}", x), "side effects"),
        (lambda x: x.at[np.array([0, 2])].apply(jnp.sin), "scatter does not cover"),
        (lambda x: lax.reduce(x, 0.0, lambda a, b: a + 2 * b, (0,)), "reduce does not cover"),
        (lambda x: lax.dot(x, x.T, precision="F32_F32_F32"), "dot_general does not cover"),
        (lambda x: lax.exp(x, accuracy=lax.Tolerance(atol=0.1)), "exp does not cover"),
        (lambda x: jnp.sin(x.ravel()[:, None] + jnp.arange(2e7)).sum(), "bytes at once"),
    ],
)
def test_what_it_does_not_know_is_refused(function, reason):
    with pytest.raises(evaluator.Unsupported, match=reason):
        evaluated(function, TABLE)


@pytest.mark.parametrize("function", [jnp.sin, jnp.cumsum, jax.jit(jnp.sin), lambda x: lax.map(jnp.sin, x)])
def test_a_new_parameter_is_refused(function):
    jaxpr = jax.make_jaxpr(lambda x: function(x))(TABLE)
    equation = jaxpr.eqns[-1]
    jaxpr.eqns[-1] = equation.replace(params=equation.params | {"new_meaning": True})
    with pytest.raises(evaluator.Unsupported, match="new_meaning"):
        evaluator.evaluate(jaxpr, [TABLE], evaluator.Meter())


def test_a_new_release_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 13, 0))
    with pytest.raises(evaluator.Unsupported, match="not checked against"):
        evaluated(jnp.sin, TABLE)


def for_ever(x):
    return lax.while_loop(lambda x: x.max() < 2, jnp.sin, jnp.sin(x))


def test_a_loop_ends_when_its_allowance_is_spent_and_a_long_scan_never_starts():
    with pytest.raises(evaluator.Overspent):
        evaluated(for_ever, TABLE, meter=evaluator.Meter(1e6))
    meter = evaluator.Meter(1e9)
    with pytest.raises(evaluator.Overspent):
        evaluated(lambda x: lax.fori_loop(0, 10**7, lambda _, x: jnp.sin(x), x), TABLE, meter=meter)
    assert meter.work < 1e5


def test_another_thread_can_stop_it():
    meter = evaluator.Meter()
    threading.Timer(0.05, meter.stop.set).start()
    with pytest.raises(evaluator.Stopped):
        evaluated(for_ever, TABLE, meter=meter)


def test_arrays_are_freed_after_their_last_use():
    def chain(x):
        for _ in range(50):
            x = jnp.sin(x)
        return x

    jaxpr, x = jax.make_jaxpr(chain)(np.ones(10**5)), np.ones(10**5)
    tracemalloc.start()
    try:
        evaluator.evaluate(jaxpr, [x], evaluator.Meter())
        assert tracemalloc.get_traced_memory()[1] < 4 * x.nbytes
    finally:
        tracemalloc.stop()


def test_it_never_warns_whatever_numpy_is_set_to():
    with np.errstate(all="raise"):
        found = evaluated(lambda x: [1 / x, x / x, jnp.exp(x - 800), jnp.exp(x + 800)], np.zeros(1))
    np.testing.assert_array_equal(np.ravel(found), [np.inf, np.nan, 0, np.inf])

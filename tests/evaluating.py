"""Traced calls, which the library always compiles, are evaluated too while JAXBASIS_COMPILE is "never".

That checks their jaxprs, derivatives included, in a fifth of the time. Tests marked `compiled` check what XLA makes.
"""

import jax
import numpy as np

from jaxbasis import evaluator
from jaxbasis.core.arrays import is_traced
from jaxbasis.core.platform import default_device
from jaxbasis.host.program import compile_mode

# About two seconds of work, after which compiling is quicker.
ALLOWANCE = 2e9


def evaluating(jitted, static=0):
    """A stand-in for a jitted function whose first few arguments are `static`."""

    def run(*arguments):
        leaves = jax.tree.leaves(arguments[static:])
        if compile_mode() != "never" or default_device().platform != "cpu" or any(map(is_traced, leaves)):
            return jitted(*arguments)
        traced = jitted.trace(*arguments)
        try:
            found = evaluator.evaluate(traced.jaxpr, leaves, evaluator.Meter(ALLOWANCE))
        except (evaluator.Overspent, evaluator.Unsupported):
            return jitted(*arguments)
        return jax.tree.structure(traced.out_info).unflatten([jax.device_put(np.array(each)) for each in found])

    return run


def jit(function):
    return evaluating(jax.jit(function))

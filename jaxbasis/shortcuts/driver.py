"""Running a call's routes, each of which hands the datasets that it cannot settle to the next.

On the host a route is traced only when some dataset reaches it. A traced call cannot wait to see, so it holds its first
route and its last behind one condition.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbasis.core.arrays import if_any
from jaxbasis.core.pytree import Data
from jaxbasis.core.rules import rematerialised, with_derivative, worth_keeping
from jaxbasis.core.tracing import traced_once
from jaxbasis.host.call import Call
from jaxbasis.host.grouping import each_design, map_designs
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.precision import default_device
from jaxbasis.host.program import compile_mode

# Up to this many observations in all, tracing or compiling takes far longer than fitting.
_SMALL = 2**16


def _unchanged(result: Any, parameters: Any) -> tuple[Any, Any]:
    return result, parameters


class Route(NamedTuple):
    run: Kernel
    """From the parameters and data to the result, and which datasets are settled."""
    cost: float
    """About how many numbers it holds for each observation."""
    prepare: Kernel | None = None
    """The work for each design, on data with no y. `run` then takes (prepared, parameters) and one design's data."""
    settles: Kernel | None = None
    """Which datasets `run` will settle, from what was prepared. A traced call then runs just one of its two routes."""
    derivative: Kernel | None = None
    """Or else, the kernel whose derivative stands for that of `run`."""
    hand_over: Callable[[Any, Any], tuple[Any, Any]] = _unchanged
    """From the first route's result and parameters, that result in the form of the next, and the next's parameters."""
    resumes: bool = False
    """Whether it can run only on parameters that were handed over."""


def drive(call: Call, routes: Sequence[Route], parameters: Any, data: Data) -> Any:
    """The last route settles every dataset."""
    first = routes[0]
    if call.traced and len(routes) > 1:
        guarded = first._replace(run=Kernel(_or_fallback, (first, routes[-1].run)))
        return _map(call, guarded, parameters, data)[0]
    if len(routes) > 1 and not routes[-1].resumes and _starts_at_last(call, data):
        # Chunks that suit compiled code would leave NumPy's time to the overhead of its calls.
        last = routes[-1]
        if found := call.map(last.run, parameters, data, cost=-(-last.cost // 8), may_compile=False):
            return found[0]
    result, settled = _map(call, first, parameters, data)
    if len(routes) == 1 or settled.all():
        return result
    result, parameters = first.hand_over(result, parameters)
    for route in routes[1:]:
        result, settled = call.redo((result, settled), route.run, parameters, data, cost=route.cost)
    return result


def is_small(call: Call) -> bool:
    return call.count * call.length <= _SMALL


def _starts_at_last(call: Call, data: Data) -> bool:
    """A small batch with gaps would seldom be settled by its first route, and tracing each takes longer than its work.

    So it goes straight to the last, until that has been evaluated so often that compiling repays.
    """
    if call.count == 1 or not is_small(call) or not call.may_evaluate or compile_mode() != "auto":
        return False
    return default_device().platform == "cpu" and any(np.isnan(each[:]).any() for each in (data.y, *data.x))


def _map(call: Call, route: Route, parameters: Any, data: Data) -> Any:
    if route.prepare is None:
        return call.map(route.run, parameters, data, cost=route.cost)
    if call.designs > 1:
        return map_designs(call, Kernel(_by_design, (route.prepare, route.run)), parameters, data, route.cost)
    # One design is prepared once, for all the chunks of its responses.
    prepared = call.map(route.prepare, jax.tree.map(lambda leaf: leaf[:1], parameters), data._replace(y=None), cost=1)
    return call.map(route.run, (prepared, parameters), data if call.traced else Data((), data.y), cost=route.cost)


def _by_design(parameters: Any, data: Data, prepare: Kernel, run: Kernel) -> Any:
    return each_design((prepare(parameters, data._replace(y=None)), parameters), data, run)


def _or_fallback(arguments: Any, data: Data, first: Route, fallback: Kernel) -> tuple[Any, None]:
    """If any dataset of the chunk is left unsettled, all of them take the fallback."""
    parameters = arguments if first.prepare is None else arguments[1]

    def either(settled: Array, result: Callable[[], Any], given: Any, data: Data) -> Any:
        general = traced_once(rematerialised(lambda given, data: fallback(given, data)[0]))
        like = jax.eval_shape(general, given, data)
        return if_any(
            ~settled,
            lambda: general(given, data),
            lambda: jax.tree.map(lambda own, other: jnp.broadcast_to(own, other.shape), result(), like),
        )

    if first.settles is not None:
        settled = worth_keeping(first.settles(*lax.stop_gradient((arguments[0], data))))
        return either(settled, lambda: first.run(arguments, data)[0], parameters, data), None

    def general(parameters: Any, data: Data) -> Any:
        assert first.derivative is not None
        return first.derivative(parameters, data)[0]

    fixed, fixed_parameters, fixed_data = lax.stop_gradient((arguments, parameters, data))
    result, settled = first.run(fixed, fixed_data)
    found = either(settled, lambda: result, first.hand_over(result, fixed_parameters)[1], fixed_data)
    return with_derivative(lambda push, *_: push(general), found, parameters, data), None

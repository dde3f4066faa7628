"""Running a call's routes, each of which hands the datasets that it cannot settle to the next.

On the host a route is traced only when some dataset reaches it. A traced call holds them all in one kernel.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import Data
from jaxbasis.host.call import Call
from jaxbasis.host.grouping import each_design, map_designs
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.program import compile_mode
from jaxbasis.shortcuts.route import Route
from jaxbasis.shortcuts.traced import as_one

# Up to this many observations in all, tracing or compiling takes far longer than fitting.
_SMALL = 2**16


def drive(call: Call, routes: Sequence[Route], parameters: Any, data: Data) -> Any:
    """The last route settles every dataset."""
    first = routes[0]
    if call.traced:
        return _map(call, first if len(routes) == 1 else as_one(call, routes, parameters, data), parameters, data)[0]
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
    return not platform().is_accelerator and any(np.isnan(each[:]).any() for each in (data.y, *data.x))


def _map(call: Call, route: Route, parameters: Any, data: Data) -> Any:
    if route.prepare is None:
        return call.map(route.run, parameters, data, cost=route.cost)
    if call.designs > 1:
        return map_designs(call, Kernel(_by_design, (route.prepare, route.run)), parameters, data, route.cost)
    # One design is prepared once, for all the chunks of its responses.
    design = jax.tree.map(lambda leaf: leaf[:1], parameters), data._replace(y=None)
    prepared = call.evaluate_now(route.prepare, *design) or call.map(route.prepare, *design, cost=1)
    return call.map(route.run, (prepared, parameters), data if call.traced else Data((), data.y), cost=route.cost)


def _by_design(parameters: Any, data: Data, prepare: Kernel, run: Kernel) -> Any:
    return each_design((prepare(parameters, data._replace(y=None)), parameters), data, run)

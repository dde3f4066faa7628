"""A traced call's routes as one kernel. It cannot wait to see which are needed, so they stand behind a condition."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core.arrays import if_any
from jaxbasis.core.loops import redo_in_blocks
from jaxbasis.core.mapping import mapped_count
from jaxbasis.core.platform import arranged_for, platform
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.core.rules import differentiated_as, rematerialised, with_derivative, worth_keeping
from jaxbasis.core.tracing import traced_once
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sizes import device_chunk_length
from jaxbasis.host.traced import map_locally, nbytes
from jaxbasis.shortcuts.route import Route

# A later route takes at most this share of the datasets at a time, so that a few cost little. The last is the dearest.
_SHARE, _LAST_SHARE = 8, 64


def as_one(call: Call, routes: Sequence[Route], parameters: Any, data: Data) -> Route:
    first, last = routes[0], routes[-1]
    if first.prepare is None and first.derivative is None:
        # A general kernel with its fallback does all that it does without.
        whole = last._replace(cost=first.cost)
    else:
        whole = first._replace(run=Kernel(_or_fallback, (first, last.run)))
    large = platform().is_accelerator and call.count > 2 and call.is_large()
    flat = (first.prepare is None or call.designs == 1) and not last.resumes
    if not (large and flat and mapped_count((parameters, data)) == 1):
        return whole
    return first._replace(run=Kernel(_in_turn, (tuple(routes), whole.run, call.length * call.dtype.itemsize)), cost=0)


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


def _in_turn(arguments: Any, data: Data, routes: Sequence[Route], whole: Kernel, row_bytes: int) -> tuple[Any, None]:
    """As on the host, each route takes only the datasets that those before left unsettled.

    That cannot be differentiated, so a derivative is taken of the `whole` kernel, which does in one what they do.
    """
    # A device's share of the batch may be one dataset, whose arrays cannot be told from shared ones.
    if (count := datasets((arguments, data))) == 1:
        return whole(arguments, data)[0], None
    first, *later = routes
    fixed, fixed_data = lax.stop_gradient((arguments, data))
    inputs = fixed if first.prepare is None else fixed[1], fixed_data
    result, settled = map_locally(first.run, first.cost * row_bytes, fixed, fixed_data)

    def block_for(route: Route) -> int:
        most = max(count // (_LAST_SHARE if route is later[-1] else _SHARE), 2)
        return min(most, device_chunk_length(count, route.cost * row_bytes, nbytes(data)))

    kernels = [(route.run, block_for(route)) for route in later]
    # The last route is long and seldom runs, so it is arranged to compile quickly.
    with arranged_for(seldom := dataclasses.replace(platform(), unrolled=0, least_block=sys.maxsize)):
        some = jax.tree.map(lambda leaf: leaf[: kernels[-1][1]], inputs)
        like = jax.eval_shape(lambda some: _run(kernels[-1][0], *some), some)[0]
    result = jax.tree.map(
        lambda own, other: jnp.broadcast_to(own, (count if len(other) > 1 else 1, *other.shape[1:])), result, like
    )

    def redone(kernel: Kernel, block: int, found: Any) -> Any:
        return redo_in_blocks(~found[1], functools.partial(_run, kernel), inputs, found, block)

    def mended() -> Any:
        found = result, jnp.broadcast_to(settled, (count,))
        for kernel, block in kernels[:-1]:
            found = redone(kernel, block, found)
        with arranged_for(seldom):
            return redone(*kernels[-1], found)[0]

    def general(arguments: Any, data: Data) -> Any:
        return map_locally(whole, first.cost * row_bytes, arguments, data)[0]

    return differentiated_as(general, if_any(~settled, mended, lambda: result), arguments, data), None


_run = traced_once(Kernel.__call__, static=(0,))

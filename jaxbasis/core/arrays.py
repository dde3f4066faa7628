"""Array primitives with the guarantees that every kernel needs."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbasis.core.platform import platform

Result = TypeVar("Result")

# GPUs and TPUs round the factors of a float32 product to 10 or 7 bits unless each product asks otherwise.
einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)
matmul = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def times_rows(values: Array, matrix: Array) -> Array:
    """`matrix @ values.T`, for many rows of `values`. XLA repacks a product's right side, so they go on the left."""
    return lax.optimization_barrier(matmul(values, matrix.T)).T


def opaque(array: Any, most: int = 4096) -> Any:
    """An array that may be a constant, behind a barrier if it has more than the `most` numbers.

    XLA works out whatever follows from constants in an interpreter, which can take minutes and prints a notice.
    """
    return lax.optimization_barrier(jnp.asarray(array)) if array.size > most else array


def inner_products(a: Array, b: Array) -> Array:
    """`(batch, p, n)` by `(batch, q, n)` gives `(p, q, batch)`. Tiny matrix products cost more than plain sums."""
    if a.shape[1] * b.shape[1] <= 16:
        return jnp.stack([(a[:, i, None] * b).sum(2).T for i in range(a.shape[1])])
    count = max(len(a), len(b))
    return einsum("bpn,bqn->pqb", *(jnp.broadcast_to(each, (count, *each.shape[1:])) for each in (a, b)))


def add_up(terms: Array) -> Array:
    """The sum over the first axis. A short one is spelled out, which XLA fuses with its neighbours and vectorises."""
    return sum(terms[1:], terms[0]) if 0 < len(terms) <= 6 else terms.sum(0)


def stack_last(*arrays: Any) -> Any:
    """On a new last axis. On the host they may be lazy, as `host.sources` makes them."""
    xp = namespace(arrays)
    return xp.stack(xp.broadcast_arrays(*(array if xp is jnp else array[:] for array in arrays)), -1)


def decided(flags: Any) -> Any:
    """The flags, worked out once for all the arrays that they choose between.

    XLA may copy a comparison into each of its uses and round each copy differently, so that at a tie half of one
    winner joins half of another. It copies no reduction, and jax 0.10 does not keep a barrier for long enough.
    """
    if namespace(flags) is np:
        return flags
    return lax.optimization_barrier(jnp.stack([jnp.zeros_like(flags), flags]).argmax(0)) == 1


def first_flagged(flags: Array, count: int, seldom: bool = False) -> Array:
    """The positions of the first `count` flags that are set. If there are fewer, the first is repeated."""
    if platform().is_accelerator:
        # `flatnonzero` adds into a few bins, and a sort takes many passes.
        places, positions = jnp.cumsum(flags, dtype=jnp.int32) - 1, jnp.arange(len(flags), dtype=jnp.int32)
        first = jnp.full(count, flags.argmax(), jnp.int32)
        return first.at[jnp.where(flags, places, count)].set(positions, mode="drop")
    if seldom:
        # A sort is slower to run, and far quicker to compile.
        index = jnp.argsort(~flags, stable=True)[:count]
        return jnp.where(flags[index], index, index[0])
    # jax 0.12.2 cannot lower a traced `fill_value` under two `vmap`s.
    index = jnp.flatnonzero(flags, size=count, fill_value=-1)
    return jnp.where(index < 0, flags.argmax(), index)


def eps(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_staging() -> bool:
    """Whether operations now go into a program, as under `jit`. Under `grad` or `vmap` alone, each runs by itself."""
    return is_traced(lax.iota("int32", 1))


def is_readable(array: Any) -> bool:
    """Whether this process can look at an array's values now."""
    return not is_traced(array) and getattr(array, "is_fully_addressable", True)


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def divide(numerator: Any, denominator: Any) -> Array:
    """A quotient that is 0, with gradient 0, unless the denominator is positive."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def root(value: Any) -> Array:
    """A square root whose gradient at 0 is 0."""
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1)), 0)


def finite_only(function: Callable[[Any], Any], values: Any) -> Any:
    """`function` of the values that are finite and positive. The others stay, and spoil no gradient."""
    xp = namespace(values)
    plain = xp.isfinite(values) & (values > 0)
    with np.errstate(over="ignore"):
        return xp.where(plain, function(xp.where(plain, values, 1)), values)


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether any flag is set, along the axes of any `vmap` too."""
    return jnp.any(flags)


@anywhere.def_vmap
def _anywhere_mapped(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def if_any(flags: Array, rare: Callable[[], Result], usual: Callable[[], Result], cheap: bool = False) -> Result:
    """Run `rare` if any flag is set, else `usual`. `rare` must also be right where no flag is set.

    Under `vmap` a plain `cond` runs both branches. This one looks across the mapped axis too, and runs one.
    An accelerator always runs a `rare` that is `cheap`, which takes less time than the sync would.
    """
    return rare() if cheap and platform().is_accelerator else lax.cond(anywhere(flags), rare, usual)

"""Triangular systems for many datasets at once, as scans over columns with the batch last.

No kernel calls LAPACK: batched, it is several times slower at these sizes and can hang jax 0.10 on a CPU.
A factor R has RᵀR = BᵀWB. A dropped column has a row of zeros in it, and 0 in every solution.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import divide
from jaxbasis.designs.design import Band, to_square


def advance(window: Array) -> Array:
    """Move a window on by one column."""
    return jnp.concatenate([window[1:], jnp.zeros_like(window[:1])])


def _window(factor: Band, values: Array) -> Array:
    return jnp.zeros(jnp.broadcast_shapes(factor.shape[1:], values.shape[1:]), values.dtype)


def forward(factor: Band, values: Float[Array, "p batch"]) -> Float[Array, "p batch"]:
    """R⁻ᵀv."""

    def step(owed: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        row, value = column
        solved = divide(value - owed[0], row[0])
        return advance(owed + row * solved[None]), solved

    return lax.scan(step, _window(factor, values), (factor, values))[1]


def backward(factor: Band, values: Float[Array, "p batch"]) -> Float[Array, "p batch"]:
    """R⁻¹v."""

    def step(later: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        row, value = column
        solved = divide(value - (row[1:] * later[:-1]).sum(0), row[0])
        return jnp.concatenate([solved[None], later[:-1]]), solved

    return lax.scan(step, _window(factor, values), (factor, values), reverse=True)[1]


def solve_gram(factor: Band, values: Float[Array, "p batch"]) -> Float[Array, "p batch"]:
    """(BᵀWB)⁻¹v."""
    return backward(factor, forward(factor, values))


def _backward_each(factor: Band, matrix: Array) -> Array:
    return jax.vmap(backward, (None, 1), 1)(factor, matrix)


def inverse(factor: Band) -> Float[Array, "p p batch"]:
    return _backward_each(factor, jnp.eye(len(factor), dtype=factor.dtype)[:, :, None])


def null_vectors(factor: Band) -> Float[Array, "p p batch"]:
    """Column j is 0, unless j was dropped: then it is the unit combination of columns up to j that is 0 at the data."""
    identity = jnp.eye(len(factor), dtype=factor.dtype)[:, :, None]
    vectors = jnp.where(factor[None, :, 0] > 0, 0, identity - _backward_each(factor, to_square(factor)))
    return divide(vectors, lax.stop_gradient(jnp.sqrt((vectors**2).sum(0, keepdims=True))))

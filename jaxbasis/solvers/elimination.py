"""Small dense systems, with the batch last."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, root
from jaxbasis.designs.design import to_band
from jaxbasis.solvers.cholesky import cholesky


def invert_definite(matrix: Float[Array, "k k batch"], inside: Any = True) -> Float[Array, "k k batch"]:
    """The inverse of the entries that are `inside`, by Gauss–Jordan, for entries of about 1.

    Each pivot counts by its size. That changes no positive definite matrix, and turns any other's step downhill.
    """
    count = len(matrix)
    identity = jnp.broadcast_to(jnp.eye(count, dtype=matrix.dtype)[:, :, None], matrix.shape)
    system = jnp.concatenate([jnp.where(inside, matrix, 0), jnp.where(inside, identity, 0)], axis=1)

    def eliminate(system: Array, j: Any) -> tuple[Array, None]:
        row = system[j] / jnp.maximum(abs(system[j, j]), 100 * eps(system))[None]
        own = (jnp.arange(count) == j)[:, None, None]
        return jnp.where(own, row[None], system - system[:, j, None] * row[None]), None

    system, _ = eliminate(system, 0) if count == 1 else loops.scan(eliminate, system, jnp.arange(count))
    return system[:, count:]


def solve_definite(
    matrix: Float[Array, "k k batch"], values: Float[Array, "k batch"], moving: Bool[Array, "k batch"]
) -> Float[Array, "k batch"]:
    """matrix⁻¹ values among those that are `moving`."""
    return (invert_definite(matrix, moving[:, None] & moving[None]) * jnp.where(moving, values, 0)[None]).sum(1)


def solve_equilibrated(matrix: Array, values: Array, moving: Array) -> Array:
    """The same for entries of any size."""
    scale = lax.stop_gradient(divide(1, root(jnp.diagonal(matrix).T)))
    return scale * solve_definite(scale[:, None] * matrix * scale[None], scale * values, moving)


def solve_symmetric(matrix: Array, values: Array, moving: Array | None = None) -> Array:
    """The same by Cholesky, with 0 for any entry along which the matrix is not positive."""
    matrix = matrix if moving is None else jnp.where(moving[:, None] & moving[None], matrix, 0)
    return cholesky(to_band(matrix, len(matrix)))[0].solve_gram(values)


def invert(matrix: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """The inverse of any one matrix, by Gauss–Jordan with partial pivoting. That of a singular one is not finite."""
    count, rows = len(matrix), jnp.arange(len(matrix))
    system = jnp.concatenate([matrix, jnp.eye(count, dtype=matrix.dtype)], axis=1)
    system /= lax.stop_gradient(abs(matrix).max(1, keepdims=True))

    def eliminate(system: Array, j: Array) -> tuple[Array, None]:
        pivot = jnp.where(rows >= j, abs(system[:, j]), -1).argmax()
        row = system[pivot] / system[pivot, j]
        system = jnp.where((rows == pivot)[:, None], system[j][None], system)
        return jnp.where((rows == j)[:, None], row[None], system - system[:, j, None] * row[None]), None

    return loops.scan(eliminate, system, rows)[0][:, count:]

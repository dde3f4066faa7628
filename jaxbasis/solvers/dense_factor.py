"""The Cholesky factor of a dense Gram matrix and its inverse, with the matrices of every `vmap` as one batch."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import einsum
from jaxbasis.core.tracing import as_written

Square = Float[Array, "batch p p"]

# Up to this many columns, starting LAPACK for each matrix takes longer than a scan over them all.
FEW_COLUMNS = 24
# On a CPU, releases before 0.11.1 share out a batch of this many operations among threads, and can then hang.
_THREADED = 200_000 if jax.__version_info__ < (0, 11, 1) else None


@jax.custom_batching.custom_vmap
@as_written
def factor_and_inverse(gram: Square) -> tuple[Square, Square]:
    """R and R⁻¹. Unless the matrix is positive definite, some pivot is NaN or 0."""
    count, p, _ = gram.shape
    if p <= FEW_COLUMNS:
        return _by_rows(gram)
    if _THREADED is None or count <= (most := max((_THREADED - 1) // p**3, 1)):
        return _by_lapack(gram)

    def in_groups(gram: Square) -> tuple[Square, Square]:
        groups = jnp.pad(gram, [(0, -count % most), (0, 0), (0, 0)]).reshape(-1, most, p, p)
        return jax.tree.map(lambda each: each.reshape(-1, p, p)[:count], loops.map(_by_lapack, groups))

    return lax.platform_dependent(gram, cpu=in_groups, default=_by_lapack)


@factor_and_inverse.def_vmap
def _mapped(_size: int, _batched: object, gram: Array) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    found = factor_and_inverse(gram.reshape(-1, *gram.shape[2:]))
    return jax.tree.map(lambda each: each.reshape(gram.shape), found), (True, True)


def _identity(gram: Square) -> Square:
    return jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)


def _by_lapack(gram: Square) -> tuple[Square, Square]:
    lower = lax.linalg.cholesky(gram, symmetrize_input=False)
    return lower.mT, lax.linalg.triangular_solve(lower, _identity(gram), left_side=True, lower=True).mT


def _by_rows(gram: Square) -> tuple[Square, Square]:
    """The recurrence of `cholesky` takes [G, I] to [R, R⁻ᵀ]."""
    given, p = jnp.concatenate([gram, _identity(gram)], axis=2), gram.shape[-1]

    def at(array: Array, j: Array, axis: int) -> Array:
        return lax.dynamic_index_in_dim(array, j, axis, keepdims=False, allow_negative_indices=False)

    def step(j: Array, rows: Array) -> Array:
        row = at(given, j, 1) - einsum("bk,bkq->bq", at(rows, j, 2), rows)
        row = row / jnp.sqrt(at(row, j, 1))[:, None]
        return lax.dynamic_update_index_in_dim(rows, row, j, 1, allow_negative_indices=False)

    rows = loops.fori_loop(0, p, step, jnp.zeros_like(given))
    return jnp.triu(rows[:, :, :p]), rows[:, :, p:].mT

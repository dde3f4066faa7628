"""Columns in which a sum of penalties Σ λₖSₖ is diagonal, though no columns need make each Sₖ so.

Each penalty is held as a root, EᵀE = S. Gram–Schmidt on the roots, with the most heavily penalised column first, keeps
the digits of a weak penalty beside a strong one, which adding up the matrices would lose.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, eps, matmul, root


class Rotation(NamedTuple):
    """A change of coefficients, ω = Tγ. A column that no penalty bears on stays as it is."""

    mixture: Float[Array, "*batch m m"]
    """T."""
    inverse: Float[Array, "*batch m m"]
    roots: Float[Array, "*batch penalties r m"]
    """Each ET."""

    @property
    def diagonals(self) -> Float[Array, "*batch penalties m"]:
        return (self.roots**2).sum(-2)


def mixture_error(like: Array, rounding: float) -> float:
    """How far a free direction may be off. A small eigenvalue beside it costs digits, so that is well above eps."""
    return max(rounding, eps(like)) ** 0.75


def diagonalise(roots: Float[Array, "penalties r m"], lam: Float[Array, " penalties"], rounding: float = 0) -> Rotation:
    """`rounding` is the eps of the numbers that the roots came from, if that is above their own."""
    limits, places = jnp.finfo(roots.dtype), jnp.arange(roots.shape[2])
    # A penalty with λ = 0 still orders the columns that the others leave free.
    lam = jnp.minimum(jnp.where(lam > 0, lam, lam + float(limits.tiny) ** 0.3), float(limits.max) ** 0.7)[:, None]
    noise = lax.stop_gradient(root((roots**2).sum(1))) * mixture_error(roots, rounding)

    def step(state: tuple[Rotation, Array], _: Any) -> tuple[tuple[Rotation, Array], None]:
        (mixture, inverse, roots), left = state
        squares = (lam * (roots**2).sum(1)).sum(0)
        j = jnp.where(left, squares, -1).argmax()
        left, pivot = left & (places != j), roots[:, :, j]
        # If one penalty alone bears on the pivot, its λ cancels. Near 0, rounding would leave that a huge derivative.
        weighted = jnp.where((pivot != 0).any(1).sum() > 1, lam, lax.stop_gradient(lam)) * pivot
        shares = jnp.where(left, divide(einsum("kr,krm->m", weighted, roots), (weighted * pivot).sum()), 0)
        mixture, roots = mixture - mixture[:, j, None] * shares[None], roots - pivot[:, :, None] * shares[None, None]
        lost = left[None] & ((roots**2).sum(1) <= matmul(noise, abs(mixture)) ** 2)
        inverse = inverse + jnp.where((places == j)[:, None], shares[None], 0)
        return (Rotation(mixture, inverse, cleared(roots, lost)), left), None

    identity = jnp.eye(len(places), dtype=roots.dtype)
    return loops.scan(step, (Rotation(identity, identity, roots), places >= 0), length=len(places))[0][0]


def cleared(roots: Float[Array, "penalties r m"], free: Bool[Array, "penalties m"]) -> Array:
    """With exact zeros for the columns that a penalty leaves free. They keep their derivatives."""
    return roots - lax.stop_gradient(jnp.where(free[:, None], roots, 0))


def root_of(matrix: Float[Array, "m m"], rounding: float) -> tuple[Float[Array, "m m"], Bool[Array, ""]]:
    """E by Cholesky with pivots, and whether the matrix is a penalty: symmetric, semi-definite, finite and not 0."""
    finite, rounding = jnp.isfinite(matrix).all(), max(rounding, eps(matrix))
    matrix = jnp.where(finite, matrix, 0)
    scale = lax.stop_gradient(root(jnp.diagonal(matrix)))
    scale = jnp.where(scale > 0, scale, jnp.where(scale.max() > 0, scale.max(), 1))
    unit = matrix / scale[:, None] / scale[None]

    def step(rest: Array, _: Any) -> tuple[Array, Array]:
        j = jnp.diagonal(rest).argmax()
        row = divide(rest[j], root(jnp.where(rest[j, j] > 2 * len(rest) * rounding, rest[j, j], 0)))
        return rest - row[:, None] * row[None], row

    rest, rows = loops.scan(step, (unit + unit.T) / 2, length=len(unit))
    worst = jnp.maximum(abs(rest), abs(unit - unit.T)).max()
    return rows * scale[None], finite & (worst <= rounding**0.5) & (rows != 0).any()

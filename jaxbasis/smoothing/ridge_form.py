"""A penalised fit, reduced to a small ridge regression by projecting out the columns that no penalty bears on.

What is left is to minimise `rest` + ‖z − Cγ‖² + Σ sⱼγⱼ², where s = Σₖ λₖdₖ is positive. That costs the same for any n.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, eps, matmul, opaque
from jaxbasis.core.pytree import replace_where
from jaxbasis.designs.design import Design, to_band, to_square
from jaxbasis.designs.mixed import mixed
from jaxbasis.smoothing.dense import Roots
from jaxbasis.solvers.cholesky import cholesky
from jaxbasis.solvers.projection import centred
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.rounding import EXACT, cholesky_is_safe, rounding_squares

# Adding this many eps of its diagonal lets Cholesky factor a Gram matrix with empty knot intervals.
_JITTER = {"float64": 1000, "float32": 0}
# The Gram matrix serves if the rss is this many eps of y's squares, and likewise each free column's squared pivot.
_MARGIN = {"float64": 1e8, "float32": 1e4}
# How far log λ may go below and above the range in which it balances the data of some column.
_BELOW, _ABOVE = {"float64": 25, "float32": 14}, 14


class RidgeForm(NamedTuple):
    """The batch is last, and of length 1 where it is shared."""

    root: Float[Array, "m m batch"]
    """C."""
    z: Float[Array, "m batch"]
    rest: Float[Array, " batch"]
    n: Float[Array, " batch"]
    free: Float[Array, " batch"]
    """The rank of the columns that were projected out."""
    diagonals: Float[Array, "penalties m batch"]
    """Each penalty's d."""
    penalty_roots: Roots | None = None
    """Where the penalties are dense. These have the batch first."""


class Balance(NamedTuple):
    """For each penalty, the least, mean and greatest log λ at which it is as strong as the data of a column."""

    least: Float[Array, "penalties batch"]
    mean: Float[Array, "penalties batch"]
    most: Float[Array, "penalties batch"]

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.least - _BELOW[self.least.dtype.name], self.most + _ABOVE

    def near(self, rho: Array) -> Array:
        """ρ, kept to where a search can still feel the score's slope."""
        return jnp.clip(rho, self.least - 6, self.most + 6)


def balance_of(root: Array, diagonals: Array, total_weight: Array) -> Balance:
    strength = (root**2).sum(0)[None]
    counts = (diagonals > 0) & (strength > 0)
    ratios = jnp.log(jnp.where(counts, strength, 1)) - jnp.log(jnp.where(counts, diagonals, 1))
    mean = divide(ratios.sum(1), counts.sum(1).astype(ratios.dtype))
    # Where the data say nothing of a penalty's columns, any λ will do that is not lost beside the weights.
    unseen = jnp.log(jnp.where(total_weight > 0, total_weight, 1))[None] - jnp.log(diagonals.max(1))
    mean = jnp.where(counts.any(1), mean, unseen)
    ratios = jnp.where(counts, ratios, mean[:, None])
    return Balance(ratios.min(1), mean, ratios.max(1))


def diagonals_of(penalty: Float[Array, "batch penalties p"], penalised: np.ndarray) -> Array:
    """A dead column has no penalty, and here gets one, which changes nothing."""
    diagonals = jnp.moveaxis(penalty, 0, -1)[:, np.flatnonzero(penalised)]
    return jnp.where(diagonals.sum(0, keepdims=True) > 0, diagonals, 1)


def floored(rest: Array, z: Float[Array, "m batch"], total: Array) -> Array:
    """`rest`, no less than the rounding of y. If rounding is all that there is to smooth, it must count as noise."""
    floor = rounding_squares(total)
    return jnp.where(rest + (z**2).sum(0) < floor, floor * EXACT**2, jnp.maximum(rest, floor / EXACT**4))


def ridge_form(
    design: Design, weights: Array, y: Array, n: Array, penalty: Array, penalised: np.ndarray, fallback: bool
) -> tuple[RidgeForm, Bool[Array, " batch"]]:
    """Also which datasets are settled. Without `fallback`, those for which the Gram matrix will not do are not."""
    total, (_, y) = (weights * y**2).sum(1), centred(design, weights, y)
    *found, settled = _by_cholesky(design, weights, y, penalised)
    if fallback:
        found = replace_where(~settled, lambda: _by_qr(design, weights, y, penalised), found)
    factor, z, rest = found[0], found[1].T, found[2]
    q, settled = int((~penalised).sum()), settled | fallback
    free = factor.kept[:, :q].sum(1).astype(y.dtype)
    form = RidgeForm(
        factor.square()[q:, q:],
        z[q:],
        floored(rest, z[q:], total),
        n.astype(y.dtype),
        free,
        diagonals_of(penalty, penalised),
    )
    return form, settled


def dense_ridge_form(design: Design, weights: Array, y: Array, n: Array, penalty: Array, roots: Roots) -> RidgeForm:
    """Only the penalty's values say which columns are free. They go first, and once projected out stay as zeros."""
    total, (_, y), p = (weights * y**2).sum(1), centred(design, weights, y), design.size
    order = jnp.argsort(penalty.sum(1) > 0, axis=1, stable=True)
    permutation = (jnp.arange(p, dtype=order.dtype)[None, :, None] == order[:, None]).astype(y.dtype)
    factor, z, rest = _by_qr(mixed(design, permutation), weights, y, np.zeros(p, bool))
    penalty = matmul(penalty, permutation)
    held = (penalty.sum(1) > 0).T
    z, free = jnp.where(held, z.T, 0), (factor.kept.T & ~held).sum(0).astype(y.dtype)
    square, diagonals = jnp.where(held[:, None], factor.square(), 0), diagonals_of(penalty, np.ones(p, bool))
    roots = matmul(roots, permutation[:, None])
    return RidgeForm(square, z, floored(rest, z, total), n.astype(y.dtype), free, diagonals, roots)


def _by_cholesky(design: Design, weights: Array, y: Array, penalised: np.ndarray) -> list[Any]:
    gram, right = design.normal(weights, weights * y)
    order, q = np.argsort(penalised, kind="stable"), int((~penalised).sum())
    if (order != np.arange(len(order))).any():
        upper = to_square(gram)
        gram = to_band(
            upper[opaque(np.minimum.outer(order, order)), opaque(np.maximum.outer(order, order))], len(order)
        )
        right = right[order]
    jitter, margin = _JITTER[y.dtype.name] * eps(y), _MARGIN[y.dtype.name] * eps(y)
    factor, z, condition = cholesky(gram.at[q:, 0].multiply(1 + jitter), right)
    total = (weights * y**2).sum(1)
    rest = total - (z**2).sum(0)
    clear = (factor.pivots.T[:q] ** 2 >= margin * gram[:q, 0]).all(0)
    clear &= jnp.isfinite(condition) if jitter else cholesky_is_safe(condition, "without rows")
    return [factor, z.T, rest, clear & (rest >= margin * total)]


def _by_qr(design: Design, weights: Array, y: Array, penalised: np.ndarray) -> list[Any]:
    q, factor, _ = orthonormalise(design, weights, penalised)
    y = jnp.sqrt(weights) * y
    z = (q * y[:, None]).sum(2)
    return [factor, z, ((y - (q * z[:, :, None]).sum(1)) ** 2).sum(1)]

"""From a factored design to ω and the sums of squares, for one response or for many.

With √W B = QR and z = Qᵀ√W y, the coefficients are R⁻¹z, and the rss is yᵀWy − zᵀz.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, times_rows
from jaxbasis.core.pytree import replace_where
from jaxbasis.designs.design import Design
from jaxbasis.solvers.rounding import cholesky_is_safe, has_cancelled
from jaxbasis.solvers.triangular import Triangular


class Squares(NamedTuple):
    """Weighted sums of squares: of the residuals, of y about its mean, and of y itself."""

    rss: Array
    null: Array
    total: Array


class Projector(NamedTuple):
    """A design, factored."""

    factor: Triangular
    null_tolerance: Float[Array, " batch"]
    """The largest part of a row in use that lies along a null vector of the factor."""
    q: Float[Array, "batch p n"] | None = None
    """From QR: √W Q."""
    condition: Float[Array, " batch"] | None = None
    """From Cholesky: an estimate of the Gram matrix's condition number."""
    diagonal: Float[Array, "batch p"] | None = None
    """From Cholesky: that of the Gram matrix."""

    @property
    def settled(self) -> Array:
        return (
            jnp.ones(len(self.factor.band), bool)
            if self.condition is None
            else cholesky_is_safe(self.condition, "refined")
        )

    def coordinates(self, design: Design, weights: Array, values: Float[Array, "batch n"]) -> Float[Array, "p batch"]:
        """Qᵀ√W v, which without Q is R⁻ᵀBᵀWv."""
        if self.q is None:
            return self.factor.forward(design.rmatvec(weighted(weights, values)))
        return times_rows(values, self.q[0]) if len(self.q) == 1 else (self.q * values[:, None]).sum(2).T


def project(
    design: Design, weights: Array, y: Array, projector: Projector, z: Array | None = None, refine: bool | None = None
) -> tuple[Float[Array, "batch p"], Squares]:
    """`z` are y's coordinates, if the caller has them. By default, only answers that lost digits are refined."""
    factor, total = projector.factor, (weighted(weights, y) * y).sum(1)
    z = projector.coordinates(design, weights, y) if z is None else z
    if design.constant != "sum":
        coef, explained = factor.backward(z), z[0] ** 2
    else:
        # The coordinates of the constant are R times ones.
        ones = (factor.band if projector.q is None else projector.q * design.ones(y)[:, None]).sum(2).T
        mean = divide((ones * z).sum(0), (ones**2).sum(0))[None]
        # With some splines dropped, the others might make up a large mean only by huge coefficients.
        coef = factor.backward(z) if projector.q is None else factor.backward(z - ones * mean) + mean
        explained = (ones * mean * z).sum(0)
    direct = coef.T, Squares(total - (z**2).sum(0), total - explained, total)

    def refined() -> tuple[Array, Squares]:
        floats, residuals = weights.astype(y.dtype), y - design.matvec(coef)
        more = projector.coordinates(design, floats, residuals)
        better = coef + factor.backward(more)
        if projector.q is None or refine:
            return better.T, squares_of(design, floats, y, better)
        # Q leaves so little to mend that this difference keeps its digits.
        rss = jnp.maximum((floats * residuals**2).sum(1) - (more**2).sum(0), 0)
        return better.T, Squares(rss, null_squares(design, floats, y), total)

    if refine is not None:
        return refined() if refine else direct
    if projector.condition is None or projector.diagonal is None:
        rough = has_cancelled(direct[1].rss, total, y.shape[1])
    elif len(y) == 1 or y.dtype == jnp.float32:
        return refined()
    else:
        cancelled = has_cancelled(direct[1].rss, total + (coef**2 * projector.diagonal.T).sum(0), y.shape[1])
        rough = projector.settled & (cancelled | ~cholesky_is_safe(projector.condition, "unrefined"))
    return replace_where(rough, refined, direct)


def weighted(weights: Array, y: Array) -> Array:
    """Weights may be boolean, and y is then 0 where they are."""
    return y if weights.dtype == bool else weights * y


def squares_of(design: Design, weights: Array, y: Array, coef: Float[Array, "p batch"]) -> Squares:
    """The sums of squares from explicit residuals, which do not cancel."""
    return Squares(
        (weights * (y - design.matvec(coef)) ** 2).sum(1), null_squares(design, weights, y), (weights * y**2).sum(1)
    )


def null_squares(design: Design, weights: Array, y: Array) -> Array:
    return (weights * centred(design, weights, y)[1] ** 2).sum(1)


def centred(design: Design, weights: Array, y: Array) -> tuple[Float[Array, " batch"], Array]:
    """The mean of y, or 0 unless the span holds the constant, and y less that."""
    if not design.constant:
        return jnp.zeros_like(y[:, 0]), y
    level = divide((weights * design.ones(y) * y).sum(1), design.total_weight(weights))
    return level, y - level[:, None] * design.ones(y)

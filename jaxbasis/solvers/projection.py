"""From a factored design to ω and the sums of squares, for one response or for many.

With √W B = QR and z = Qᵀ√W y, the coefficients are R⁻¹z, and the rss is yᵀWy − zᵀz.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, matmul, times_rows
from jaxbasis.core.loops import redo_where
from jaxbasis.designs.design import Design
from jaxbasis.solvers.inverse import Inverse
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
    inverse: Inverse | None = None

    @property
    def triangle(self) -> Triangular | Inverse:
        """What solves R's systems."""
        return self.inverse or self.factor

    @property
    def settled(self) -> Array:
        return (
            jnp.ones(len(self.factor.band), bool)
            if self.condition is None
            else cholesky_is_safe(self.condition, "refined")
        )

    @property
    def is_direct(self) -> bool:
        return self.q is not None and self.inverse is not None

    def direct(self, y: Float[Array, "responses n"], mixing: Float[Array, "p p"] | None = None) -> Array:
        """ω, or `mixing` times it, by one product with the design's pseudo-inverse R⁻¹Qᵀ√W."""
        assert self.q is not None and self.inverse is not None
        left = self.inverse.matrix[0] if mixing is None else matmul(mixing, self.inverse.matrix[0])
        return matmul(y, matmul(left, self.q[0, :, : y.shape[1]]).T)

    def coordinates(self, design: Design, weights: Array, values: Float[Array, "batch n"]) -> Float[Array, "p batch"]:
        """Qᵀ√W v, which without Q is R⁻ᵀBᵀWv."""
        if self.q is None:
            return self.triangle.forward(design.rmatvec(weighted(weights, values)))
        return times_rows(values, self.q[0]) if len(self.q) == 1 else (self.q * values[:, None]).sum(2).T


def project(
    design: Design, weights: Array, y: Array, projector: Projector, z: Array | None = None, refine: bool | None = None
) -> tuple[Float[Array, "batch p"], Squares]:
    """ω and the sums of squares. `z` is y's `coordinates`, if the caller has them already."""
    if projector.is_direct:
        # A traced call that reads only ω is left with this one product.
        return projector.direct(y), project(design, weights, y, projector._replace(inverse=None))[1]
    z = projector.coordinates(design, weights, y) if z is None else z
    yty = (weighted(weights, y) * y).sum(1)
    explained_by_mean, level, z_less_level = _split_off_mean(design, y, projector, z)
    coef = projector.triangle.backward(z_less_level) + level  # ω = R⁻¹z. The level is 0 but for B-splines under QR.
    squares = Squares(rss=yty - (z**2).sum(0), null=yty - explained_by_mean, total=yty)

    wanted = _needs_refinement(projector, y, coef, squares) if refine is None else refine
    refined, rough = functools.partial(_refined, exactly=bool(refine)), (design, weights, y, projector, coef.T, yty)
    if isinstance(wanted, bool):
        return refined(*rough) if wanted else (coef.T, squares)
    return redo_where(wanted, refined, rough, (coef.T, squares), y.shape[1])


def _refined(
    design: Design, weights: Array, y: Array, projector: Projector, coef: Array, yty: Array, exactly: bool
) -> tuple[Float[Array, "batch p"], Squares]:
    """Iterative refinement, ω += (BᵀWB)⁻¹BᵀW(y − Bω), restores the digits that rounding took."""
    floats, residuals = weights.astype(y.dtype), y - design.matvec(coef.T)
    correction = projector.coordinates(design, floats, residuals)
    better = coef.T + projector.triangle.backward(correction)
    if projector.q is None or exactly:
        return better.T, squares_of(design, floats, y, better)
    # Q leaves so little to correct that this difference keeps its digits.
    rss = jnp.maximum((floats * residuals**2).sum(1) - (correction**2).sum(0), 0)
    return better.T, Squares(rss, null_squares(design, floats, y), yty)


def _needs_refinement(projector: Projector, y: Array, coef: Array, squares: Squares) -> Array | bool:
    """For each dataset, or for all. For a lone dataset the test would cost more than it saves."""
    if projector.condition is None or projector.diagonal is None:
        return has_cancelled(squares.rss, squares.total, y.shape[1])
    if len(y) == 1 or y.dtype == jnp.float32:
        return True
    cancelled = has_cancelled(squares.rss, squares.total + (coef**2 * projector.diagonal.T).sum(0), y.shape[1])
    return projector.settled & (cancelled | ~cholesky_is_safe(projector.condition, "unrefined"))


def _split_off_mean(design: Design, y: Array, projector: Projector, z: Array) -> tuple[Array, Any, Array]:
    """The sum of squares that y's mean explains. Also a level to add to every coefficient, and z without it.

    The level is 0 unless QR may have dropped some of the B-splines that sum to 1. The others might then make up a
    large mean only by huge coefficients.
    """
    if design.constant != "sum":
        return z[0] ** 2, 0, z
    # The coordinates of the constant are R times ones.
    ones = (projector.factor.band if projector.q is None else projector.q * design.ones(y)[:, None]).sum(2).T
    mean = divide((ones * z).sum(0), (ones**2).sum(0))[None]
    explained = (ones * mean * z).sum(0)
    return (explained, 0, z) if projector.condition is not None else (explained, mean, z - ones * mean)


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

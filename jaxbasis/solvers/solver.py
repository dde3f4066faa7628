"""What a solver is, and what it gives."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.core.arrays import divide, eps
from jaxbasis.designs.design import Design
from jaxbasis.solvers.squares import Squares


class Progress(NamedTuple):
    """What an iterative solver did."""

    steps: Int[Array, " batch"]
    losses: Float[Array, "batch steps"] | None


class Solution(NamedTuple):
    coef: Float[Array, "batch p"]
    squares: Squares
    factor: Float[Array, "batch p width"]
    null_tolerance: Float[Array, " batch"]
    """The largest part of a row in use that lies along a null vector of the factor."""
    settled: Bool[Array, " batch"]
    """False where the answer cannot be trusted without the fallback."""
    converged: Bool[Array, " batch"]
    progress: Progress | None = None


class Solver(ABC):
    """Minimises Σ w (y − Bω)² for a batch. It is hashable, and never differentiated."""

    closed_form: ClassVar[bool] = True
    """Whether a design that a whole batch shares may be factored once instead."""

    hasty: ClassVar[bool] = False
    """Whether it is quicker without its fallback, and then takes NaN in y, and weights that are boolean."""

    @property
    def recorded(self) -> int:
        """How many numbers it was asked to keep of each dataset's progress."""
        return 0

    @abstractmethod
    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        """Weights and y are finite, with a row for every dataset. Without `fallback`, some may be left unsettled."""


def squares_of(design: Design, weights: Array, y: Array, coef: Float[Array, "p batch"]) -> Squares:
    """The sums of squares from explicit residuals, which do not cancel."""
    return Squares((weights * (y - design.matvec(coef)) ** 2).sum(1), null_squares(weights, y), (weights * y**2).sum(1))


def centred(design: Design, weights: Array, y: Array) -> tuple[Float[Array, " batch"], Array]:
    """The mean of y, or 0 unless the span holds the constant, and y less that."""
    if not design.constant:
        return jnp.zeros_like(y[:, 0]), y
    level = divide((weights * design.ones(y) * y).sum(1), design.total_weight(weights))
    return level, y - level[:, None] * design.ones(y)


def null_squares(weights: Array, y: Array) -> Array:
    mean = divide((weights * y).sum(1), weights.sum(1))
    return (weights * (y - mean[:, None]) ** 2).sum(1)


def rounding_floor(design: Design, total_weight: Float[Array, " batch"]) -> Float[Array, "batch p"]:
    """The norm below which what is left of a column is the rounding of x, or too small to be squared twice."""
    noise = design.info.noise
    return (ROUNDING * eps(noise) * noise + float(jnp.finfo(noise.dtype).tiny) ** 0.25) * jnp.sqrt(total_weight)[
        :, None
    ]


def has_cancelled(rss: Array, size: Array, n: int) -> Array:
    """Whether an rss that is a difference of sums of about `size` has lost too many digits.

    float64 keeps 11 digits. float32 keeps enough that n log(rss), and so AIC, is right to 0.02.
    """
    tolerance = 1e-11 if rss.dtype == jnp.float64 else min(1e-4, 0.02 / n)
    return eps(rss) * size > tolerance * rss

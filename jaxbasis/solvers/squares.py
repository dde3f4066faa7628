"""The Gaussian likelihood at its maximum."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide, eps
from jaxbasis.fitting.criteria import Statistics, error_scale, statistics_of
from jaxbasis.fitting.status import is_usable

# Residuals within this many eps of y are rounding error. Counting all such fits as equally exact lets the smallest win.
EXACT = 16


class Squares(NamedTuple):
    """Weighted sums of squares: of the residuals, of y about the null model, and of y itself."""

    rss: Array
    null: Array
    total: Array


def rounding_squares(total: Array) -> Array:
    """The rss below which a fit counts as exact, given the sum of y's squares."""
    return (EXACT * eps(total)) ** 2 * total + float(jnp.finfo(total.dtype).tiny) / eps(total)


def statistics(
    squares: Squares,
    floor: Array,
    n: Array,
    log_weights: Array,
    rank: Array,
    edf: Array,
    status: Array,
    added: Array | int = 0,
) -> Statistics:
    """With σ² = rss / n, the maximum of Σ log N(yᵢ; ŷᵢ, σ² / wᵢ). Criteria count σ², and what is `added`."""
    count = jnp.maximum(n, 1).astype(squares.rss.dtype)
    rss = jnp.where(is_usable(status), jnp.where(squares.rss > floor, squares.rss, floor), 1)
    loglik = (log_weights - count * (jnp.log(rss) - jnp.log(count) + (1 + math.log(2 * math.pi)))) / 2
    found = statistics_of(n, rank, edf, status, loglik, 1 + added, squares.rss, squares.null, floor)
    return found._replace(error_scale=error_scale(divide(squares.rss, count - edf), status))

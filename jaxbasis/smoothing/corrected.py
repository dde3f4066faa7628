"""The degrees of freedom that choosing λ by REML adds to a criterion (Wood, Pya and Säfken, 2016).

Let R be the triangular factor of G + S, and Aₖ = R⁻ᵀSₖR⁻¹. The uncertainty of ρ = log λ adds two terms to the
covariance of ω: one as it moves the mean, and one as it moves R⁻¹. Each adds its trace with G to the edf.

The second term needs the diagonal of each Aₖ, which depends on the order of the columns. Among a smooth's B-splines it
is nearly constant, so its mean stands in for it here. All the rest are traces, which are the same in any coordinates.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, einsum
from jaxbasis.smoothing.criteria import Standardised, crossed, loss_and_log_det_derivatives, traces
from jaxbasis.solvers.elimination import invert_definite

Pairs = Float[Array, "penalties penalties batch"]

# As in mgcv, the second term takes ρ to have at least this precision, since the score is flat where λ is infinite.
_PRIOR = 0.1


class Moments(NamedTuple):
    """Of a fit whose coefficients are in units of the noise. A is the sum of the Aₖ."""

    hessian: Pairs
    """Of the REML score, if the noise were known."""
    roughness: Float[Array, "penalties batch"]
    """ωᵀSₖω."""
    shifts: Pairs
    """(dω / dρₖ)ᵀ G (dω / dρₗ)."""
    first: Float[Array, "penalties batch"]
    """tr Aₖ."""
    second: Pairs
    """tr AₖAₗ."""
    third: Pairs
    """tr AₖAₗA."""
    shared: Pairs
    """Over the columns, the sum of the products of two penalties' shares."""


def moments_of(fit: Standardised) -> Moments:
    u, v, shares = fit
    (roughness, loss), (_, log_det) = loss_and_log_det_derivatives(fit)
    squared = einsum("ikb,jkb->ijb", v, v)
    identity = jnp.eye(len(u), dtype=u.dtype)[:, :, None]
    pairs = (v - squared, u[:, None] * u[None]), (v, v), (v, squared), (identity, identity)
    shifts, second, third, shared = (crossed(shares, each) for each in pairs)
    return Moments((loss + log_det) / 2, roughness, shifts, traces(shares, v), second, third, shared)


def _diagonal_term(moments: Moments, penalised: Any, blocks: np.ndarray) -> Pairs:
    """Σᵢ (Aₖ)ᵢᵢ (Aₗ)ᵢᵢ (Aᵢᵢ / 12 − 1 / 4), with A's diagonal at its mean over each smooth."""
    dtype, together = moments.first.dtype, blocks @ blocks.T
    free = ((together @ blocks)[None] & ~penalised.reshape(-1, *blocks.shape).any(1)[:, None]).sum(2).astype(dtype).T
    trace, size = (
        (together.astype(dtype)[:, :, None] * each[None]).sum(1) for each in (moments.first, moments.shared.sum(1))
    )
    # A straight line has a column to itself. As the smooth gains edf, it spreads over the others, at about this rate.
    edf = jnp.maximum(size - trace, 0)
    mean = divide(trace, size + free * 0.8 * edf / (edf + 0.1))
    return moments.shared * (divide(trace, size) * mean * (mean / 12 - 1 / 4))[:, None]


def added_df(moments: Moments, penalised: Any, blocks: np.ndarray, spare: Array | None) -> Array:
    """Each penalty has the columns that it bears on, perhaps for each dataset, and the `blocks` of its smooth.

    If the noise is estimated, `spare` is n less the columns that are free.
    """
    hessian, roughness, shifts, first, second, third, _ = moments
    if spare is not None:
        hessian = hessian - divide(roughness[:, None] * roughness[None], 2 * spare[None, None])
    overlaps = _diagonal_term(moments, penalised, blocks)
    prior = _PRIOR * jnp.eye(len(hessian), dtype=hessian.dtype)[:, :, None]
    # One elimination serves both, as a batch twice as long.
    inverses = invert_definite(jnp.concatenate([hessian, hessian + prior], 2))
    terms = (inverses * jnp.concatenate([shifts, second / 2 - third / 3 + overlaps], 2)).sum((0, 1))
    # It is at most what a test adds to the edf, tr A − tr A².
    return jnp.maximum(jnp.minimum(terms.reshape(2, -1).sum(0), first.sum(0) - second.sum((0, 1))), 0)

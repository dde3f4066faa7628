"""What λ minimises, on the scale of a negative log-likelihood, and its derivatives in ρ = log λ."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import einsum

SMOOTHING_CRITERIA = ("reml", "gcv", "aic")


class Outcome(NamedTuple):
    """Of the fit at some λ, with S the penalty and G the Gram matrix."""

    loss: Array
    """rss + ωᵀSω."""
    log_det: Array
    """log|G + S| − log|S|₊, up to a constant."""
    rss: Array
    edf: Array


def score(criterion: str, outcome: Outcome, n: Array, free: Array) -> Array:
    """`free` counts the columns that no penalty bears on."""
    # With no more points than columns, any criterion may favour a curve through every point. A barrier that starts at
    # two residual degrees of freedom keeps at least one.
    room = (n - outcome.edf) / jnp.clip(0.75 * (n - free), 0.75, 2)
    enough = room > 0.5
    barrier = n * jnp.maximum(1 - room, 0) ** 3 / jnp.where(enough, room - 0.5, 1)
    if criterion == "reml":
        value = ((n - free) * jnp.log(outcome.loss) + outcome.log_det) / 2
    else:
        cost = outcome.edf if criterion == "aic" else -n * jnp.log1p(-jnp.where(enough, outcome.edf / n, 0))
        value = n * jnp.log(outcome.rss) / 2 + cost
    # One point to spare cannot tell noise from curve, and gives every λ the same score. The stiffest then wins.
    return jnp.where(enough, value + barrier + jnp.where(n - free <= 1, outcome.edf, 0), jnp.inf)


class Standardised(NamedTuple):
    """A fit's penalised columns, scaled so that S is the identity."""

    coef: Float[Array, "m batch"]
    inverse: Float[Array, "m m batch"]
    """(G + S)⁻¹."""
    shares: Float[Array, "penalties m batch"] | Float[Array, "penalties m m batch"]
    """Each penalty's share of S: its diagonal, or the whole if it is dense."""


def derivatives(
    criterion: str, outcome: Outcome, fit: Standardised, n: Array, free: Array
) -> tuple[Float[Array, "penalties batch"], Float[Array, "penalties penalties batch"]]:
    """The gradient and Hessian of the score in ρ."""
    u, v = fit.coef, fit.inverse

    def of(u: Array, v: Array) -> list[tuple[Array, Array]]:
        return loss_and_log_det_derivatives(Standardised(u, v, fit.shares))

    # As all of ρ rises together, the loss rises by ωᵀSω, and the log-determinant falls by the penalised columns' edf.
    together = u / 2 - (v * u[None]).sum(1), v - einsum("ikb,kjb->ijb", v, v)
    (loss, log_det), (penalty, lost) = jax.jvp(of, (u, v), together)
    parts = [loss, log_det, jax.tree.map(jnp.subtract, loss, penalty), jax.tree.map(jnp.negative, lost)]
    gradients, hessians = (jnp.stack(each) for each in zip(*parts, strict=True))

    def outer(values: Array) -> Array:
        return score(criterion, Outcome(*values), n, free).sum()

    # No second derivative of a score mixes two parts of the outcome.
    first, second = jax.jvp(jax.grad(outer), (jnp.stack(outcome),), (jnp.ones_like(jnp.stack(outcome)),))
    products = gradients[:, :, None] * gradients[:, None]
    return (first[:, None] * gradients).sum(0), (
        first[:, None, None] * hessians + second[:, None, None] * products
    ).sum(0)


def traces(shares: Array, matrix: Float[Array, "m m batch"]) -> Float[Array, "penalties batch"]:
    """tr AₖX, for each share Aₖ."""
    if shares.ndim == 4:
        return (shares * matrix[None]).sum((1, 2))
    return (shares * (matrix * jnp.eye(len(matrix), dtype=matrix.dtype)[:, :, None]).sum(1)[None]).sum(1)


def crossed(shares: Array, *factors: tuple[Array, Array]) -> Float[Array, "penalties penalties batch"]:
    """tr AₖXAₗY, added up over some pairs of symmetric X and Y."""
    if shares.ndim == 4:
        halves = ([einsum("kijb,jlb->kilb", shares, side) for side in pair] for pair in factors)
        return functools.reduce(jnp.add, (einsum("kijb,ljib->klb", *pair) for pair in halves))
    pairs = functools.reduce(jnp.add, (left * right for left, right in factors))
    if len(shares) == 1:
        return (shares[0][:, None] * pairs * shares).sum((0, 1), keepdims=True)
    return einsum("kjb,ljb->klb", einsum("kib,ijb->kjb", shares, pairs), shares)


def loss_and_log_det_derivatives(fit: Standardised) -> list[tuple[Array, Array]]:
    """The gradient and Hessian of each."""
    u, v, shares = fit
    identity = jnp.eye(len(u), dtype=u.dtype)[:, :, None]

    def both(own: Array, *pairs: tuple[Array, Array]) -> tuple[Array, Array]:
        gradient = traces(shares, own)
        return gradient, jnp.eye(len(shares), dtype=u.dtype)[:, :, None] * gradient[None] + crossed(shares, *pairs)

    outer = u[:, None] * u[None]
    return [both(outer, (-2 * v, outer)), both(v - identity, (identity, identity), (-v, v))]

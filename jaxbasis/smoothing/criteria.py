"""What λ minimises, on the scale of a negative log-likelihood, and its slopes in ρ = log λ."""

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
    volume: Array
    """log|G + S| − log|S|₊, up to a constant."""
    rss: Array
    edf: Array


def score(criterion: str, outcome: Outcome, n: Array, free: Array) -> Array:
    """`free` counts the columns that no penalty bears on."""
    if criterion == "reml":
        return (jnp.maximum(n - free, 0) * jnp.log(outcome.loss) + outcome.volume) / 2
    spare = n - outcome.edf
    # Both would otherwise favour a curve through every point.
    enough = spare > jnp.clip((n - free) / 2, 0, 1)
    cost = outcome.edf if criterion == "aic" else -n * jnp.log1p(-jnp.where(enough, outcome.edf / n, 0))
    return jnp.where(enough, n * jnp.log(outcome.rss) / 2 + cost, jnp.inf)


class Standardised(NamedTuple):
    """A fit's penalised columns, scaled so that S is the identity."""

    coef: Float[Array, "m batch"]
    inverse: Float[Array, "m m batch"]
    """(G + S)⁻¹."""
    shares: Float[Array, "penalties m batch"]
    """Each penalty's share of S."""


def slopes(
    criterion: str, outcome: Outcome, fit: Standardised, n: Array, free: Array
) -> tuple[Float[Array, "penalties batch"], Float[Array, "penalties penalties batch"]]:
    """The gradient and Hessian of the score in ρ."""
    u, v = fit.coef, fit.inverse

    def of(u: Array, v: Array) -> list[tuple[Array, Array]]:
        return loss_and_volume_slopes(Standardised(u, v, fit.shares))

    # As all of ρ rises together, the loss rises by ωᵀSω and the volume by minus the edf of the penalised columns.
    together = u / 2 - (v * u[None]).sum(1), v - einsum("ikb,kjb->ijb", v, v)
    (loss, volume), (penalty, lost) = jax.jvp(of, (u, v), together)
    parts = [loss, volume, jax.tree.map(jnp.subtract, loss, penalty), jax.tree.map(jnp.negative, lost)]
    gradients, hessians = (jnp.stack(each[: 2 if criterion == "reml" else 4]) for each in zip(*parts, strict=True))

    def outer(values: Array) -> Array:
        return score(criterion, Outcome(*values, *outcome[len(values) :]), n, free).sum()

    values, first = jnp.stack(outcome[: len(gradients)]), jax.grad(outer)
    # No second derivative of a score mixes two parts of the outcome.
    first, second = jax.jvp(first, (values,), (jnp.ones_like(values),))
    products = gradients[:, :, None] * gradients[:, None]
    return (first[:, None] * gradients).sum(0), (
        first[:, None, None] * hessians + second[:, None, None] * products
    ).sum(0)


def loss_and_volume_slopes(fit: Standardised) -> list[tuple[Array, Array]]:
    """The gradient and Hessian of each."""
    u, v, shares = fit
    identity = jnp.eye(len(u), dtype=u.dtype)[:, :, None]

    def both(own: Array, pairs: Array) -> tuple[Array, Array]:
        gradient = (shares * own[None]).sum(1)
        crossed = einsum("kjb,ljb->klb", einsum("kib,ijb->kjb", shares, pairs), shares)
        return gradient, jnp.eye(len(shares), dtype=u.dtype)[:, :, None] * gradient[None] + crossed

    return [both(u**2, -2 * u[:, None] * v * u[None]), both((v * identity).sum(1) - 1, identity - v**2)]

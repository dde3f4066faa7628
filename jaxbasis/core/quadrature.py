"""Gauss quadrature between edges, and finding the edges that a function needs."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float
from numpy.polynomial import legendre

from jaxbasis.core import loops
from jaxbasis.core.arrays import eps

Integrand = Callable[[Float[Array, "*lead k"]], Float[Array, "*lead k"]]

# A rule with this many nodes is exact to degree 31.
NODES = 16
# How many edges `refined` may add. A jump takes about 50, and a corner 20.
MOST_ADDED = 256
# An integral is accurate if its error is at most this many eps of the integral of |f|. Where the edges run out first,
# the square root of eps will do.
_TOLERANCE = 100


def _values(function: Integrand, starts: Array, ends: Array, nodes: np.ndarray) -> Float[Array, "*lead pieces nodes"]:
    shares = jnp.asarray((nodes + 1) / 2, starts.dtype).reshape(*[1] * starts.ndim, -1)
    points = starts[..., None] + (ends - starts)[..., None] * shares
    values = function(points.reshape(*points.shape[:-2], -1))
    return values.reshape(*values.shape[:-1], *points.shape[-2:])


def _weighed(values: Array, weights: np.ndarray) -> Array:
    return (values * jnp.asarray(weights / 2, values.dtype).reshape(*[1] * (values.ndim - 1), -1)).sum(-1)


def gauss(function: Integrand, edges: Float[Array, "*lead edges"], count: int) -> tuple[Array, Bool[Array, "*lead"]]:
    """With `count` nodes between each two edges. Also whether the function is a number throughout."""
    nodes, weights = legendre.leggauss(count)
    values, widths = _values(function, edges[..., :-1], edges[..., 1:], nodes), jnp.diff(edges)
    known = jnp.isfinite(values)
    integral = (widths * _weighed(jnp.where(known, values, 0), weights)).sum(-1)
    return integral, (known.all(-1) | (widths == 0)).all(-1)


def refined(function: Integrand, edges: Float[Array, "*lead edges"]) -> tuple[Array, Bool[Array, "*lead"]]:
    """The edges and `MOST_ADDED` more, from halving the worst piece again and again, and whether they are enough.

    Only the first and the last have a derivative, and `function` must have none.
    """
    (nodes, weights), fixed = legendre.leggauss(NODES), lax.stop_gradient(edges)
    # A piece's error is its difference from another rule. Lest a jump hide from both, that one has nodes almost at the
    # ends and one in the middle, and is not symmetric.
    others = np.delete(np.cos(np.pi * np.arange(25) / 24), 3) * (1 - 1e-12)
    moments = 2 * (np.arange(len(others)) == 0)
    difference = np.r_[weights, -np.linalg.solve(legendre.legvander(others, len(others) - 1).T, moments)]

    def assessed(starts: Array, ends: Array) -> Float[Array, "4 *lead pieces"]:
        values = _values(function, starts, ends, np.r_[nodes, others])
        values, widths = jnp.where(jnp.isfinite(values), values, 0), ends - starts
        error, size = abs(_weighed(values, difference)), _weighed(abs(values[..., :NODES]), weights)
        return jnp.stack([starts, ends, widths * error, widths * size])

    def are_within(pieces: Array, share: float) -> Array:
        return pieces[2].sum(-1) <= share * pieces[3].sum(-1)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        pieces, used = state
        places = jnp.arange(pieces.shape[-1], dtype=used.dtype).reshape(*[1] * (pieces.ndim - 1), -1)
        worst = places == pieces[2].argmax(-1).astype(used.dtype)[None, ..., None]
        start, end = jnp.where(worst, pieces[:2], 0).sum(-1, keepdims=True)
        middle = (start + end) / 2
        halves = assessed(jnp.concatenate([start, middle], -1), jnp.concatenate([middle, end], -1))
        halved = jnp.where(worst, halves[..., :1], jnp.where(places == used, halves[..., 1:], pieces))
        return jnp.where(are_within(pieces, _TOLERANCE * eps(edges))[None, ..., None], pieces, halved), used + 1

    def going(state: tuple[Array, Array]) -> Array:
        return (state[1] < state[0].shape[-1]) & ~are_within(state[0], _TOLERANCE * eps(edges)).all()

    first = assessed(fixed[..., :-1], fixed[..., 1:])
    spare = jnp.stack([first[1, ..., -1:]] * 2 + [jnp.zeros_like(first[1, ..., -1:])] * 2).repeat(MOST_ADDED, -1)
    pieces, _ = loops.while_loop(going, halve, (jnp.concatenate([first, spare], -1), jnp.int32(first.shape[-1])))
    inner = jnp.sort(pieces[0])[..., 1:]
    return jnp.concatenate([edges[..., :1], inner, edges[..., -1:]], -1), are_within(pieces, eps(edges) ** 0.5)

"""A spline at the data, as each point's piece and the Bernstein polynomials of its coordinate u there."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases.ranges import with_tails
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import add_up, divide, einsum

# A running float32 sum of a million terms is 1% off, so longer datasets are summed in blocks of this many points.
_BLOCK = {"float32": 1024, "float64": 2**16}
# Up to this many bins, an accelerator multiplies by their indicators.
_FEW_BINS = 64


def locate(spline: Spline, x: Float[Array, " n"]) -> tuple[Array, Array, Array]:
    """For one dataset: each point's piece and its coordinate there, and the Bernstein coefficients."""
    edges, last, bernstein = spline.pieces()
    count = len(edges) - 1
    steps = (count - 1).bit_length()
    index = jnp.arange(1 << steps, dtype=jnp.int32)
    starts = jnp.where(index <= last, lax.stop_gradient(edges)[jnp.minimum(index, count)], jnp.inf)
    piece = jnp.zeros(x.shape, jnp.int32)
    for step in reversed(range(steps)):
        piece = jnp.where(x >= look_up(starts, piece + (1 << step)), piece + (1 << step), piece)
    # This changes no value. XLA stores the result of a lookup, where it would repeat the search for every use.
    piece = look_up(jnp.minimum(index, last), piece)
    start = look_up(edges, piece)
    return piece, divide(jnp.where(jnp.isnan(x), 0, x - start), look_up(edges, piece + 1) - start), bernstein


def look_up(table: Array, index: Any) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def lanes(u: Float[Array, "batch n"], *degrees: int, pick: Any = None) -> Float[Array, "batch n terms"]:
    """uᵃ(1 − u)ᵈ⁻ᵃ for a = 0, …, d and each degree d: those in `pick`, or all, padded to a multiple of four.

    Each is a product of factors u, 1 − u or 1, so the same instructions compute all the terms of a point at once.
    """
    factors = [["u"] * a + ["1-u"] * (d - a) + ["1"] * (max(degrees) - d) for d in degrees for a in range(d + 1)]
    table = np.array(factors + [["1"] * max(degrees)] * (-len(factors) % 4))
    table = (table if pick is None else table[pick]).T[:, None, None]
    slopes, constants = ((table == "u") * 1 - (table == "1-u")).astype(u.dtype), (table != "u").astype(u.dtype)
    return functools.reduce(jnp.multiply, [a * u[:, :, None] + b for a, b in zip(slopes, constants, strict=True)])


def binomials(degree: int, dtype: Any) -> np.ndarray:
    """What turns a coefficient of a Bernstein polynomial into one of uᵃ(1 − u)ᵈ⁻ᵃ."""
    return np.array([math.comb(degree, a) for a in range(degree + 1)], dtype)


def piecewise(polynomials: Float[Array, "order pieces batch"], piece: Array, u: Array, tails: bool) -> Array:
    """At each point, the polynomial of its piece, given by its coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
    order, pieces, count = polynomials.shape
    # A transpose would do, but XLA would then work out a piece's polynomial again for each of its points.
    by_dataset = np.arange(pieces * count, dtype=np.int32).reshape(pieces, -1).T.ravel()
    flat = [look_up(each.ravel(), by_dataset) for each in polynomials]
    index = piece + pieces * jnp.arange(count, dtype=jnp.int32)[:, None]
    monomials = with_tails(lambda u: [u**a * (1 - u) ** (order - 1 - a) for a in range(order)], u, tails)
    return functools.reduce(jnp.add, [look_up(flat[a], index) * monomial for a, monomial in enumerate(monomials)])


def sum_by_bin(
    bins: Int[Array, "batch n"], count: int, terms: Float[Array, "batch n width"]
) -> Float[Array, "batch count width"]:
    if count > _FEW_BINS:
        return scatter_sums(bins, terms, count)
    # On a GPU, adding into a few bins is slow and its order is not fixed. A TPU has little but products.
    by_scatter, by_product = (functools.partial(sums, count=count) for sums in (scatter_sums, product_sums))
    return lax.platform_dependent(bins, terms, cpu=by_scatter, default=by_product)


def scatter_sums(bins: Array, terms: Array, count: int) -> Array:
    batch, n, width = terms.shape
    length = _BLOCK[terms.dtype.name]
    blocks = -(-n // length)
    block = jnp.arange(batch, dtype=jnp.int32)[:, None] * blocks + jnp.arange(n, dtype=jnp.int32)[None] // length
    sums = jnp.zeros((batch * blocks * count, width), terms.dtype)
    sums = sums.at[block * count + bins].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return add_up(jnp.moveaxis(sums.reshape(batch, blocks, count, width), 1, 0))


def product_sums(bins: Array, terms: Array, count: int) -> Array:
    indicators = jax.nn.one_hot(jnp.broadcast_to(bins, terms.shape[:2]), count, dtype=terms.dtype)
    return einsum("bnk,bnw->bkw", indicators, terms)

"""A spline at the data, as each point's piece and the Bernstein polynomials of its coordinate u there."""

import functools
import itertools
import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases.ranges import with_tails
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import add_up, divide
from jaxbasis.core.platform import platform
from jaxbasis.core.rules import Push, with_derivative

# A running float32 sum of a million terms is 1% off, so longer datasets are summed in blocks of this many points.
_BLOCK = {"float32": 1024, "float64": 2**16}
# On a GPU, adding into a few bins is slow and its order is not fixed. Up to this many, each bin has a mask instead.
_FEW_BINS = 64


def locate(spline: Spline, x: Float[Array, " n"]) -> tuple[Array, Array, Array]:
    """For one dataset: each point's piece and its coordinate there, and the Bernstein coefficients."""
    edges, last, bernstein = spline.pieces()
    count = len(edges) - 1
    steps = (count - 1).bit_length()
    index = jnp.arange(1 << steps, dtype=jnp.int32)
    starts = jnp.where(index <= last, lax.stop_gradient(edges)[jnp.minimum(index, count)], jnp.inf)
    piece = jnp.zeros(x.shape, jnp.int32)
    if goes_by_masks(count):
        start, end = edges[0], edges[1]
        for k in range(1, count):
            beyond = (x >= starts[k]) & (k <= last)
            piece, start, end = piece + beyond, jnp.where(beyond, edges[k], start), jnp.where(beyond, edges[k + 1], end)
    else:
        for step in reversed(range(steps)):
            piece = jnp.where(x >= look_up(starts, piece + (1 << step)), piece + (1 << step), piece)
        # This changes no value. XLA stores the result of a lookup, where it would repeat the search for every use.
        piece = look_up(jnp.minimum(index, last), piece)
        start, end = look_up(edges, piece), look_up(edges, piece + 1)
    return piece, divide(jnp.where(jnp.isnan(x), 0, x - start), end - start), bernstein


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
    if platform().is_accelerator:
        flat, index = polynomials.reshape(order, -1), count * piece + jnp.arange(count, dtype=jnp.int32)[:, None]
    else:
        # A transpose would do, but XLA would then work out a piece's polynomial again for each of its points.
        by_dataset = np.arange(pieces * count, dtype=np.int32).reshape(pieces, -1).T.ravel()
        flat = [look_up(each.ravel(), by_dataset) for each in polynomials]
        index = piece + pieces * jnp.arange(count, dtype=jnp.int32)[:, None]
    terms = enumerate(_monomials(u, order - 1, tails))
    return functools.reduce(jnp.add, [look_up(flat[a], index) * monomial for a, monomial in terms])


def _monomials(u: Array, degree: int, tails: bool) -> list[Array]:
    return with_tails(lambda u: [u**a * (1 - u) ** (degree - a) for a in range(degree + 1)], u, tails)


def sum_monomials(
    piece: Array, pieces: int, u: Array, tails: bool, *factors: tuple[Float[Array, "batch n"], int]
) -> Float[Array, "terms pieces batch"]:
    """Over each piece, the sums of some values times each monomial of a degree. Further terms may follow as padding."""
    if goes_by_masks(pieces):
        return _sum_masked(piece, pieces, u, tails, *zip(*factors, strict=True))
    monomials = with_tails(lambda u: lanes(u, *(degree for _, degree in factors)), u, tails)
    by_lane, start = factors[0][0][..., None], 0
    for (_, degree), (values, _) in itertools.pairwise(factors):
        start += degree + 1
        by_lane = jnp.where((np.arange(monomials.shape[2]) < start)[None, None], by_lane, values[..., None])
    return scatter_sums(piece, by_lane * monomials, pieces).T


def sum_by_bin(
    bins: Int[Array, "batch n"], count: int, terms: Float[Array, "batch n width"]
) -> Float[Array, "batch count width"]:
    return _masked(bins, count, terms).sum(2) if goes_by_masks(count) else scatter_sums(bins, terms, count)


def goes_by_masks(bins: int) -> bool:
    return platform().is_accelerator and bins <= _FEW_BINS


def scatter_sums(bins: Array, terms: Array, count: int) -> Array:
    batch, n, width = terms.shape
    length = _BLOCK[terms.dtype.name]
    blocks = -(-n // length)
    block = jnp.arange(batch, dtype=jnp.int32)[:, None] * blocks + jnp.arange(n, dtype=jnp.int32)[None] // length
    sums = jnp.zeros((batch * blocks * count, width), terms.dtype)
    sums = sums.at[block * count + bins].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return add_up(jnp.moveaxis(sums.reshape(batch, blocks, count, width), 1, 0))


def _masked(
    bins: Array, count: int, values: Float[Array, "batch n *rest"], fill: float = 0
) -> Float[Array, "batch count n *rest"]:
    """XLA fuses this into the sum that follows, and so never stores it."""
    # Beside wider bins, a stored mask would seem to XLA the cheaper to read.
    inside = bins.astype(jnp.int8)[:, None] == jnp.arange(count, dtype=jnp.int8)[None, :, None]
    return jnp.where(inside.reshape(inside.shape + (1,) * (values.ndim - 2)), values[:, None], fill)


def _sum_masked(piece: Array, pieces: int, u: Array, tails: bool, values: Any, degrees: Any) -> Array:
    def terms(u: Array, values: Any) -> list[Array]:
        pairs = zip(values, degrees, strict=True)
        return list(jnp.broadcast_arrays(*(a * b for a, degree in pairs for b in _monomials(u, degree, tails))))

    def tangents(push: Push, _sums: Any, piece: Array, *_: Any) -> list[Array]:
        return [_masked(piece, pieces, each).sum(2) for each in push(lambda _, *moving: terms(*moving))]

    # XLA would store what several sums have in common. So one reduction takes all the terms, each of which starts from
    # masked arrays. Any u will do where the values are 0, and one that goes by the call keeps the calls apart.
    masked = [_masked(piece, pieces, each) for each in lax.stop_gradient(values)]
    masked = terms(_masked(piece, pieces, lax.stop_gradient(u), 1 / len(values)), masked)
    zeros = [np.zeros((), each.dtype) for each in masked]
    sums = lax.reduce(masked, zeros, lambda a, b: list(map(operator.add, a, b)), [2])
    return jnp.stack(with_derivative(tangents, sums, piece, u, values)).mT

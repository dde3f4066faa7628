"""One dataset's sums of Bernstein polynomials over any range of x, at a cost that does not depend on n.

The sorted points form blocks. A disjoint sparse table holds, for each block and each level, the sums from that block
to the middle of its group of 2ˡ⁺¹ blocks, so any run of whole blocks is two entries. Each entry is in the coordinate of
its own range. Moving it to a range that holds it takes only positive multiples, so nothing cancels, however the points
cluster. Differences of prefix sums would.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases.spline import Spline
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, if_any
from jaxbasis.core.tracing import as_written
from jaxbasis.designs.bernstein import look_up
from jaxbasis.designs.design import Band
from jaxbasis.designs.piecewise import banded_gram, banded_right_side

# Each end of a range costs a pass over one block, and the table takes 104 log₂(n / _BLOCK) / _BLOCK bytes a point.
_BLOCK = 16

Entries = Float[Array, "2+3*degree+2 count"]
"""A range's two ends, its sums of w uᵃ(1 − u)²ᵈ⁻ᵃ, and its sums of wy uᵃ(1 − u)ᵈ⁻ᵃ."""


class KnotTable(NamedTuple):
    points: Float[Array, "3 blocks block"]
    """x, w and wy, in the order of x. The rows that are not in use follow, with the last x and no weight."""
    entries: Float[Array, "levels*blocks terms"]
    n: Int[Array, ""]
    firsts: Float[Array, " blocks"]
    """Each block's least x. A search among these stays in cache."""

    @property
    def x(self) -> Float[Array, " padded"]:
        return self.points[0].ravel()


def table_of(x: Float[Array, " n"], weights: Array, y: Array, degree: int) -> KnotTable:
    n, blocks = (weights > 0).sum(dtype=jnp.int32), -(-len(x) // _BLOCK)
    key, weighted = jnp.where(weights > 0, x, jnp.inf), weights * y
    rows = key, weights, weighted
    x, *rest = if_any(key[1:] < key[:-1], lambda: lax.sort(rows, is_stable=False), lambda: rows)
    last = jnp.where(n > 0, x[n - 1], 0)
    padding = (0, blocks * _BLOCK - len(x))
    x = jnp.minimum(jnp.pad(x, padding, constant_values=jnp.inf), last)
    points = jnp.stack([x, *(jnp.pad(each, padding) for each in rest)]).reshape(3, blocks, _BLOCK)
    low, high = points[0, :, 0], points[0, :, -1]
    own = jnp.concatenate([low[None], high[None], _direct_sums(points, low, high, degree)])
    index = jnp.arange(blocks, dtype=jnp.int32)

    def level(state: tuple[Entries, Entries], size: Array) -> tuple[tuple[Entries, Entries], Array]:
        """From each block to the end of its group of `size`, and from the start of that group to the block."""
        suffixes, prefixes = state
        on_left, sibling = (index & size == 0)[None], (index ^ size) & -size
        entries = jnp.where(on_left, suffixes, prefixes)
        other = look_up(suffixes.T, jnp.where(sibling < blocks, sibling, index)).T
        low, high = jnp.minimum(entries[0], other[0]), jnp.maximum(entries[1], other[1])
        sums = _sum_of_two(entries, other, True, sibling < blocks, low, high, degree)
        merged = jnp.concatenate([low[None], high[None], sums])
        return (jnp.where(on_left, merged, suffixes), jnp.where(on_left, prefixes, merged)), entries.T

    sizes = 1 << jnp.arange(max(blocks - 1, 1).bit_length(), dtype=jnp.int32)
    return KnotTable(points, loops.scan(level, (own, own), sizes)[1].reshape(-1, len(own)), n, low)


def tabled_equations(table: KnotTable, splines: Spline) -> tuple[Band, Float[Array, "p sets"]]:
    """BᵀWB and BᵀWy for bound splines whose arrays all start with an axis of knot sets."""
    edges, last, bernstein = jax.vmap(type(splines).pieces)(splines)
    degree, (sets, count), blocks = splines.degree, edges.shape, table.points.shape[1]
    # The end pieces go on for ever, and dead ones are empty.
    place = jnp.arange(count, dtype=jnp.int32)[:, None]
    block = jnp.maximum(as_written(jnp.searchsorted)(table.firsts, edges.T).astype(jnp.int32) - 1, 0)
    cuts = block * _BLOCK + (look_up(table.points[0], block) < edges.T[:, :, None]).sum(2, dtype=jnp.int32)
    cuts = jnp.where(place == 0, 0, jnp.where(place > last[None], table.n, jnp.minimum(cuts, table.n)))
    start, stop, low, high = (each.ravel() for each in (cuts[:-1], cuts[1:], edges.T[:-1], edges.T[1:]))

    first, final = jnp.minimum(start // _BLOCK, blocks - 1), jnp.maximum(stop - 1, 0) // _BLOCK
    ends = jnp.stack([first, final], 1)
    row = (ends[:, :, None] * _BLOCK + np.arange(_BLOCK, dtype=np.int32)[None, None]).reshape(len(start), -1)
    again = (np.arange(2 * _BLOCK) >= _BLOCK)[None] & (final <= first)[:, None]
    inside = (row >= start[:, None]) & (row < stop[:, None]) & ~again
    x, weights, weighted = (look_up(each, ends).reshape(row.shape) for each in table.points)
    near = [jnp.where(inside, x, low[:, None]), jnp.where(inside, weights, 0), jnp.where(inside, weighted, 0)]

    left, right = first + 1, final - 1
    offset = jnp.where(left < right, 31 - lax.clz(left ^ right), 0) * blocks
    a, b = (look_up(table.entries, jnp.where(left <= right, offset + each, 0)).T for each in (left, right))
    sums = _direct_sums(near, low, high, degree) + _sum_of_two(a, b, left <= right, left < right, low, high, degree)
    sums = sums.reshape(-1, count - 1, sets)
    if splines.natural:
        # Straight tails are no Bernstein polynomials, so a set with points out there gets no answer.
        sums = jnp.where(((table.x[0] < edges[:, 0]) | (table.x[-1] > edges[:, -1]))[None, None], jnp.nan, sums)
    return banded_gram(bernstein, splines.natural, sums[: 2 * degree + 1]), banded_right_side(
        bernstein, splines.natural, sums[2 * degree + 1 :]
    )


def _coordinates(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """u and 1 − u, each to its full relative precision."""
    return divide(x - low, high - low), jnp.where(high > low, divide(high - x, high - low), 1)


def _direct_sums(points: Array | list[Array], low: Array, high: Array, degree: int) -> Float[Array, "terms count"]:
    x, weights, weighted = points
    u, v = _coordinates(x, low[:, None], high[:, None])
    terms = [
        each * u**a * v ** (d - a) for each, d in ((weights, 2 * degree), (weighted, degree)) for a in range(d + 1)
    ]
    # One reduction of many operands runs ten times as fast as a reduction of each.
    zeros = [np.zeros((), u.dtype)] * len(terms)
    return jnp.stack(lax.reduce(terms, zeros, lambda a, b: list(map(lax.add, a, b)), (1,)))


def _sum_of_two(
    a: Entries, b: Entries, use_a: Array | bool, use_b: Array, low: Array, high: Array, degree: int
) -> Array:
    """The sums of those entries that are to be used, in the coordinate of a range that holds them."""
    both, used = jnp.stack([a, b], 1), jnp.stack(jnp.broadcast_arrays(use_a, use_b))[None]
    low, high = low[None, None], high[None, None]
    u, rest = _coordinates(jnp.where(used, both[:2], low), low, high)
    sums, ends = list(jnp.where(used, both[2:], 0)), (list(u), list(rest))
    sums = jnp.stack(_restated(sums[: 2 * degree + 1], *ends) + _restated(sums[2 * degree + 1 :], *ends))
    return sums[:, 0] + sums[:, 1]


def _restated(sums: list[Array], u: list[Array], rest: list[Array]) -> list[Array]:
    """Where v is the old coordinate, u = u₀(1 − v) + u₁v, and 1 − u likewise. Each such factor takes one degree."""

    def times(sums: list[Array], ends: list[Array]) -> list[Array]:
        return [lax.add(lax.mul(ends[0], a), lax.mul(ends[1], b)) for a, b in itertools.pairwise(sums)]

    if len(sums) == 1:
        return sums
    return [functools.reduce(times, [rest] * (len(sums) - 1), sums)[0], *_restated(times(sums, u), u, rest)]

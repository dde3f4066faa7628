"""The Gram matrix of a long dataset, using the sparsity of the splines in a sum of terms.

A point touches one piece of each spline. So for each pair of splines it adds one small block, of products of Bernstein
polynomials, to a table with a place for each pair of pieces. The tables then map to the columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxbasis.bases.basis import Sum, share_out
from jaxbasis.bases.model import Model
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import einsum, matmul
from jaxbasis.designs.bernstein import binomials, lanes, locate, sum_by_bin, with_tails


class _Part(NamedTuple):
    """Columns that, at each point, are a few `values` placed by its `piece`."""

    piece: Int[Array, " n"]
    values: Float[Array, "n width"]
    to_columns: Float[Array, "pieces width m"]
    positions: np.ndarray


def is_additive(model: Model) -> bool:
    return model.intercept and any(isinstance(part, Spline) for part in _summands(model))


def _summands(model: Model) -> Sequence:
    return model.basis.parts if isinstance(model.basis, Sum) else [model.basis]


def additive_gram(model: Model, x: Sequence[Array], weights: Array, y: Array) -> tuple[Float[Array, "p+1 p+1"], Array]:
    """For one dataset, the weighted Gram matrix of the working columns and y, and where a column is not finite."""
    splines, start = [], int(model.constant_first)
    columns, positions = [jnp.ones((start, len(y)), y.dtype)], [np.arange(start)]
    for part, own in share_out(_summands(model), x):
        place = start + np.arange(part.size + (not model.constant_first))
        start += len(place)
        if isinstance(part, Spline):
            splines.append(_spline_part(part, own[0], place))
        else:
            columns.append(part.working_columns(own))
            positions.append(place)
    values = jnp.concatenate([*columns, y[None]]).T
    broken = ~(jnp.isfinite(values).all(1) & model.valid())
    values, rest = jnp.where(broken[:, None], 0, values), np.concatenate([*positions, [start]])

    blocks = [[jnp.zeros(())] * (len(splines) + 1) for _ in range(len(splines) + 1)]
    blocks[-1][-1] = matmul(values.T * weights[None], values)
    for i, a in enumerate(splines):
        pieces, weighted = len(a.to_columns), a.values * weights[:, None]
        own = _table(a.piece, pieces, weighted, jnp.concatenate([a.values, values], axis=1))
        mapped = einsum("kam,kab->kmb", a.to_columns, own)
        blocks[i][i] = einsum("kmb,kbq->mq", mapped[:, :, : a.values.shape[1]], a.to_columns)
        blocks[i][-1] = mapped[:, :, a.values.shape[1] :].sum(0)
        for j, b in list(enumerate(splines))[i + 1 :]:
            pair = _table(a.piece * len(b.to_columns) + b.piece, pieces * len(b.to_columns), weighted, b.values)
            pair = einsum("kam,klab->mlb", a.to_columns, pair.reshape(pieces, -1, *pair.shape[1:]))
            blocks[i][j] = einsum("mlb,lbq->mq", pair, b.to_columns)
    whole = jnp.block([[row[j] if j >= i else blocks[j][i].T for j in range(len(row))] for i, row in enumerate(blocks)])
    order = np.argsort(np.concatenate([*(part.positions for part in splines), rest]))
    return whole[order][:, order], broken


def _table(bins: Array, count: int, a: Array, b: Array) -> Float[Array, "count a b"]:
    products = (a[:, :, None] * b[:, None, :]).reshape(1, len(a), -1)
    return sum_by_bin(bins[None], count, products).reshape(count, a.shape[1], b.shape[1])


def _spline_part(spline: Spline, x: Array, positions: np.ndarray) -> _Part:
    piece, u, bernstein = locate(spline, x)
    order, _, pieces = bernstein.shape
    values = with_tails(lambda u: lanes(u, order - 1), u[None], spline.natural)[0, :, :order]
    # Function i of piece k is spline k + i. The columns are the last of the splines, less a natural one's empty end.
    column = (
        np.arange(pieces)[None] + np.arange(order)[:, None] - (pieces + order - 1 - spline.natural - len(positions))
    )
    placed = (column[:, :, None] == np.arange(len(positions))).astype(x.dtype)
    to_columns = einsum("iak,ikm->kam", bernstein * binomials(order - 1, x.dtype)[None, :, None], placed)
    return _Part(piece, values, to_columns, positions)

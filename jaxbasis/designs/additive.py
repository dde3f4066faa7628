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

from jaxbasis.bases.basis import Sum
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.ranges import with_tails
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import einsum, if_any, matmul, opaque
from jaxbasis.designs.bernstein import binomials, lanes, locate, sum_by_bin
from jaxbasis.designs.model import Model
from jaxbasis.designs.piecewise import dense_gram


class _Part(NamedTuple):
    """A spline at the data."""

    piece: Int[Array, " n"]
    u: Float[Array, " n"]
    natural: bool
    to_columns: Float[Array, "pieces order m"]
    positions: np.ndarray

    @property
    def order(self) -> int:
        return self.to_columns.shape[1]

    def monomials(self, pick: np.ndarray) -> Float[Array, "n terms"]:
        return with_tails(lambda u: lanes(u, self.order - 1, pick=pick), self.u[None], self.natural)[0]


def is_additive(model: Model) -> bool:
    """Many like splines are one stack, which counts among the other terms: their pairs would be too many."""
    parts = model.basis.parts if isinstance(model.basis, Sum) else [model.basis]
    return model.intercept and any(isinstance(part, Spline | PSpline) for part in parts)


def additive_gram(model: Model, x: Sequence[Array], weights: Array, more: Sequence[Array]) -> tuple[Array, Array]:
    """For one dataset, the weighted Gram matrix of the working columns and `more`, and where a column is not finite."""
    splines, start, y = [], int(model.constant_first), more[0]
    columns, positions = [jnp.ones((start, len(y)), y.dtype)], [np.arange(start)]
    for part, own, place in model.basis.located_summands(x):
        place = 1 + place if model.constant_first else np.arange(model.size)
        if isinstance(part, Spline):
            splines.append(_spline_part(part, own[0], place))
        elif isinstance(part, PSpline):
            table = opaque(jnp.asarray(part.table(), y.dtype))
            splines.append(_Part(*part.locate(own[0]), not part.periodic, table, place))
        else:
            columns.append(part.working_columns(own))
            positions.append(place)
    values = jnp.concatenate([*columns, jnp.stack(more)]).T
    nonfinite = ~(jnp.isfinite(values).all(1) & model.valid())
    values, rest = (
        jnp.where(nonfinite[:, None], 0, values),
        np.concatenate([*positions, model.size + np.arange(len(more))]),
    )

    order = np.argsort(np.concatenate([*(part.positions for part in splines), rest]))

    def gram(tails: bool) -> Array:
        return _gram([part._replace(natural=part.natural and tails) for part in splines], values, weights)

    # Tails cost as much as all the rest. The condition also makes XLA store each u, and not work it out for every use.
    outside = [((part.u < 0) | (part.u > 1)) & (weights > 0) for part in splines if part.natural]
    whole = if_any(jnp.stack(outside), lambda: gram(True), lambda: gram(False)) if outside else gram(False)
    return whole[order][:, order], nonfinite


def _gram(splines: Sequence[_Part], values: Float[Array, "n rest"], weights: Array) -> Array:
    """Of the splines' columns in turn, and then of `values`."""
    blocks = [[jnp.zeros(())] * (len(splines) + 1) for _ in range(len(splines) + 1)]
    blocks[-1][-1] = matmul(values.T * weights[None], values)
    for i, a in enumerate(splines):
        pieces = len(a.to_columns)
        blocks[i][i] = dense_gram(a.to_columns, _table(a.piece, pieces, a, a, weights).T[..., None])[:, :, 0]
        products = (values * weights[:, None])[:, :, None] * a.monomials(np.arange(a.order))[:, None]
        table = sum_by_bin(a.piece[None], pieces, products.reshape(1, len(values), -1)).reshape(pieces, -1, a.order)
        blocks[i][-1] = einsum("kam,kra->mr", a.to_columns, table)
        for j, b in list(enumerate(splines))[i + 1 :]:
            table = _table(a.piece * len(b.to_columns) + b.piece, pieces * len(b.to_columns), a, b, weights)
            table = einsum("kam,klab->mlb", a.to_columns, table.reshape(pieces, -1, a.order, b.order))
            blocks[i][j] = einsum("mlb,lbq->mq", table, b.to_columns)
    return jnp.block([[row[j] if j >= i else blocks[j][i].T for j in range(len(row))] for i, row in enumerate(blocks)])


def _table(bins: Array, count: int, a: _Part, b: _Part, weights: Array) -> Float[Array, "count a b"]:
    left, right = np.indices((a.order, b.order)).reshape(2, -1)
    products = weights[:, None] * a.monomials(left) * b.monomials(right)
    return sum_by_bin(bins[None], count, products[None]).reshape(count, a.order, b.order)


def _spline_part(spline: Spline, x: Array, positions: np.ndarray) -> _Part:
    piece, u, bernstein = locate(spline, x)
    order, _, pieces = bernstein.shape
    # Function i of piece k is spline k + i. The columns are the last of the splines, less a natural one's empty end.
    column = (
        np.arange(pieces)[None] + np.arange(order)[:, None] - (pieces + order - 1 - spline.natural - len(positions))
    )
    placed = (column[:, :, None] == np.arange(len(positions))).astype(x.dtype)
    to_columns = einsum("iak,ikm->kam", bernstein * binomials(order - 1, x.dtype)[None, :, None], placed)
    return _Part(piece, u, spline.natural, to_columns, positions)

"""The truncated power basis, fitted as the B-splines of the same span."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbasis.bases.polynomial import expand, power_names, powers
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import divide
from jaxbasis.host.values import Column


class TruncatedPower(Spline):
    """x, …, xᵈ, then (x − t)₊ᵈ for each knot t in increasing order.

    Args:
        col: the variable to read.
        knots: `(..., k)`, in any order. The column of a repeated knot, or of one outside the range of x, is zero.
        df: instead of `knots`, the number of columns; `df - degree` knots go at quantiles of x.
        degree: d.
    """

    def __init__(self, col: Column = None, *, knots: Any = None, df: int | None = None, degree: int = 3) -> None:
        self._set_up(col, knots, df, degree, None)

    @property
    def names(self) -> tuple[str, ...]:
        label = self.labels[0]
        hinges = (f"({label}-t{j})+^{self.degree}" for j in range(1, self.count + 1))
        return (*power_names(label, self.degree), *hinges)

    def _is_live(self, knots: Array) -> Array:
        repeats = jnp.tril(knots[:, None] == knots[None, :], -1).any(1)
        return super()._is_live(knots) & ~repeats

    def row(self, *x: Array) -> Array:
        knots, live = self._in_order()
        hinges = jnp.where(live & (x[0] >= knots), x[0] - jnp.where(live, knots, 0), 0) ** self.degree
        return jnp.concatenate([powers(x[0] + self.offset(), self.degree), hinges])

    def to_textbook(self, coef: Array) -> Array:
        # The powers are the first piece's Taylor series, and a knot's coefficient is the jump in the top derivative.
        t, live_knots = self.sequence()
        d, width = self.degree, t[-1] - t[0]
        derivative = jnp.concatenate([jnp.zeros_like(coef[:1]), coef[1:]])
        taylor = [coef[0]]
        for order in range(1, d + 1):
            spans = (t[d + 1 : len(t) - order] - t[order : -d - 1]) / width
            derivative = divide((d + 1 - order) * jnp.diff(derivative), spans)
            taylor.append(derivative[0] / math.factorial(order))
        jumps = jnp.diff(derivative) / math.factorial(d) / width**d
        polynomial = expand(jnp.stack(taylor), t[0] + self.offset(), width)
        return jnp.concatenate([polynomial, jnp.where(jnp.arange(self.count, dtype=jnp.int32) < live_knots, jumps, 0)])

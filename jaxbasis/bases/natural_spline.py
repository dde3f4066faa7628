"""Natural cubic splines: the span of R's `ns`."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.bases.spline import Pieces, Spline
from jaxbasis.host.values import Column


class NaturalSpline(Spline):
    """Cubic splines that are straight outside the boundary: the span of R's `ns`.

    The columns are B-splines, merged at each end so that their second derivative vanishes there, less the first.

    Args:
        col: the variable to read.
        knots: interior knots, `(..., k)`, in any order.
        df: instead of `knots`, the number of columns; `df - 1` knots go at quantiles of x.
        boundary: `(low, high)`; by default the range of x.
    """

    natural: ClassVar[bool] = True

    def __init__(self, col: Column = None, *, knots: Any = None, df: int | None = None, boundary: Any = None) -> None:
        self._set_up(col, knots, df, 3, boundary)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"ns({self.labels[0]}){j}" for j in range(1, self.size + 1))

    def _mixture(self) -> tuple[Array, Array, Array]:
        """How much of B-splines j − 1, j and j + 1 make up natural spline j. The outermost two are left empty.

        The second derivative is 0 at an end when the second coefficient from there lies on the line through its
        neighbours, so that B-spline is shared out between them.
        """
        t, live_knots = self.sequence()
        low, high, top = t[0], t[-1], live_knots + 3
        left = jnp.where(live_knots > 0, (t[5] - low) / ((t[4] - low) + (t[5] - low)), 2 / 3)
        right = jnp.where(live_knots > 0, (high - t[top - 1]) / ((high - t[top]) + (high - t[top - 1])), 2 / 3)
        j = jnp.arange(self.count + 4, dtype=jnp.int32)
        before = jnp.where(j == 1, 1, jnp.where(j == 2, 1 - left, 0))
        own = jnp.where((j == 0) | (j >= top), 0, jnp.where(j == 1, left, jnp.where(j == top - 1, right, 1)))
        after = jnp.where(j == top - 1, 1, jnp.where(j == top - 2, 1 - right, 0))
        return before, own, after

    def splines(self, x: Array) -> Array:
        t, _ = self.sequence()
        inside = jnp.where(x < t[0], t[0], jnp.where(x > t[-1], t[-1], x))
        value, tail = jax.jvp(super().splines, (inside,), (x - inside,))
        return _mix(self._mixture(), value + tail)[1:-1]

    def pieces(self) -> Pieces:
        pieces = super().pieces()
        local = [jnp.stack([each[i : i + self.count + 1] for i in range(4)])[:, None] for each in self._mixture()]
        return pieces._replace(bernstein=_mix(local, pieces.bernstein))

    def supported(self) -> Array:
        return (super().supported() & (self._mixture()[1] > 0))[1:-1]


def _mix(mixture: Any, values: Array) -> Array:
    before, own, after = mixture
    padded = jnp.pad(values, [(1, 1)] + [(0, 0)] * (values.ndim - 1))
    return before * padded[:-2] + own * values + after * padded[2:]

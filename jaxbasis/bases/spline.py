"""What the spline families share: knots, a boundary, and B-splines as their working columns."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.bases import arguments
from jaxbasis.bases.ranges import extent, finite_range, is_point
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.bases.term import in_use, resize
from jaxbasis.core.arrays import divide, if_any
from jaxbasis.core.mapping import mapped_count
from jaxbasis.core.platform import platform
from jaxbasis.core.tracing import traced_once
from jaxbasis.host.inputs import MOST_COLUMNS

# A knot may come e to this power times nearer to the boundary than it started, which float32 can still tell apart.
_FARTHEST = 10
# An accelerator sorts so many numbers in one launch.
_SORTED_AT_ONCE = 1024
# The code that is compiled grows as the cube of the degree.
MOST_DEGREE = 20


class Pieces(NamedTuple):
    """A spline basis as polynomials between its edges, on which function `piece + i` is the i-th that is not zero."""

    edges: Float[Array, " pieces+1"]
    last: Int[Array, ""]
    """The last piece of positive length."""
    bernstein: Float[Array, "order order pieces"]
    """`[i, a, piece]` is the i-th function's coefficient of the a-th Bernstein polynomial. None is negative."""


class Spline(StackableTerm):
    """Piecewise polynomials. `splines` gives `size + 1` local functions that sum to 1.

    A knot that is NaN or not strictly inside the boundary is dead: it goes to the end, and its column is zero.
    """

    degree: int = eqx.field(static=True)
    count: int = eqx.field(static=True)
    knots: Any
    boundary: tuple[Any, Any] | None
    used: Any

    array_axes: ClassVar[dict[str, int]] = {"knots": 1, "boundary": 0, "used": 0}
    fixed_fields: ClassVar[tuple[str, ...]] = ("boundary",)
    takes_origin: ClassVar[bool] = True
    natural: ClassVar[bool] = False
    """Whether the first and last B-splines are merged into their neighbours, and the tails are straight."""

    def _set_up(self, col: Any, knots: Any, df: Any, degree: Any, boundary: Any) -> None:
        name = type(self).__name__
        self.cols = arguments.one_column(name, col)
        self.degree = arguments.count("degree", degree, 1, MOST_DEGREE)
        self.boundary = None if boundary is None else arguments.interval("boundary", boundary)
        self.used = self.knots = None
        self.zoned = arguments.zones(1, knots, *(() if boundary is None else boundary))
        if (knots is None) == (df is None):
            raise ValueError(f"{name} takes either knots= (the interior knots) or df= (the number of columns).")
        if knots is None:
            self.count = arguments.count("df", df, self._without_knots, MOST_COLUMNS) - self._without_knots
            return
        self.knots = arguments.floats("knots", knots)
        if self.knots.ndim == 0:
            raise ValueError(f"knots must be a sequence of positions, not the scalar {knots!r}. For a count use df=.")
        self.count = self.knots.shape[-1]

    @property
    def _without_knots(self) -> int:
        return self.degree - 2 * self.natural

    @property
    def size(self) -> int:
        return self.count + self._without_knots

    @property
    def df(self) -> int:
        return self.size

    # Binding

    @property
    def is_bound(self) -> bool:
        return self.knots is not None and self.boundary is not None

    def summarise(self, *x: Array) -> Any:
        if self.knots is not None:
            return None, finite_range(x[0]) if self.boundary is None else None
        values = jnp.where(jnp.isfinite(x[0]), x[0], jnp.inf)
        # x usually comes in order, and sorting costs more than the whole fit.
        cheap = platform().is_accelerator and mapped_count(values) * len(values) <= _SORTED_AT_ONCE
        return if_any(values[1:] < values[:-1], lambda: lax.sort(values), lambda: values, cheap), finite_range(x[0])

    def fill(self, summary: Any) -> Self:
        ordered, data_range = summary
        bound = self._replace(boundary=self.boundary or data_range, used=None)
        if self.knots is None:
            return bound._replace(knots=self._quantiles(ordered, *(self.boundary or data_range)))
        return bound._replace(knots=bound._in_order()[0])

    def _quantiles(self, ordered: Array, low: Array, high: Array) -> Array:
        """R's default quantiles of the values within the boundary, placed in integers so that ties stay exact."""
        below = (ordered < low).sum(dtype=jnp.int32)
        gaps = (ordered <= high).sum(dtype=jnp.int32) - below - 1
        parts = (self.count if self.used is None else self.used) + 1
        j = jnp.arange(1, self.count + 1, dtype=jnp.int32)
        whole, rest = jnp.divmod(gaps % parts * j, parts)
        index = below + gaps // parts * j + whole
        known = in_use(self.used, self.count) & (gaps >= 0)
        left, right = (jnp.where(known, ordered[i], 0) for i in (index, jnp.where(rest > 0, index + 1, index)))
        return jnp.where(
            known, left + rest.astype(left.dtype) / jnp.asarray(parts, left.dtype) * (right - left), jnp.nan
        )

    def placed(self, read: Callable[[], list[np.ndarray]]) -> Self:
        if self.knots is not None:
            return self
        (x,) = read()
        x = x[np.isfinite(x) if self.boundary is None else (x >= self.boundary[0]) & (x <= self.boundary[1])]
        levels = np.arange(1, self.count + 1) / (self.count + 1)
        return self._replace(knots=(np.quantile(x, levels, overwrite_input=True) if len(x) else levels * np.nan)[None])

    def _is_live(self, knots: Array) -> Bool[Array, " k"]:
        low, high = self._boundary
        return (knots > low) & (knots < high) & ~is_point(low, high)

    def _in_order(self) -> tuple[Array, Array]:
        """The knots sorted, the dead after the live, and which are live."""
        dead, knots = lax.sort((~self._is_live(self.knots), self.knots), num_keys=2)
        return knots, ~dead

    @property
    def _boundary(self) -> tuple[Array, Array]:
        assert self.boundary is not None
        return self.boundary

    def valid(self) -> Array:
        low, high = self._boundary
        return (low <= high) & jnp.isfinite(high - low)

    # Evaluation

    @traced_once
    def sequence(self) -> tuple[Float[Array, " k+2*order"], Int[Array, ""]]:
        """The full knot sequence, in which dead knots lie on the upper boundary, and the number of live knots."""
        low, high = (jnp.where(self.valid(), end, 0) for end in self._boundary)
        margin = jnp.where(is_point(low, high), extent(low, high), 0)
        low, high = low - margin, high + margin
        knots, live = self._in_order()
        order = self.degree + 1
        full = jnp.concatenate([jnp.full(order, low), jnp.where(live, knots, high), jnp.full(order, high)])
        return full, live.sum(dtype=jnp.int32)

    def splines(self, x: Float[Array, ""]) -> Float[Array, " m+1"]:
        t, last = self.sequence()
        piece = jnp.arange(len(t) - 1, dtype=jnp.int32) - self.degree
        # The end pieces go on for ever.
        starts = jnp.where(piece <= 0, -jnp.inf, jnp.where(piece > last, jnp.inf, t[:-1]))
        ends = jnp.where(piece < 0, -jnp.inf, jnp.where(piece >= last, jnp.inf, t[1:]))
        return _cox_de_boor(t, ((x >= starts) & (x < ends)).astype(x.dtype), x, self.degree)

    def pieces(self) -> Pieces:
        t, last = self.sequence()
        d, count = self.degree, self.count + 1
        # For every piece at once, the knots from d before its start to d after its end.
        near = [t[i : i + count] for i in range(2 * d + 2)]
        spans = {(i, k): divide(1, near[i + k] - near[i]) for k in range(1, d + 1) for i in range(d + 1 - k, d + 1)}

        def blossom(uppers: int) -> Array:
            # A Bernstein coefficient is the recurrence run with the piece's two ends in place of x.
            values: list[Any] = [1]
            for k in range(1, d + 1):
                at, shares = near[d + (k <= uppers)], {i: v * spans[i, k] for i, v in enumerate(values, d + 1 - k)}
                rising = [0, *((at - near[i]) * share for i, share in shares.items())]
                values = [
                    a + b
                    for a, b in zip(rising, [*((near[i + k] - at) * s for i, s in shares.items()), 0], strict=True)
                ]
            return jnp.stack(values)

        return Pieces(t[d : d + count + 1], last, jnp.stack([blossom(a) for a in range(d + 1)], 1))

    def supported(self) -> Bool[Array, " m+1"]:
        """Which of `splines` are not zero everywhere."""
        t, _ = self.sequence()
        return t[self.degree + 1 :] > t[: -self.degree - 1]

    def row(self, *x: Array) -> Array:
        return self.working_row(*x)

    def working_row(self, *x: Array) -> Array:
        return self.splines(x[0])[1:]

    def live(self) -> Array:
        return self.supported()[1:]

    @property
    def piece_degree(self) -> int:
        return self.degree

    def break_points(self) -> Array:
        return self.sequence()[0][self.degree : -self.degree]

    def moved(self, by: Sequence[Any]) -> Self:
        return self._replace(
            knots=None if self.knots is None else self.knots + by[0][..., None],
            boundary=None if self.boundary is None else tuple(end + by[0] for end in self.boundary),
        )

    @property
    def movable(self) -> tuple[str, ...]:
        return ("knots",) if self.count else ()

    @property
    def has_kinks(self) -> bool:
        return self.degree == 1

    def free(self, field: str) -> Array:
        return self._is_live(self.knots).astype(self.knots.dtype)

    def after_step(self, field: str, step: Any) -> Array:
        # A step adds to the logit of a knot's place in the boundary, and 1 is about the distance between knots.
        live, (low, high) = self._is_live(self.knots), self._boundary
        knots = jnp.where(live, self.knots, 0)
        below, above = jnp.where(live, knots - low, 1), jnp.where(live, high - knots, 1)
        stretch = jnp.expm1(jnp.clip(step * 2 / (self.count + 1), -_FARTHEST, _FARTHEST))
        moved = knots + below * (above * stretch / (below * (1 + stretch) + above))
        return jnp.where(live & (moved > low) & (moved < high), moved, self.knots)

    @property
    def capacity(self) -> int:
        return self.count

    def trimmed(self, capacity: int) -> Self:
        return self._replace(count=capacity, knots=resize(self.knots, capacity), used=None)

    def settings(self) -> dict[str, Any]:
        return {"df": self.df} | ({} if self.degree == 3 else {"degree": self.degree})


def _cox_de_boor(t: Array, indicator: Array, x: Array, degree: int) -> Array:
    """B-splines on the knots `t`, from the indicator of x's interval."""
    values = indicator
    for k in range(1, degree + 1):
        start, end = t[:-k], t[k:]
        share = values * divide(1, end - start)
        values = ((x - start) * share)[:-1] + ((end - x) * share)[1:]
    return values

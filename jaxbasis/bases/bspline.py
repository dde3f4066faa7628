"""B-splines, as R's `bs`."""

from typing import Any

from jaxbasis.bases.spline import Spline
from jaxbasis.host.values import Column


class BSpline(Spline):
    """The B-splines on some knots, less the first, as R's `bs`. The end pieces continue outside the boundary.

    Args:
        col: the variable to read.
        knots: interior knots, `(..., k)`, in any order. A repeated knot lowers the smoothness there.
        df: instead of `knots`, the number of columns; `df - degree` knots go at quantiles of x.
        degree: of the pieces.
        boundary: `(low, high)`; by default the range of x.
    """

    def __init__(
        self, col: Column = None, *, knots: Any = None, df: int | None = None, degree: int = 3, boundary: Any = None
    ) -> None:
        self._set_up(col, knots, df, degree, boundary)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"bs({self.labels[0]}){j}" for j in range(1, self.size + 1))

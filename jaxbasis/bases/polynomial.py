"""Powers of one variable, fitted as Chebyshev polynomials."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.bases import arguments
from jaxbasis.bases.ranges import extent, finite_range
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.bases.term import in_use
from jaxbasis.core import loops
from jaxbasis.core.arrays import matmul, opaque
from jaxbasis.host.values import Column

# Far beyond this, the coefficients of the powers overflow.
_MOST_DEGREE = 200


class Polynomial(StackableTerm):
    """x, x², …, up to `degree`.

    Args:
        col: the variable to read.
        degree: the highest power. With 0 the fit is the constant alone, on the rows that have x.
    """

    degree: int = eqx.field(static=True)
    used: Any
    middle: Any
    radius: Any

    array_axes: ClassVar[dict[str, int]] = {"used": 0, "middle": 0, "radius": 0}
    fixed_fields: ClassVar[tuple[str, ...]] = ("middle", "radius")
    conditions_only: ClassVar[bool] = True
    follows_rows: ClassVar[bool] = True
    takes_origin: ClassVar[bool] = True

    def __init__(self, col: Column = None, *, degree: int) -> None:
        self.cols = arguments.one_column("Polynomial", col)
        self.degree = arguments.count("degree", degree, 0, _MOST_DEGREE)
        self.used = self.middle = self.radius = None

    @property
    def size(self) -> int:
        return self.degree

    @property
    def names(self) -> tuple[str, ...]:
        return power_names(self.labels[0], self.degree)

    def row(self, *x: Array) -> Array:
        return powers(x[0] + self.offset(), self.degree)

    def fill(self, summary: Any) -> Self:
        low, high = finite_range(lax.stop_gradient(summary[0]))
        return self._replace(middle=low + (high - low) / 2, radius=extent(low, high) / 2)

    def working_row(self, *x: Array) -> Array:
        u = (x[0] - self.middle) / self.radius

        def step(last: tuple[Array, Array], live: Array) -> tuple[tuple[Array, Array], Array]:
            # Zeroing as it goes keeps a dead power from overflowing far outside the data.
            current = jnp.where(live, last[1], 0)
            return (current, 2 * u * current - last[0]), current

        return loops.scan(step, (jnp.ones_like(u), u), self.live())[1]

    def to_textbook(self, coef: Array) -> Array:
        coef = jnp.concatenate([coef[:1], jnp.where(self.live(), coef[1:], 0)])
        in_powers_of_u = matmul(opaque(_chebyshev_to_powers(self.degree).astype(coef.dtype)), coef)
        return expand(in_powers_of_u, self.middle + self.offset(), self.radius)

    def live(self) -> Array:
        return in_use(self.used, self.degree)

    def noise(self) -> Array:
        return jnp.arange(1, self.degree + 1, dtype=self.radius.dtype) * self.magnitude(self.middle) / self.radius

    @property
    def piece_degree(self) -> int:
        return self.degree

    def moved(self, by: Sequence[Any]) -> Self:
        return self if self.middle is None else self._replace(middle=self.middle + by[0])

    @property
    def capacity(self) -> int:
        return self.degree

    def trimmed(self, capacity: int) -> Self:
        return self._replace(degree=capacity, used=None)


def powers(x: Float[Array, ""], degree: int) -> Float[Array, " degree"]:
    return jnp.stack([x**power for power in range(degree + 1)])[1:]


def power_names(label: str, degree: int) -> tuple[str, ...]:
    return (label, *(f"{label}^{power}" for power in range(2, degree + 1)))[:degree]


def expand(coef: Float[Array, " p"], center: Array, scale: Array) -> Float[Array, " p"]:
    """A polynomial in powers of (x − center) / scale, in powers of x: Horner's rule on coefficient vectors."""

    def step(total: Array, next_coef: Array) -> tuple[Array, None]:
        return jnp.concatenate([next_coef[None], total[:-1] / scale]) - total * (center / scale), None

    return loops.scan(step, jnp.zeros_like(coef), coef, reverse=True)[0]


def _chebyshev_to_powers(degree: int) -> np.ndarray:
    matrix = np.eye(degree + 1)
    for j in range(2, degree + 1):
        matrix[:, j] = 2 * np.roll(matrix[:, j - 1], 1) - matrix[:, j - 2]
    return matrix

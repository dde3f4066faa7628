"""Evenly spaced B-splines under a difference penalty: the P-splines of Eilers and Marx (1996)."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis, Variables
from jaxbasis.bases.penalised_products import HasPenalty
from jaxbasis.bases.ranges import extent, finite_range, is_point, with_tails
from jaxbasis.bases.reparametrised import Centred
from jaxbasis.bases.spline import MOST_DEGREE
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.bases.term import Term
from jaxbasis.core.arrays import add_up, matmul, namespace, opaque
from jaxbasis.core.tracing import traced_once
from jaxbasis.host.values import Column

# The working columns are dense, and their table on every piece is compiled in.
_MOST_SPLINES = 1000


class PSpline(HasPenalty, StackableTerm):
    """`n_basis` evenly spaced B-splines, less the first, under the penalty λ‖Dω‖² on differences of neighbours.

    It is mgcv's `bs="ps"`, straight outside the boundary, or with `periodic` its `bs="cp"`.

    Args:
        col: the variable to read.
        n_basis: how many B-splines. It only caps how much the curve can bend: λ sets how much it does.
        degree: of the pieces.
        penalty_order: of the differences. As λ grows the curve tends to a polynomial of one degree less.
        boundary: `(low, high)`, by default the range of x. A periodic spline needs it: it is one period.
        periodic: whether the two ends join smoothly.
    """

    n_basis: int = eqx.field(static=True)
    degree: int = eqx.field(static=True)
    penalty_order: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)
    centred: bool = eqx.field(static=True)
    """Whether the B-spline coefficients of each working column sum to 0. Otherwise the first of them is 0."""
    boundary: tuple[Any, Any] | None

    array_axes: ClassVar[dict[str, int]] = {"boundary": 0}
    fixed_fields: ClassVar[tuple[str, ...]] = ("boundary",)
    takes_origin: ClassVar[bool] = True

    def __init__(
        self,
        col: Column = None,
        n_basis: int = 20,
        degree: int = 3,
        penalty_order: int = 2,
        boundary: Any = None,
        periodic: bool = False,
    ) -> None:
        self.cols = arguments.one_column("PSpline", col)
        self.degree = arguments.count("degree", degree, 1, MOST_DEGREE)
        self.penalty_order = arguments.count("penalty_order", penalty_order, 1, MOST_DEGREE)
        self.n_basis = arguments.count("n_basis", n_basis, max(self.degree, self.penalty_order) + 1, _MOST_SPLINES)
        self.periodic = arguments.flag("periodic", periodic)
        self.boundary = None if boundary is None else arguments.interval("boundary", boundary)
        if self.periodic and boundary is None:
            raise ValueError(
                "A periodic spline needs boundary=(low, high), one whole period, such as (0.5, 12.5) for the months "
                "1 to 12. The range of x would give its first and last values the same fit."
            )
        self.centred = True
        self.zoned = arguments.zones(1, *(() if boundary is None else boundary))

    @property
    def size(self) -> int:
        return self.n_basis - 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"ps({self.labels[0]}){j}" for j in range(1, self.n_basis))

    @property
    def pieces(self) -> int:
        return self.n_basis if self.periodic else self.n_basis - self.degree

    @property
    def knots(self) -> Any:
        """The interior knots, once there is a boundary."""
        if self.boundary is None:
            return None
        low, high = (end[..., None] for end in self.boundary)
        return low + (high - low) * namespace(low, high).arange(1, self.pieces, dtype=low.dtype) / self.pieces

    @property
    def is_bound(self) -> bool:
        return self.boundary is not None

    def summarise(self, *x: Array) -> Any:
        return None if self.is_bound else finite_range(x[0])

    def fill(self, summary: Any) -> Self:
        return self._replace(boundary=self.boundary or summary)

    def placed(self, read: Any) -> Self:
        return self

    def moved(self, by: Sequence[Any]) -> Self:
        return self if self.boundary is None else self._replace(boundary=tuple(end + by[0] for end in self.boundary))

    def valid(self) -> Array:
        assert self.boundary is not None
        low, high = self.boundary
        return (low <= high) & jnp.isfinite(high - low)

    def _span(self) -> tuple[Array, Array]:
        """Where the first piece starts, and the length of all."""
        low, high = (jnp.where(self.valid(), end, 0) for end in self.boundary or ())
        margin = jnp.where(is_point(low, high), extent(low, high), 0)
        return low - margin, high - low + 2 * margin

    @property
    def piece_degree(self) -> int:
        return self.degree

    def break_points(self) -> Array:
        low, length = self._span()
        return low + length * jnp.arange(self.pieces + 1, dtype=low.dtype) / self.pieces

    @property
    def is_periodic(self) -> bool:
        return self.periodic

    def repeats_after(self) -> Array:
        return self._span()[1]

    def locate(self, x: Array) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
        """Each point's piece, and its coordinate u there, which runs from 0 to 1 inside the boundary."""
        low, length = self._span()
        place = ((x - low) % length if self.periodic else x - low) / length * self.pieces
        # A point on the boundary must not fall outside it by rounding.
        place = place - lax.stop_gradient(jnp.where(x - low <= length, jnp.maximum(place - self.pieces, 0), 0))
        piece = jnp.clip(place.astype(jnp.int32), 0, self.pieces - 1)
        return piece, place - piece.astype(place.dtype)

    def table(self, working: bool = True) -> Float[np.ndarray, "pieces order m"]:
        """On each piece, each column's coefficients of uᵃ(1 − u)ᵈ⁻ᵃ."""
        mixture = self._eigenbasis.vectors if working else np.eye(self.n_basis)[:, 1:]
        local = np.add.outer(np.arange(self.pieces), np.arange(self.degree + 1)) % self.n_basis
        return _uniform_pieces(self.degree).T @ mixture[local]

    def _evaluate(self, x: Array, working: bool) -> Array:
        piece, u = self.locate(x)
        d = self.degree
        monomials = with_tails(lambda u: jnp.stack([u**a * (1 - u) ** (d - a) for a in range(d + 1)]), u, True)
        return add_up(monomials[:, None] * opaque(jnp.asarray(self.table(working), x.dtype))[piece])

    def row(self, *x: Array) -> Array:
        return self._evaluate(x[0], working=False)

    def working_row(self, *x: Array) -> Array:
        return self._evaluate(x[0], working=True)

    def working_columns(self, x: Variables) -> Array:
        return _working_columns(self.unlabelled(), x[0])

    def to_textbook(self, coef: Array) -> Array:
        splines = matmul(opaque(self._eigenbasis.vectors.astype(coef.dtype)), coef[1:])
        return jnp.concatenate([coef[:1] + splines[:1], splines[1:] - splines[0]])

    def noise(self) -> Array:
        # A working column may cross zero, where it is the rounding error of terms of about 1.
        return jnp.ones(self.size)

    @property
    def _eigenbasis(self) -> "_Eigenbasis":
        return _eigenbasis(self.n_basis, self.penalty_order, self.periodic, self.centred)

    @property
    def penalised(self) -> np.ndarray:
        return self._eigenbasis.values[None] > 0

    def penalty(self) -> Any:
        return self._eigenbasis.values[None]

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        differences = _differences(self.n_basis, self.penalty_order, self.periodic)[:, 1:]
        return (differences.T @ differences,)

    def coefficient_metric(self) -> np.ndarray:
        # The constant adds to the coefficient of every B-spline.
        splines = np.c_[np.ones(self.n_basis), np.eye(self.n_basis)[:, 1:]]
        return splines.T @ splines

    def wholly_penalised(self) -> Self:
        return self._replace(penalty_order=1)

    def with_means(self, means: Array) -> Basis:
        return Centred((self,), means)

    def textbook_row(self, working: Array) -> Array:
        splines = working[0] + matmul(opaque(self._eigenbasis.vectors.astype(working.dtype)), working[1:])
        return (splines / self.n_basis).at[0].set(working[0])

    def uncentred(self) -> Self:
        return self._replace(centred=False)

    def settings(self) -> dict[str, Any]:
        usual = {"degree": 3, "penalty_order": 2, "periodic": False}
        return {"n_basis": self.n_basis} | {k: getattr(self, k) for k in usual if getattr(self, k) != usual[k]}


@traced_once
def _working_columns(spline: PSpline, x: Array) -> Array:
    """The smooths of a sum are mostly alike."""
    return Term.working_columns(spline, [x])


class _Eigenbasis(NamedTuple):
    """The penalty's eigenvectors but the constant, smoothest first. Each is as long as the vector of ones."""

    vectors: Float[np.ndarray, "k k-1"]
    values: Float[np.ndarray, " k-1"]


@functools.lru_cache(maxsize=64)
def _eigenbasis(k: int, order: int, periodic: bool, centred: bool) -> _Eigenbasis:
    """Saved fits hold coefficients of these vectors, so nothing about them, not even a sign, is left to LAPACK."""
    place = np.arange(k)
    if periodic and centred:
        frequency = 2 * np.pi * ((place[1:] + 1) // 2) / k
        waves = np.cos(np.outer(place, frequency) - np.pi / 2 * (place[1:] % 2 == 0))
        return _Eigenbasis(waves / np.sqrt((waves**2).mean(0)), k * (2 * np.sin(frequency / 2)) ** (2 * order))
    free = 0 if periodic else order - 1
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, k), free)
    if not centred:
        polynomials = np.c_[place == 0, polynomials[:, 1:] - polynomials[:1, 1:]]
    q, r = np.linalg.qr(polynomials, mode="complete")
    _, values, right = np.linalg.svd(_differences(k, order, periodic) @ q[:, free + 1 :], full_matrices=False)
    rough = q[:, free + 1 :] @ right[::-1].T
    vectors = np.c_[(q[:, : free + 1] * np.sign(np.diag(r)))[:, 1:], rough * np.sign(rough[int(not centred)])]
    vectors[0] *= centred
    return _Eigenbasis(np.sqrt(k) * vectors, k * np.r_[np.zeros(free), values[::-1] ** 2])


def _differences(k: int, order: int, periodic: bool) -> Float[np.ndarray, "rows k"]:
    step = np.roll(np.eye(k), 1, 1) - np.eye(k)
    return np.linalg.matrix_power(step, order)[: None if periodic else -order]


def _uniform_pieces(degree: int) -> Float[np.ndarray, "order order"]:
    """`[i, a]`: the coefficient of uᵃ(1 − u)ᵈ⁻ᵃ in the i-th of the evenly spaced B-splines on a piece."""
    table = np.ones((1, 1))
    for d in range(1, degree + 1):
        below = np.pad(table, [(1, 1), (0, 0)])
        rows = [np.convolve(below[i], [d - i, d - i + 1]) + np.convolve(below[i + 1], [i + 1, i]) for i in range(d + 1)]
        table = np.array(rows) / d
    return table

"""Products with a penalty. Their coefficients form a table, with a row for each of (1, b) and a column for (1, a)."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis, Composite, Product, Variables, narrowest
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.reparametrised import Centred, Textbook
from jaxbasis.core.arrays import namespace
from jaxbasis.host.values import Column


class HasPenalty(Basis):
    """A basis with a penalty of its own, which can be a margin of a `Tensor`."""

    @property
    def is_penalised(self) -> bool:
        return True

    def product_of(self, a: Basis, b: Basis) -> Basis:
        if not (a.is_penalised and b.is_penalised):
            return Varying(tuple(s if s.is_penalised or isinstance(s, Factor) else Textbook((s,)) for s in (a, b)))
        for side in (a, b):
            if not isinstance(side, HasPenalty):
                raise ValueError(
                    "In a product of two penalised bases each must be a PSpline, a Ridge or such a product, "
                    f"not {side!r}. For a surface per level, write (a * b) * Factor(...)."
                )
        return Tensor(tuple(side if side.has_smooth else side.uncentred() for side in (a, b)))

    def by(self, col: Column) -> Basis:
        return ByVariable(self, col) if all(term.is_penalised for term in self.terms) else super().by(col)


class _PenalisedProduct(Product):
    """A product in which a side's penalties are repeated along the other side."""

    def _repeat(self, side: int, own: Any, across: np.ndarray) -> Any:
        """A penalty for each row of `across`, which says how hard it bears on each of 1 and the other's columns."""
        xp = namespace(own)
        across = across.astype(own.dtype)
        tables = across.T[:, None, :, None] * xp.pad(own, [(0, 0), (1, 0)]).T[None, :, None]
        tables = tables.reshape(*tables.shape[:2], -1)
        return self._from_table(xp.swapaxes(tables, 0, 1) if side else tables)[1:].T

    def _from_margins(self, side: int, own: np.ndarray, across: np.ndarray) -> np.ndarray:
        """The Kronecker product of two matrices, on (1, one side) and (1, the other), in the order of the columns."""
        order = np.argsort(self._places(), axis=None)
        return (np.kron(own, across) if side else np.kron(across, own))[np.ix_(order, order)]

    def _repeat_matrices(self, side: int, across: np.ndarray) -> list[np.ndarray]:
        padded = (np.pad(matrix, (1, 0)) for matrix in self.parts[side].penalty_matrices)
        return [self._from_margins(side, matrix, across)[1:, 1:] for matrix in padded]


class Tensor(HasPenalty, _PenalisedProduct):
    """Two penalised bases, each smoothed along its own variable with its own λ, as by mgcv's `te(np=FALSE)`."""

    def _both(self, own: list[Any]) -> Any:
        others = [np.full((1, part.size + 1), _squared_length(part)) for part in reversed(self.parts)]
        return namespace(own).concatenate(narrowest([self._repeat(side, own[side], others[side]) for side in (0, 1)]))

    @property
    def penalised(self) -> np.ndarray:
        return self._both([part.penalised for part in self.parts]) > 0

    def penalty(self) -> Any:
        return jnp.where(self.live()[None], self._both([part.penalty() for part in self.parts]), 0)

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        a, b = (part.coefficient_metric() for part in self.parts)
        return (*self._repeat_matrices(0, b), *self._repeat_matrices(1, a))

    def coefficient_metric(self) -> np.ndarray:
        return self._from_margins(0, *(part.coefficient_metric() for part in self.parts))

    def with_means(self, means: Array) -> Basis:
        return Centred((self,), means)

    def textbook_row(self, working: Array) -> Array:
        a, b = self.parts
        return self._from_table(jax.vmap(b.textbook_row, 1, 1)(jax.vmap(a.textbook_row)(self._to_table(working))))

    def uncentred(self) -> Self:
        if self.has_smooth:
            raise ValueError(f"{self!r} needs intercept=True: its penalties count the constant among its columns.")
        return self


def _squared_length(basis: Basis) -> int:
    """Of the coefficients of B-splines that make up the constant, or any working column."""
    return math.prod(term.size + 1 for term in basis.terms if term.is_penalised)


class Varying(_PenalisedProduct):
    """A penalised basis times one that is not: a smooth with its own λ for each level, or for 1 and each column."""

    @property
    def _side(self) -> int:
        return int(self.parts[1].is_penalised)

    @property
    def _by_level(self) -> bool:
        return isinstance(self.parts[1 - self._side], Factor)

    def _each(self, own: Any) -> Any:
        return self._repeat(self._side, own, np.eye(self.parts[1 - self._side].size + 1))

    @property
    def penalised(self) -> np.ndarray:
        return self._each(self.parts[self._side].penalised) > 0

    def penalty(self) -> Any:
        return jnp.where(self.live()[None], self._each(self.parts[self._side].penalty()), 0)

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        smooths = np.eye(self.parts[1 - self._side].size + 1)
        # A level's smooth is the one that all levels share, plus its own difference from that.
        smooths[:, 0] = 1 if self._by_level else smooths[:, 0]
        return tuple(matrix for own in smooths for matrix in self._repeat_matrices(self._side, np.outer(own, own)))

    def with_means(self, means: Array) -> Basis:
        # As in mgcv, each level's smooth is centred over the rows of all levels.
        table = jnp.swapaxes(self._to_table(jnp.pad(means, (1, 0))), 0, self._side)
        own = table[:, 1:].sum(0) if self._by_level else table[0, 1:]
        parts = (part.with_means(own) if part.has_smooth else part for part in self.parts)
        return self._replace(parts=tuple(parts))

    def working_columns(self, x: Variables) -> Array:
        columns = super().working_columns(x)
        if not self._by_level:
            return columns
        # The first level gets a smooth of its own, where the textbook columns have one that all levels share.
        table = jnp.swapaxes(self._to_table(jnp.pad(columns, [(1, 0), (0, 0)])), 0, self._side)
        return self._from_table(jnp.swapaxes(table.at[0, 1:].add(-table[1:, 1:].sum(0)), 0, self._side))[1:]

    def to_textbook(self, coef: Array) -> Array:
        if self._by_level:
            table = jnp.swapaxes(self._to_table(coef), 0, self._side)
            coef = self._from_table(jnp.swapaxes(table.at[1:, 1:].add(-table[:1, 1:]), 0, self._side))
        return super().to_textbook(coef)


class ByVariable(Composite):
    """z f(x): a variable times 1 and each column of a smooth. f holds its own constant, so it is not centred."""

    def __init__(self, smooth: Basis, col: Column) -> None:
        self.parts = smooth, Textbook((Linear(arguments.one_column("by", col)),))

    def _join(self, values: list[Array], cross: Callable[[Array, Array], Array]) -> Array:
        return jnp.concatenate([values[1], cross(values[1], values[0])])

    @property
    def size(self) -> int:
        return self.parts[0].size + 1

    @property
    def names(self) -> tuple[str, ...]:
        smooth, (z,) = self.parts[0], self.parts[1].names
        constant = f"ps({', '.join(term.labels[0] for term in smooth.terms)})0"
        return tuple(f"{name}:{z}" for name in (constant, *smooth.names))

    def to_textbook(self, coef: Array) -> Array:
        return jnp.concatenate([coef[:1], self.parts[0].to_textbook(coef[1:])])

    @property
    def penalised(self) -> np.ndarray:
        return np.pad(self.parts[0].penalised, [(0, 0), (1, 0)])

    def penalty(self) -> Any:
        own = self.parts[0].penalty()
        return namespace(own).pad(own, [(0, 0), (1, 0)])

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        return tuple(np.pad(matrix, (1, 0)) for matrix in self.parts[0].penalty_matrices)

    def uncentred(self) -> Self:
        return self

    def positions_in(self, padded: Any) -> np.ndarray:
        return np.arange(self.size)

    def __repr__(self) -> str:
        smooth = f"({self.parts[0]!r})" if isinstance(self.parts[0], Tensor) else repr(self.parts[0])
        return f"{smooth}.by({self.terms[-1].cols[0]!r})"

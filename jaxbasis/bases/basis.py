"""What every basis is, and the two ways in which bases combine."""

import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.bases.derivatives import differentiated, read_derivative, variables_along
from jaxbasis.bases.ranges import without_gaps
from jaxbasis.core.arrays import namespace, root
from jaxbasis.core.congruence import Rotation
from jaxbasis.core.pytree import Data, Stackable, per_dataset
from jaxbasis.core.variables import FEW, in_order
from jaxbasis.host.inputs import check_columns, evaluate, for_users, prepare
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.values import Column

Variables = Sequence[Float[Array, " n"]]
"""One dataset's x: the variables of each term in turn."""


class Basis(Stackable):
    """An immutable pytree that expands x into columns. Bases combine with `+` and `*`.

    A basis has two sets of columns: the textbook ones, for which coefficients are reported, and well-conditioned
    working ones, with which it is fitted. With a constant beside them, the two have the same span.

    `bind` and calling take users' data. The other methods are pure functions of one dataset.
    """

    can_stack: ClassVar[bool] = False
    """Whether it is a `StackableTerm`, which a long sum asks to stack its like terms."""
    has_given_penalty: ClassVar[bool] = False
    """Whether it is a `Penalised`."""

    def bind(self, x: Any) -> Self:
        """This basis with what was left to the data (knots, boundary, centres, levels) filled in, per dataset."""
        (basis,), data, call = prepare([self], x)
        bound = call.map(Kernel(bind_to_data), call.flatten(basis), data, cost=basis.size + 1)
        return for_users(call.restore(bound), len(call.batch), given=self)

    def __call__(self, x: Any, derivative: int = 0, *, wrt: Column = None) -> Float[Any, "*batch n m"]:
        """The textbook columns at `x`, without the constant. A basis that is not yet bound is bound to `x`.

        Args:
            x: as for `fit`. A variable may be a scalar.
            derivative: the order of a derivative to give instead.
            wrt: the variable of the derivative, if the basis reads several.
        """
        bound = self if all(term.is_bound for term in self.terms) else self.bind(x)
        order, wrt = read_derivative([bound], derivative, wrt)
        return evaluate(Kernel(_plain_matrix, (order, variables_along(bound, order, wrt))), bound, x)

    def __add__(self, other: "Basis") -> "Basis":
        if not isinstance(other, Basis):
            return NotImplemented
        return Sum(parts=(*self.summands, *other.summands))

    def __mul__(self, other: "Basis") -> "Basis":
        if not isinstance(other, Basis):
            return NotImplemented
        if self.has_size and other.has_size:
            check_columns("This product", (self.size + 1) * (other.size + 1) - 1)
        # A Penalised refuses, on whichever side it is.
        chosen = (each for each in (*self.summands, *other.summands) if each.has_given_penalty)
        return next(chosen, self if self.is_penalised else other).product_of(self, other)

    def product_of(self, a: "Basis", b: "Basis") -> "Basis":
        """`a * b`, where this basis is or lies in one of them. One with a penalty makes another kind of product."""
        return Product((a, b))

    def by(self, col: Column) -> "Basis":
        """This smooth times a numeric variable z and nothing more: z f(x), as mgcv's `by=` makes it."""
        raise ValueError(f"by is for a PSpline, or a product of them, not {self!r}. For others use * Linear(z).")

    @property
    def summands(self) -> tuple["Basis", ...]:
        """What was added up to make this basis. A product is one summand."""
        return (self,)

    def summand(self, index: int) -> "Basis":
        return self.summands[index]

    @property
    def summand_sizes(self) -> list[int]:
        return [summand.size for summand in self.summands]

    def located_summands(self, x: Variables) -> Iterator[tuple["Basis", Variables, np.ndarray]]:
        """Each summand, with its variables and the positions of its columns."""
        yield self, x, np.arange(self.size)

    @property
    def penalty_matrices(self) -> tuple[Float[Any, "m m"], ...]:
        """S for each λ, on the columns of `basis(x)`. A fit minimises rss + Σ λₖ ωᵀSₖω, with a free constant."""
        return ()

    def coefficient_metric(self) -> Float[np.ndarray, "m+1 m+1"]:
        """For a margin of a surface: how the other margin's penalty weighs the constant and the textbook columns."""
        return np.eye(self.size + 1)

    # A penalty is diagonal in the working columns: λ Σ dⱼωⱼ². Dense penalties are so only in their sum, once `rotated`.

    @property
    def is_penalised(self) -> bool:
        return False

    @property
    def penalised(self) -> Bool[np.ndarray, "penalties m"]:
        """Which working columns each penalty bears on."""
        return np.zeros((0, self.size), bool)

    def penalty(self) -> Float[Any, "penalties m"]:
        """Each penalty's d."""
        return np.zeros((0, self.size))

    @property
    def has_dense_penalty(self) -> bool:
        """Whether there are matrices that overlap, or whose rank only a kernel can tell."""
        return False

    def penalty_roots(self) -> Float[Array, "penalties m m"]:
        """Each penalty's E, with EᵀE = S."""
        diagonals = root(jnp.asarray(self.penalty()))
        return diagonals[:, None] * jnp.eye(self.size, dtype=diagonals.dtype)[None]

    def with_mixtures(self, x: Sequence[Array]) -> Self:
        """For a kernel's whole batch, once the terms are bound: with the working columns of each `Penalised`."""
        return self

    def rotated(self, rotation: Rotation) -> Self:
        """For a kernel's whole batch: with the columns that have dense penalties mixed."""
        return self

    @property
    def has_smooth(self) -> bool:
        """Whether some term has a penalty of its own. A `Ridge` lies around its terms."""
        return any(term.is_penalised for term in self.terms)

    @property
    def blocks(self) -> Bool[np.ndarray, "penalties m"]:
        """For each penalty, the columns of its smooth, with those that it leaves free."""
        return self.map_terms(lambda term: term.wholly_penalised()).penalised

    def with_means(self, means: Float[Array, " m"]) -> "Basis":
        """For `columns` and `to_textbook`: with each smooth centred, given the means of the working columns."""
        return self

    def textbook_row(self, working: Float[Array, " m+1"]) -> Float[Array, " m+1"]:
        """For a smooth, or a margin of one: a row of the constant and the working columns, as a textbook row."""
        return working

    def uncentred(self) -> Self:
        """This basis with penalised working columns that hold no constant, for a fit without an intercept."""
        return self

    def valid(self) -> Bool[Array, ""]:
        """False if an argument whose value the constructor could not see, such as a traced width, is impossible."""
        return jnp.stack([term.valid() for term in self.terms]).all()

    @property
    def has_size(self) -> bool:
        """False while the number of columns is left to the data."""
        return all(term.has_size for term in self.terms)

    @property
    def arity(self) -> int:
        return sum(len(term.cols) for term in self.terms)

    @property
    @abstractmethod
    def terms(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def terms_with(self, x: Variables) -> Iterator[tuple[Any, Variables]]:
        """Each of `terms`, with its variables. `x` may go on with those of rival candidates."""

    @abstractmethod
    def map_terms(self, function: Callable[[Any], Any]) -> Self: ...

    def map_owners(self, function: Callable[[Any], Any]) -> Self:
        """As `map_terms`, for every part that `HasArrays`."""
        return function(self)

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of columns, without the constant."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def columns(self, x: Variables) -> Float[Array, "m n"]: ...

    @abstractmethod
    def working_columns(self, x: Variables) -> Float[Array, "m n"]: ...

    @abstractmethod
    def to_textbook(self, coef: Float[Array, " m+1"]) -> Float[Array, " m+1"]:
        """Coefficients of the constant and the working columns, as those of the constant and the textbook ones."""

    @abstractmethod
    def live(self) -> Bool[Array, " m"]:
        """False for a column that is zero by construction, such as that of a knot used as padding."""

    @abstractmethod
    def noise(self) -> Float[Array, " m"]:
        """How far the rounding of x moves each working column, in units of eps."""

    @abstractmethod
    def positions_in(self, padded: Any) -> np.ndarray:
        """Where this basis's columns lie among those of its padded form."""

    @abstractmethod
    def located_terms(self) -> Iterator[tuple[int, Any]]:
        """Each term, after the position of its own first column."""


def narrowest(arrays: list[Any]) -> list[Any]:
    """In one dtype. Those that are constants take the precision of those that came from the data."""
    dtype = min((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
    return [array.astype(dtype) for array in arrays]


def summaries_of(basis: Basis, x: Sequence[Array], used: Array | None = None) -> list[Any]:
    """In a kernel: what each term needs to know of x to be bound, and then x. Candidates of one group can share it."""
    return [*(term.summaries(own, used) for term, own in basis.terms_with(x)), x]


def bind_to_data(basis: Basis, data: Data) -> Basis:
    return bind_datasets(basis, summaries_of(basis, data.x))


def bind_datasets(basis: Any, summaries: Sequence[Any]) -> Any:
    """In a kernel: the basis bound to each dataset. What owes nothing to a dataset's own x stays shared."""
    each = iter(summaries)
    return basis.map_terms(lambda term: term.bound_to(next(each))).with_mixtures(summaries[-1])


def _plain_matrix(parameters: tuple[Basis, None], data: Data, order: int, along: tuple[bool, ...]) -> Array:
    def at(x: Sequence[Array]) -> tuple[Array, Array]:
        values = textbook_matrix(parameters[0], Data(x))
        return values, jnp.isnan(values)

    values, missing = differentiated(at, order, along)(data.x)
    return jnp.where(missing, jnp.nan, values) if order else values


def textbook_matrix(basis: Any, data: Data, *more: Any) -> Float[Array, "batch n m"]:
    """`more` are further arguments of `columns`."""

    def one(own: Any, x: Variables, *more: Any) -> Array:
        x, finite = without_gaps(x)
        return jnp.where(finite & own.valid(), own.columns(x, *more), jnp.nan).T

    return per_dataset(one, basis, data.x, *more)


class Composite(Basis):
    """Bases side by side. `_join` says how anything that has a value per column combines."""

    parts: tuple[Basis, ...]

    @abstractmethod
    def _join(self, values: list[Array], cross: Callable[[Array, Array], Array]) -> Array: ...

    @property
    def terms(self) -> tuple[Any, ...]:
        return tuple(term for part in self.parts for term in part.terms)

    def share_out(self, x: Variables) -> Iterator[tuple[Any, Variables]]:
        start = 0
        for part in self.parts:
            yield part, x[start : start + part.arity]
            start += part.arity

    def terms_with(self, x: Variables) -> Iterator[tuple[Any, Variables]]:
        for part, own in self.share_out(x):
            yield from part.terms_with(own)

    def map_terms(self, function: Callable[[Any], Any]) -> Self:
        return self._replace(parts=tuple(part.map_terms(function) for part in self.parts))

    def map_owners(self, function: Callable[[Any], Any]) -> Self:
        return self._replace(parts=tuple(part.map_owners(function) for part in self.parts))

    def stacked(self) -> Self:
        parts = tuple(part.stacked() for part in self.parts)
        return self if all(map(operator.is_, parts, self.parts)) else self._replace(parts=parts)

    def unstacked(self) -> Any:
        return self._replace(parts=tuple(part.unstacked() for part in self.parts))

    @property
    def is_penalised(self) -> bool:
        return any(part.is_penalised for part in self.parts)

    @property
    def has_smooth(self) -> bool:
        return any(part.has_smooth for part in self.parts)

    def product_of(self, a: Basis, b: Basis) -> Basis:
        return next((part for part in self.parts if part.is_penalised), super()).product_of(a, b)

    def uncentred(self) -> Self:
        return self._replace(parts=tuple(part.uncentred() for part in self.parts))

    def columns(self, x: Variables) -> Array:
        return self._join([part.columns(own) for part, own in self.share_out(x)], jnp.multiply)

    def working_columns(self, x: Variables) -> Array:
        return self._join([part.working_columns(own) for part, own in self.share_out(x)], jnp.multiply)

    def live(self) -> Array:
        return self._join([part.live() for part in self.parts], jnp.logical_and)

    def noise(self) -> Array:
        return self._join(narrowest([part.noise() for part in self.parts]), jnp.add)

    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(part.size for part in self.parts)]

    def positions_in(self, padded: Any) -> np.ndarray:
        pairs = zip(padded._starts(), self.parts, padded.parts, strict=False)
        return np.concatenate([start + part.positions_in(wide) for start, part, wide in pairs])

    def located_terms(self) -> Iterator[tuple[int, Any]]:
        for start, part in zip(self._starts(), self.parts, strict=False):
            yield from ((start + position, term) for position, term in part.located_terms())


class SideBySide(Composite):
    """The columns of each part in turn."""

    def _join(self, values: list[Array], cross: Callable[[Array, Array], Array]) -> Array:
        return jnp.concatenate(values)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.names)

    def to_textbook(self, coef: Array) -> Array:
        constant, converted = coef[:1], []
        for start, part in zip(self._starts(), self.parts, strict=False):
            own = part.to_textbook(jnp.concatenate([constant, coef[1 + start : 1 + start + part.size]]))
            constant = own[:1]
            converted.append(own[1:])
        return jnp.concatenate([constant, *converted])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Sum(SideBySide):
    """`a + b`: the columns of both, and the penalties of both."""

    @property
    def summands(self) -> tuple[Basis, ...]:
        return self.parts

    def located_summands(self, x: Variables) -> Iterator[tuple[Basis, Variables, np.ndarray]]:
        for (part, own), start in zip(self.share_out(x), self._starts(), strict=False):
            yield part, own, start + np.arange(part.size)

    def _column_places(self) -> list[np.ndarray]:
        return [np.arange(start, stop) for start, stop in itertools.pairwise(self._starts())]

    def with_means(self, means: Array) -> Basis:
        pairs = zip(self.parts, self._column_places(), strict=True)
        centred = (part.with_means(in_order(means, own)) if part.has_smooth else part for part, own in pairs)
        return self._replace(parts=tuple(centred))

    def stacked(self) -> Any:
        terms: list[Any] = [part for part in self.parts if part.can_stack]
        return terms[0].stack_like_terms(super().stacked()) if len(terms) > FEW else super().stacked()

    def _in_blocks(self, blocks: list[Any]) -> Any:
        xp, starts = namespace(blocks), self._starts()
        pairs = [pair for pair in zip(blocks, itertools.pairwise(starts), strict=True) if len(pair[0])]
        rows = [xp.pad(block, [(0, 0), (start, starts[-1] - stop)]) for block, (start, stop) in pairs]
        return xp.concatenate(narrowest(rows)) if rows else np.zeros((0, starts[-1]), blocks[0].dtype)

    @property
    def penalised(self) -> np.ndarray:
        return self._in_blocks([part.penalised for part in self.parts])

    def penalty(self) -> Any:
        return self._in_blocks([part.penalty() for part in self.parts])

    @property
    def blocks(self) -> np.ndarray:
        return self._in_blocks([part.blocks for part in self.parts])

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        found = []
        for position, part in enumerate(self.parts):
            for matrix in part.penalty_matrices:
                start, stop = self._starts()[position : position + 2]
                widths = [(0, 0)] * (matrix.ndim - 2) + [(start, self.size - stop)] * 2
                found.append(namespace(matrix).pad(matrix, widths))
        return tuple(found)

    @property
    def has_dense_penalty(self) -> bool:
        return any(part.has_dense_penalty for part in self.parts)

    def _penalty_places(self) -> list[np.ndarray]:
        stops = np.cumsum([0, *(len(part.penalised) for part in self.parts)])
        return [np.arange(start, stop) for start, stop in itertools.pairwise(stops)]

    def penalty_roots(self) -> Array:
        roots = super().penalty_roots()
        for part, own, columns in zip(self.parts, self._penalty_places(), self._column_places(), strict=True):
            if part.has_dense_penalty:
                roots = roots.at[_run(own), _run(columns), _run(columns)].set(part.penalty_roots())
        return roots

    def with_mixtures(self, x: Sequence[Array]) -> Self:
        if not any(part.has_given_penalty for part in self.parts):
            return self
        return self._replace(parts=tuple(part.with_mixtures(own) for part, own in self.share_out(x)))

    def rotated(self, rotation: Rotation) -> Self:
        def own_part(part: Basis, own: np.ndarray, columns: np.ndarray) -> Basis:
            if not part.has_dense_penalty:
                return part
            (mixture, inverse, roots), block = rotation, (..., _run(columns), _run(columns))
            return part.rotated(Rotation(mixture[block], inverse[block], roots[:, _run(own)][block]))

        return self._replace(parts=tuple(map(own_part, self.parts, self._penalty_places(), self._column_places())))


def _run(places: np.ndarray) -> slice:
    return slice(places[0], places[-1] + 1)


class Product(Composite):
    """`a * b`: the columns of both, then their products, with those of `a` varying fastest as in R."""

    def _join(self, values: list[Array], cross: Callable[[Array, Array], Array]) -> Array:
        a, b = values
        return jnp.concatenate([a, b, cross(b[:, None], a[None]).reshape(len(a) * len(b), *a.shape[1:])])

    @property
    def size(self) -> int:
        a, b = self.parts
        return (a.size + 1) * (b.size + 1) - 1

    @property
    def names(self) -> tuple[str, ...]:
        a, b = (part.names for part in self.parts)
        return (*a, *b, *(f"{left}:{right}" for right in b for left in a))

    def _places(self) -> np.ndarray:
        """The constant and the columns, counted from 0, as the table (1, b) ⊗ (1, a)."""
        a, b = (part.size for part in self.parts)
        first_row, first_column, rest = np.split(np.arange(self.size + 1), [1 + a, 1 + a + b])
        return np.block([[first_row[None]], [first_column[:, None], rest.reshape(b, a)]])

    def _to_table(self, values: Any) -> Any:
        return values[self._places()]

    def _from_table(self, table: Any) -> Any:
        return table.reshape(self.size + 1, *table.shape[2:])[np.argsort(self._places(), axis=None)]

    def to_textbook(self, coef: Array) -> Array:
        a, b = self.parts
        return self._from_table(jax.vmap(b.to_textbook, 1, 1)(jax.vmap(a.to_textbook)(self._to_table(coef))))

    def positions_in(self, padded: Any) -> np.ndarray:
        a, b = (part.positions_in(wide) for part, wide in zip(self.parts, padded.parts, strict=True))
        products = padded._starts()[2] + (b[:, None] * padded.parts[0].size + a).ravel()
        return np.concatenate([super().positions_in(padded), products])

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if " + " in repr(part) else repr(part) for part in self.parts)

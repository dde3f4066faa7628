"""A sum of many like terms as kernels see it: each kind of term is traced once, and mapped over its members.

The members' arrays are stacked on a last axis. Results get their plain `Sum` back, so only kernels meet a `Stack`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.bases.basis import Basis, Sum, Variables
from jaxbasis.bases.term import Term
from jaxbasis.core.arrays import stack_last
from jaxbasis.core.variables import FEW, as_matrix, in_order, masked, take


class StackableTerm(Term):
    """A term that can be stacked with others like it."""

    can_stack: ClassVar[bool] = True
    label_fields: ClassVar[tuple[str, ...]] = ("cols",)
    """The fields that only say what things are called."""

    def unlabelled(self) -> Self:
        """What this term has in common with the like terms of other variables."""
        return self._replace(cols=(None,) * len(self.cols))

    @staticmethod
    def stack_like_terms(basis: Sum) -> Sum:
        parts: Any = basis.parts
        alike: dict[Any, list[int]] = {}
        for position, part in enumerate(parts):
            if part.can_stack and part.arity <= FEW:
                leaves, structure = jax.tree.flatten(part.unlabelled())
                alike.setdefault((structure, *(leaf.shape for leaf in leaves)), []).append(position)
        if not (many := [tuple(positions) for positions in alike.values() if len(positions) > FEW]):
            return basis
        lone = sorted(set(range(len(parts))).difference(*many))
        stacks = [Stack.of([parts[position] for position in positions]) for positions in many]
        return StackedSum(parts=(*stacks, *(parts[i] for i in lone)), members=(*many, *((i,) for i in lone)))


class Stack(Term):
    """Terms that differ only in the values of their arrays, and in what their variables and levels are called."""

    term: Term
    labelling: tuple[tuple[tuple[str, Any], ...], ...] = eqx.field(static=True)
    """Each member's `label_fields`."""

    @classmethod
    def of(cls, members: Sequence[StackableTerm]) -> Self:
        cols = tuple(col for member in members for col in member.cols)
        term = jax.tree.map(stack_last, *(member.unlabelled() for member in members))
        labelling = tuple(tuple((name, getattr(each, name)) for name in each.label_fields) for each in members)
        return cls._of(cols=cols, origin=None, zoned=(), was_filled=False, term=term, labelling=labelling)

    @property
    def count(self) -> int:
        return len(self.labelling)

    def member(self, index: int) -> Term:
        return jax.tree.map(operator.itemgetter((..., index)), self.term)._replace(**dict(self.labelling[index]))

    def _each(self, function: Callable[..., Any], *rows: Array, out_axes: int = 0) -> Any:
        """`function(member, *row)` for each."""
        return jax.vmap(function, (-1, *[0] * len(rows)), out_axes, axis_size=self.count)(self.term, *rows)

    def _by_member(self, x: Variables) -> Array:
        return as_matrix(x).reshape(self.count, self.term.arity, -1)

    @property
    def size(self) -> int:
        return self.count * self.term.size

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for index in range(self.count) for name in self.member(index).names)

    def row(self, *x: Array) -> Array:
        return self.columns([each[None] for each in x])[:, 0]

    def columns(self, x: Variables) -> Array:
        return self._each(lambda term, own: term.columns(list(own)), self._by_member(x)).reshape(self.size, len(x[0]))

    def working_columns(self, x: Variables) -> Array:
        columns = self._each(lambda term, own: term.working_columns(list(own)), self._by_member(x))
        return columns.reshape(self.size, len(x[0]))

    def to_textbook(self, coef: Array) -> Array:
        own = jnp.pad(coef[1:].reshape(self.count, self.term.size), [(0, 0), (1, 0)])
        converted = self._each(lambda term, own: term.to_textbook(own), own)
        return jnp.concatenate([coef[:1] + converted[:, 0].sum(), converted[:, 1:].ravel()])

    def live(self) -> Array:
        return self._each(operator.methodcaller("live")).ravel()

    def noise(self) -> Array:
        return self._each(operator.methodcaller("noise")).ravel()

    def valid(self) -> Array:
        return self._each(operator.methodcaller("valid")).all()

    @property
    def is_penalised(self) -> bool:
        return self.term.is_penalised

    @property
    def penalised(self) -> np.ndarray:
        return np.kron(np.eye(self.count, dtype=bool), self.term.penalised)

    def penalty(self) -> Any:
        """No term that stacks has a penalty that depends on its arrays."""
        return np.kron(np.eye(self.count), self.term.penalty())

    def wholly_penalised(self) -> Self:
        return self._replace(term=self.term.wholly_penalised())

    def with_means(self, means: Array) -> Basis:
        return self._replace(term=self.term.with_means(means.reshape(self.count, -1).T))

    def uncentred(self) -> Self:
        return self._replace(term=self.term.uncentred())

    def summaries(self, x: Variables, used: Array | None) -> Any:
        return super().summaries(masked(x, used) if self.term.follows_rows and used is not None else x, None)

    def summarise_all(self, x: Variables) -> Any:
        return self._each(lambda term, own: term.summarise_all(list(own)), self._by_member(x), out_axes=-1)

    def updated(self, changes: Callable[[Any, Any], dict[str, Any]], given: Any) -> Self:
        return self._replace(term=self.term.updated(jax.vmap(changes, -1, -1, axis_size=self.count), given))

    @property
    def movable(self) -> tuple[str, ...]:
        return self.term.movable

    @property
    def has_kinks(self) -> bool:
        return self.term.has_kinks

    def parameter_masks(self, fields: Sequence[str]) -> dict[str, Any]:
        return self._each(lambda term: term.parameter_masks(fields), out_axes=-1)


class StackedSum(Sum):
    """Its parts are stacks and lone summands. Its variables, columns and penalties keep the order of the plain sum."""

    members: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """The positions of each part's summands."""

    def _by_summand(self, amount: Callable[[Basis], int]) -> np.ndarray:
        amounts = np.zeros(sum(map(len, self.members)), int)
        for part, positions in zip(self.parts, self.members, strict=True):
            amounts[list(positions)] = amount(part.term if isinstance(part, Stack) else part)
        return amounts

    def _places(self, amount: Callable[[Basis], int]) -> list[np.ndarray]:
        """Where each part's variables, columns or penalties lie among all, given how many a summand has."""
        amounts = self._by_summand(amount)
        starts = np.cumsum(amounts) - amounts
        return [np.add.outer(starts[list(own)], np.arange(amounts[own[0]])).ravel() for own in self.members]

    def _reordered(self, values: Any, amount: Callable[[Basis], int], axis: int = 0) -> Any:
        return in_order(values, np.argsort(np.concatenate(self._places(amount))), axis)

    def share_out(self, x: Variables) -> Iterator[tuple[Any, Variables]]:
        for part, places in zip(self.parts, self._places(_arity), strict=True):
            yield part, take(x, places.tolist())

    def located_summands(self, x: Variables) -> Iterator[tuple[Basis, Variables, np.ndarray]]:
        for (part, own), places in zip(self.share_out(x), self._places(_size), strict=True):
            yield part, own, places

    def _column_places(self) -> list[np.ndarray]:
        return self._places(_size)

    def _penalty_places(self) -> list[np.ndarray]:
        return self._places(lambda part: len(part.penalised))

    def _join(self, values: list[Array], cross: Callable[[Array, Array], Array]) -> Array:
        return self._reordered(jnp.concatenate(values), _size)

    def to_textbook(self, coef: Array) -> Array:
        order = np.r_[0, 1 + np.concatenate(self._places(_size))]
        return in_order(super().to_textbook(in_order(coef, order)), np.argsort(order))

    def _in_blocks(self, blocks: list[Any]) -> Any:
        return self._reordered(self._reordered(super()._in_blocks(blocks), _size, 1), lambda part: len(part.penalised))

    def located_terms(self) -> Iterator[tuple[int, Term]]:
        """A stack's one term stands for each of its members."""
        sizes = self._by_summand(_size)
        starts, found = np.cumsum(sizes) - sizes, []
        for part, positions in zip(self.parts, self.members, strict=True):
            own = list((part.term if isinstance(part, Stack) else part).located_terms())
            found += [(position, int(starts[position]) + at, term) for position in positions for at, term in own]
        return (each[1:] for each in sorted(found, key=operator.itemgetter(0)))

    @property
    def summand_sizes(self) -> list[int]:
        return self._by_summand(_size).tolist()

    def summand(self, index: int) -> Basis:
        part, own = next(pair for pair in zip(self.parts, self.members, strict=True) if index in pair[1])
        return part.member(own.index(index)) if isinstance(part, Stack) else part

    @property
    def summands(self) -> tuple[Basis, ...]:
        return tuple(map(self.summand, range(len(self.summand_sizes))))

    def unstacked(self) -> Sum:
        return Sum(parts=tuple(summand.unstacked() for summand in self.summands))


_size, _arity = operator.attrgetter("size"), operator.attrgetter("arity")

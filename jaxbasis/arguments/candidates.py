"""Sorting candidates into groups that differ only in size and values, so that each group compiles once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasis.arguments.options import Options
from jaxbasis.bases.basis import Basis
from jaxbasis.core.arrays import namespace
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.host.inputs import aligned, batch_shapes
from jaxbasis.host.shapes import common_batch
from jaxbasis.selection.choice import Members


class Group(NamedTuple):
    models: Model
    """Its arrays have an axis of candidates after those of the batch."""
    real: np.ndarray
    """`(candidates, p)`, and False for columns that are padding."""
    members: Members
    data: Data


def count_stacked(basis: Basis) -> int:
    lengths = common_batch([(name, shape[-1:]) for name, shape in batch_shapes(basis)])
    if not lengths:
        raise ValueError(f"candidates is the one basis {basis!r}. Pass a list, or stack knot sets as (C, k).")
    return lengths[0]


def stacked_group(models: Model, count: int, data: Data) -> Group:
    return Group(models, np.ones((count, models.size), bool), Members(range(count), None), data)


def listed_groups(bases: Sequence[Basis], data: Data, options: Options, batch_axes: int) -> Iterator[Group]:
    starts = np.cumsum([0, *(basis.arity for basis in bases)])
    groups: dict[Any, list[int]] = {}
    for position, basis in enumerate(bases):
        leaves, structure = jax.tree.flatten(_resized(basis, [0] * len(basis.terms), batch_axes))
        groups.setdefault((structure, len(basis.penalised), *(leaf.shape[batch_axes:] for leaf in leaves)), []).append(
            position
        )
    for positions in groups.values():
        own = [bases[position] for position in positions]
        capacities = tuple(tuple(term.capacity for term in basis.terms) for basis in own)
        padded = [_resized(basis, np.max(capacities, axis=0).tolist(), batch_axes) for basis in own]
        models = options.model(jax.tree.map(lambda *leaves: _stack(leaves, batch_axes), *padded), batch_axes, True)
        real = np.zeros((len(own), models.size), bool)
        for row, basis in zip(real, own, strict=True):
            row[models._replace(basis=basis).positions_in(models)] = True
        x = data.x[starts[positions[0]] : starts[positions[0] + 1]]
        rivals = {id(variable): variable for variable in data.x if not any(variable is mine for mine in x)}
        yield Group(models, real, Members(tuple(positions), capacities), data._replace(x=(*x, *rivals.values())))


def _resized(basis: Basis, capacities: Sequence[int], batch_axes: int) -> Basis:
    each = iter(capacities)
    return aligned(basis.map_terms(lambda term: term.padded(next(each))), batch_axes)


def _stack(leaves: Sequence[Any], axis: int) -> Any:
    xp = namespace(leaves)
    return xp.stack(xp.broadcast_arrays(*leaves), axis)

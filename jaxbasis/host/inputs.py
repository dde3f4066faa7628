"""What bases read of users' data, checked and laid out for a kernel."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.core.pytree import Data
from jaxbasis.core.variables import Stacked
from jaxbasis.host import precision, shapes
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.labels import check_labels
from jaxbasis.host.values import as_numbers, as_response, is_sparse, is_zoned, pick

# A fit holds several p × p matrices, which at this size take 200 MB each.
MOST_COLUMNS = 5000


def check_columns(what: Any, size: int) -> None:
    if size > MOST_COLUMNS:
        shown = f"{size:,}" if size < 10**15 else "over 1e15"
        raise ValueError(f"{str(what)[:200]} has {shown} columns, and a fit has memory for at most {MOST_COLUMNS:,}.")


def prepare(
    bases: Sequence[Any],
    x: Any,
    y: Any = None,
    weights: Any = None,
    *,
    stacked: bool = False,
    resuming: bool = False,
    smoothing: Any = None,
    offset: Any = None,
    init: Any = None,
) -> tuple[list[Any], Data, Call]:
    """Read the data to which bases are to be bound or fitted.

    Returns the bases with an axis per batch axis on every array, and flat data whose x holds the variables of each
    basis in turn. With `stacked`, the last batch axis of a basis's arrays counts candidates, not datasets. With
    `resuming`, the bases came from an earlier call, and these are more observations, which keep their origins.
    Any λ in `smoothing`, which has penalties on its last axis, have a say in the batch shape and the kind of call.
    So have the coefficients in `init`.
    """
    given = {"y": y, "weights": weights, "offset": offset}
    bases, terms, variables = _read(bases, x, given, whole=len(bases) == 1)
    named = _named(terms, variables)
    response = [(name, read_response(name, value)) for name, value in given.items() if value is not None]
    n = shapes.observations(named + response, fitting=y is not None and not resuming)
    own = [pair for basis in bases for pair in batch_shapes(basis)]
    of_design = (
        [(name, array.shape[:-1]) for name, array in named + [each for each in response if each[0] == "weights"]]
        + [(name, shape[:-1] if stacked else shape) for name, shape in own]
        + [("smoothing", np.shape(smoothing)[:-1]), ("init", np.shape(init)[:-1])]
    )
    batch = shapes.common_batch([(name, array.shape[:-1]) for name, array in named + response] + of_design)
    designs = shapes.common_batch([*of_design, ("y", (1,) * len(batch))])
    held = [leaf for leaf in jax.tree.leaves((bases, smoothing, init)) if isinstance(leaf, jax.Array)]
    traced = bool(held) or any(isinstance(array, jax.Array) for _, array in named + response)
    measured = _measured(terms, variables) + [array for name, array in response if name == "y"]
    measured += [leaf for leaf in held if leaf.dtype == np.float64 and not leaf.weak_type]
    shares_y = traced and _shares_y(response, designs, batch)
    call = Call(
        batch, n, precision.float_type(measured, traced=traced), traced, design_batch=designs, shares_y=shares_y
    )
    origins: dict[int, Any] = {}
    flat: dict[tuple[int, bool], Any] = {}
    columns, moved = [], []
    for term, own in zip(terms, variables, strict=True):
        if term.takes_origin and not resuming:
            origins.update({id(a): precision.origin_of(a, call.dtype) for a in own if id(a) not in origins})
        found = [origins.get(id(array)) if term.takes_origin else None for array in own]
        found = term.origin if resuming and term.origin else found
        if call.traced and len(bases) == 1 and _reads_whole(term, x) and all(origin is None for origin in found):
            columns.append(_as_block(x, call))
            moved.append(term)
            continue
        for array, origin in zip(own, found, strict=True):
            if (key := (id(array), origin is None)) not in flat:
                flat[key] = call.flatten_data(array, origin)
            columns.append(flat[key])
        if not resuming and any(origin is not None for origin in found):
            found = [np.zeros(()) if origin is None else origin for origin in found]
            term = term.with_origin([origin[..., None] if stacked else origin for origin in found])
        moved.append(term)
    each = iter(moved)
    bases = [basis.map_terms(lambda _: next(each)) for basis in bases]
    data = Data(_variables(columns), **{name: call.flatten_data(array) for name, array in response})
    return [aligned(basis, len(batch) + stacked) for basis in bases], data, call


def _shares_y(response: Sequence[tuple[str, Any]], designs: shapes.Shape, batch: shapes.Shape) -> bool:
    """Whether y and the offset vary along every axis of responses, and along no axis of designs."""
    own = np.broadcast_shapes(*(array.shape[:-1] for name, array in response if name != "weights"))
    return 1 < math.prod(own) == math.prod(batch) // math.prod(designs) and np.broadcast_shapes(own, designs) == batch


def prepare_points(
    basis: Any, x: Any, held: Any, batch: shapes.Shape, dtype: np.dtype | None, offset: Any = None
) -> tuple[Data, Call, tuple[int, ...]]:
    """Read the points at which a bound basis is evaluated, for a pytree `held` of that `batch` shape.

    Also returns the shape of one dataset's points: `()` for a scalar.
    """
    _, terms, variables = _read([basis], x, {"offset": offset}, whole=True)
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((held, variables, offset)))
    measured = _measured(terms, variables) if dtype is None else [np.empty(0, dtype)]
    offset = None if offset is None else as_numbers("offset", offset)
    named = _named(terms, variables) + ([] if offset is None else [("offset", offset)])
    vectors = [(name, array) for name, array in named if array.ndim]
    points = (shapes.observations(vectors, fitting=False),) if vectors else ()
    batch = shapes.common_batch(
        [("the fit", batch)] + [(name, array.shape[:-1]) for name, array in vectors], empty=True
    )
    designs = np.broadcast_shapes((1,) * len(batch), *(array.shape[:-1] for _, array in vectors))
    call = Call(batch, math.prod(points), precision.float_type(measured, traced=traced), traced, design_batch=designs)
    arrays = []
    for term, own in zip(terms, variables, strict=True):
        if call.traced and _reads_whole(term, x):
            arrays.append(_as_block(x, call))
            continue
        for position, array in enumerate(own):
            array = array if array.ndim else array.reshape(1).repeat(call.n)
            array = array if term.origin is None else precision.shifted(array, term.origin[position])
            arrays.append(call.flatten_data(array))
    if offset is not None:
        offset = call.flatten_data(offset if offset.ndim else offset.reshape(1).repeat(call.n))
    return Data(_variables(arrays), offset=offset), call, points


def evaluate(kernel: Kernel, basis: Any, x: Any, means: Any = None) -> Any:
    """Run a kernel that takes the basis and any `(..., p)` means, and gives a row of values for each point of `x`."""
    basis = _with_plain_fields(basis)
    batch = shapes.common_batch([*batch_shapes(basis), ("the fit", np.shape(means)[:-1])], empty=True)
    data, call, points = prepare_points(basis, x, (basis, means), batch, None)
    means = None if means is None else shapes.with_axes(means, len(call.batch) + 1)
    parameters = call.flatten((aligned(basis, len(call.batch)), means))
    return call.map_points(kernel, parameters, data, points, cost=basis.size + 1, width=basis.size)


def batch_shapes(basis: Any) -> list[tuple[str, shapes.Shape]]:
    """The name and the batch shape of each of a basis's arrays."""
    found = []

    def note(field: str, array: Any, axes: int) -> Any:
        found.append((field, array.shape[: array.ndim - axes]))
        return array

    basis.map_owners(lambda owner: owner.map_arrays(note))
    return found


def aligned(basis: Any, batch_axes: int) -> Any:
    """`basis` with that many batch axes on every array."""
    if not batch_axes:
        return basis
    return basis.map_owners(lambda own: own.map_arrays(lambda _, a, axes: shapes.with_axes(a, batch_axes + axes)))


def for_users(basis: Any, batch_axes: int, given: Any = None) -> Any:
    """An aligned basis as users see it: in their own units, and without the batch axes that it shares.

    Its `fixed_fields` are fixed, but for those that were free to train in the basis that the user had `given`.
    """
    owners: list[Any] = []
    if given is not None:
        given.map_owners(lambda owner: owners.append(owner) or owner)
    basis, each = basis.map_owners(lambda owner: owner.in_users_terms()), iter(owners)
    return shapes.without_shared_axes(basis, batch_axes).map_owners(lambda own: own.with_fixed_fields(next(each, None)))


def _with_plain_fields(basis: Any) -> Any:
    return basis.map_owners(lambda owner: owner.with_plain_fields())


def _reads_whole(term: Any, x: Any) -> Any:
    """Whether a term reads the columns of a float array in order, so that a traced call need not take them apart."""
    if len(term.cols) == 1 or term.origin is not None or not (type(x) is np.ndarray or isinstance(x, jax.Array)):
        return False
    return x.ndim > 1 and x.size > 0 and jnp.issubdtype(x.dtype, jnp.floating) and term.cols == (*range(x.shape[-1]),)


def _as_block(x: Any, call: Call) -> Any:
    return call.flatten(shapes.with_axes(x.swapaxes(-1, -2), len(call.batch) + 2))


def _variables(flat: Sequence[Any]) -> Sequence[Any]:
    return Stacked.joined(flat) if any(len(each.shape) > 2 for each in flat) else tuple(flat)


def _read(
    bases: Sequence[Any], x: Any, given: dict[str, Any], whole: bool
) -> tuple[list[Any], list[Any], list[list[Any]]]:
    """The bases with their sizes settled, their terms in order, and each term's variables as numbers.

    What is `given` beside x must have the same labels. If a term may take a JAX array `whole`, the first column stands
    in for each of its variables.
    """
    terms, variables = [], []
    columns, numbers, zones = {}, {}, {}

    def read(term: Any) -> Any:
        term = term.reading(x)
        if whole and isinstance(x, jax.Array) and _reads_whole(term, x):
            terms.append(term)
            variables.append([pick(x, 0)] * len(term.cols))
            return term
        for col in term.cols:
            if col not in columns:
                columns[col] = pick(x, col)
        if term.categorical:
            term, own = term.encode(*(columns[col] for col in term.cols))
        else:
            for col in term.cols:
                if col not in numbers:
                    numbers[col], zones[col] = as_numbers(term.describe(col), columns[col]), is_zoned(columns[col])
            term, own = term.with_zones([zones[col] for col in term.cols]), [numbers[col] for col in term.cols]
        terms.append(term)
        variables.append(own)
        return term

    bases = [_with_plain_fields(basis).map_terms(read) for basis in bases]
    for basis in bases:
        check_columns(basis, basis.size)
    check_labels({terms[0].describe(col): values for col, values in columns.items()}, given)
    return bases, terms, variables


def _named(terms: Sequence[Any], variables: Sequence[Sequence[Any]]) -> list[tuple[str, Any]]:
    pairs = zip(terms, variables, strict=True)
    return list({term.describe(col): own[i] for term, own in pairs for i, col in enumerate(term.cols)}.items())


def _measured(terms: Sequence[Any], variables: Sequence[Sequence[Any]]) -> list[Any]:
    return [array for term, own in zip(terms, variables, strict=True) if not term.categorical for array in own]


def read_response(name: str, value: Any) -> Any:
    if is_sparse(value):
        return value if value.ndim == 2 and value.shape[0] > 1 else value.toarray()
    return as_response(value) if name == "y" else as_numbers(name, value)

"""`fit_stream`."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxbasis.arguments import checks
from jaxbasis.arguments.options import read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.sample import wanted_rows
from jaxbasis.fitting.status import Status
from jaxbasis.host.inputs import prepare
from jaxbasis.results.fit import Fit
from jaxbasis.shortcuts.fold import Fold, finish
from jaxbasis.shortcuts.sketch import bind_long, dataset, follow_rows, has_rows, sketch_of


class _Stream(Fold):
    """A fold that also notes the range of x, which was not known when its working columns were made."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, by_gram=True)
        self.ranges = {position: (np.inf, -np.inf) for position, own in enumerate(follow_rows(model)) if own}

    def _add(self, part: Data) -> None:
        for position, (low, high) in self.ranges.items():
            x = sketch_of(part.x[position], wanted_rows(part))[0]
            self.ranges[position] = np.fmin(low, x[0]), np.fmax(high, x[1])
        super()._add(part)

    def misfit(self) -> Polynomial | None:
        """A polynomial, if any, whose working columns were made for a range far from that of x."""
        polynomials = [term for term in self.model.basis.terms if isinstance(term, Polynomial)]
        for term, (low, high) in zip(polynomials, self.ranges.values(), strict=False):
            if high > low and not 1 / 2 < (high - low) / (2 * term.radius[0]) < 2:
                return term
        return None


def fit_stream(
    basis: Basis, chunks: Iterable[tuple[Any, ...]], *, intercept: bool = True, smoothing: Any = "reml"
) -> Fit:
    """Fit data that is too long for memory, in one pass, on the host, in float64.

    Args:
        basis: already bound, since its knots, boundary, centres and levels must be known before the first row.
        chunks: any iterable of `(x, y)` or `(x, y, weights)`, each as `fit` takes them, holding further observations
            of the same datasets.
        intercept: whether B has a constant column.
        smoothing: as for `fit`. Choosing λ takes no second pass.
    """
    checks.check_basis("basis", basis)
    options = read_options([basis], intercept, jax.device_get(smoothing))
    if unbound := [term for term in basis.terms if not term.is_bound]:
        raise ValueError(
            f"{unbound[0]!r} is not bound. Give it its knots and boundary, centres and width, or levels, "
            "or call basis.bind(x) on a sample that spans the range of x."
        )
    basis, first = jax.device_get(basis), None
    folds: list[Any] = []
    model: Any = None
    empty: Any = None
    for position, chunk in enumerate(chunks):
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or chunk[1] is None:
            raise TypeError(f"Each chunk must be (x, y) or (x, y, weights). Chunk {position} is not.")
        (own,), data, call = prepare(
            [basis],
            *jax.tree.map(_on_host, tuple(chunk), is_leaf=_is_listed),
            resuming=first is not None,
            smoothing=options.smoothing,
        )
        if first is not None and call.batch != first.batch:
            raise ValueError(
                f"Chunk {position} holds datasets of shape {call.batch}, but the first held {first.batch}."
            )
        if call.n and first is None:
            basis, first, model = own, call, call.flatten(options.model(own, len(call.batch)))
            folds, empty = [None] * call.count, data
        for index, fold in enumerate(folds):
            if fold is None and has_rows(data, index):
                fold = folds[index] = _start(dataset(model, index), data, index)
            if fold is not None:
                fold.add(data, index)
    if first is None:
        raise ValueError("chunks held no observations. An iterator can be read only once.")
    folds = [fold or _start(dataset(model, index), empty, index) for index, fold in enumerate(folds)]
    found = finish(folds)
    for fold, status in zip(folds, found.estimate.statistics.status, strict=True):
        if status == Status.RANK_DEFICIENT and (term := fold.misfit()) is not None:
            raise ValueError(
                f"{term!r} lost columns, and was set up for a range of x that is not that of the stream. "
                "Call basis.bind(x) on a sample that spans the same range as the whole stream, and no more."
            )
    result = Fit(first.restore(found))
    checks.warn_of_trouble(first, result.status)
    return result


def _is_listed(value: Any) -> bool:
    return isinstance(value, list)


def _on_host(value: Any) -> Any:
    return jax.device_get(value) if isinstance(value, jax.Array) else value


def _start(model: Model, data: Any, index: int) -> _Stream:
    """A fold whose working columns suit the dataset's first rows, unless they were bound to a sample already."""
    fresh, given = bind_long(model, data, index), iter(model.basis.terms)

    def better(own: Any) -> Any:
        term = next(given)
        return term if term.follows_rows and len(jax.tree.leaves(term)) == len(jax.tree.leaves(own)) else own

    return _Stream(model._replace(basis=fresh.basis.map_terms(better)))

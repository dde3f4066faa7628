"""`fit_stream`."""

from collections.abc import Iterable
from typing import Any

import jax

from jaxbasis.api import checks
from jaxbasis.api.tall import Fold, bind_long, dataset, finish
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.inputs import prepare
from jaxbasis.bases.model import Model
from jaxbasis.results.fit import Fit


def fit_stream(basis: Basis, chunks: Iterable[tuple[Any, ...]], *, intercept: bool = True) -> Fit:
    """Fit data that is too long for memory, in one pass, on the host, in float64.

    Args:
        basis: already bound, since its knots, boundary, centres and levels must be known before the first row.
        chunks: any iterable of `(x, y)` or `(x, y, weights)`, each as `fit` takes them, holding further observations
            of the same datasets.
        intercept: whether B has a constant column.
    """
    checks.check_basis("basis", basis)
    checks.check_intercept(intercept)
    if unbound := [term for term in basis.terms if not term.is_bound]:
        raise ValueError(
            f"{unbound[0]!r} is not bound. Give it its knots and boundary, centres and width, or levels, "
            "or call basis.bind(x) on a sample that covers the whole range of x."
        )
    basis, folds, first = jax.device_get(basis), [], None
    for position, chunk in enumerate(chunks):
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or chunk[1] is None:
            raise TypeError(f"Each chunk must be (x, y) or (x, y, weights). Chunk {position} is not.")
        (own,), data, call = prepare(
            [basis], *jax.tree.map(_on_host, tuple(chunk), is_leaf=_is_listed), resuming=first is not None
        )
        if first is not None and call.batch != first.batch:
            raise ValueError(
                f"Chunk {position} holds datasets of shape {call.batch}, but the first held {first.batch}."
            )
        if call.n and first is None:
            basis, first, model = own, call, call.flatten(Model(own, bool(intercept)))
            folds = [
                Fold(_conditioned(dataset(model, index), data, index), by_gram=True) for index in range(call.count)
            ]
        for index, fold in enumerate(folds):
            fold.add(data, index)
    if first is None:
        raise ValueError("chunks held no observations. An iterator can be read only once.")
    result = Fit(first.restore(finish(folds)))
    checks.warn_of_trouble(first, result.status)
    return result


def _is_listed(value: Any) -> bool:
    return isinstance(value, list)


def _on_host(value: Any) -> Any:
    return jax.device_get(value) if isinstance(value, jax.Array) else value


def _conditioned(model: Model, data: Any, index: int) -> Model:
    """The model with working columns that suit the first chunk, unless it was bound to more of x than that."""
    fresh = iter(bind_long(model, data, index).basis.terms)

    def better(term: Any) -> Any:
        own = next(fresh)
        return term if term.follows_rows and len(jax.tree.leaves(term)) == len(jax.tree.leaves(own)) else own

    return model._replace(basis=model.basis.map_terms(better))

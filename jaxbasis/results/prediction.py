"""From a user's points to a kernel's predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.derivatives import read_derivative, variables_along
from jaxbasis.core.arrays import is_readable, is_staging, namespace
from jaxbasis.core.tracing import standard_promotion
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation
from jaxbasis.fitting.predict import Curve, predict, unit_errors
from jaxbasis.host.inputs import prepare_points
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import with_more_axes
from jaxbasis.host.traced import is_sharded
from jaxbasis.host.values import Column
from jaxbasis.routes.predict import Origin, run_predict


class Request(NamedTuple):
    order: int = 0
    wrt: Column = None
    summand: int | None = None
    response: bool = False
    """Whether a link must be undone."""
    offset: Any = None
    origin: Origin = Origin()


def read_request(
    models: Sequence[Model], derivative: Any, scale: Any, offset: Any, wrt: Column, term: Any = None
) -> Request:
    if scale not in ("response", "link"):
        raise ValueError(f"scale must be 'response' or 'link', not {scale!r}.")
    if term is not None and offset is not None:
        raise ValueError("A term's own curve takes no offset.")
    summand = None if term is None else find_summand(models[0].basis, term)
    response = scale == "response" and term is None and models[0].family.is_glm
    bases = [model.basis if summand is None else model.basis.summands[summand] for model in models]
    return Request(*read_derivative(bases, derivative, wrt), summand, response, offset)


def find_summand(basis: Basis, term: Any) -> int:
    parts = basis.summands
    if arguments.is_whole(term) and -len(parts) <= term < len(parts):
        return int(term) % len(parts)
    if isinstance(term, str):
        found = [i for i, part in enumerate(parts) if term == repr(part) or any(term in t.labels for t in part.terms)]
        if len(found) == 1:
            return found[0]
    raise ValueError(f"term is {term!r}, but must be a position among {parts}, or a variable that only one reads.")


def is_full_rank(status: Any) -> bool:
    """Whether that is known of every dataset."""
    return is_readable(status) and not np.asarray(status).any()


def curve_at(factorisation: Factorisation, coef: Any, status: Any, x: Any, request: Request) -> Any:
    full_rank = is_full_rank(status)
    needed = Factorisation(factorisation.model, None, None) if full_rank and request.summand is None else factorisation  # pyright: ignore[reportArgumentType]
    return _at_points(predict, (needed, coef), factorisation, coef, x, request, full_rank, factorisation.model.size)[0]


def unit_errors_at(factorisation: Factorisation, coef: Any, status: Any, x: Any, request: Request) -> tuple[Any, int]:
    """Also how many axes one dataset's points have."""
    parameters = factorisation, coef if request.response else None
    return _at_points(
        unit_errors, parameters, factorisation, coef, x, request, is_full_rank(status), 3 * factorisation.model.size
    )


def _at_points(
    function: Any,
    parameters: Any,
    factorisation: Factorisation,
    coef: Any,
    x: Any,
    request: Request,
    full_rank: bool,
    cost: int,
) -> tuple[Any, int]:
    basis, (order, wrt, summand, response, offset, origin), batch = factorisation.model.basis, request, coef.shape[:-1]
    basis = basis if summand is None else basis.summands[summand]
    along = variables_along(basis, order, wrt)
    data, call, points = prepare_points(basis, x, (factorisation, coef), batch, coef.dtype, offset)
    curve = Curve(order, along, summand, full_rank, response)
    # Outside `jit`, each step of that route would be compiled for itself. And shards should take their own branches.
    staged = call.traced and call.count and is_staging() and not is_sharded((coef if batch else (), data))
    if staged and function is predict and summand is None:
        return call.at_points(run_predict(call, parameters[0], coef, data, curve, origin), points), len(points)
    parameters = call.flatten(with_more_axes(parameters, len(call.batch) - len(batch)))
    return call.map_points(Kernel(function, (curve,)), parameters, data, points, cost=cost), len(points)


def where_each(mask: Any, chosen: Any, otherwise: Any, points: int = 0) -> Any:
    """`where` for a mask over the batch, and values with as many further axes as `points`."""
    return namespace(mask, chosen, otherwise).where(mask.reshape(mask.shape + (1,) * points), chosen, otherwise)


@standard_promotion
def times_each(factor: Any, values: Any, points: int) -> Any:
    """A number per dataset times its values. A NaN in either gives NaN, and leaves the other's gradient finite."""
    xp, factor = namespace(factor, values), factor[(..., *[None] * points)]
    if xp is np:
        return factor * values
    blank = xp.isnan(factor) | xp.isnan(values)
    return xp.where(blank, np.nan, xp.where(blank, 0, factor) * xp.where(blank, 0, values))

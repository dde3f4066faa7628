"""From a user's limits to a kernel's integrals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.core.arrays import namespace
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation
from jaxbasis.fitting.integrate import cost_of_integral, integrate
from jaxbasis.fitting.predict import Curve
from jaxbasis.host.inputs import prepare_points
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import with_more_axes
from jaxbasis.host.values import Column, as_numbers, is_zoned
from jaxbasis.results.prediction import Request, is_full_rank, read_request


class Limits(NamedTuple):
    """Both have one shape."""

    low: Any
    high: Any


def read_limits(
    models: Sequence[Model], low: Any, high: Any, scale: Any, term: Column = None
) -> tuple[Limits, Request]:
    request = read_request(models, 0, scale, None, None, term)
    bases = [model.basis if request.summand is None else model.basis.summands[request.summand] for model in models]
    terms = [own for basis in bases for own in basis.terms]
    if factors := [own for own in terms if own.categorical]:
        raise ValueError(f"integrate is for a curve of one numeric variable, but {factors[0]!r} reads levels. {_TERM}")
    if len(cols := list(dict.fromkeys(col for own in terms for col in own.cols))) > 1:
        raise ValueError(f"integrate is for a curve of one variable, but this one reads {cols}. {_TERM}")
    for own in terms:
        for limit in (low, high):
            own.with_zones([is_zoned(limit)] * len(own.cols))
    limits = as_numbers("low", low), as_numbers("high", high)
    if any(isinstance(each, np.ndarray) and np.isinf(each).any() for each in limits):
        raise ValueError("low and high must be finite.")
    try:
        shape = np.broadcast_shapes(*(each.shape for each in limits))
    except ValueError:
        raise ValueError(f"low has shape {limits[0].shape} and high {limits[1].shape}: they must broadcast.") from None
    return Limits(*(namespace(each).broadcast_to(each, shape) for each in limits)), request


_TERM = "Of a fit's sum, pick one term with term=."


def integral_of(factorisation: Factorisation, coef: Any, status: Any, limits: Limits, request: Request) -> Any:
    model, batch, summand = factorisation.model, coef.shape[:-1], request.summand
    basis = model.basis if summand is None else model.basis.summands[summand]
    col, held = basis.terms[0].cols[0], (factorisation, coef, limits)
    (lows, call, points), (highs, _, _) = (
        prepare_points(basis, each if col is None else {col: each}, held, batch, coef.dtype) for each in limits
    )
    parameters = call.flatten(with_more_axes((factorisation, coef), len(call.batch) - len(batch)))
    curve = Curve(0, (), summand, is_full_rank(status), request.response)
    # An integral costs as much as many predictions, so most of the host's padding is left out.
    n = min(call.length, 2 ** max(call.n - 1, 0).bit_length())
    cost = -(-cost_of_integral(basis, model.size, curve) * n // call.length)
    return call.map_points(Kernel(integrate, (curve, n)), parameters, Data((*lows.x, *highs.x)), points, cost=cost)

"""From a user's points to a kernel's predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.inputs import prepare_points
from jaxbasis.core.arrays import is_readable, namespace
from jaxbasis.engine.estimate import Frame
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import with_more_axes
from jaxbasis.host.values import Column


def variable_to_move(bases: Sequence[Basis], derivative: Any, wrt: Column) -> tuple[int, Column]:
    """The order of a derivative, and the variable that it is taken in."""
    order = arguments.count("derivative", derivative, 0)
    if order == 0:
        return 0, None
    terms = [term for basis in bases for term in basis.terms if not term.categorical]
    numeric = list(dict.fromkeys(col for term in terms for col in term.cols))
    if wrt is None and len(numeric) == 1:
        return order, numeric[0]
    if wrt not in numeric:
        raise ValueError(f"wrt is {wrt!r}, but must name the variable of the derivative: one of {numeric}.")
    return order, wrt


def at_points(
    function: Callable[..., Any], frame: Frame, coef: Any, status: Any, x: Any, derivative: tuple[int, Column]
) -> Any:
    """Run `function((frame, coef), data, order, along)` at x."""
    basis, (order, wrt) = frame.model.basis, derivative
    along = tuple(bool(order) and col == wrt and not term.categorical for term in basis.terms for col in term.cols)
    batch = coef.shape[:-1]
    if is_readable(status) and not np.asarray(status).any():
        frame = frame._replace(factor=None, slack=None)
    data, call, points = prepare_points(basis, x, (frame, coef), batch, coef.dtype)
    parameters = call.flatten(with_more_axes((frame, coef), len(call.batch) - len(batch)))
    return call.map_points(Kernel(function, (order, along)), parameters, data, points, cost=frame.model.size)


def where_each(mask: Any, chosen: Any, otherwise: Any, points: int = 0) -> Any:
    """`where` for a mask over the batch, and values with as many further axes as `points`."""
    return namespace(mask, chosen, otherwise).where(mask.reshape(mask.shape + (1,) * points), chosen, otherwise)

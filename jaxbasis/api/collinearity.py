"""`collinearity` and `drop_collinear`."""

from typing import Any

import jax
import numpy as np

from jaxbasis.arguments import checks
from jaxbasis.bases.basis import Basis, Sum
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.core.arrays import eps, is_readable
from jaxbasis.core.pytree import Data
from jaxbasis.fitting.status import Status
from jaxbasis.host import shapes
from jaxbasis.host.call import Call
from jaxbasis.host.inputs import prepare
from jaxbasis.host.kernel import Kernel
from jaxbasis.inference.collinearity import Diagnosis, diagnose
from jaxbasis.results.collinearity import MAX_VIF, Collinearity, check_max_vif


def collinearity(basis: Basis, x: Any, *, weights: Any = None) -> Collinearity:
    """The cosines between a basis's centred columns, their variance inflation factors and their condition number.

    Args:
        basis: what the columns are made of. It is bound to `x` first.
        x: `(..., n)`, or the table or `(..., n, d)` array whose columns the basis names. NaN leaves a row out.
        weights: `(..., n)` precisions, as in `fit`.
    """
    checks.check_basis("basis", basis)
    basis, data, call = _read(basis, x, weights)
    result = Collinearity(*(each[()] for each in _run(call, basis, data)), names=basis.names)
    if not call.traced:
        # Here a deficient rank is the answer, not trouble.
        checks.warn_of_trouble(call, np.where(result.status == Status.RANK_DEFICIENT, Status.OK, result.status))
    return result


def drop_collinear(basis: Basis, x: Any, max_vif: float = MAX_VIF, *, weights: Any = None) -> Linear:
    """Remove the variable of the largest VIF, again and again, until none is above `max_vif`.

    Of variables that tie the last goes, as in `fit`. Each round uses the rows in which those that remain are complete.

    Args:
        basis: a `Linear`, or a sum of them.
        x: the table or `(n, d)` array of one dataset.
        max_vif: the largest VIF to put up with, at least 1.
        weights: `(n,)` precisions, as in `fit`.
    """
    checks.check_basis("basis", basis)
    check_max_vif(max_vif)
    if not all(isinstance(part, Linear) for part in (basis.parts if isinstance(basis, Sum) else [basis])):
        raise TypeError(
            f"basis must be a Linear or a sum of them, whose columns can go one by one, not {basis!r}. "
            "For other bases see collinearity(basis, x).at_fault()."
        )
    cols = [col for term in basis.terms for col in term.reading(x).cols]
    basis, data, call = _read(Linear(cols), x, weights)
    if call.count > 1:
        raise ValueError(
            f"x and weights must be of one dataset, not a batch of shape {call.batch}, in which each could lose "
            "different variables. Loop over the datasets, or pool their rows."
        )
    kept = list(range(len(cols)))
    # A constant in place of a dropped variable changes no other VIF, and lets every round run one compiled kernel.
    blank = call.flatten_data(np.zeros(call.n))
    while kept:
        variables = tuple(each if j in kept else blank for j, each in enumerate(data.x))
        vif = _readable_vif(_run(call, basis, data._replace(x=variables)))[kept]
        if vif.max() <= max_vif * (1 + ROUNDING * eps(vif)):
            return Linear([cols[j] for j in kept])
        del kept[np.flatnonzero(vif >= vif.max() * (1 - eps(vif) ** 0.5))[-1]]
    raise ValueError(f"Every variable of {basis!r} is constant in x, so none would be left.")


def _read(basis: Basis, x: Any, weights: Any) -> tuple[Basis, Data, Call]:
    (basis,), data, call = prepare([basis], x, weights=weights)
    # Without a y, `prepare` lets a column vector pass.
    shapes.observations([("x", np.broadcast_to(0, (*call.batch, call.n)))], fitting=True)
    if not basis.size:
        raise ValueError(f"basis needs at least one column, but {basis!r} has none: a Factor needs two levels.")
    return call.flatten(basis), data, call


def _run(call: Call, basis: Basis, data: Data) -> Diagnosis:
    return call.restore(call.map(Kernel(diagnose), basis, data, cost=4 * (basis.size + 1)))


def _readable_vif(found: Diagnosis) -> np.ndarray:
    if not all(map(is_readable, jax.tree.leaves(found))):
        raise TypeError("drop_collinear chooses columns by their values, so it cannot be traced. Call it outside jit.")
    if found.status.item() == Status.INVALID:
        raise ValueError("x and weights must be finite or NaN, and weights must not be negative.")
    if found.status.item() == Status.NO_DATA:
        raise ValueError("x has no row that is complete and has a weight above 0.")
    return np.ravel(np.asarray(found.vif))

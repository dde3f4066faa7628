"""`optimize_basis`."""

from collections.abc import Sequence
from typing import Any

from jaxbasis.arguments import checks
from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis
from jaxbasis.designs.model import Model
from jaxbasis.fitting.optimize import BLOCKS, Search, tune
from jaxbasis.host.inputs import prepare
from jaxbasis.host.kernel import Kernel
from jaxbasis.results.fit import Fit
from jaxbasis.routes.fit import run_fit
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.descent import check_settings


def optimize_basis(
    basis: Basis,
    x: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    move: str | Sequence[str] | None = None,
    optimizer: Any = None,
    max_steps: int | None = None,
    tol: float | None = None,
) -> Fit:
    """Fit, moving each dataset's knots, centres, widths or `params` downhill from where `basis` has them.

    The result is the best point seen, so its rss is never above that of the start. Its `edf`, and so its criteria,
    count the parameters moved. Knots stay in order and inside the boundary, and widths stay positive.

    Args:
        move: which of "knots", "centers", "width", "params", "period" and the fields of your own terms may move. By
            default all but "period".
        optimizer: any optax optimiser. By default Levenberg–Marquardt, or L-BFGS for more than 100 parameters.
        max_steps: by default 500 for Levenberg–Marquardt, otherwise 10,000.
        tol: Levenberg–Marquardt stops when a step promises to gain less than this share of the rss. Any optimiser
            stops when it has stalled.

    The other arguments are those of `fit`.
    """
    checks.check_basis("basis", basis)
    checks.check_options(y, Cholesky())
    if basis.is_penalised:
        raise ValueError(f"optimize_basis minimises the plain rss, and {basis!r} has a penalty. Call fit for that.")
    check_settings(optimizer, max_steps, tol)
    search = Search(_fields(basis, move), optimizer, max_steps, tol)
    (basis,), data, call = prepare([basis], x, y, weights)
    model = call.flatten(Model(basis, arguments.flag("intercept", intercept)))
    tuned = call.map(Kernel(tune, (search, call.traced)), model, data, cost=-(-16 * model.size // BLOCKS))
    result = Fit(call.restore(run_fit(call, tuned, data, Cholesky())))
    checks.warn_of_trouble(call, result.status)
    return result


def _fields(basis: Basis, move: str | Sequence[str] | None) -> tuple[str, ...]:
    present = tuple(dict.fromkeys(name for term in basis.terms for name in term.movable))
    if move is None:
        move = [name for name in present if name != "period"]
    fields = (move,) if isinstance(move, str) else tuple(move)
    if not fields or not set(fields) <= set(present):
        has = f"It has {list(present)}, which move= may name" if present else "It has no knots, centres or float params"
        raise ValueError(f"{basis!r} has no {list(fields) or 'parameters'} to move. {has}.")
    return fields

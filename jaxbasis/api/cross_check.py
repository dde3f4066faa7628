"""`cross_check`."""

from typing import Any

from jaxbasis.arguments import checks
from jaxbasis.arguments.descent import check_plain
from jaxbasis.arguments.options import read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.families.family import Family
from jaxbasis.host.kernel import Kernel
from jaxbasis.inference.cross_check import gap_between
from jaxbasis.results.cross_check import CrossCheck
from jaxbasis.results.fit import Fit
from jaxbasis.routes.fit import run_fit
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.descent import Descent, check_settings
from jaxbasis.solvers.solver import Solver


def cross_check(
    basis: Basis,
    x: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    solver: Solver = Descent(),
    smoothing: Any = "reml",
    family: Family | str = "gaussian",
    offset: Any = None,
    tol: float | None = None,
) -> CrossCheck:
    """Fit by the closed form and by `solver`, and say whether their fitted values agree.

    Args:
        solver: the second solver.
        tol: the largest `gap` that counts as agreement: 1e-6, or 1e-3 in float32.

    The other arguments are those of `fit`.
    """
    checks.check_basis("basis", basis)
    checks.check_options(y, solver)
    options = read_options([basis], intercept, smoothing, family, offset)
    check_settings(None, None, tol)
    call, model, data = options.problem(basis, x, y, weights, offset, solver)
    check_plain(solver, model, "the closed form does not, so cross_check has nothing to compare. Call fit")
    closed, descent = (run_fit(call, model, data, each) for each in (Cholesky(), solver))
    both = (
        [(each.estimate.factorisation.model, each.estimate.coef) for each in (closed, descent)],
        descent.estimate.statistics.status,
    )
    gap, agree = call.restore(call.map(Kernel(gap_between, (tol,)), both, data, cost=model.size))
    result = CrossCheck(Fit(call.restore(closed)), Fit(call.restore(descent)), gap[()], agree[()])
    checks.warn_of_trouble(call, result.descent.status)
    return result

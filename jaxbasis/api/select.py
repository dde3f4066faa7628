"""`select`."""

from collections.abc import Iterable
from typing import Any

from jaxbasis.api import checks, families
from jaxbasis.api.routes import run_select
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.inputs import prepare
from jaxbasis.core.pytree import Data
from jaxbasis.engine.verdict import judge
from jaxbasis.host.kernel import Kernel
from jaxbasis.likelihood.gaussian import CRITERIA
from jaxbasis.results.selection import Selection
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.solver import Solver


def select(
    candidates: Basis | Iterable[Basis],
    x: Any,
    y: Any,
    *,
    criterion: str = "aicc",
    weights: Any = None,
    intercept: bool = True,
    solver: Solver = Cholesky(),
) -> Selection:
    """Fit every candidate to every dataset, on the same rows, and choose for each dataset the lowest score.

    Args:
        candidates: a list of any bases, or one basis whose knots or centres are stacked as `(..., C, k)`.
        criterion: "aicc", "aic", "bic" or "gcv". AICc agrees with AIC on long datasets and overfits short ones less.

    The other arguments are those of `fit`.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}.")
    checks.check_options(y, intercept, solver)
    if isinstance(candidates, Basis):
        count = families.count_stacked(candidates)
        (basis,), data, call = prepare([candidates], x, y, weights, stacked=True)
        found = [families.stacked_family(basis, count, data, bool(intercept))]
    else:
        bases, data, call = prepare(checks.check_candidates(candidates), x, y, weights)
        found = list(families.listed_families(bases, data, bool(intercept), len(call.batch)))
    winners = [run_select(call, call.flatten(each.models), each.real, each.data, criterion, solver) for each in found]
    members = tuple(each.members for each in found)
    verdict = Kernel(judge, (criterion, tuple(each.positions for each in members)))
    verdict = call.map(verdict, winners, Data(()), cost=1) if call.traced else verdict(winners, Data(()))
    result = Selection(
        criterion, *call.restore((verdict, tuple(each._replace(scores=None) for each in winners))), members
    )
    checks.warn_of_trouble(call, result.status)
    return result

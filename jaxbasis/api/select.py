"""`select`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxbasis.arguments import checks
from jaxbasis.arguments.candidates import count_stacked, listed_groups, stacked_group
from jaxbasis.arguments.descent import check_no_start, check_plain
from jaxbasis.arguments.options import read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.core.pytree import Data
from jaxbasis.families.family import Family
from jaxbasis.families.names import as_family
from jaxbasis.fitting.criteria import SQUARES
from jaxbasis.host.call import Call, widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.results.selection import Selection
from jaxbasis.routes.select import run_select
from jaxbasis.selection.choice import Selected, best_of_groups
from jaxbasis.selection.select import Winners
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
    smoothing: Any = "reml",
    family: Family | str = "gaussian",
    offset: Any = None,
) -> Selection:
    """Fit every candidate to every dataset, on the same rows, and choose for each dataset the lowest score.

    Args:
        candidates: a list of any bases, or one basis whose knots or centres are stacked as `(..., C, k)`.
        criterion: "aicc", "aic", "bic", "gcv" or "loocv". AICc agrees with AIC on long datasets and overfits short
            ones less.

    The other arguments are those of `fit`.
    """
    checks.check_criterion(criterion, family := as_family(family))
    checks.check_options(y, solver)
    check_no_start(solver)
    stacked = isinstance(candidates, Basis)
    bases, count = ([candidates], count_stacked(candidates)) if stacked else (checks.check_candidates(candidates), 0)
    options = read_options(bases, intercept, smoothing, family, offset)
    bases, data, call = options.read(bases, x, y, weights, offset, stacked)
    if call.dtype == np.float32:
        # float32 rounds a score enough to change a close winner, which must not depend on how the kernel is run.
        call = dataclasses.replace(call, may_evaluate=False)
    if stacked:
        found = [stacked_group(options.model(bases[0], len(call.batch), stacked), count, data)]
    else:
        found = list(listed_groups(bases, data, options, len(call.batch)))
    for each in found:
        check_plain(solver, each.models, "select has no criterion for such fits. Call fit")
    largest = max(each.models.size for each in found) if criterion == "aicc" and not family.estimates_scale else 0

    def run(call: Call) -> list[Winners]:
        return [
            run_select(call, call.flatten(each.models), each.real, each.data, criterion, solver, largest)
            for each in found
        ]

    winners = run(call)
    doubtful = not call.traced and any(each.doubtful is not None and each.doubtful.any() for each in winners)
    if doubtful and (wide := widest(call.batch, call.n)).dtype != call.dtype:
        call, winners = wide, run(wide)
    winners = [each._replace(doubtful=None) for each in winners]
    members = tuple(each.members for each in found)
    choice = Kernel(best_of_groups, (criterion, tuple(each.positions for each in members)))
    choice = call.map(choice, winners, Data(()), cost=1) if call.traced else choice(winners, Data(()))
    kept = tuple(each if criterion in SQUARES else each._replace(scores=None) for each in winners)
    result = Selection(Selected(criterion, *call.restore((choice, kept)), members))
    checks.warn_of_trouble(call, result.status)
    return result

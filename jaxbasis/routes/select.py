"""Which routes `select` takes for one group of candidates."""

import jax
import numpy as np

from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.fit import will_settle
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.routes.fit import run_fit
from jaxbasis.routes.memory import check_fit_memory, cost_of_smoothing
from jaxbasis.routes.sharing import are_many, cost_by_design, sharing_responses
from jaxbasis.selection.projected import factor_candidates, select_responses
from jaxbasis.selection.select import Winners, select_each, sole_winner
from jaxbasis.shortcuts import knot_sets
from jaxbasis.shortcuts.driver import drive, is_small
from jaxbasis.shortcuts.route import Route
from jaxbasis.solvers.solver import Solver


def run_select(
    call: Call, models: Model, real: np.ndarray, data: Data, criterion: str, solver: Solver, largest: int
) -> Winners:
    """`real` is `(candidates, p)`, and False for columns that are padding. `largest` is that of `select_each`."""
    count, penalised = len(real), models.basis.is_penalised
    many = are_many(call, sharing_responses(call, models, data, solver, count))
    if many and penalised and count == 1 and criterion != "loocv":
        only = jax.tree.map(lambda leaf: leaf[:][:, 0], models)
        return sole_winner(run_fit(call, only, data, solver).estimate, criterion)
    check_fit_memory(call, models, solver, shared=many and not penalised and call.designs == 1, scores=count)

    # Every dataset also holds a score per candidate.
    cost = cost_of(models, data.x) + count // call.length + cost_of_smoothing(call, models)
    without, fallback = (
        Route(Kernel(select_each, (count, criterion, solver, each, largest)), cost) for each in (False, True)
    )
    # With many candidates some dataset nearly always needs the fallback, so a small call runs just that.
    each = [fallback] if not solver.has_fallback or is_small(call) else [without, fallback]
    if many and not penalised:
        return drive(call, [_by_design(call, real, criterion), *each], models, data)
    if knot_sets.applies(call, models, count, criterion, solver):
        return knot_sets.run(call, models, data, count, criterion, solver, fallback.run)
    return drive(call, each, models, data)


def _by_design(call: Call, real: np.ndarray, criterion: str) -> Route:
    run = Kernel(select_responses, (real.tobytes(), criterion, call.traced or call.designs > 1))
    cost = int(real.sum()) // call.length + cost_by_design(call, real.size)
    return Route(
        run, cost, Kernel(factor_candidates, (real.tobytes(),)), Kernel(will_settle), hand_over=_with_bound_bases
    )


def _with_bound_bases(found: Winners, models: Model) -> tuple[Winners, Model]:
    """Only where all responses share the candidates' factorisations do those hold every basis."""
    shared = datasets((found.factorisations, models)) == 1
    return found.with_own_factorisations(), found.factorisations.model if shared else models

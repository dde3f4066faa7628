"""Running `fit_each`, the kernel that fits a dataset, over a call's whole batch."""

from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import fit_each
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.routes.descent import run_descent
from jaxbasis.routes.memory import check_fit_memory, cost_of_smoothing
from jaxbasis.routes.sharing import shared_design_routes, with_bound_basis
from jaxbasis.routes.traced_fit import has_few_responses, has_large_factors, keeping_no_factors, run_few_responses
from jaxbasis.shortcuts import long_data
from jaxbasis.shortcuts.driver import drive
from jaxbasis.shortcuts.route import Route
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.solver import Solver


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    """For one dataset, or datasets on their own x, this calls `fit_each(model, data, solver, fallback=False)`.

    It calls that again with `fallback=True` for any dataset that is not yet settled: answered to full accuracy.

    For many y on one x, it first calls `shared = factor_designs(model, data, QR())` once, and then
    `fit_responses((shared, model), data)` for each chunk of y. Very long data goes through in blocks of rows.
    """
    if isinstance(solver, Descent):
        return run_descent(call, model, data, solver)
    if has_few_responses(call, model, data, solver):
        check_fit_memory(call, model, solver, shared=False)
        return run_few_responses(call, model, data)
    call, shared = shared_design_routes(call, model, data, solver)
    if not shared and long_data.applies(call, model, solver):
        return long_data.run(call, model, data, solver)
    check_fit_memory(call, model, solver, shared=bool(shared) and call.designs == 1)
    # `drive` runs the routes in turn, each on the datasets that those before could not settle.
    return drive(call, shared + _general_routes(call, model, data, solver), model, data)


def _general_routes(call: Call, model: Model, data: Data, solver: Solver) -> list[Route]:
    cost = cost_of_smoothing(call, model) + cost_of(model, data.x)
    dense_cost = cost_of_smoothing(call, model) + 2 * model.size
    without_fallback, with_fallback = Kernel(fit_each, (solver, False)), Kernel(fit_each, (solver, True))
    if has_large_factors(call, model, data, solver):
        return [Route(keeping_no_factors(solver), cost)]
    if not solver.has_fallback or model.family.is_users_loss:
        return [Route(with_fallback, dense_cost if model.family.is_users_loss else cost)]
    return [Route(without_fallback, cost, hand_over=with_bound_basis), Route(with_fallback, dense_cost)]

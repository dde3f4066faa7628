"""Running `fit_each`, the kernel that fits a dataset, over a call's whole batch."""

from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import fit_each
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.routes.memory import check_fit_memory, cost_of_smoothing
from jaxbasis.routes.sharing import fit_by_design, with_bound_basis
from jaxbasis.shortcuts import long_data
from jaxbasis.shortcuts.driver import Route, drive
from jaxbasis.solvers.solver import Solver


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    """For one dataset, or for datasets that each have their own x, this comes down to `fit_each`.

    Two kinds of call have a quicker way to the same answers: responses that share a design, and very long data.
    """
    call, by_design = fit_by_design(call, model, data, solver)
    if not by_design and long_data.applies(call, model, solver):
        return long_data.run(call, model, data, solver)
    check_fit_memory(call, model, solver, shared=bool(by_design) and call.designs == 1)

    # `drive` runs the routes in turn, each on the datasets that those before could not settle.
    cost, dense_cost = (each + cost_of_smoothing(call, model) for each in (cost_of(model, data.x), 2 * model.size))
    without_fallback, with_fallback = Kernel(fit_each, (solver, False)), Kernel(fit_each, (solver, True))
    if call.traced or not solver.has_fallback:
        general = [Route(with_fallback, cost if solver.closed_form else dense_cost)]
    else:
        general = [Route(without_fallback, cost, hand_over=with_bound_basis), Route(with_fallback, dense_cost)]
    return drive(call, by_design + general, model, data)

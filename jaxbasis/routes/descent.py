"""Running `Descent` over a call's whole batch, from each dataset's start."""

import dataclasses

from jax import Array

from jaxbasis.core.pytree import Data, datasets, spread
from jaxbasis.designs.model import Model
from jaxbasis.fitting.descent import as_held
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import estimate, sample_for
from jaxbasis.fitting.sample import sample_of
from jaxbasis.fitting.textbook import report
from jaxbasis.fitting.units import Units
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import with_axes
from jaxbasis.routes.memory import check_fit_memory, cost_of_smoothing
from jaxbasis.solvers.chains import chain_of
from jaxbasis.solvers.descent import Descent


def run_descent(call: Call, model: Model, data: Data, solver: Descent) -> Reported:
    """The start goes in as an array and not as part of the kernel, so a new one needs no new trace."""
    check_fit_memory(call, model, solver, shared=False)
    init = None if solver.init is None else call.flatten(with_axes(solver.init, len(call.batch) + 1))
    kernel = Kernel(descend_each, (dataclasses.replace(solver, init=None),))
    return call.map(kernel, (model, init), data, cost=cost_of_smoothing(call, model) + 2 * model.size)


def descend_each(parameters: tuple[Model, Array | None], data: Data, solver: Descent) -> Reported:
    """As `fit_each`, from a start."""
    (model, init), data = parameters, data._replace(y=spread(data.y, datasets((parameters, data))))
    # A chain's bounds and strengths are in y's own units.
    chained = chain_of(solver.optimizer, model.names) is not None
    sample, units = (sample_of(data, model.basis.arity), Units()) if chained else sample_for(model, data, True)
    model = model.bound_to(data.x, sample.conditioning_rows)
    if init is not None:
        solver = dataclasses.replace(solver, init=units.own_coef(init, model.textbook_constant))
    return as_held(units.reported(report(estimate(model, sample, solver, True)[0])))

"""Which kernels a call runs.

On the host each kernel hands the datasets that it cannot settle to a more careful one, which is compiled only then.
A traced call cannot wait to see, so its kernel holds the careful ones behind conditions.
"""

from typing import Any

import numpy as np

from jaxbasis.api.tall import fit_tall, is_tall
from jaxbasis.bases.model import Model
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import cost_of
from jaxbasis.engine import projection
from jaxbasis.engine.estimate import Reported
from jaxbasis.engine.fit import fit_each
from jaxbasis.engine.select import Winners, select_each
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.solvers.solver import Solver

# Factoring once by QR repays itself from about this many datasets on.
_MANY_DATASETS = 8
# The most numbers that the orthonormal columns of all candidates may take up.
_MOST_SHARED = 2**25
# How many datasets the host looks at to see whether most have gaps.
_GLANCE = 16
# Up to this many observations in all, compiling takes far longer than fitting.
_SMALL_SELECTION = 2**16


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    cost = cost_of(model, data.x) if solver.closed_form else 2 * model.size
    shares = _can_share(call, model, data, solver, 1)
    if not shares and is_tall(call, model, solver):
        return fit_tall(call, model, data, solver)
    if shares:
        shared = call.map(Kernel(projection.prepare_fit), model, data._replace(y=None), cost=1)
        if call.traced:
            return call.map(Kernel(projection.fit_shared_or_each, (solver,)), shared, data, cost=cost)[0]
        model = shared.projector.frame.model
        found = call.map(Kernel(projection.fit_shared), shared, data._replace(x=()), cost=1)
        found = call.redo(found, Kernel(fit_each, (solver, _at_once(call, solver))), model, data, cost=cost)
    else:
        found = call.map(Kernel(fit_each, (solver, _at_once(call, solver))), model, data, cost=cost)
    return call.redo(found, Kernel(fit_each, (solver, True)), model, data, cost=2 * model.size)[0]


def run_select(call: Call, models: Model, real: np.ndarray, data: Data, criterion: str, solver: Solver) -> Winners:
    """`real` is `(candidates, p)`, and False for columns that are padding."""
    count = len(real)
    # Every dataset also holds a score per candidate.
    cost = cost_of(models, data.x) + count // call.length

    def each(fallback: bool) -> Kernel:
        # With many candidates some dataset nearly always needs the fallback, so a small call compiles just that.
        small = call.count * call.length <= _SMALL_SELECTION
        return Kernel(select_each, (count, criterion, solver, fallback or small))

    if _can_share(call, models, data, solver, count):
        slots = np.where(real, np.cumsum(real).reshape(real.shape) - 1, real.sum())
        layout = [index.astype(np.int32)[None] for index in (np.flatnonzero(real), slots)]
        shared = call.map(Kernel(projection.prepare_candidates), (models, *layout), data._replace(y=None), cost=1)
        wide = 1 + int(real.sum()) // call.length
        if call.traced:
            return call.map(Kernel(projection.select_shared_or_each, (criterion, solver)), shared, data, cost=wide)[0]
        models = shared.projectors.frame.model
        winners, settled = call.map(
            Kernel(projection.select_shared, (criterion,)), shared, data._replace(x=()), cost=wide
        )
        if settled.all():
            return winners
        found = call.redo((winners.with_own_frames(), settled), each(_at_once(call, solver)), models, data, cost=cost)
    else:
        found = call.map(each(_at_once(call, solver)), models, data, cost=cost)
    return call.redo(found, each(True), models, data, cost=cost)[0]


def _at_once(call: Call, solver: Solver) -> bool:
    """Whether the first kernel is already the careful one."""
    return call.traced or not solver.hasty


def _can_share(call: Call, model: Any, data: Data, solver: Solver, candidates: int) -> bool:
    if not solver.closed_form or call.count < _MANY_DATASETS or datasets((model, data.x, data.weights)) > 1:
        return False
    if candidates * model.size * call.length > _MOST_SHARED:
        return False
    if call.traced:
        return True
    glance = data.y[np.linspace(0, call.count - 1, _GLANCE).astype(int)]
    return np.isnan(glance).any(1).mean() < 0.5

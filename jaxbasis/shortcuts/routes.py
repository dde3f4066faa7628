"""Which kernels a call runs.

On the host each kernel hands the datasets that it cannot settle to a more careful one, which is traced only then.
A traced call cannot wait to see, so its kernel holds the careful ones behind conditions.
"""

from typing import Any

import jax
import numpy as np

from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import MANY_DATASETS, cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.diagonalised import prepare_smooth, smooth_shared, smooth_shared_or_each
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import fit_each
from jaxbasis.host.call import Call, widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.memory import check_memory
from jaxbasis.host.precision import default_device
from jaxbasis.host.program import compile_mode
from jaxbasis.selection import projected as projection
from jaxbasis.selection.select import Winners, select_each, sole_winner
from jaxbasis.shortcuts.knot_sets import SETS_AT_ONCE, select_doubtful, select_tabled, select_tabled_traced
from jaxbasis.shortcuts.long_data import fit_tall, is_tall
from jaxbasis.solvers.solver import Solver

# The most numbers that the orthonormal columns of all candidates may take up.
_MOST_SHARED = 2**25
# How many datasets the host looks at to see whether most have gaps.
_GLANCE = 16
# The knot table repays itself from about this many knot sets and this many observations on.
_MANY_KNOT_SETS, _TABLE_PAYS = 64, 1024
# Up to this many observations in all, tracing or compiling takes far longer than fitting.
_SMALL = 2**16


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    room, short_cuts = _room_to_smooth(call, model), _has_short_cuts(model, solver)
    cost = room + (cost_of(model, data.x) if solver.closed_form else 2 * model.size)
    shares = short_cuts and _can_share(call, model, data, 1)
    if short_cuts and not shares and is_tall(call, model):
        return fit_tall(call, model, data, solver)
    _check_memory(call, model, 0 if shares else model.size * model.bandwidth, solver)
    first, careful = (Kernel(fit_each, (solver, fallback)) for fallback in (_at_once(call, solver), True))
    if found := _straight(call, careful, model, data, 2 * model.size + room):
        return found[0]
    if not shares:
        found = call.map(first, model, data, cost=cost)
    elif model.basis.is_penalised:
        shared = call.map(Kernel(prepare_smooth), model._replace(smoothing=None), data._replace(y=None), cost=1)
        if call.traced:
            return call.map(Kernel(smooth_shared_or_each, (solver,)), (shared, model), data, cost=cost)
        found = call.map(Kernel(smooth_shared), (shared, model.smoothing), data._replace(x=()), cost=1)
    else:
        shared = call.map(Kernel(projection.prepare_fit), model, data._replace(y=None), cost=1)
        if call.traced:
            return call.map(Kernel(projection.fit_shared_or_each, (solver,)), shared, data, cost=cost)[0]
        found = call.map(Kernel(projection.fit_shared), shared, data._replace(x=()), cost=1)
    if call.traced or found[1].all():
        return found[0]
    # Bound again, perhaps by the other way of running a kernel, knots that the batch shares could differ by rounding.
    model = model._replace(basis=found[0].estimate.factorisation.model.basis)
    if shares:
        found = call.redo(found, first, model, data, cost=cost)
    return call.redo(found, careful, model, data, cost=2 * model.size + room)[0]


def run_select(
    call: Call, models: Model, real: np.ndarray, data: Data, criterion: str, solver: Solver, largest: int
) -> Winners:
    """`real` is `(candidates, p)`, and False for columns that are padding. `largest` is that of `select_each`."""
    count = len(real)
    # Every dataset also holds a score per candidate.
    cost = cost_of(models, data.x) + count // call.length + _room_to_smooth(call, models)

    # With many candidates some dataset nearly always needs the fallback, so a small call runs just that.
    at_once = _at_once(call, solver) or call.count * call.length <= _SMALL
    first, careful = (
        Kernel(select_each, (count, criterion, solver, fallback, largest)) for fallback in (at_once, True)
    )

    short_cuts = _has_short_cuts(models, solver)
    shares = short_cuts and _can_share(call, models, data, count)
    if shares and models.basis.is_penalised and count == 1 and criterion != "loocv":
        only = jax.tree.map(lambda leaf: leaf[:][:, 0], models)
        return sole_winner(run_fit(call, only, data, solver).estimate, criterion)
    _check_memory(call, models, count + (0 if shares else models.size * models.bandwidth), solver)
    if shares and (found := _straight(call, careful, models, data, cost)):
        return found[0]
    if shares and not models.basis.is_penalised:
        slots = np.where(real, np.cumsum(real).reshape(real.shape) - 1, real.sum())
        layout = [index.astype(np.int32)[None] for index in (np.flatnonzero(real), slots)]
        shared = call.map(Kernel(projection.prepare_candidates), (models, *layout), data._replace(y=None), cost=1)
        wide = 1 + int(real.sum()) // call.length
        if call.traced:
            return call.map(Kernel(projection.select_shared_or_each, (criterion, solver)), shared, data, cost=wide)[0]
        models = shared.projectors.factorisation.model
        winners, settled = call.map(
            Kernel(projection.select_shared, (criterion,)), shared, data._replace(x=()), cost=wide
        )
        if settled.all():
            return winners
        found = call.redo((winners.with_own_factorisations(), settled), first, models, data, cost=cost)
    elif short_cuts and _is_tabled(call, models, count, criterion, solver):
        return _select_tabled(call, models, data, count, criterion, solver)
    else:
        found = call.map(first, models, data, cost=cost)
    return call.redo(found, careful, models, data, cost=cost)[0]


def _straight(call: Call, careful: Kernel, parameters: Model, data: Data, cost: int) -> Any:
    """A small batch with gaps would seldom be settled by its first kernel, and tracing each takes longer than its work.

    So it goes straight to the last, until it has been run so often that compiling repays. This is None from then on.
    """
    if call.traced or call.count == 1 or call.count * call.length > _SMALL or compile_mode() != "auto":
        return None
    if not call.may_evaluate or default_device().platform != "cpu":
        return None
    if not any(np.isnan(each[:]).any() for each in (data.y, *data.x)):
        return None
    # Chunks that suit compiled code would leave NumPy's time to the overhead of its calls.
    return call.map(careful, parameters, data, cost=-(-cost // 8), may_compile=False)


def _check_memory(call: Call, model: Model, kept: int, solver: Solver) -> None:
    """One dataset's B and a few copies of it, and for every dataset the numbers that are `kept` beside ω."""
    p = model.size
    columns = model.bandwidth if solver.closed_form else p
    numbers = 3 * call.n * columns + 6 * p * model.bandwidth + call.count * (2 * (p + solver.recorded) + kept + 10)
    check_memory(f"Fitting {p:,} columns to {call.count:,} × {call.n:,} points", numbers * call.dtype.itemsize)


def _is_tabled(call: Call, models: Model, count: int, criterion: str, solver: Solver) -> bool:
    enough = count >= _MANY_KNOT_SETS and call.n >= _TABLE_PAYS
    return enough and models.spline is not None and solver.hasty and criterion != "loocv"


def _select_tabled(call: Call, models: Model, data: Data, count: int, criterion: str, solver: Solver) -> Winners:
    cost = 32 + 1024 * SETS_AT_ONCE // call.length
    if call.traced:
        return call.map(Kernel(select_tabled_traced, (count, criterion, solver)), models, data, cost=cost)
    # In float32 few sums of squares would survive their subtraction.
    wide = widest(call.batch, call.n)
    found = wide.map(Kernel(select_tabled, (count, criterion)), models, data, cost=cost)
    doubtful = Kernel(select_doubtful, (criterion, solver))
    return call.narrowed(wide.redo(found, doubtful, (models, found[0].scores), data, cost=2 * models.size)[0])


def _room_to_smooth(call: Call, model: Model) -> int:
    """The numbers per observation that a few dense p × p matrices come to."""
    return 4 * model.size**2 // call.length if model.basis.is_penalised else 0


def _at_once(call: Call, solver: Solver) -> bool:
    """Whether the first kernel is already the careful one."""
    return call.traced or not solver.hasty


def _has_short_cuts(model: Model, solver: Solver) -> bool:
    """A shared factor, the knot table and folding are all closed forms of plain least squares."""
    return model.family == "gaussian" and solver.closed_form


def _can_share(call: Call, model: Model, data: Data, candidates: int) -> bool:
    if data.y.shape[0] < MANY_DATASETS or datasets((model.basis, data.x, data.weights)) > 1:
        return False
    if candidates * model.size * call.length > _MOST_SHARED or len(model.basis.penalised) > 1:
        return False
    if call.traced:
        return True
    glance = data.y[np.linspace(0, data.y.shape[0] - 1, _GLANCE).astype(int)]
    return np.isnan(glance).any(1).mean() < 0.5

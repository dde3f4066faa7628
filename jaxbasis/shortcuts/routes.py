"""Which routes `fit` and `select` take. Each list ends with the general path and its fallback, which settles all."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbasis.core.mapping import mapped_responses
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import MANY_DATASETS, cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.diagonalised import diagonalise_designs, smooth_responses
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import are_settled, factor_designs, fit_each, fit_responses
from jaxbasis.host.call import Call, widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.memory import check_memory
from jaxbasis.host.precision import default_device
from jaxbasis.host.program import compile_mode
from jaxbasis.host.sizes import LONG
from jaxbasis.host.traced import is_sharded
from jaxbasis.selection.projected import factor_candidates, select_responses
from jaxbasis.selection.select import Winners, select_each, sole_winner
from jaxbasis.shortcuts import knot_sets, long_data
from jaxbasis.shortcuts.driver import Route, drive
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.solver import Solver

# The most numbers that one design's orthonormal columns, of all candidates, may take up.
_MOST_COLUMNS = 2**25
# With several designs, work that costs as much as many fits repays itself from this many responses to each.
_MANY_RESPONSES = 32
# How many datasets the host looks at to see whether most have gaps.
_GLANCE = 16
# Up to this many observations in all, tracing or compiling takes far longer than fitting.
_SMALL = 2**16


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    room = _room_to_smooth(call, model)
    cost = room + (cost_of(model, data.x) if solver.closed_form else 2 * model.size)
    routes = [
        Route(Kernel(fit_each, (solver, False)), cost, hand_over=_with_bound_basis),
        Route(
            Kernel(fit_each, (solver, True)), cost if call.traced or not solver.has_fallback else 2 * model.size + room
        ),
    ][call.traced or not solver.has_fallback :]
    call, by_design = _fit_by_design(call, model, data, solver, routes[-1])
    if not by_design and _is_closed_form(model, solver) and long_data.applies(call, model):
        return long_data.run(call, model, data, solver)
    _check_memory(call, model, 0 if by_design and call.designs == 1 else model.size * model.bandwidth, solver)
    return _evaluated(call, routes[-1], model, data) or drive(call, by_design + routes, model, data)


def _fit_by_design(call: Call, model: Model, data: Data, solver: Solver, general: Route) -> tuple[Call, list[Route]]:
    """The route that factors each design once, if designs have several responses. Also the call, so grouped."""
    penalties, chooses = len(model.basis.penalised), model.basis.is_penalised and model.smoothing is None
    # With one penalty, responses need not share their λ to share their design.
    only_lambda_varies = call.designs > 1 and datasets((model.basis, data._replace(y=None))) == 1 < data.y.shape[0]
    if penalties == 1 and only_lambda_varies and call.responses < _MANY_RESPONSES:
        call, chooses = dataclasses.replace(call, design_batch=()), True
    responses = _responses(call, model, data, solver, 1)
    many, cost = responses >= _enough(call), _cost_by_design(call, model)
    if chooses:
        run, prepare = Kernel(smooth_responses, (not call.traced,)), Kernel(diagonalise_designs)
        return call, [Route(run, cost, prepare, None, general.run, _with_bound_basis)] * (many and penalties == 1)
    # On the host, a small call costs mostly its kernels' number, and a long dataset goes through in blocks.
    if not many and (responses < 2 or not (call.traced or _SMALL < call.count * call.length <= call.count * LONG)):
        return call, []
    # QR settles any design, and spares each response a triangular solve.
    prepare = Kernel(factor_designs, (QR() if many and (call.designs == 1 or responses >= 4 * model.size) else solver,))
    return call, [Route(Kernel(fit_responses), cost, prepare, are_settled, None, _with_bound_basis)]


def _with_bound_basis(found: Reported, model: Model) -> tuple[Reported, Model]:
    """Bound again, and perhaps now compiled, knots that the batch shares could differ by rounding."""
    return found, model._replace(basis=found.estimate.factorisation.model.basis)


def run_select(
    call: Call, models: Model, real: np.ndarray, data: Data, criterion: str, solver: Solver, largest: int
) -> Winners:
    """`real` is `(candidates, p)`, and False for columns that are padding. `largest` is that of `select_each`."""
    count, penalised = len(real), models.basis.is_penalised
    shares = _responses(call, models, data, solver, count) >= _enough(call)
    if shares and penalised and count == 1 and criterion != "loocv":
        only = jax.tree.map(lambda leaf: leaf[:][:, 0], models)
        return sole_winner(run_fit(call, only, data, solver).estimate, criterion)
    by_design = shares and not penalised
    _check_memory(
        call, models, count + (0 if by_design and call.designs == 1 else models.size * models.bandwidth), solver
    )
    # Every dataset also holds a score per candidate.
    cost = cost_of(models, data.x) + count // call.length + _room_to_smooth(call, models)
    # With many candidates some dataset nearly always needs the fallback, so a small call runs just that.
    direct = call.traced or not solver.has_fallback or call.count * call.length <= _SMALL
    routes = [
        Route(Kernel(select_each, (count, criterion, solver, each, largest)), cost) for each in (False, True)[direct:]
    ]
    if by_design:
        run = Kernel(select_responses, (real.tobytes(), criterion, call.traced or call.designs > 1))
        cost = int(real.sum()) // call.length + _cost_by_design(call, models, count)
        first = Route(
            run, cost, Kernel(factor_candidates, (real.tobytes(),)), are_settled, None, _with_own_factorisations
        )
        return _evaluated(call, routes[-1], models, data) or drive(call, [first, *routes], models, data)
    if _is_closed_form(models, solver) and knot_sets.applies(call.n, models, count, criterion, solver):
        # In float32 few sums of squares would survive their subtraction.
        wide = call if call.traced else widest(call.batch, call.n)
        found = drive(wide, knot_sets.routes(call, models, count, criterion, solver, routes[-1].run), models, data)
        return found if call.traced else call.narrowed(found)
    return drive(call, routes, models, data)


def _with_own_factorisations(found: Winners, models: Model) -> tuple[Winners, Model]:
    own = found.with_own_factorisations()
    # Where the responses shared every candidate's factorisation, those have their bases bound.
    return own, found.factorisations.model if datasets((found.factorisations, models)) == 1 else models


def _responses(call: Call, model: Model, data: Data, solver: Solver, candidates: int) -> int:
    """How many responses each design has that could share its factor."""
    if not _is_closed_form(model, solver) or candidates * model.size * call.length > _MOST_COLUMNS:
        return 1
    # A search has given each dataset a basis of its own.
    if model.tuning is not None:
        return 1
    if call.traced:
        # Sorting a sharded batch into designs would move it between devices.
        if call.designs > 1 and is_sharded((model, data)):
            return 1
        return call.responses * mapped_responses(data.y, (model, data._replace(y=None)))
    if call.responses == 1:
        return 1
    glance = data.y[np.linspace(0, data.y.shape[0] - 1, _GLANCE).astype(int)]
    return call.responses if np.isnan(glance).any(1).mean() < 0.5 else 1


def _enough(call: Call) -> int:
    return MANY_DATASETS if call.designs == 1 else _MANY_RESPONSES


def _cost_by_design(call: Call, model: Model, candidates: int = 1) -> int:
    """With several designs, each chunk holds their columns too."""
    return 1 if call.designs == 1 else 2 + 2 * candidates * model.size // call.responses


def _evaluated(call: Call, fallback: Route, model: Model, data: Data) -> Any:
    """A small batch with gaps would seldom be settled by its first route, and tracing each takes longer than its work.

    So it goes straight to the last, until it has been run so often that compiling repays. This is None from then on.
    """
    if call.traced or call.count == 1 or call.count * call.length > _SMALL or compile_mode() != "auto":
        return None
    if not call.may_evaluate or default_device().platform != "cpu":
        return None
    if not any(np.isnan(each[:]).any() for each in (data.y, *data.x)):
        return None
    # Chunks that suit compiled code would leave NumPy's time to the overhead of its calls.
    found = call.map(fallback.run, model, data, cost=-(-fallback.cost // 8), may_compile=False)
    return found and found[0]


def _check_memory(call: Call, model: Model, kept: int, solver: Solver) -> None:
    """One dataset's B and a few copies of it, and for every dataset the numbers that are `kept` beside ω."""
    p = model.size
    columns = model.bandwidth if solver.closed_form else p
    numbers = 3 * call.n * columns + 6 * p * model.bandwidth + call.count * (2 * (p + solver.recorded) + kept + 10)
    check_memory(f"Fitting {p:,} columns to {call.count:,} × {call.n:,} points", numbers * call.dtype.itemsize)


def _room_to_smooth(call: Call, model: Model) -> int:
    """The numbers per observation that a few dense p × p matrices come to."""
    return 4 * model.size**2 // call.length if model.basis.is_penalised else 0


def _is_closed_form(model: Model, solver: Solver) -> bool:
    return model.family.is_least_squares and solver.closed_form

"""Which routes `fit` takes."""

import dataclasses

from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.diagonalised import diagonalise_designs, smooth_responses
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import factor_designs, fit_each, fit_responses, will_settle
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sizes import LONG
from jaxbasis.shortcuts import long_data
from jaxbasis.shortcuts.driver import Route, drive, is_small
from jaxbasis.shortcuts.sharing import (
    MANY_RESPONSES,
    are_many,
    check_room,
    cost_by_design,
    room_to_smooth,
    sharing_responses,
)
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.solver import Solver


def run_fit(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    """Each design factored once; what that leaves, as designs of their own; and what is hard, with the fallback."""
    call, by_design = _by_design(call, model, data, solver)
    if not by_design and long_data.applies(call, model, solver):
        return long_data.run(call, model, data, solver)
    check_room(call, model, solver, shared=bool(by_design) and call.designs == 1)
    return drive(call, by_design + _each(call, model, data, solver), model, data)


def _each(call: Call, model: Model, data: Data, solver: Solver) -> list[Route]:
    room = room_to_smooth(call, model)
    usual, dense = room + cost_of(model, data.x), room + 2 * model.size
    without, fallback = (Kernel(fit_each, (solver, each)) for each in (False, True))
    if call.traced or not solver.has_fallback:
        return [Route(fallback, usual if solver.closed_form else dense)]
    return [Route(without, usual, hand_over=_with_bound_basis), Route(fallback, dense)]


def _by_design(call: Call, model: Model, data: Data, solver: Solver) -> tuple[Call, list[Route]]:
    """The route that factors each design once, where that is the quicker. Also the call, with those designs."""
    one_penalty, own_lambda = len(model.basis.penalised) == 1, model.basis.is_penalised and model.smoothing is None
    if one_penalty and call.designs > 1 and call.responses < MANY_RESPONSES and _only_lambda_varies(model, data):
        # Under one penalty, responses need not share their λ to share their design.
        call, own_lambda = dataclasses.replace(call, design_batch=()), True
    responses = sharing_responses(call, model, data, solver)
    many, cost = are_many(call, responses), cost_by_design(call, model.size)
    if own_lambda and one_penalty and many:
        run, general = Kernel(smooth_responses, (not call.traced,)), Kernel(fit_each, (solver, True))
        return call, [Route(run, cost, Kernel(diagonalise_designs), derivative=general, hand_over=_with_bound_basis)]
    # A lone spline is factored so cheaply that two responses gain nothing.
    if own_lambda or responses < (2 if model.spline is None else 3):
        return call, []
    # On the host, a small call costs mostly the start of each kernel, and a long dataset goes through in blocks.
    if not (many or call.traced) and (is_small(call) or call.n > LONG):
        return call, []
    # QR settles any design, and spares each response a triangular solve.
    by_qr = many and (call.designs == 1 or responses >= 4 * model.size)
    prepare = Kernel(factor_designs, (QR() if by_qr else solver,))
    return call, [Route(Kernel(fit_responses), cost, prepare, settles=will_settle, hand_over=_with_bound_basis)]


def _only_lambda_varies(model: Model, data: Data) -> bool:
    return datasets((model.basis, data._replace(y=None))) == 1 and data.y.shape[0] > 1


def _with_bound_basis(found: Reported, model: Model) -> tuple[Reported, Model]:
    """Bound again, and perhaps now compiled, knots that the batch shares could differ by rounding."""
    return found, model._replace(basis=found.estimate.factorisation.model.basis)

"""Whether a call's responses share their designs, and the route of `fit` that then factors each design once."""

import dataclasses

import numpy as np

from jaxbasis.core.mapping import mapped_responses, maps_designs_alone
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import MANY_DATASETS
from jaxbasis.designs.model import Model
from jaxbasis.fitting.diagonalised import diagonalise_designs, smooth_responses
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.fit import factor_designs, fit_each, fit_responses, will_settle
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sizes import LONG
from jaxbasis.host.traced import is_sharded
from jaxbasis.shortcuts.driver import is_small
from jaxbasis.shortcuts.route import Route
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.dense_factor import FEW_COLUMNS
from jaxbasis.solvers.one_design import CholeskyQR, InverseCholesky
from jaxbasis.solvers.qr import QR
from jaxbasis.solvers.solver import Solver

# The most numbers that one design's orthonormal columns, of all candidates, may take up.
_MOST_COLUMNS = 2**25
# With several designs, work that costs as much as many fits repays itself from this many responses to each.
MANY_RESPONSES = 32
# How many datasets the host looks at to see whether most have gaps.
_GLANCE = 16


def sharing_responses(call: Call, model: Model, data: Data, solver: Solver, candidates: int = 1) -> int:
    """How many responses could use each design's factor."""
    too_large = candidates * model.size * call.length > _MOST_COLUMNS
    # After a search, each dataset has a basis of its own.
    if too_large or model.tuning is not None or not solver.solves_directly(model):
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


def are_many(call: Call, responses: int) -> bool:
    """Whether they repay a QR factorisation, or a bidiagonal form."""
    return responses >= (MANY_DATASETS if call.designs == 1 else MANY_RESPONSES)


def cost_by_design(call: Call, columns: int) -> int:
    """For a `Route`. With several designs, each chunk holds their columns too."""
    return 1 if call.designs == 1 else 2 + 2 * columns // call.responses


def shared_design_routes(call: Call, model: Model, data: Data, solver: Solver) -> tuple[Call, list[Route]]:
    """The route that factors each design once, where that is the quicker. Also the call, with those designs."""
    one_penalty, own_lambda = len(model.basis.penalised) == 1, model.basis.is_penalised and model.smoothing is None
    one_penalty = one_penalty and not model.basis.has_dense_penalty
    if one_penalty and call.designs > 1 and call.responses < MANY_RESPONSES and _only_lambda_varies(model, data):
        # Under one penalty, responses need not share their λ to share their design.
        call, own_lambda = dataclasses.replace(call, design_batch=()), True
    responses = sharing_responses(call, model, data, solver)
    many, cost = are_many(call, responses), cost_by_design(call, model.size)
    if own_lambda and one_penalty and many:
        run, general = Kernel(smooth_responses, (not call.traced,)), Kernel(fit_each, (solver, True))
        return call, [Route(run, cost, Kernel(diagonalise_designs), derivative=general, hand_over=with_bound_basis)]
    # A lone spline is factored so cheaply that two responses gain nothing.
    if own_lambda or responses < (2 if model.spline is None else 3):
        return call, []
    # On the host, a small call costs mostly the start of each kernel, and a long dataset goes through in blocks.
    if not (many or call.traced) and (is_small(call) or call.n > LONG):
        return call, []
    design = model, data._replace(y=None)
    shares_y = call.traced and ((call.shares_y and call.designs > 1) or maps_designs_alone(data.y, design))
    prepare = Kernel(factor_designs, (_solver_by_design(call, model, solver, responses, shares_y),))
    run, settles = Kernel(fit_responses, (shares_y,)), Kernel(will_settle, (shares_y,))
    # Designs that share their y hold only coefficients for each response.
    cost = 4 * model.size / call.length if shares_y and call.designs > 1 else cost * responses / call.responses
    return call, [Route(run, cost, prepare, settles=settles, hand_over=with_bound_basis)]


def _solver_by_design(call: Call, model: Model, solver: Solver, responses: int, shares_y: bool) -> Solver:
    """QR settles any design, and spares each response a triangular solve. It takes many responses to repay it."""
    if not (call.traced and type(solver) is Cholesky):
        return QR() if are_many(call, responses) and (call.designs == 1 or responses >= 4 * model.size) else solver
    lone = call.designs == 1 and model.bandwidth <= FEW_COLUMNS and are_many(call, responses)
    if not shares_y and (lone or responses >= 100 * model.size):
        return QR()
    return CholeskyQR() if responses >= model.size else InverseCholesky()


def _only_lambda_varies(model: Model, data: Data) -> bool:
    return datasets((model.basis, data._replace(y=None))) == 1 and data.y.shape[0] > 1


def with_bound_basis(found: Reported, model: Model) -> tuple[Reported, Model]:
    """Bound again, and perhaps now compiled, knots that the batch shares could differ by rounding."""
    return found, model._replace(basis=found.estimate.factorisation.model.basis)

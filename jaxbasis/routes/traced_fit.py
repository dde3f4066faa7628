"""What only a traced `fit` has to decide, since its program must hold the rare cases along with the usual one."""

from jax import lax

from jaxbasis.core.arrays import is_staging
from jaxbasis.core.mapping import mapped_count
from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import cost_of
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation, Reported, never_deferred
from jaxbasis.fitting.fit import fit_each
from jaxbasis.host.call import Call
from jaxbasis.host.grouping import map_each_design
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.traced import is_sharded
from jaxbasis.routes.predict import Origin
from jaxbasis.routes.sharing import sharing_responses
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.dense_factor import FEW_COLUMNS
from jaxbasis.solvers.one_design import InverseCholesky
from jaxbasis.solvers.solver import Solver

# With gaps, each response's pass also fits all the others. For this many that costs less than factoring their design.
_FEW_RESPONSES = 12
# The most numbers that a call writes out as copies of its designs' factors.
_MOST_FACTORS = 2**22


def _responses(call: Call, model: Model, data: Data, solver: Solver) -> int:
    """For each design, with those of any `vmap`. It is 0 unless a traced call is one solve at a known λ."""
    chooses = model.basis.is_penalised and model.smoothing is None
    if not call.traced or chooses or not solver.solves_directly(model):
        return 0
    return 0 if model.follows_responses and call.responses > 1 else sharing_responses(call, model, data, solver)


def has_large_factors(call: Call, model: Model, data: Data, solver: Solver) -> bool:
    """Whether it would take longer to store a factor for each response, in case of gaps, than to fit it."""
    each = model.size * model.bandwidth
    if each <= call.n or _responses(call, model, data, solver) < 3:
        return False
    return each * call.count * mapped_count((model, data)) > _MOST_FACTORS


def has_few_responses(call: Call, model: Model, data: Data, solver: Solver) -> bool:
    """Whether the call suits `InverseCholesky`, which needs no second route for gaps."""
    if type(solver) is not Cholesky or call.responses > max(model.bandwidth, _FEW_RESPONSES):
        return False
    if call.responses != _responses(call, model, data, solver) or has_large_factors(call, model, data, solver):
        return False
    # Many narrow designs with one response each are factored quicker side by side.
    return call.designs == 1 or call.responses > 1 or (model.bandwidth > FEW_COLUMNS and not is_sharded((model, data)))


def run_few_responses(call: Call, model: Model, data: Data) -> Reported:
    kernel = Kernel(fit_each, (InverseCholesky(), True))
    if call.designs == 1:
        return call.map(kernel, model, data, cost=cost_of(model, data.x))[0]
    return map_each_design(call, kernel, model, data, cost=2 + 2 * model.size / call.responses)[0]


def keeping_no_factors(solver: Solver) -> Kernel:
    """For a call that `has_large_factors`: the general kernel, whose backward pass finds them again."""
    return Kernel(fit_each, (solver, True, False))


def origin_of(call: Call, model: Model, data: Data, solver: Solver, found: Reported) -> Origin:
    """What the call can tell the predictions that follow it."""
    origin = Origin(
        None if model.follows_responses else call.design_batch, call.restore(found.estimate.statistics.rank)
    )
    # Outside `jit` the factors are stored already, and a result keeps no data.
    if not (is_staging() and has_large_factors(call, model, data, solver)):
        return origin
    fixed = lax.stop_gradient((model, data))

    def refit() -> Factorisation:
        again, _ = call.map(keeping_no_factors(solver), *fixed, cost=cost_of(model, data.x))
        return call.restore(never_deferred(again).estimate.factorisation)

    return origin._replace(refit=refit)

"""How much memory a call needs."""

from jaxbasis.designs.model import Model
from jaxbasis.host.call import Call
from jaxbasis.host.memory import check_memory
from jaxbasis.solvers.solver import Solver


def cost_of_smoothing(call: Call, model: Model) -> int:
    """The numbers per observation that a few dense p × p matrices come to."""
    return 4 * model.size**2 // call.length if model.basis.is_penalised else 0


def check_fit_memory(call: Call, model: Model, solver: Solver, shared: bool, scores: int = 0) -> None:
    """For one dataset's B and a few copies of it, and every dataset's results. All may have one `shared` factor."""
    p = model.size
    columns, kept = model.bandwidth if solver.closed_form else p, scores + (0 if shared else p * model.bandwidth)
    results = call.count * (2 * (p + solver.recorded) + kept + 10) * call.dtype.itemsize
    work = (3 * call.n * columns + 6 * p * model.bandwidth) * call.dtype.itemsize
    what = f"Fitting {p:,} columns to {call.count:,} × {call.n:,} points"
    check_memory(what, work + results)
    check_memory(what, results, on_host=not call.traced)

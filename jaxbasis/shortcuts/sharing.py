"""Whether a call's responses share their designs enough to factor each design once."""

import numpy as np

from jaxbasis.core.mapping import mapped_responses
from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import MANY_DATASETS
from jaxbasis.designs.model import Model
from jaxbasis.host.call import Call
from jaxbasis.host.memory import check_memory
from jaxbasis.host.traced import is_sharded
from jaxbasis.solvers.solver import Solver

# The most numbers that one design's orthonormal columns, of all candidates, may take up.
_MOST_COLUMNS = 2**25
# With several designs, work that costs as much as many fits repays itself from this many responses to each.
MANY_RESPONSES = 32
# How many datasets the host looks at to see whether most have gaps.
_GLANCE = 16


def has_closed_form(model: Model, solver: Solver) -> bool:
    return model.family.is_least_squares and solver.closed_form


def sharing_responses(call: Call, model: Model, data: Data, solver: Solver, candidates: int = 1) -> int:
    """How many responses could use each design's factor."""
    too_large = candidates * model.size * call.length > _MOST_COLUMNS
    # After a search, each dataset has a basis of its own.
    if too_large or model.tuning is not None or not has_closed_form(model, solver):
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


def room_to_smooth(call: Call, model: Model) -> int:
    """The numbers per observation that a few dense p × p matrices come to."""
    return 4 * model.size**2 // call.length if model.basis.is_penalised else 0


def check_room(call: Call, model: Model, solver: Solver, shared: bool, scores: int = 0) -> None:
    """For one dataset's B and a few copies of it, and every dataset's results. All may have one `shared` factor."""
    p = model.size
    columns, kept = model.bandwidth if solver.closed_form else p, scores + (0 if shared else p * model.bandwidth)
    numbers = 3 * call.n * columns + 6 * p * model.bandwidth + call.count * (2 * (p + solver.recorded) + kept + 10)
    check_memory(f"Fitting {p:,} columns to {call.count:,} × {call.n:,} points", numbers * call.dtype.itemsize)

"""What `Descent` cannot be asked to do."""

from typing import Any

from jaxbasis.designs.model import Model
from jaxbasis.solvers.chains import chain_of
from jaxbasis.solvers.descent import Descent


def check_descent(solver: Any, model: Model) -> None:
    if not isinstance(solver, Descent):
        return
    if solver.init is not None and (given := solver.init.shape[-1]) != model.size:
        raise ValueError(f"init has {given} coefficients, but the fit has {model.size}: {model.names}.")
    if model.family.is_robust:
        check_plain(solver, model, f"family={str(model.family)!r} takes its weights from the plain fit. Use a Loss")


def check_plain(solver: Any, model: Model, reason: str) -> None:
    """That the solver seeks the optimum that the closed form finds."""
    if isinstance(solver, Descent) and chain_of(solver.optimizer, model.names) is not None:
        raise ValueError(f"This optimiser constrains, regularises or masks the coefficients, but {reason}.")


def check_shared_start(solver: Any, reason: str) -> None:
    if isinstance(solver, Descent) and solver.init is not None and solver.init.ndim > 1:
        raise ValueError(f"init has shape {solver.init.shape}, but {reason}.")


def check_no_start(solver: Any) -> None:
    if isinstance(solver, Descent) and solver.init is not None:
        raise ValueError("select takes no init, since each candidate has coefficients of its own. Call fit.")

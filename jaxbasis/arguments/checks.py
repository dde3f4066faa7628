"""Mistakes in the arguments of the public calls, and the warning about their results."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jaxbasis.bases.basis import Basis
from jaxbasis.families.family import Family
from jaxbasis.fitting.criteria import CRITERIA
from jaxbasis.fitting.status import Status
from jaxbasis.host.call import Call
from jaxbasis.results.batched import count_statuses
from jaxbasis.solvers.solver import Solver

_MOST_LISTED = 100_000


class FitWarning(UserWarning):
    """Some fits of host data are not `OK`. Their `status` says which."""


def check_basis(name: str, basis: Any) -> None:
    if not isinstance(basis, Basis):
        hint = " To choose among several, call select." if isinstance(basis, list | tuple) else ""
        raise TypeError(f"{name} must be a basis, such as BSpline(df=8), not {_kind(basis)}.{hint}")


def check_candidates(candidates: Any) -> list[Basis]:
    if not hasattr(candidates, "__iter__") or isinstance(candidates, str):
        raise TypeError(f"candidates must be a list of bases, or one with stacked knots, not {_kind(candidates)}.")
    listed = list(itertools.islice(candidates, _MOST_LISTED + 1))
    if len(listed) > _MOST_LISTED:
        raise ValueError(f"candidates lists more than {_MOST_LISTED:,} bases. Stack knot sets in one basis instead.")
    if not listed:
        raise ValueError("candidates is empty; it needs at least one basis.")
    for position, basis in enumerate(listed):
        check_basis(f"candidates[{position}]", basis)
    return listed


def check_options(y: Any, solver: Any) -> None:
    if y is None:
        raise TypeError("y must be an array of shape (..., n), not None.")
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a solver, such as Cholesky(), QR() or Descent(), not {_kind(solver)}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def check_criterion(criterion: Any, family: Family) -> None:
    check_choice("criterion", criterion, (*CRITERIA, "loocv"))
    named = f"family={str(family)!r}"
    if family.is_robust or family.is_users_loss:
        raise ValueError(f"{named} has no likelihood, so no criterion can choose among its fits. Call fit.")
    if not family.has_likelihood and criterion != "gcv":
        raise ValueError(f"{named} has no likelihood, and so no {criterion}. Choose by the criterion 'gcv'.")
    if not family.is_least_squares and criterion == "loocv":
        raise ValueError(f"criterion='loocv' is for least squares. For {named} use one of {CRITERIA}.")


def _kind(value: Any) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"


_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """For a caller that reports on many calls at once. Unlike a filter of warnings, it holds for this thread alone."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn_of_trouble(call: Call, status: Any) -> None:
    if call.traced or _QUIET.get() or not status.any():
        return
    trouble = status[status != Status.OK]
    counted = f"{trouble.size:,} of {call.count:,} fits are not OK: {count_statuses(trouble)}"
    message = counted if call.batch else f"The fit is {Status(int(status)).name}"
    warnings.warn(f"{message}. See the result's status.", FitWarning, stacklevel=3)

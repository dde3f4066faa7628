"""From a user's basis and options to the model that kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.arguments.descent import check_descent
from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis
from jaxbasis.core.arrays import namespace
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.families.family import Family
from jaxbasis.families.names import as_family
from jaxbasis.host.call import Call
from jaxbasis.host.inputs import prepare
from jaxbasis.host.shapes import with_axes
from jaxbasis.smoothing.criteria import SMOOTHING_CRITERIA
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.solver import Solver


class Options(NamedTuple):
    intercept: bool
    criterion: str | None
    smoothing: Any
    """λ, if the user gave them."""
    family: Family
    has_offset: bool

    def read(
        self, bases: Sequence[Basis], x: Any, y: Any, weights: Any, offset: Any, stacked: bool = False, init: Any = None
    ) -> tuple[list[Any], Data, Call]:
        """As `prepare`."""
        bases, data, call = prepare(
            bases, x, y, weights, stacked=stacked, smoothing=self.smoothing, offset=offset, init=init
        )
        return bases, call.less_offset(data) if self.family.is_location else data, call

    def problem(
        self, basis: Basis, x: Any, y: Any, weights: Any, offset: Any, solver: Solver | None = None
    ) -> tuple[Call, Model, Data]:
        """One basis and the user's data, as kernels take them."""
        init = solver.init if isinstance(solver, Descent) else None
        init = None if init is None else arguments.floats("init", init)
        (basis,), data, call = self.read([basis], x, y, weights, offset, init=init)
        model = self.model(basis, len(call.batch))
        check_descent(solver, model)
        return call, call.flatten(model), data

    def model(self, basis: Basis, batch_axes: int, stacked: bool = False) -> Model:
        """`basis` has its levels, and that many batch axes, and one of candidates if it is `stacked`."""
        criterion, lam = (self.criterion, self.smoothing) if basis.is_penalised else (None, None)
        if lam is not None:
            count = len(basis.penalised)
            if lam.shape[-1:] not in ((), (1,), (count,)):
                raise ValueError(
                    f"smoothing has shape {lam.shape}, but {basis!r} has {count} "
                    f"{'penalty' if count == 1 else 'penalties'}. Give a scalar, or shape (..., {count})."
                )
            lam = with_axes(namespace(lam).broadcast_to(lam, (*lam.shape[:-1], count)), batch_axes + 1)
            lam = lam[..., None, :] if stacked else lam
        options = {"intercept": self.intercept, "family": self.family, "has_offset": self.has_offset}
        model = Model._of(basis=basis, tuning=None, smoothing=lam, criterion=criterion, **options)
        if not self.intercept and not model.size:
            raise ValueError(f"{basis!r} has no columns, so without an intercept there is nothing to fit.")
        return model


def read_options(
    bases: Sequence[Basis], intercept: Any, smoothing: Any, family: Any = "gaussian", offset: Any = None
) -> Options:
    intercept = arguments.flag("intercept", intercept)
    family = as_family(family)
    if isinstance(smoothing, str) and smoothing.lower() in SMOOTHING_CRITERIA:
        allowed = SMOOTHING_CRITERIA if family.is_least_squares else ("reml",) if family.is_glm else ()
        if smoothing.lower() not in allowed and any(basis.is_penalised for basis in bases):
            way = (
                "Use 'reml', or give λ"
                if allowed
                else "It has no likelihood to choose by, so give λ, as in smoothing=1.0"
            )
            raise ValueError(f"smoothing={smoothing!r} is not for family={str(family)!r}. {way}.")
        return Options(intercept, smoothing.lower(), None, family, offset is not None)
    if isinstance(smoothing, str | bool) or smoothing is None:
        raise ValueError(f"smoothing must be one of {SMOOTHING_CRITERIA}, or λ itself, not {smoothing!r}.")
    lam = arguments.floats("smoothing", smoothing)
    if isinstance(lam, np.ndarray) and not (lam >= 0).all():
        raise ValueError(f"smoothing must be at least 0, not {smoothing!r}.")
    if not any(basis.is_penalised for basis in bases):
        raise ValueError(f"smoothing gives λ, but {bases[0]!r} has no penalty. Use PSpline, or put Ridge around it.")
    return Options(intercept, None, lam, family, offset is not None)

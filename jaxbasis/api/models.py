"""From a user's basis and options to the model that kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import namespace
from jaxbasis.host.shapes import with_axes
from jaxbasis.smoothing.criteria import SMOOTHING_CRITERIA


class Options(NamedTuple):
    intercept: bool
    criterion: str | None
    smoothing: Any
    """λ, if the user gave them."""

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
        model = Model._of(basis=basis, intercept=self.intercept, tuning=None, smoothing=lam, criterion=criterion)
        if not self.intercept and not model.size:
            raise ValueError(f"{basis!r} has no columns, so without an intercept there is nothing to fit.")
        return model


def read_options(bases: Sequence[Basis], intercept: Any, smoothing: Any) -> Options:
    intercept = arguments.flag("intercept", intercept)
    if isinstance(smoothing, str) and smoothing.lower() in SMOOTHING_CRITERIA:
        return Options(intercept, smoothing.lower(), None)
    if isinstance(smoothing, str | bool) or smoothing is None:
        raise ValueError(f"smoothing must be one of {SMOOTHING_CRITERIA}, or λ itself, not {smoothing!r}.")
    lam = arguments.floats("smoothing", smoothing)
    if isinstance(lam, np.ndarray) and not (lam >= 0).all():
        raise ValueError(f"smoothing must be at least 0, not {smoothing!r}.")
    if not any(basis.is_penalised for basis in bases):
        raise ValueError(f"smoothing gives λ, but {bases[0]!r} has no penalty. Use PSpline, or put Ridge around it.")
    return Options(intercept, None, lam)

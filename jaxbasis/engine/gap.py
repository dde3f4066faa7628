"""How far apart two fits of the same model are."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import eps
from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import design_for
from jaxbasis.engine import units
from jaxbasis.engine.sample import sample_of
from jaxbasis.likelihood.families import LINKED
from jaxbasis.likelihood.status import is_usable
from jaxbasis.solvers.solver import null_squares

_AGREEMENT = {"float64": 1e-6, "float32": 1e-3}
# Each fit rounds its values by a few eps of y, which is much against the SD of a y with a large mean.
_ROUNDING = 4


def gap_between(
    parameters: tuple[Sequence[tuple[Model, Array]], Array], data: Data, tol: float | None
) -> tuple[Array, Array]:
    """The weighted RMS difference of the fitted values over the SD of y, and whether they agree.

    The parameters are the two fits, and the status of the second.
    """
    fits, status = parameters
    data, unit = units.in_own_units(data, fits[0][0].family)
    sample, tol = sample_of(data, fits[0][0].basis.arity), tol or _AGREEMENT[data.y.dtype.name]
    first, second = (design_for(model, sample.x, len(coef)).matvec(coef.T) for model, coef in fits)
    if family := LINKED.get(fits[0][0].family):
        offset = 0 if sample.offset is None else sample.offset
        first, second = (family.mean(jnp.where(sample.weights > 0, each + offset, 0)) for each in (first, second))
    apart = first - second if unit is None else (first - second) / unit[:, None]
    rounding = eps(first) ** 2 * (sample.weights * sample.y**2).sum(1) + jnp.finfo(first.dtype).tiny
    squared = (sample.weights * apart**2).sum(1)
    gap = jnp.sqrt(squared / jnp.maximum(null_squares(sample.weights, sample.y), rounding))
    return gap, (gap <= tol) | (is_usable(status) & (squared <= _ROUNDING**2 * rounding))

"""How far apart two fits of the same model are."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import divide
from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import design_for
from jaxbasis.designs.model import Model
from jaxbasis.fitting.sample import sample_of
from jaxbasis.fitting.status import Status, is_usable
from jaxbasis.fitting.units import in_own_units
from jaxbasis.solvers.rounding import EXACT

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
    model, tol = fits[0][0], tol or _AGREEMENT[data.y.dtype.name]
    sample, units = in_own_units(sample_of(data, model.basis.arity), model)
    first, second = (
        design_for(own, sample.x, len(coef)).matvec(units.own_coef(coef, model.constant).T) for own, coef in fits
    )
    if model.family.is_glm:
        offset, mean = 0 if sample.offset is None else sample.offset, model.family.link_function.mean
        first, second = (mean(jnp.where(sample.weights > 0, each + offset, 1)) for each in (first, second))
    rounding = sample.floor((sample.weights * sample.y**2).sum(1) / EXACT**2)
    squared = (sample.weights * (first - second) ** 2).sum(1)
    level = divide((sample.weights * sample.y).sum(1), sample.weights.sum(1))
    null = (sample.weights * (sample.y - level[:, None]) ** 2).sum(1)
    # Counts that are all 0 have no SD, and their means only tend to 0. One count is the unit there.
    null = jnp.where((status == int(Status.SEPARATED)) & (null <= rounding), sample.weights.sum(1), null)
    gap = jnp.sqrt(squared / jnp.maximum(null, rounding))
    return gap, (gap <= tol) | (is_usable(status) & (squared <= _ROUNDING**2 * rounding))

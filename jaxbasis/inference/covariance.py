"""What follows from (BᵀWB + S)⁻¹ = R⁻¹R⁻ᵀ: the covariance of ω, leverages, and degrees of freedom for tests."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, einsum, eps, root
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.designs.choice import dense_design
from jaxbasis.fitting.estimate import Estimate, Factorisation, split_blanks, total_penalty, with_factors
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.status import is_usable
from jaxbasis.fitting.textbook import convert
from jaxbasis.fitting.units import in_own_units
from jaxbasis.solvers.separation import runs_off
from jaxbasis.solvers.triangular import times_transpose


def unit_covariance(factorisation: Factorisation, _data: Data, whole: bool, full_rank: bool) -> Array:
    """If σ were 1: the `whole` covariance of the textbook coefficients, or their standard errors."""
    factorisation = with_factors(factorisation)
    half = jnp.moveaxis(factorisation.factor.inverse(), -1, 0)
    recession = None if full_rank else factorisation.recession
    half = half if recession is None else jnp.concatenate([half, recession[:, :, None]], 2)
    half = convert(factorisation, half, full_rank)[0]
    half, along = (half, None) if recession is None else (half[:, :, :-1], half[:, :, -1])
    errors = root((half**2).sum(2))
    found = einsum("bik,bjk->bij", half, half) if whole else errors
    if along is None:
        return found
    lost = runs_off(along, errors)
    return jnp.where(
        lost[:, :, None] & lost[:, None] if whole else lost, jnp.where(found < 0, -jnp.inf, jnp.inf), found
    )


def reference_df(factorisation: Factorisation, _data: Data) -> Float[Array, " batch"]:
    """What a test adds to edf: tr F − tr F², with F the matrix that takes the plain ω to the penalised one."""
    factorisation = with_factors(factorisation)
    assert factorisation.smoothing is not None
    total = total_penalty(factorisation.model, factorisation.smoothing.values)
    half = root(total.T)[:, None] * factorisation.factor.inverse()
    return (half**2).sum((0, 1)) - (times_transpose(half) ** 2).sum((0, 1))


def mean_press(sample: Sample, residuals: Array, leverage: Array, total: Array) -> Float[Array, " batch"]:
    """The mean of w (y − ŷ₋ᵢ)², and inf if a row alone determines its own fitted value."""
    spare = jnp.where(sample.weights > 0, 1 - leverage, 1)
    press = jnp.maximum((sample.weights * divide(residuals, spare) ** 2).sum(1), sample.floor(total))
    return jnp.where((spare > eps(spare) ** 0.5).all(1), divide(press, sample.n.astype(press.dtype)), jnp.inf)


def leave_one_out(found: Estimate, sample: Sample) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
    """The score, and the rss."""
    design = dense_design(found.factorisation.model, sample.x)
    residuals = sample.y - design.matvec(split_blanks(found.coef)[0].T)
    leverage = sample.weights * found.factorisation.factor.leverages(design.dense())
    score = mean_press(sample, residuals, leverage, (sample.weights * sample.y**2).sum(1))
    return jnp.where(is_usable(found.statistics.status), score, jnp.inf), (sample.weights * residuals**2).sum(1)


def loocv(found: Estimate, data: Data) -> Float[Array, " batch"]:
    """NaN where the data have not the number of rows that were fitted, or not the residuals, or edf is NaN."""
    sample, units = in_own_units(sample_of(data, len(data.x)), found.factorisation.model)
    own = found._replace(
        factorisation=with_factors(found.factorisation),
        coef=units.own_coef(found.coef, found.factorisation.model.constant),
    )
    (score, rss), fitted = leave_one_out(own, sample), found.statistics
    assert units.size is not None
    expected = (fitted.error_scale / units.size) ** 2 * (fitted.n - fitted.edf)
    rounding = eps(rss) * (sample.weights * sample.y**2).sum(1) + 100 * sample.floor(rss)
    same = (sample.n == fitted.n) & ~(abs(rss - expected) > expected / 100 + rounding) & ~jnp.isnan(fitted.edf)
    return jnp.broadcast_to(
        jnp.where(same, units.criterion("loocv", score, sample.n), jnp.nan), (datasets((found, data)),)
    )

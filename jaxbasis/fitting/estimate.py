"""What kernels know of a fit, and its rank, status and criteria."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide
from jaxbasis.core.pytree import datasets, per_dataset, replace_where, spread
from jaxbasis.core.rules import worth_keeping
from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import Statistics, gaussian_statistics
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import has_answer, status_of
from jaxbasis.smoothing.solve import strength
from jaxbasis.solvers.cholesky import cholesky
from jaxbasis.solvers.projection import Squares
from jaxbasis.solvers.solver import Progress
from jaxbasis.solvers.triangular import Triangular


class Smoothing(NamedTuple):
    values: Float[Array, "batch penalties"]
    edf_lost: Float[Array, "batch summands"]
    """The degrees of freedom that the penalties take from each summand of the basis."""
    deferred: Bool[Array, " batch"] | None
    """Whether `factor` holds the Gram matrix, which responses can share though their λ differ. See `with_factors`."""
    edf_added: Float[Array, " batch"] | None
    """The degrees of freedom that the criteria add for the choice of λ."""


class Factorisation(NamedTuple):
    """The part of a fit that y touches only through λ, and that a batch can therefore often share."""

    model: Model
    factor: Triangular
    """R, with RᵀR = BᵀWB plus the penalty."""
    null_tolerance: Float[Array, " batch"]
    smoothing: Smoothing | None = None
    means: Float[Array, "batch p"] | None = None
    """Of the working columns, over the rows that were fitted, if there is a smooth to centre by them."""
    recession: Float[Array, "batch p"] | None = None
    """For a family that can be separated: the direction in which the coefficients run off, or 0."""

    @property
    def added_df(self) -> Array | int:
        return 0 if self.smoothing is None or self.smoothing.edf_added is None else self.smoothing.edf_added


class Estimate(NamedTuple):
    factorisation: Factorisation
    coef: Float[Array, "batch p"]
    """Of the working columns. NaN where there is no answer."""
    statistics: Statistics
    progress: Progress | None = None


class Reported(NamedTuple):
    """An estimate, with its coefficients in the user's terms."""

    estimate: Estimate
    coef: Float[Array, "batch p"]
    dropped: Bool[Array, "batch p"]


def penalty_of(model: Model, dtype: Any) -> Float[Array, "batch penalties p"]:
    return per_dataset(lambda model: model.penalty(dtype), model)


def total_penalty(model: Model, lam: Float[Array, "batch penalties"]) -> Float[Array, "batch p"]:
    """The diagonal of S. A λ that is not valid counts as 1."""
    return strength(jnp.where(lam >= 0, lam, 1), penalty_of(model, lam.dtype)).sum(1)


def column_means(model: Model, design: Design, sample: Sample) -> Float[Array, "batch p"] | None:
    """What centres the model's smooths. As in mgcv, the weights have no say."""
    if not model.has_centred_smooth:
        return None
    return divide(design.rmatvec(sample.frequencies).T, sample.n.astype(sample.y.dtype)[:, None])


def with_factors(factorisation: Factorisation) -> Factorisation:
    """With each dataset's own factor in place of a Gram matrix that was `deferred`."""
    if (smoothing := factorisation.smoothing) is None or smoothing.deferred is None or factorisation.factor is None:
        return factorisation
    total = total_penalty(factorisation.model, smoothing.values)
    held = spread(factorisation.factor, datasets((factorisation.factor, total, smoothing.deferred)))

    def factorised() -> Triangular:
        # Only host results defer, and nothing differentiates those.
        gram = lax.stop_gradient(jnp.moveaxis(held.band.at[:, :, 0].add(total), 0, -1))
        return cholesky(gram)[0]

    factor = replace_where(smoothing.deferred, factorised, held)
    return factorisation._replace(factor=factor, smoothing=smoothing._replace(deferred=jnp.zeros(1, bool)))


def never_deferred(found: Reported) -> Reported:
    """For a traced call, which defers no factor. What is done with its result then need not compile for the case."""
    factorisation = found.estimate.factorisation
    if factorisation.smoothing is None:
        return found
    factorisation = factorisation._replace(smoothing=factorisation.smoothing._replace(deferred=None))
    return found._replace(estimate=found.estimate._replace(factorisation=factorisation))


def rank_and_status(
    factorisation: Factorisation, live: Array, n: Array, invalid: Array, converged: Array
) -> tuple[Array, Array, Array]:
    """The rank, edf and status."""
    rank = worth_keeping(factorisation.factor.kept.sum(-1, dtype=jnp.int32))
    edf = rank.astype(factorisation.factor.band.dtype)
    if factorisation.smoothing is not None:
        edf = edf - factorisation.smoothing.edf_lost.sum(-1)
    if (tuning := factorisation.model.tuning) is not None:
        edf, converged = edf + tuning.parameters, converged & tuning.converged
    trouble = {"deficient": rank < live.sum(-1), "invalid": invalid, "converged": converged}
    return rank, edf, status_of(n, edf, estimates_scale=factorisation.model.family.estimates_scale, **trouble)


def assess(
    factorisation: Factorisation, live: Array, sample: Sample, squares: Squares, invalid: Array, converged: Any = True
) -> Statistics:
    """Of least-squares solutions. All arguments broadcast, so they may have an axis of candidates too."""
    invalid = or_overflowed(invalid, squares)
    counts = rank_and_status(factorisation, live, sample.n, invalid, jnp.asarray(converged))
    squares = squares if factorisation.model.intercept else squares._replace(null=squares.total)
    # A mean is fitted to an eps or two, so less of it is allowed for. An allowance for rounding has no derivative.
    floor = lax.stop_gradient(sample.floor(squares.null + squares.total / 16))
    return gaussian_statistics(squares, floor, sample.n, sample.log_weights, *counts, factorisation.added_df)


def or_overflowed(invalid: Array, squares: Squares) -> Array:
    return invalid | ~jnp.isfinite(squares.rss + squares.total)


def blank_invalid(coef: Array, n: Array, invalid: Array) -> Array:
    """As `blank_unanswered`, but without the status, for whose sake a traced call would have to find the edf."""
    return jnp.where(((n > 0) & ~invalid)[:, None], coef, jnp.nan)


def blank_unanswered(coef: Array, statistics: Statistics) -> Array:
    return jnp.where(has_answer(statistics.status)[:, None], coef, jnp.nan)


def split_blanks(coef: Array) -> tuple[Array, Bool[Array, "batch 1"]]:
    """Coefficients with 0 for NaN, which would spoil the gradients of other datasets, and where they are real."""
    answered = ~jnp.isnan(coef[:, :1])
    return jnp.where(answered, coef, 0), answered

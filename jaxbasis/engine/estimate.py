"""What the engine knows of a fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.bases.model import Model
from jaxbasis.core.rules import worth_keeping
from jaxbasis.engine.sample import Sample
from jaxbasis.likelihood.gaussian import Squares, Statistics, statistics
from jaxbasis.likelihood.status import has_answer, status_of
from jaxbasis.solvers.solver import Progress


class Frame(NamedTuple):
    """The part of a fit that the values of y do not touch, and that a batch can therefore share."""

    model: Model
    factor: Float[Array, "batch p width"]
    slack: Float[Array, " batch"]


class Estimate(NamedTuple):
    frame: Frame
    coef: Float[Array, "batch p"]
    """Of the working columns. NaN where there is no answer."""
    statistics: Statistics
    progress: Progress | None = None


class Reported(NamedTuple):
    """An estimate, with its coefficients in the user's terms."""

    estimate: Estimate
    coef: Float[Array, "batch p"]
    dropped: Bool[Array, "batch p"]


def assess(frame: Frame, live: Array, sample: Sample, squares: Squares, invalid: Array, converged: Array) -> Statistics:
    """The status and criteria of solutions. All arguments broadcast, so they may have an axis of candidates too."""
    rank = worth_keeping((frame.factor[..., 0] > 0).sum(-1, dtype=jnp.int32))
    edf = rank.astype(squares.rss.dtype)
    if (tuning := frame.model.tuning) is not None:
        edf, converged = edf + tuning.parameters, converged & tuning.converged
    invalid = invalid | ~jnp.isfinite(squares.rss + squares.total)
    status = status_of(sample.n, edf, deficient=rank < live.sum(-1), invalid=invalid, converged=converged)
    squares = squares if frame.model.intercept else squares._replace(null=squares.total)
    return statistics(squares, sample.n, sample.log_weights, rank, edf, status)


def blank_unanswered(coef: Array, statistics: Statistics) -> Array:
    return jnp.where(has_answer(statistics.status)[:, None], coef, jnp.nan)


def split_blanks(coef: Array) -> tuple[Array, Bool[Array, "batch 1"]]:
    """Coefficients with 0 for NaN, which would spoil the gradients of other datasets, and where they are real."""
    answered = ~jnp.isnan(coef[:, :1])
    return jnp.where(answered, coef, 0), answered

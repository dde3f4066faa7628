"""Kernels for a dataset that goes through in blocks of rows, each of which they treat as a dataset."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.core.arrays import divide
from jaxbasis.core.pytree import Data
from jaxbasis.designs.choice import augmented_gram, compressed_design, dense_design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Estimate, Reported, assess, blank_unanswered
from jaxbasis.fitting.least_squares import solve_each
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.textbook import report
from jaxbasis.fitting.units import Units
from jaxbasis.smoothing.dense import at_given_smoothing
from jaxbasis.solvers.qr import QR


class Totals(NamedTuple):
    n: Int[Array, " batch"]
    weight: Float[Array, " batch"]
    log_weights: Float[Array, " batch"]
    invalid: Bool[Array, " batch"]
    sums: Float[Array, "batch p"]
    """Of the working columns over the observations, if there is a smooth to centre."""


def block_grams(model: Model, data: Data) -> tuple[Float[Array, "batch p+1 p+1"], Totals]:
    """Each block's Gram matrix of the working columns and y."""
    sample = sample_of(data, model.basis.arity)
    # Times the weights, a column of their inverses gives plain sums. Otherwise the constant does.
    inverses = [divide(1, sample.weights)] * (
        model.has_centred_smooth and data.weights is not None and data.counts is None
    )
    gram, nonfinite = augmented_gram(model, sample.x, sample.weights, [sample.y, *inverses])
    p, log_weights = model.size, jnp.broadcast_to(sample.log_weights, sample.n.shape)
    sums = gram[:, -1 if inverses else 0, :p]
    invalid = sample.invalid | (nonfinite & (sample.weights > 0)).any(1)
    return gram[:, : p + 1, : p + 1], Totals(sample.n, sample.weights.sum(1), log_weights, invalid, sums)


def block_rows(model: Model, data: Data) -> Float[Array, "batch p+1 n"]:
    """Each block's working columns and y, times the root of the weights."""
    sample = sample_of(data, model.basis.arity)
    columns = jnp.concatenate([dense_design(model, sample.x).dense(), sample.y[:, None]], axis=1)
    return columns * jnp.sqrt(sample.weights)[:, None]


def conclude(parameters: tuple[Model, Array, Units, Totals], _data: Data) -> Reported:
    """The fit from `root`, whose p + 1 rows have the Gram matrix of the working columns and y in its units."""
    model, root, units, totals = parameters
    assert units.size is not None and units.level is not None
    # These weights add up as the real ones do, which the thresholds for dropping a column go by.
    weights = jnp.broadcast_to(jnp.where(totals.weight > 0, totals.weight, 1)[:, None] / root.shape[1], root.shape[:2])
    rows = root / jnp.sqrt(weights)[:, :, None]
    design = compressed_design(model._replace(smoothing=None), jnp.swapaxes(rows[:, :, :-1], 1, 2))
    y = rows[:, :, -1]
    sample = Sample([], y, weights, totals.n, totals.log_weights, totals.invalid, True)
    model, design = at_given_smoothing(model, design)
    solution, factorisation, invalid = solve_each(model, design, sample, QR(), fallback=True)
    total = (weights * (y + (units.level / units.size)[:, None] * design.ones(y)) ** 2).sum(1)
    # No row is farther along a null vector than all of them together.
    factorisation = factorisation._replace(
        null_tolerance=solution.null_tolerance * jnp.sqrt(n := totals.n.astype(y.dtype))
    )
    factorisation = factorisation._replace(means=divide(totals.sums, n[:, None]) if model.has_centred_smooth else None)
    found = assess(
        factorisation, design.info.live, sample, solution.squares._replace(total=total), invalid, solution.converged
    )
    return units.reported(report(Estimate(factorisation, blank_unanswered(solution.coef, found), found)))

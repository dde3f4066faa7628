"""Which rows each dataset uses."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.ranges import filled
from jaxbasis.core.arrays import namespace
from jaxbasis.core.pytree import Data, Module
from jaxbasis.core.variables import everywhere
from jaxbasis.designs.design import Design
from jaxbasis.solvers.rounding import rounding_squares


class Sample(Module):
    """Data in which a row that is left out has weight 0."""

    x: Sequence[Float[Array, "batch n"]]
    y: Float[Array, "batch n"]
    weights: Float[Array, "batch n"]
    n: Int[Array, " batch"]
    log_weights: Float[Array, " batch"]
    invalid: Bool[Array, " batch"]
    finite: bool = eqx.field(static=True)
    """Whether every array was made finite, as gradients, penalties and IRLS need."""
    offset: Float[Array, "batch n"] | None = None
    counts: Float[Array, "batch n"] | None = None
    """How many observations each row stands for, if not one. `n` is their sum."""
    rounding: Float[Array, " batch"] | None = None
    """If a level was taken from y: the rss that the rounding of that level explains."""

    def floor(self, total: Array) -> Array:
        """The rss below which a fit counts as exact, given a sum of y's squares."""
        return rounding_squares(total) if self.rounding is None else rounding_squares(total) + self.rounding

    @property
    def frequencies(self) -> Float[Array, "batch n"]:
        """How often each row was observed."""
        return (self.weights > 0).astype(self.y.dtype) if self.counts is None else self.counts

    @property
    def conditioning_rows(self) -> Bool[Array, "batch n"] | None:
        """The rows on which to condition the working columns, where that is worth a design for each dataset."""
        return self.weights > 0 if self.finite else None

    def invalid_for(self, design: Design) -> Bool[Array, " batch"]:
        if design.nonfinite.shape[1] == 1:
            return self.invalid | design.nonfinite[:, 0]
        return self.invalid | (design.nonfinite & (self.weights > 0)).any(1)


def wanted_rows(data: Data) -> Any:
    """The rows that are complete and have a weight, of NumPy or JAX arrays."""
    complete = everywhere(lambda array: ~namespace(array).isnan(array), data)
    return complete if data.weights is None else complete & (data.weights != 0)


def sample_of(data: Data, arity: int, finite: bool = True) -> Sample:
    """The model reads the first `arity` variables. A gap in any other, which a rival reads, leaves its row out too.

    Unless they are to be `finite`, x stays as it is, a bad row makes y NaN, and weights of 0 or 1 are boolean.
    That spares several passes over the data, but is not safe to differentiate.
    """
    y, weights = jnp.zeros_like(data.x[0][:1]) if data.y is None else data.y, data.weights
    x, wanted, invalid = data.x[:arity], wanted_rows(data), jnp.zeros(1, bool)
    sound = everywhere(jnp.isfinite, data._replace(x=x))
    sound = sound if weights is None else sound & (weights > 0)
    offset = None if data.offset is None else jnp.where(jnp.isfinite(data.offset), data.offset, 0)
    if finite:
        x = jax.tree.map(functools.partial(filled, snap=True), x)
        wanted, invalid = wanted & sound, (wanted & ~sound).any(1)
    y = jnp.where(wanted, y if finite else jnp.where(sound, y, jnp.nan), 0)
    # A sum of floats is the quickest count, where it is exact.
    n = wanted.astype(y.dtype if y.dtype == jnp.float64 else jnp.int32).sum(1).astype(jnp.int32)
    if weights is None:
        weights, log_weights = wanted.astype(y.dtype) if finite else wanted, jnp.zeros(1, y.dtype)
    else:
        weights, log_weights = jnp.where(wanted, weights, 0), jnp.log(jnp.where(wanted, weights, 1)).sum(1)
    if data.counts is not None:
        return Sample(x, y, weights, weights.sum(1), jnp.zeros(1, y.dtype), invalid, finite, offset, weights)
    return Sample(x, y, weights, n, log_weights, invalid, finite, offset)

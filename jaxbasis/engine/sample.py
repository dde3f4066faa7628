"""Which rows each dataset uses."""

import functools

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.ranges import without_gaps
from jaxbasis.core.pytree import Data, Module, per_dataset
from jaxbasis.designs.design import Design


class Sample(Module):
    """Data made finite, in which a row that is left out has weight 0."""

    x: list[Float[Array, "batch n"]]
    y: Float[Array, "batch n"]
    weights: Float[Array, "batch n"]
    n: Int[Array, " batch"]
    log_weights: Float[Array, " batch"]
    invalid: Bool[Array, " batch"]
    careful: bool = eqx.field(static=True)
    offset: Float[Array, "batch n"] | None = None

    @property
    def focus(self) -> Bool[Array, "batch n"] | None:
        """The rows on which to condition the working columns, where that is worth a design for each dataset."""
        return self.weights > 0 if self.careful else None

    def invalid_for(self, design: Design) -> Bool[Array, " batch"]:
        if design.broken.shape[1] == 1:
            return self.invalid | design.broken[:, 0]
        return self.invalid | (design.broken & (self.weights > 0)).any(1)


def sample_of(data: Data, arity: int, careful: bool = True) -> Sample:
    """The model reads the first `arity` variables. A gap in any other, which a rival reads, leaves its row out too.

    Unless `careful`, x stays as it is, a bad row makes y NaN, and weights that are all 0 or 1 are boolean. That
    spares several passes over the data, but is not safe to differentiate.
    """
    y = jnp.zeros_like(data.x[0][:1]) if data.y is None else data.y
    weights = jnp.ones_like(y[:1]) if data.weights is None else data.weights
    offsets = [] if data.offset is None else [data.offset]
    offset = None if data.offset is None else jnp.where(jnp.isfinite(data.offset), data.offset, 0)
    wanted = _all([weights != 0, *(~jnp.isnan(array) for array in (*data.x, y, weights, *offsets))])
    sound = _all([weights > 0, *(jnp.isfinite(array) for array in (*data.x[:arity], y, weights, *offsets))])
    x, invalid = list(data.x[:arity]), jnp.zeros(1, bool)
    if careful:
        x = [per_dataset(lambda variable: without_gaps([variable], snap=True)[0][0], each) for each in x]
        wanted, invalid = wanted & sound, (wanted & ~sound).any(1)
    y = jnp.where(wanted, y if careful else jnp.where(sound, y, jnp.nan), 0)
    if data.weights is None:
        # A sum of floats is the quickest count, where it is exact.
        n = (
            wanted.astype(y.dtype).sum(1).astype(jnp.int32)
            if y.dtype == jnp.float64
            else wanted.sum(1, dtype=jnp.int32)
        )
        return Sample(
            x, y, wanted.astype(y.dtype) if careful else wanted, n, jnp.zeros(1, y.dtype), invalid, careful, offset
        )
    log_weights = jnp.log(jnp.where(wanted, weights, 1)).sum(1)
    return Sample(
        x, y, jnp.where(wanted, weights, 0), wanted.sum(1, dtype=jnp.int32), log_weights, invalid, careful, offset
    )


def _all(conditions: list[Array]) -> Array:
    return functools.reduce(jnp.logical_and, conditions)

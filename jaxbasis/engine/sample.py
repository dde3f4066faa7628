"""Which rows each dataset uses."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.ranges import without_gaps
from jaxbasis.core.pytree import Data, per_dataset
from jaxbasis.designs.design import Design


class Sample(NamedTuple):
    """Data made finite, in which a row that is left out has weight 0."""

    x: list[Float[Array, "batch n"]]
    y: Float[Array, "batch n"]
    weights: Float[Array, "batch n"]
    n: Int[Array, " batch"]
    log_weights: Float[Array, " batch"]
    invalid: Bool[Array, " batch"]

    def invalid_for(self, design: Design) -> Bool[Array, " batch"]:
        if design.broken.shape[1] == 1:
            return self.invalid | design.broken[:, 0]
        return self.invalid | (design.broken & (self.weights > 0)).any(1)


def sample_of(data: Data, arity: int) -> Sample:
    """The model reads the first `arity` variables. A gap in any other, which a rival reads, leaves its row out too."""
    dtype = data.x[0].dtype
    y = jnp.zeros_like(data.x[0][:1]) if data.y is None else data.y
    weights = jnp.ones_like(y[:1]) if data.weights is None else data.weights
    wanted = functools.reduce(jnp.logical_and, [~jnp.isnan(a) for a in (*data.x, y, weights)], weights != 0)
    sound = functools.reduce(jnp.logical_and, [jnp.isfinite(a) for a in (*data.x[:arity], y, weights)], weights > 0)
    used = wanted & sound
    log_weights = jnp.zeros(1, dtype) if data.weights is None else jnp.log(jnp.where(used, weights, 1)).sum(1)
    return Sample(
        x=[per_dataset(lambda variable: without_gaps([variable], snap=True)[0][0], each) for each in data.x[:arity]],
        y=jnp.where(used, y, 0),
        weights=jnp.where(used, weights, 0),
        n=used.sum(1, dtype=jnp.int32),
        log_weights=log_weights,
        invalid=(wanted & ~sound).any(1),
    )

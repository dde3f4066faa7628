"""A diagonal penalty Σ sⱼωⱼ² as further rows of B, so that no solver needs to know of it."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.pytree import datasets
from jaxbasis.designs.design import Band, Design


class Penalised(Design):
    """B above an identity matrix."""

    inner: Design

    def matvec(self, coef: Array) -> Array:
        return _join(self.inner.matvec(coef), coef.T)

    def rmatvec(self, values: Array) -> Array:
        return self.inner.rmatvec(values[:, : -self.size]) + values[:, -self.size :].T

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        gram, right = self.inner.normal(weights[:, : -self.size], weighted_y[:, : -self.size])
        return gram.at[:, 0].add(weights[:, -self.size :].T), right + weighted_y[:, -self.size :].T

    def square_gram(self, weights: Array) -> Array:
        penalty = jnp.where(jnp.eye(self.size, dtype=bool), weights[:, None, -self.size :], 0)
        return self.inner.square_gram(weights[:, : -self.size]) + penalty

    def dense(self) -> Array:
        columns = self.inner.dense()
        return _join(columns, jnp.eye(self.size, dtype=columns.dtype)[None])

    def ones(self, like: Array) -> Array:
        return _join(self.inner.ones(like[:, : -self.size]), jnp.zeros_like(like[:1, -self.size :]))


def with_penalty(
    design: Design, weights: Array, y: Array, penalty: Float[Array, "batch p"] | None, towards: Array | None = None
) -> tuple[Design, Array, Array]:
    """The design, weights and y whose plain least squares is the problem with ω drawn `towards` something, or 0."""
    if penalty is None:
        return design, weights, y
    taller = Penalised(design.info, design.nonfinite, design.bandwidth, design.constant, design)
    return taller, _join(weights, penalty), _join(y, jnp.zeros_like(penalty[:1]) if towards is None else towards)


def _join(*parts: Array) -> Array:
    return jnp.concatenate([jnp.broadcast_to(part, (datasets(parts), *part.shape[1:])) for part in parts], axis=-1)

"""B in full for each dataset: the route for any basis, and the oracle for the others."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import einsum, times_rows
from jaxbasis.designs.design import Band, Design, to_band


class Dense(Design):
    columns: Float[Array, "batch p n"]

    def matvec(self, coef: Array) -> Array:
        if len(self.columns) == 1:
            return einsum("pb,pn->bn", coef, self.columns[0])
        return (coef.T[:, :, None] * self.columns).sum(1)

    def rmatvec(self, values: Array) -> Array:
        if len(self.columns) == 1:
            return times_rows(values, self.columns[0])
        return (self.columns * values[:, None]).sum(2).T

    def normal(self, weights: Array, y: Array) -> tuple[Band, Array]:
        return self.gram(weights), self.rmatvec(weights * y)

    def gram(self, weights: Array) -> Band:
        weighted = self.columns * weights[:, None]
        return to_band(einsum("bpn,bqn->pqb", weighted, jnp.broadcast_to(self.columns, weighted.shape)), self.bandwidth)

    def dense(self) -> Array:
        return self.columns

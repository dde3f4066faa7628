"""B in full for each dataset: the design for any basis, and the oracle for the others."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import add_up, einsum, inner_products, times_rows
from jaxbasis.designs.design import Band, Design, to_band


class Dense(Design):
    columns: Float[Array, "batch p n"]

    def matvec(self, coef: Array) -> Array:
        if len(self.columns) == 1:
            return einsum("pb,pn->bn", coef, self.columns[0])
        return add_up(coef[:, :, None] * jnp.swapaxes(self.columns, 0, 1))

    def rmatvec(self, values: Array) -> Array:
        if len(self.columns) == 1:
            return times_rows(values, self.columns[0])
        return (self.columns * values[:, None]).sum(2).T

    def normal(self, weights: Array, weighted_y: Array) -> tuple[Band, Array]:
        return self.gram(weights), self.rmatvec(weighted_y)

    def gram(self, weights: Array) -> Band:
        if self.bandwidth < self.size and self.bandwidth <= 6:
            p, columns = self.size, self.columns
            diagonals = [
                (columns[:, : p - k] * columns[:, k:] * weights[:, None]).sum(2).T for k in range(self.bandwidth)
            ]
            return jnp.stack([jnp.pad(each, [(0, p - len(each)), (0, 0)]) for each in diagonals], axis=1)
        return to_band(inner_products(self.columns * weights[:, None], self.columns), self.bandwidth)

    def dense(self) -> Array:
        return self.columns


class Compressed(Dense):
    """A few made-up rows that have the Gram matrix of a long dataset."""

    def ones(self, like: Array) -> Array:
        if self.constant is None:
            return super().ones(like)
        return self.columns[:, 0] if self.constant == "first" else self.columns.sum(1)

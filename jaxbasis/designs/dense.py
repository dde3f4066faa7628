"""B in full for each dataset: the design for any basis, and the oracle for the others."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import add_up, einsum, inner_products, matmul, opaque, times_rows
from jaxbasis.core.platform import platform
from jaxbasis.designs.design import Band, Design, to_band

# Up to so many columns an accelerator works Bω out where it is used, which is quicker than storing and reading it.
_FUSED = 16


class Dense(Design):
    columns: Float[Array, "batch p n"]

    def matvec(self, coef: Array) -> Array:
        if platform().is_accelerator and self.size <= _FUSED:
            return functools.reduce(jnp.add, (coef[j, :, None] * self.columns[:, j] for j in range(self.size)))
        if len(self.columns) == 1:
            return einsum("pb,pn->bn", coef, self.columns[0])
        if self.size > 6:
            return einsum("pb,bpn->bn", coef, self.columns)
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

    def square_gram(self, weights: Array) -> Array:
        return matmul(self.columns * weights[:, None], self.columns.mT)

    def dense(self) -> Array:
        return self.columns


class Shared(Dense):
    """One B for many datasets, each with its own gaps or weights."""

    def gram(self, weights: Array) -> Band:
        """Every dataset's Gram matrix from one product: of the weights with the products of pairs of columns."""
        inside = np.add.outer(np.arange(self.size), np.arange(self.bandwidth)) < self.size
        row, diagonal = map(opaque, np.nonzero(inside))
        # The barrier keeps the transpose out of the product, which on a small block it would make several times slower.
        products = lax.optimization_barrier((self.columns[0, row] * self.columns[0, row + diagonal]).T)
        entries = times_rows(weights, products.T)
        return jnp.where(opaque(inside[:, :, None]), entries[opaque(np.cumsum(inside).reshape(inside.shape) - 1)], 0)

    def quadratic(self, matrix: Array) -> Array:
        row, column = map(opaque, np.nonzero(np.triu(np.tri(self.size, k=self.bandwidth - 1))))
        twice = (1 + (row < column)).astype(matrix.dtype)[:, None]
        return matmul((twice * matrix[row, column]).T, self.columns[0, row] * self.columns[0, column])


class Compressed(Dense):
    """A few made-up rows that have the Gram matrix of a long dataset."""

    def ones(self, like: Array) -> Array:
        if self.constant is None:
            return super().ones(like)
        return self.columns[:, 0] if self.constant == "first" else self.columns.sum(1)

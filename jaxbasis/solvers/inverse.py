"""R⁻¹ in full, which turns each substitution into one matrix product."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import if_any, matmul
from jaxbasis.solvers.triangular import Triangular


class Inverse(NamedTuple):
    """Of one design. It solves the same systems as its `Triangular`, for any number of responses."""

    matrix: Float[Array, "1 p p"]

    @classmethod
    def of(cls, factor: Triangular) -> "Inverse":
        return cls(jnp.moveaxis(factor.inverse(), -1, 0))

    def backward(self, values: Float[Array, "p responses"]) -> Float[Array, "p responses"]:
        return matmul(values.T, self.matrix[0].T).T

    def forward(self, values: Float[Array, "p responses"]) -> Float[Array, "p responses"]:
        return matmul(values.T, self.matrix[0]).T

    def solve_gram(self, values: Float[Array, "p responses"]) -> Float[Array, "p responses"]:
        return self.backward(self.forward(values))


class SharedInverse(NamedTuple):
    """The inverse that serves all the responses, unless their weights differ."""

    inverse: Inverse
    differ: Bool[Array, ""] | None = None

    def solve_gram(self, own: Triangular, values: Array) -> Array:
        if self.differ is None:
            return self.inverse.solve_gram(values)
        return if_any(self.differ, lambda: own.solve_gram(values), lambda: self.inverse.solve_gram(values))

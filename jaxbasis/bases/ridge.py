"""Any basis under a penalty on the size of its coefficients."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.bases.basis import Basis, SideBySide, Variables
from jaxbasis.bases.linear import Linear


class Textbook(SideBySide):
    """A basis fitted in its textbook columns, since a penalty is on their coefficients."""

    def working_columns(self, x: Variables) -> Array:
        return jnp.where(self.live()[:, None], self.columns(x), 0)

    def to_textbook(self, coef: Array) -> Array:
        return coef

    def noise(self) -> Array:
        return jnp.zeros(self.size)


class ShrunkLinear(Linear):
    """Variables under a ridge. The penalty on a working column is its scale⁻², which must stay in range."""

    def fill(self, digest: Any) -> Self:
        filled = super().fill(digest)
        most = float(jnp.finfo(filled.scale.dtype).max) ** 0.25
        return filled._replace(scale=jnp.clip(filled.scale, 1 / most, most))

    def __repr__(self) -> str:
        return repr(Linear._of(**vars(self)))


class Ridge(SideBySide):
    """The columns of `basis` under the penalty λ‖ω‖², on their coefficients in the user's units.

    The constant is not penalised, and the columns are not standardised.

    Args:
        basis: any basis without a penalty. The terms of a sum share the one λ.
    """

    def __init__(self, basis: Basis) -> None:
        if not isinstance(basis, Basis):
            raise TypeError(f"Ridge takes a basis, such as RBF(centers=20), not {basis!r}.")
        if basis.is_penalised:
            raise ValueError(f"{basis!r} has a penalty already. Put Ridge around the other terms alone.")
        self.parts = tuple(map(under_ridge, basis.summands))

    @property
    def is_penalised(self) -> bool:
        return True

    @property
    def penalised(self) -> np.ndarray:
        return np.ones((1, self.size), bool)

    def penalty(self) -> Any:
        each = [part.scale**-2 if isinstance(part, Linear) else part.live() for part in self.parts]
        return jnp.concatenate([1.0 * weights for weights in each])[None]

    def uncentred(self) -> Self:
        return self._replace(parts=tuple(Textbook((p,)) if isinstance(p, Linear) else p for p in self.parts))

    def __repr__(self) -> str:
        return f"Ridge({super().__repr__()})"


def under_ridge(basis: Basis) -> Basis:
    """Shifting and scaling a variable keeps the penalty diagonal, and keeps the digits of one far from 0."""
    return ShrunkLinear._of(**vars(basis)) if isinstance(basis, Linear) else Textbook((basis,))

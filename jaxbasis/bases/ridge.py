"""Any basis under a penalty on the size of its coefficients."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxbasis.bases.basis import Basis, SideBySide
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.penalised_products import HasPenalty
from jaxbasis.bases.reparametrised import Textbook


class ShrunkLinear(Linear):
    """Variables under a ridge. The penalty on a working column is its scale⁻², which must stay in range."""

    def fill(self, summary: Any) -> Self:
        filled = super().fill(summary)
        most = float(jnp.finfo(filled.scale.dtype).max) ** 0.25
        return filled._replace(scale=jnp.clip(filled.scale, 1 / most, most))

    def __repr__(self) -> str:
        return repr(Linear._of(**vars(self)))


class Ridge(HasPenalty, SideBySide):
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
    def penalised(self) -> np.ndarray:
        return np.ones((1, self.size), bool)

    def penalty(self) -> Any:
        each = [part.scale**-2 if isinstance(part, Linear) else jnp.where(part.live(), 1.0, 0.0) for part in self.parts]
        return jnp.concatenate(each)[None]

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        return (np.eye(self.size),)

    def uncentred(self) -> Self:
        return self._replace(parts=tuple(Textbook((p,)) if isinstance(p, Linear) else p for p in self.parts))

    def __repr__(self) -> str:
        return f"Ridge({super().__repr__()})"


def under_ridge(basis: Basis) -> Basis:
    """Shifting and scaling a variable keeps the penalty diagonal, and keeps the digits of one far from 0."""
    return ShrunkLinear._of(**vars(basis)) if isinstance(basis, Linear) else Textbook((basis,))

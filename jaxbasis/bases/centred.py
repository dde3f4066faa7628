"""A smooth whose columns have the mean 0 over the rows that were fitted, as in mgcv.

The constant, and any coefficient beside the smooth, then mean what they do without it. The span is the same, so a fit
knows nothing of this: only its textbook coefficients and columns do.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.bases.basis import SideBySide, Variables


class Centred(SideBySide):
    """Its one part is the smooth."""

    means: Float[Array, " m"]
    """Of the working columns."""

    def columns(self, x: Variables) -> Array:
        means = self.parts[0].textbook_row(jnp.concatenate([jnp.ones(1, self.means.dtype), self.means]))
        return super().columns(x) - means[1:, None]

    def to_textbook(self, coef: Array) -> Array:
        return super().to_textbook(coef).at[0].set(coef[0] + (self.means * coef[1:]).sum())

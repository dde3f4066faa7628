"""A basis in other columns of the same span."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.bases.basis import SideBySide, Variables


class Textbook(SideBySide):
    """A basis fitted in its textbook columns, since a penalty is on their coefficients."""

    def working_columns(self, x: Variables) -> Array:
        return jnp.where(self.live()[:, None], self.columns(x), 0)

    def to_textbook(self, coef: Array) -> Array:
        return coef

    def noise(self) -> Array:
        return jnp.zeros(self.size)


class Centred(SideBySide):
    """A smooth, its one part, with columns that have the mean 0 over the rows that were fitted, as in mgcv.

    The constant, and any coefficient beside the smooth, then mean what they do without it. The span is the same, so a
    fit knows nothing of this: only its textbook coefficients and columns do.
    """

    means: Float[Array, " m"]
    """Of the working columns."""

    def columns(self, x: Variables) -> Array:
        means = self.parts[0].textbook_row(jnp.concatenate([jnp.ones(1, self.means.dtype), self.means]))
        return super().columns(x) - means[1:, None]

    def to_textbook(self, coef: Array) -> Array:
        return super().to_textbook(coef).at[0].set(coef[0] + (self.means * coef[1:]).sum())

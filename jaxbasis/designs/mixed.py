"""A design in other columns of the same span."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core.arrays import matmul
from jaxbasis.designs.dense import Compressed, Dense
from jaxbasis.designs.design import Columns, Design


def mixed(design: Design, mixture: Float[Array, "batch p p"]) -> Design:
    """BT."""
    kind = Compressed if isinstance(design, Compressed) else Dense
    columns = matmul(jnp.swapaxes(mixture, 1, 2), design.dense())
    (live, noise), sizes = design.info, abs(lax.stop_gradient(mixture))
    info = Columns((live[:, :, None] & (sizes > 0)).any(1), (noise[:, :, None] * sizes).max(1))
    return kind(info, design.nonfinite, design.size, design.constant, columns)

"""A fit's curve and its derivatives, where the data determine them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.ranges import without_gaps
from jaxbasis.core.arrays import einsum, eps, if_any
from jaxbasis.core.pytree import Data, datasets, per_dataset
from jaxbasis.designs.choice import dense_design, design_for
from jaxbasis.engine.estimate import Frame, split_blanks
from jaxbasis.engine.textbook import is_deficient
from jaxbasis.solvers import triangular

Along = tuple[bool, ...]
"""Which of the variables that a model reads are the one that a derivative is taken in."""


def predict(parameters: tuple[Frame, Array], data: Data, order: int, along: Along) -> Float[Array, "batch n"]:
    """A frame without its factor promises that no live column was dropped."""
    frame, (coef, answered) = parameters[0], split_blanks(parameters[1])
    x, finite = per_dataset(without_gaps, data.x)
    count = datasets((parameters, data))

    def curve(x: Sequence[Array]) -> tuple[Array, Array]:
        design = design_for(frame.model, x, count)
        return design.matvec(coef.T), design.broken

    values, broken = _derivative(curve, order, along)(x)
    known = answered & finite & ~broken
    if frame.factor is not None:
        deficient, fixed = is_deficient(frame), lax.stop_gradient((frame, x))
        nowhere = jnp.zeros(values.shape, bool)
        empty = ~(frame.factor[:, :, 0] > 0).any(1, keepdims=True)
        known &= ~if_any(
            deficient | empty[:, 0], lambda: nowhere | _undetermined(*fixed, order, along), lambda: nowhere
        )
    return jnp.where(known, values, jnp.nan)


def _derivative(
    function: Callable[..., tuple[Array, Array]], order: int, along: Along
) -> Callable[..., tuple[Array, Array]]:
    """Each value depends on its own point alone, so moving all points at once gives every derivative."""
    if order == 0:
        return function

    def once(x: Sequence[Array]) -> tuple[Array, Array]:
        tangents = [jnp.full_like(variable, moves) for variable, moves in zip(x, along, strict=True)]
        return jax.jvp(function, (list(x),), (tangents,), has_aux=True)[1:]

    return _derivative(once, order - 1, along)


def _undetermined(frame: Frame, x: Sequence[Array], order: int, along: Along) -> Bool[Array, "batch n"]:
    """Where a row of B lies further along a null vector than the training rows did, and than rounding explains."""

    def rows(x: Sequence[Array]) -> tuple[Array, Array]:
        design = dense_design(frame.model, x)
        return design.dense(), design.broken

    columns, _ = _derivative(rows, order, along)(x)
    null = triangular.null_vectors(jnp.moveaxis(frame.factor, 0, -1))
    part = abs(einsum("bpk,bpn->bkn", jnp.moveaxis(null, -1, 0), columns)).max(1)
    size, slack = jnp.sqrt((columns**2).sum(1)), frame.slack[:, None]
    # The slack is in the units of the rows, which a derivative changes.
    return part > 2 * slack * (size if order else 1) + eps(part) ** 0.5 * size

"""A loss that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbasis.core.arrays import is_traced
from jaxbasis.core.tracing import as_written
from jaxbasis.families.family import Family


@dataclass(frozen=True, eq=False, repr=False)
class Loss(Family):
    """Minimises Σ w `fn(y, eta)`, where η = Bω + offset. There is no likelihood, so errors and criteria are NaN.

    Args:
        fn: a JAX function of one observation, which gives one number and is convex in `eta`. It may have kinks. Each
            new function object is traced afresh.
    """

    fn: Callable[[Any, Any], Any]

    name = "loss"
    is_users_loss = takes_any_y = True
    has_likelihood = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn must be a function fn(y, eta), not {self.fn!r}.")
        try:
            traced, value = jax.make_jaxpr(lambda y, eta: self.fn(y, eta), return_shape=True)(1.0, 1.0)
        except (TypeError, IndexError) as error:
            raise TypeError(f"A loss must be a JAX function fn(y, eta) of two numbers. It raised: {error}") from error
        if getattr(value, "shape", None) != () or not jnp.issubdtype(value.dtype, jnp.floating):
            raise ValueError(f"A loss must return one float, of shape (), for one observation. It returned {value}.")
        if any(map(is_traced, traced.consts)):
            raise ValueError("A loss cannot close over a traced value. Its settings must be plain numbers.")

    @as_written
    def each(self, y: Array, eta: Array) -> Array:
        """The loss of each of one dataset's rows."""
        return jax.vmap(self.fn)(y, eta).astype(eta.dtype)

    def _changed(self) -> list[str]:
        return [getattr(self.fn, "__name__", "fn")]

"""Columns from a user's own JAX function."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Variables
from jaxbasis.bases.ranges import filled
from jaxbasis.bases.term import Term
from jaxbasis.core.tracing import as_written
from jaxbasis.core.variables import as_matrix
from jaxbasis.host.values import Column


class Custom(Term):
    """The values of `fn(x, params)` at one observation.

    A dataset is `INVALID` if `fn` is not finite at one of its rows.

    Args:
        col: the variable to read, which `fn` gets as a scalar, or a sequence of them, which it gets as a vector.
        fn: a JAX function that returns a vector. Each new function object is traced afresh.
        params: a pytree of arrays. Pass here, not by closure, whatever is traced or differentiated.
        batch_axes: how many first axes of each array in `params` count datasets. By default all datasets share them.
    """

    fn: Callable[[Any, Any], Any] = eqx.field(static=True)
    params: Any
    scale: Any
    width: int = eqx.field(static=True)
    reads_vector: bool = eqx.field(static=True)
    param_axes: tuple[int, ...] = eqx.field(static=True)

    fixed_fields: ClassVar[tuple[str, ...]] = ("scale",)
    conditions_only: ClassVar[bool] = True

    def __init__(
        self,
        col: Column | Sequence[Column] = None,
        *,
        fn: Callable[[Any, Any], Any],
        params: Any = None,
        batch_axes: int = 0,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function fn(x, params), not {fn!r}.")
        self.cols = arguments.several_columns("Custom", col)
        self.reads_vector = not isinstance(col, str) and hasattr(col, "__len__")
        self.fn = fn
        self.scale = None
        self.params = jax.tree.map(_as_parameter, params, is_leaf=_is_list_of_numbers)
        batch_axes = arguments.count("batch_axes", batch_axes, 0)
        self.param_axes = tuple(leaf.ndim - batch_axes for leaf in jax.tree.leaves(self.params))
        if any(axes < 0 for axes in self.param_axes):
            raise ValueError(f"batch_axes is {batch_axes}, but an array in params has fewer axes than that.")

        def abstract(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)

        own = jax.tree.map(lambda leaf: abstract(leaf.shape[batch_axes:], leaf.dtype), self.params)
        shape = jax.eval_shape(self._apply, own, abstract((len(self.cols),), np.float32)).shape
        self.width = math.prod(shape)

    def core_axes(self) -> dict[str, Any]:
        return {"params": self.param_axes, "scale": 1}

    @property
    def size(self) -> int:
        return self.width

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"custom({', '.join(self.labels)}){j}" for j in range(1, self.width + 1))

    @as_written
    def _apply(self, params: Any, x: Float[Array, " d"]) -> Array:
        return jnp.asarray(self.fn(x if self.reads_vector else x[0], params)).astype(x.dtype).ravel()

    def _at(self, x: Float[Array, "d n"]) -> Float[Array, "m n"]:
        return jax.vmap(self._apply, (None, 1), 1)(self.params, x)

    def row(self, *x: Array) -> Array:
        return self._apply(self.params, jnp.stack(x))

    def columns(self, x: Variables) -> Array:
        # A row at which fn or its slope in params is not finite, such as the root of x = 0, would spoil the gradient of
        # params even if it is unused. There params count as constant, and a smooth row stands in for the derivative.
        points = as_matrix(x)
        fixed, at = lax.stop_gradient((self, points))
        floats = [leaf for leaf in jax.tree.leaves(fixed.params) if _is_float(leaf)]

        def moved(steps: list[Array]) -> Array:
            return fixed._replace(params=fixed.after_step("params", steps))._at(at)

        values, slopes = jax.jvp(moved, ([*map(jnp.zeros_like, floats)],), ([*map(jnp.ones_like, floats)],))
        finite = jnp.isfinite(values).all(0)
        smooth = finite & jnp.isfinite(slopes).all(0)
        rough = fixed._at(jnp.where((finite & ~smooth)[None], points, at))
        stand_in = jnp.where(smooth[None], points, at[:, smooth.argmax(), None])
        guarded = jax.tree.map(lambda leaf, held: jnp.where(smooth.any(), leaf, held), self, fixed)
        return jnp.where(smooth, guarded._at(stand_in), rough)

    def summarise_all(self, x: Variables) -> Any:
        return as_matrix(x)

    def fill(self, summary: Any) -> Self:
        values = abs(lax.stop_gradient(self)._at(filled(lax.stop_gradient(summary))))
        largest = jnp.where(jnp.isfinite(values), values, 0).max(1)
        return self._replace(scale=jnp.where(largest > np.finfo(values.dtype).tiny ** 0.5, largest, 1))

    def working_columns(self, x: Variables) -> Array:
        return self.columns(x) / self.scale[:, None]

    def to_textbook(self, coef: Array) -> Array:
        return jnp.concatenate([coef[:1], coef[1:] / self.scale])

    @property
    def movable(self) -> tuple[str, ...]:
        return ("params",) if any(map(_is_float, jax.tree.leaves(self.params))) else ()

    def free(self, field: str) -> list[Array]:
        return [jnp.ones_like(leaf) for leaf in jax.tree.leaves(self.params) if _is_float(leaf)]

    def after_step(self, field: str, step: Any) -> Any:
        # A parameter's own size is the only scale there is.
        each = iter(step)
        return jax.tree.map(lambda p: p + jnp.where(p == 0, 1, abs(p)) * next(each) if _is_float(p) else p, self.params)

    def settings(self) -> dict[str, Any]:
        return {}


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _is_list_of_numbers(value: Any) -> bool:
    return type(value) in (list, tuple) and bool(value) and all(isinstance(item, int | float) for item in value)


def _as_parameter(value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    array = np.array(value, float if type(value) is int or _is_list_of_numbers(value) else None)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"params must hold only arrays and numbers, not {value!r}.")
    return array

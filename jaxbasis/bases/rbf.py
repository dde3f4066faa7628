"""Gaussian radial basis functions."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbasis.bases import arguments, kmeans
from jaxbasis.bases.basis import Variables
from jaxbasis.bases.stack import StackableTerm
from jaxbasis.bases.term import in_use, resize
from jaxbasis.core.arrays import add_up, divide, namespace, root
from jaxbasis.core.variables import as_matrix
from jaxbasis.host.inputs import MOST_COLUMNS
from jaxbasis.host.values import Column


class RBF(StackableTerm):
    """exp(−‖x − c‖² / (2 width²)) for each centre c.

    Where the width is left to the data and there are several variables, each is first divided by its standard
    deviation, which the bound basis holds as `scale`.

    Args:
        cols: the variable to read, or a sequence of d of them.
        centers: `(..., k)`, or `(..., k, d)` for several variables, or a count, to be placed by k-means.
        width: a scalar, or `(..., k)` or `(..., 1)`. By default each k-means centre gets twice its cluster's radius or
            the distance to the nearest centre, whichever is greater. Given centres get the mean of that distance.
    """

    count: int = eqx.field(static=True)
    centers: Any
    width: Any
    scale: Any
    used: Any
    width_axes: int = eqx.field(static=True)

    fixed_fields: ClassVar[tuple[str, ...]] = ("scale",)
    takes_origin: ClassVar[bool] = True

    def __init__(self, cols: Column | Sequence[Column] = None, *, centers: Any, width: Any = None) -> None:
        self.cols = arguments.several_columns("RBF", cols)
        self.scale = self.used = None
        d = len(self.cols)
        self.zoned = arguments.zones(d, centers)
        if arguments.is_whole(centers):
            self.count, self.centers = arguments.count("centers", centers, 1, MOST_COLUMNS), None
        else:
            array = arguments.floats("centers", centers)
            if d == 1 and array.ndim > 1 and array.shape[-1] == 1 and isinstance(cols, list | tuple):
                array = array[..., 0]
            if array.ndim < min(d, 2) or array.size == 0 or (d > 1 and array.shape[-1] != d):
                expected = "(..., k)" if d == 1 else f"(..., k, {d})"
                raise ValueError(f"centers has shape {array.shape}, but must be a count or have shape {expected}.")
            self.count, self.centers = array.shape[-min(d, 2)], array
        self.width = None if width is None else arguments.positive("width", width)
        self.width_axes = 1 if self.width is None else min(self.width.ndim, 1)
        if self.width is not None and self.width.shape[-1:] not in ((), (1,), (self.count,)):
            expected = f"be a scalar or have shape (..., {self.count}) or (..., 1)"
            raise ValueError(f"width has shape {self.width.shape}, but must {expected}.")

    def core_axes(self) -> dict[str, Any]:
        return {"centers": min(len(self.cols), 2), "width": self.width_axes, "scale": 1, "used": 0}

    @property
    def size(self) -> int:
        return self.count

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"rbf({', '.join(self.labels)}){j}" for j in range(1, self.count + 1))

    def _points(self) -> Array:
        """The centres as `(k, d)`, with 0 for those that are padding."""
        return jnp.where(self.live()[:, None], self.centers.reshape(self.count, -1), 0)

    def _widths(self) -> Array:
        return jnp.where(self.width > 0, self.width, 1).reshape(-1, 1)

    def live(self) -> Array:
        return jnp.isfinite(self.centers.reshape(self.count, -1)).all(1)

    def valid(self) -> Array:
        return ((self.width > 0) | ~self.live()).all()

    def row(self, *x: Array) -> Array:
        return self.columns([each[None] for each in x])[:, 0]

    def columns(self, x: Variables) -> Array:
        offsets = as_matrix(x)[:, None] - self._points().T[:, :, None]
        if self.scale is not None:
            offsets = offsets / self.scale[:, None, None]
        squares = add_up((offsets / self._widths()[None]) ** 2)
        return jnp.where(self.live()[:, None], jnp.exp(-squares / 2), 0)

    def working_columns(self, x: Variables) -> Array:
        return self.columns(x)

    @property
    def is_bound(self) -> bool:
        return self.centers is not None and self.width is not None

    def summarise_all(self, x: Variables) -> Any:
        return None if self.is_bound else kmeans.standardise(as_matrix(x))

    def fill(self, summary: Any) -> Self:
        if self.is_bound:
            return self
        z, complete, mean, sd = summary
        if self.centers is None:
            found, width = kmeans.cluster(z, complete, self.count, self.used)
            centers = jnp.where(in_use(self.used, self.count)[:, None], mean[None] + found * sd[None], jnp.nan)
            bound = self._replace(centers=centers[:, 0] if len(self.cols) == 1 else centers, used=None)
        else:
            squared = kmeans.nearest_squared(self._points() / sd[None], self.live())
            distances = root(squared)
            typical = divide(distances.sum(), (squared > 0).sum(dtype=z.dtype))
            bound, width = self, jnp.full(self.count, jnp.where(typical > 0, typical, 1))
        if self.width is not None:
            return bound
        return bound._replace(width=width * sd[0]) if len(self.cols) == 1 else bound._replace(width=width, scale=sd)

    @property
    def smooth_between_breaks(self) -> bool:
        return True

    def break_points(self) -> Array:
        # Nine widths out, a bump is below rounding.
        steps = jnp.arange(-9, 10, 3, dtype=self.centers.dtype)[None]
        return (self._points()[:, :1] + self._widths() * (1 if self.scale is None else self.scale[0]) * steps).ravel()

    def moved(self, by: Sequence[Any]) -> Self:
        if self.centers is None:
            return self
        xp = namespace(by)
        amount = xp.stack(xp.broadcast_arrays(*by), axis=-1)
        return self._replace(centers=self.centers + (amount if len(by) == 1 else amount[..., None, :]))

    @property
    def movable(self) -> tuple[str, ...]:
        return ("centers", "width")

    def free(self, field: str) -> Array:
        value = getattr(self, field)
        live = self.live() if value.shape[:1] == (self.count,) else self.live().any()
        return jnp.broadcast_to(live, value.T.shape).T.astype(value.dtype)

    def after_step(self, field: str, step: Any) -> Array:
        if field == "width":
            return super().after_step(field, step)
        reach = self._widths() * (1 if self.scale is None else self.scale[None])
        return self.centers + (reach * step.reshape(self.count, -1)).reshape(step.shape)

    @property
    def capacity(self) -> int:
        return self.count

    def trimmed(self, capacity: int) -> Self:
        width = self.width
        if width is not None and self.width_axes:
            width = resize(namespace(width).broadcast_to(width, (*width.shape[:-1], self.count)), capacity)
        centers = resize(self.centers, capacity, -min(len(self.cols), 2))
        return self._replace(count=capacity, centers=centers, width=width, used=None)

    def settings(self) -> dict[str, Any]:
        return {"centers": self.count}

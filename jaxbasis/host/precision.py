"""Which float type a call uses, and how large values survive float32."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.core.arrays import is_traced
from jaxbasis.core.platform import default_device

# Shifting is worth a copy of x once its offset would cost it four bits.
_OFFSET_PER_RANGE = 16


def float_type(measured: Sequence[Any], *, traced: bool) -> np.dtype:
    """float64, unless every one of the `measured` arrays is a narrower float or float64 is not to be had."""
    narrow = measured and all(array.dtype.kind in "fV" and array.dtype.itemsize < 8 for array in measured)
    available = jax.dtypes.canonicalize_dtype(float) == np.float64 if traced else default_device().platform != "tpu"
    return np.dtype(np.float64 if available and not narrow else np.float32)


def origin_of(x: Any, dtype: np.dtype) -> Any:
    """Per dataset, what to subtract from `x` so that float32 can resolve it, or None if it is near enough to 0.

    An origin is itself a float32 number, so it passes through `jit` unchanged. A float64 fit has one too, since it may
    be handed to float32 code later, but takes it from a few points only.
    """
    if x.dtype.itemsize < 4 or x.dtype == np.float32 or x.shape[-1] == 0:
        return None
    if isinstance(x, jax.Array):
        if dtype == np.float64 or not jnp.issubdtype(x.dtype, jnp.integer):
            return None
        return (jax.lax.div(jnp.clip(0, x.min(-1), x.max(-1)), jnp.asarray(256, x.dtype)) * 256).astype(np.float32)
    if x.ndim == 1 and abs(float(x[0])) <= _OFFSET_PER_RANGE * abs(float(x[-1]) - float(x[0])) < np.inf:
        return None
    if dtype == np.float64:
        x = np.asfortranarray(x[..., :: max(x.shape[-1] // 4, 1)])
    x = np.where(np.isfinite(x), x, np.nan)
    low, high = np.fmin.reduce(x, axis=-1), np.fmax.reduce(x, axis=-1)
    # Shifted, an x that is constant but for rounding would look as if it varied.
    varies = high - low > 8 * np.finfo(float).eps * abs(low)
    far = varies & (abs(low) > _OFFSET_PER_RANGE * (high - low)) & (abs(low) < np.finfo(np.float32).max)
    if not (far.any() if dtype == np.float32 else far.sum() > varies.sum() / 2):
        return None
    together = np.nanmax(high) - np.nanmin(low) <= _OFFSET_PER_RANGE * (high - low)[far].min()
    return np.array(np.nanmin(low) if together else np.where(far, low, 0)).astype(np.float32).astype(float)


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In float64, without first rounding 64-bit integers, such as times in nanoseconds."""
    if a.dtype == np.int64 and abs(b).max(initial=0) < 2.0**62 and not (b % 1).any():
        return (a - b.astype(np.int64)).astype(float)
    return np.subtract(a, b, dtype=float)


def shifted(x: Any, origin: Any) -> Any:
    """`x - origin`, for an origin per dataset, without first rounding an exact `x` to float32."""
    origin = origin[..., None]
    if isinstance(x, jax.Array):
        origin = origin.astype(np.float32)
        if not jnp.issubdtype(x.dtype, jnp.signedinteger) and x.dtype != np.uint32:
            return x - origin
        whole = origin.astype(np.int32 if x.dtype.itemsize < 4 else x.dtype)
        return jnp.where(x >= whole, (x - whole).astype(float), -(whole - x).astype(float)) - (origin - whole)
    if not is_traced(origin):
        return difference(x, np.asarray(origin, float))
    head = x.astype(origin.dtype)
    tail = np.subtract(x, head, where=np.isfinite(x), out=np.zeros(x.shape)).astype(origin.dtype)
    # The barrier stops XLA from adding the two constants first.
    return jax.lax.optimization_barrier(head - origin) + tail

"""Which float type a call uses, and how large values survive float32."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbasis.core.arrays import is_traced

# Shifting is worth a copy of x once its offset would cost it four bits.
_OFFSET_PER_RANGE = 16


def default_device() -> Any:
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def float_type(measured: Sequence[Any], *, traced: bool) -> np.dtype:
    """float64, unless every one of the `measured` arrays is a narrower float or float64 is not to be had."""
    narrow = measured and all(array.dtype.kind in "fV" and array.dtype.itemsize < 8 for array in measured)
    available = jax.dtypes.canonicalize_dtype(float) == np.float64 if traced else default_device().platform != "tpu"
    return np.dtype(np.float64 if available and not narrow else np.float32)


def origin_of(x: Any) -> np.ndarray:
    """Per dataset, what to subtract from `x` before rounding it to float32: 0 unless x is far from 0 for its range.

    An origin is itself a float32 number, so it passes through `jit` unchanged.
    """
    if isinstance(x, jax.Array) or x.dtype.itemsize < 4 or x.dtype == np.float32 or x.shape[-1] == 0:
        return np.zeros(())
    x = np.where(np.isfinite(x), x, np.nan)
    low, high = np.fmin.reduce(x, axis=-1), np.fmax.reduce(x, axis=-1)
    # Shifted, an x that is constant but for rounding would look as if it varied.
    far = (abs(low) > _OFFSET_PER_RANGE * (high - low)) & (high - low > 8 * np.finfo(float).eps * abs(low))
    return np.where(far, low, 0).astype(np.float32).astype(float)


def shifted(x: Any, origin: Any) -> Any:
    """`x - origin`, for an origin per dataset, without first rounding a host `x` to float32."""
    origin = origin[..., None]
    if isinstance(x, jax.Array):
        return x - origin.astype(np.float32)
    if not is_traced(origin):
        return x - np.asarray(origin, float)
    head = x.astype(np.float32)
    tail = np.subtract(x, head, where=np.isfinite(x), out=np.zeros(x.shape)).astype(np.float32)
    # The barrier stops XLA from adding the two constants first.
    return jax.lax.optimization_barrier(head - origin) + tail

"""Which device a call runs on, and the one place that says how work is arranged for it.

A CPU is quickest on small chunks that stay in cache, and loops and conditions cost it nothing. An accelerator needs far
more work at once. Its host spends some microseconds on each *launch* of a kernel, and some tens on each *sync*: a
condition, or a trip of a loop of unknown length, for whose test it must wait. The choice changes no formula, so code
that was arranged for either is right on both.
"""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class Platform:
    is_accelerator: bool
    chunk_bytes: int
    """What a chunk of datasets may hold. On an accelerator, a traced call's chunks grow from there with its input."""
    least_block: int
    """A step on fewer numbers than these costs mostly its overhead, so no batch is split into smaller blocks."""
    fallback_block: int
    """How many numbers the columns may hold of the datasets that go to QR together."""
    unrolled: int
    """A recurrence of up to so many steps is written out, so that XLA can fuse them."""


CPU = Platform(False, chunk_bytes=2**22, least_block=2**16, fallback_block=2**18, unrolled=0)
ACCELERATOR = Platform(True, chunk_bytes=2**29, least_block=2**22, fallback_block=2**26, unrolled=40)

# JAX's caches of traces tell its values apart.
_chosen = jax.make_user_context(None)


def platform() -> Platform:
    return _chosen.value or (CPU if default_device().platform == "cpu" else ACCELERATOR)


def arranged_for(chosen: Platform) -> AbstractContextManager[Any]:
    """In this thread, arrange work for that platform, whatever the device."""
    return _chosen(chosen)


def default_device() -> Any:
    return usable_devices()[0]


def usable_devices() -> list[Any]:
    """Every local device, unless the user has named a default one."""
    named = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.local_devices(backend=named) if named is None or isinstance(named, str) else [named]


def memory_of(device: Any) -> float:
    """The bytes that JAX may use there. A CPU does not say, and a device that is only compiled for raises."""
    with suppress(jax.errors.JaxRuntimeError):
        return (device.memory_stats() or {}).get("bytes_limit", float("inf"))
    return float("inf")

"""Refusing at once what could not fit in this machine's memory."""

import os
import sys
from pathlib import Path

import jax

from jaxbasis.core.platform import memory_of, usable_devices

# Anything smaller is let through without a look.
_SMALL = 2**28
# Where a container sees its own limit, under either version of Linux's control groups.
_CONTAINER = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(what: str, needed: float, on_host: bool = False) -> None:
    """`what` needs about so many bytes: all `on_host`, or else on either side, where too much gets XLA's own error."""
    if needed <= _SMALL:
        return
    on_accelerators = sum(memory_of(device) for device in usable_devices() if device.platform != "cpu")
    if needed > (most := _most() if on_host else (_most() + on_accelerators) * jax.process_count()):
        raise ValueError(
            f"{what} would need about {needed / 1e9:,.1f} GB, and this process may have {most / 1e9:,.1f}."
        )


def _most() -> float:
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [int(text) for path in _CONTAINER if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for limit in limits if limit > 0)])

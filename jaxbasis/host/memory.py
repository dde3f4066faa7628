"""Refusing at once what could not fit in this machine's memory."""

import os
import sys
from pathlib import Path

import jax

from jaxbasis.host.precision import usable_devices

# Anything smaller is let through without a look.
_SMALL = 2**28
# Where a container sees its own limit, under either version of Linux's control groups.
_CONTAINER = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(what: str, needed: float) -> None:
    """`what` needs about so many bytes."""
    if needed > _SMALL and needed > (most := (_most() + _on_accelerators()) * jax.process_count()):
        raise ValueError(
            f"{what} would need about {needed / 1e9:,.1f} GB, and this process may have {most / 1e9:,.1f}."
        )


def _on_accelerators() -> float:
    """Arrays may lie on either side, so this is added to the host's. What is too much for one side gets XLA's error."""
    accelerators = [device for device in usable_devices() if device.platform != "cpu"]
    return sum((device.memory_stats() or {}).get("bytes_limit", float("inf")) for device in accelerators)


def _most() -> float:
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [int(text) for path in _CONTAINER if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for limit in limits if limit > 0)])

"""Refusing at once what could not fit in this machine's memory."""

import os
import sys

import jax

from jaxbasis.host.precision import default_device

# Anything smaller is let through without a look.
_SMALL = 2**28


def check_memory(what: str, needed: float) -> None:
    """`what` needs about so many bytes. An accelerator has its own memory, and its own error."""
    if needed > _SMALL and default_device().platform == "cpu" and needed > (most := _most() * jax.process_count()):
        raise ValueError(
            f"{what} would need about {needed / 1e9:,.1f} GB, and this process may have {most / 1e9:,.1f}."
        )


def _most() -> float:
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *(limit if limit > 0 else float("inf") for limit in limits),
    )

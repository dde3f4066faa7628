"""The map of a kernel over JAX arrays, as a pure function."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxbasis.core.pytree import Data, datasets
from jaxbasis.core.rules import thrifty
from jaxbasis.host.kernel import Kernel, compiled
from jaxbasis.host.precision import default_device
from jaxbasis.host.sizes import chunk_length


def map_traced(kernel: Kernel, parameters: Any, data: Data, bytes_each: int) -> Any:
    count = datasets((parameters, data))
    size = chunk_length(count, bytes_each, default_device().platform)
    if count <= 2 * size:
        return compiled(kernel, parameters, data)
    # Padding the batch would copy all of it, so take a length that divides it if there is one.
    dividing = (length for length in range(size, size // 2, -1) if count % length == 0)
    return _scan_chunks(kernel, next(dividing, size), parameters, data)


@jax.jit(static_argnums=(0, 1))
def _scan_chunks(kernel: Kernel, size: int, parameters: Any, data: Data) -> Any:
    leaves, structure = jax.tree.flatten((parameters, data))
    count = datasets(leaves)
    chunks = -(-count // size)

    def split(leaf: Any) -> Any:
        padding = [(0, chunks * size - count)] + [(0, 0)] * (leaf.ndim - 1)
        return (jnp.pad(leaf, padding, mode="edge") if count % size else leaf).reshape(chunks, size, *leaf.shape[1:])

    def run(own: list[Any]) -> Any:
        merged = [leaf if part is None else part for leaf, part in zip(leaves, own, strict=True)]
        return kernel(*structure.unflatten(merged))

    results = lax.map(thrifty(run), [None if leaf.shape[0] == 1 else split(leaf) for leaf in leaves])
    return jax.tree.map(lambda a: a[0] if a.shape[1] == 1 else a.reshape(chunks * size, *a.shape[2:])[:count], results)

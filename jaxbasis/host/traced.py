"""The map of a kernel over JAX arrays, as a pure function, on the devices where they lie."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxbasis.core import loops
from jaxbasis.core.arrays import is_traced, opaque
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import Data, Tree, datasets
from jaxbasis.core.rules import rematerialised
from jaxbasis.host import compiler
from jaxbasis.host.fork import refuse_if_forked
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sizes import chunk_length, device_chunk_length

# A kernel makes far larger arrays of its data, so only a few numbers may stay in XLA's sight.
_FOLDED = 64


def map_traced(kernel: Kernel, parameters: Any, data: Data, bytes_each: int) -> Any:
    refuse_if_forked()
    if (layout := _layout(jax.tree.leaves((data, parameters)))) is None:
        return map_locally(kernel, bytes_each, parameters, data)
    return _map_shards(kernel, bytes_each, *layout, parameters, data)


def is_sharded(tree: Any) -> bool:
    return _layout(jax.tree.leaves(tree)) is not None


def _layout(leaves: list[Any]) -> tuple[Any, tuple[str, ...]] | None:
    """The mesh and those of its axes over which the datasets are spread, if they are."""
    for leaf in leaves:
        if not isinstance(leaf, jax.Array) or leaf.shape[0] == 1:
            continue
        sharding = jax.typeof(leaf).sharding if is_traced(leaf) else leaf.sharding
        if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1 or sharding.mesh.manual_axes:
            continue
        axes = sharding.spec[0] if len(sharding.spec) else None
        if axes is None and is_traced(leaf):
            # Under jit, how an array lies over automatic axes is not known. Splitting it over all of them is free.
            axes = sharding.mesh.auto_axes
        axes = (axes,) if isinstance(axes, str) else tuple(axes or ())
        if axes and leaf.shape[0] % math.prod(sharding.mesh.shape[axis] for axis in axes) == 0:
            return sharding.mesh, axes
    return None


@functools.partial(compiler.jit, static=(0, 1, 2, 3))
def _map_shards(kernel: Kernel, bytes_each: int, mesh: Any, axes: tuple[str, ...], *arguments: Any) -> Any:
    """Each device runs the kernel on its own datasets, and takes its own branches."""
    local = functools.partial(map_locally, kernel, bytes_each)
    count = datasets(arguments) // math.prod(mesh.shape[axis] for axis in axes)

    def shard_of(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((min(leaf.shape[0], count), *leaf.shape[1:]), leaf.dtype)

    def placed(leaf: Any, spec: PartitionSpec) -> Any:
        return jax.sharding.reshard(leaf, NamedSharding(mesh, spec)) if mesh.are_all_axes_explicit else leaf

    inputs = jax.tree.map(lambda leaf: PartitionSpec(axes if leaf.shape[0] > 1 else None), arguments)
    results = jax.eval_shape(local, *jax.tree.map(shard_of, arguments))
    outputs = jax.tree.map(lambda leaf: PartitionSpec(axes if leaf.shape[0] == count else None), results)
    mapped = jax.shard_map(local, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    return mapped(*jax.tree.map(placed, arguments, inputs))


def map_locally(kernel: Kernel, bytes_each: float, parameters: Any, data: Data) -> Any:
    """For datasets that are all on one device."""
    count = datasets((parameters, data))
    if platform().is_accelerator:
        size = device_chunk_length(count, bytes_each, nbytes(data))
        return _run(kernel, parameters, data) if size >= count else _scan_slices(kernel, size, parameters, data)
    size = chunk_length(count, math.ceil(bytes_each)) if bytes_each else count
    if count <= 4 * size:
        return _run(kernel, parameters, data)
    # Padding the batch would copy all of it, so take a length that divides it if there is one.
    dividing = (length for length in range(size, size // 2, -1) if count % length == 0)
    return _scan_chunks(kernel, next(dividing, size), parameters, data)


def nbytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _opaque(tree: Tree) -> Tree:
    """Data that a jitted function captured is constant. One barrier for all the arrays would give each a tangent."""
    return jax.tree.map(functools.partial(opaque, most=_FOLDED), tree)


@functools.partial(compiler.jit, static=(0,))
def _run(kernel: Kernel, parameters: Any, data: Data) -> Any:
    return kernel(*_opaque((parameters, data)))


@functools.partial(compiler.jit, static=(0, 1))
def _scan_chunks(kernel: Kernel, size: int, parameters: Any, data: Data) -> Any:
    leaves, structure = jax.tree.flatten(_opaque((parameters, data)))
    count = datasets(leaves)
    chunks = -(-count // size)

    def split(leaf: Any) -> Any:
        padding = [(0, chunks * size - count)] + [(0, 0)] * (leaf.ndim - 1)
        return (jnp.pad(leaf, padding, mode="edge") if count % size else leaf).reshape(chunks, size, *leaf.shape[1:])

    def run(own: list[Any]) -> Any:
        merged = [leaf if part is None else part for leaf, part in zip(leaves, own, strict=True)]
        return kernel(*structure.unflatten(merged))

    results = loops.map(rematerialised(run), [None if leaf.shape[0] == 1 else split(leaf) for leaf in leaves])
    return jax.tree.map(lambda a: a[0] if a.shape[1] == 1 else a.reshape(chunks * size, *a.shape[2:])[:count], results)


@functools.partial(compiler.jit, static=(0, 1))
def _scan_slices(kernel: Kernel, size: int, parameters: Any, data: Data) -> Any:
    """For a few large chunks. The last overlaps the one before, since padding the batch would copy all of it."""
    arguments = _opaque((parameters, data))
    count = datasets(arguments)

    def run(start: Any) -> Any:
        own = jax.tree.map(lambda a: a if len(a) == 1 else lax.dynamic_slice_in_dim(a, start, size), arguments)
        return kernel(*own)

    def joined(leaf: Any) -> Any:
        if leaf.shape[1] == 1:
            return leaf[0]
        return jnp.concatenate([leaf[:-1].reshape(-1, *leaf.shape[2:]), leaf[-1, -count % size :]])

    starts = jnp.minimum(jnp.arange(0, count, size), count - size)
    return jax.tree.map(joined, loops.map(rematerialised(run), starts))

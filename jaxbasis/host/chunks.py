"""The map of a kernel over host data, in chunks of bounded memory."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import jax.core
import numpy as np

from jaxbasis.core.pytree import Data, datasets
from jaxbasis.host.kernel import (
    Kernel,
    compiled,
    compiled_for_cpu,
    compiled_packed,
    compiled_packed_for_cpu,
    compiled_quickly_for_cpu,
)
from jaxbasis.host.packing import pack, to_host
from jaxbasis.host.precision import usable_devices
from jaxbasis.host.progress import progress_bar
from jaxbasis.host.sizes import chunk_length

# JAX takes a NumPy array without copying it only if it starts on such a boundary.
_ALIGNMENT = 64
# Past this many threads, the Python between chunks, which holds the GIL, sets the pace.
_MAX_WORKERS = 8
# Up to this many observations, a kernel that compiles quickly runs as fast as one that is optimised.
_SHORT = 1024


def map_chunks(
    kernel: Kernel, parameters: Any, data: Data, dtype: np.dtype, length: int, cost: int, only: Any = None
) -> Any:
    """Run `kernel` over all datasets, or `only` those of an index array, and gather its results in NumPy arrays.

    The kernel sees observations padded to `length`, and holds about `cost` numbers for each.
    """
    total = datasets((parameters, data))
    count = total if only is None else len(only)
    devices = usable_devices()
    device = devices[0]
    if total == 1:
        return _run_one(kernel, parameters, data, dtype, length, device.platform)
    size = chunk_length(count, length * cost * dtype.itemsize, device.platform)
    jitted = compiled_for_cpu if device.platform == "cpu" else compiled
    with _settings(dtype, device):
        stage = _Stage(parameters, data, dtype, size, length)

        def run(buffers: list[Any], start: int) -> Any:
            chunk = slice(start, start + size) if only is None else only[start : start + size]
            return jitted(kernel, *stage.fill(buffers, chunk))

        buffers = stage.buffers()
        first, structure = jax.tree.flatten(run(buffers, 0))
        results = [
            np.array(leaf) if len(leaf) == 1 else np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in first
        ]

        def store(leaves: list[Any], start: int) -> int:
            stored = min(size, count - start)
            for result, leaf in zip(results, leaves, strict=True):
                if leaf.shape[0] > 1:
                    result[start : start + stored] = np.asarray(leaf)[:stored]
            return stored

        store(first, 0)
        if count > size:
            starts = itertools.count(size, size)

            def work(stop: threading.Event, advance: Callable[[int], Any], device: Any) -> None:
                with _settings(dtype, device):
                    own = stage.buffers()
                    while not stop.is_set() and (start := next(starts)) < count:
                        # Storing waits for the kernel, after which its buffers may be filled again.
                        advance(store(jax.tree.leaves(run(own, start)), start))

            with progress_bar(count, size) as advance:
                _in_threads(work, advance, devices, math.ceil(count / size) - 1)
    return structure.unflatten(results)


def _run_one(kernel: Kernel, parameters: Any, data: Data, dtype: np.dtype, length: int, platform: str) -> Any:
    sources, structure = jax.tree.flatten((parameters, data))
    leaves = []
    for source, (shape, kind, fill) in zip(sources, _layouts(sources, data, dtype, 1, length), strict=True):
        leaf = source[:]
        leaves.append(leaf if leaf.shape == shape and leaf.dtype == kind else _copy(leaf, np.full(shape, fill, kind)))
    jitted = compiled_quickly_for_cpu if length <= _SHORT else compiled_packed_for_cpu
    jitted = jitted if platform == "cpu" else compiled_packed
    with jax.enable_x64(dtype == np.float64), jax.core.eval_context():
        return to_host(jitted(kernel, pack(structure, leaves, np)))


def _layouts(sources: list[Any], data: Data, dtype: np.dtype, size: int, length: int) -> list[tuple[Any, Any, float]]:
    """For each input, the shape and dtype that the kernel sees, and what pads it.

    Added observations have NaN in x, which leaves them out, and 0 elsewhere.
    """
    fills = [np.nan] * len(data.x) + [0.0 for array in data[1:] if array is not None]
    fixed = len(sources) - len(fills)
    rows = [size if source.shape[0] > 1 else 1 for source in sources]
    parameters = zip(rows, sources[:fixed], strict=False)
    return [((count, *a.shape[1:]), dtype if a.dtype.kind == "f" else a.dtype, 0.0) for count, a in parameters] + [
        ((count, length), dtype, fill) for count, fill in zip(rows[fixed:], fills, strict=True)
    ]


@contextmanager
def _settings(dtype: np.dtype, device: Any) -> Iterator[None]:
    """For this thread only: the call's precision and device, outside any `jit` or `scan` that is being traced."""
    with jax.enable_x64(dtype == np.float64), jax.default_device(device), jax.core.eval_context():
        yield


def _in_threads(work: Callable[..., None], advance: Callable[[int], Any], devices: list[Any], chunks: int) -> None:
    """Share `work` between this thread and a few more, two or more a device, so that copying overlaps computing."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(max(min(cores, _MAX_WORKERS), len(devices) * (1 if devices[0].platform == "cpu" else 2), 2), chunks)
    stop = threading.Event()

    def work_then_stop(worker: int) -> None:
        try:
            work(stop, advance, devices[worker % len(devices)])
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(max(workers - 1, 1)) as pool:
        others = [pool.submit(work_then_stop, worker) for worker in range(1, workers)]
        work_then_stop(0)
        for other in others:
            other.result()


class _Stage:
    """Copies chunks of the inputs into arrays of the kernel's shapes and dtype. Added datasets repeat the last one."""

    def __init__(self, parameters: Any, data: Data, dtype: np.dtype, size: int, length: int) -> None:
        self.sources, self.structure = jax.tree.flatten((parameters, data))
        self.layouts = _layouts(self.sources, data, dtype, size, length)
        pairs = zip(self.sources, self.layouts, strict=True)
        self.shared = [
            _copy(source[:], _aligned(*layout)) if source.shape[0] == 1 else None for source, layout in pairs
        ]

    def buffers(self) -> list[Any]:
        """One thread's arguments: what is shared, and arrays to be refilled."""
        pairs = zip(self.shared, self.layouts, strict=True)
        return [_aligned(*layout) if held is None else held for held, layout in pairs]

    def fill(self, buffers: list[Any], chunk: Any) -> Any:
        for source, held, buffer in zip(self.sources, self.shared, buffers, strict=True):
            if held is None:
                _copy(source[chunk], buffer)
        return self.structure.unflatten(buffers)


def _copy(values: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    buffer[tuple(map(slice, values.shape))] = values
    if len(values) < len(buffer):
        buffer[len(values) :] = buffer[len(values) - 1]
    return buffer


def _aligned(shape: tuple[int, ...], dtype: np.dtype, fill: float) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    raw = np.empty(nbytes + _ALIGNMENT, np.uint8)
    buffer = raw[-raw.ctypes.data % _ALIGNMENT :][:nbytes].view(dtype).reshape(shape)
    buffer.fill(fill)
    return buffer

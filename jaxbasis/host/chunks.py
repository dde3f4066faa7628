"""The map of a kernel over host data, in chunks of bounded memory."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.core
import numpy as np

from jaxbasis.core.platform import Platform, arranged_for, platform, usable_devices
from jaxbasis.core.pytree import Data, datasets
from jaxbasis.evaluator import Stopped
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.program import program_for
from jaxbasis.host.progress import progress_bar
from jaxbasis.host.sizes import host_chunk_length

# JAX takes a NumPy array without copying it only if it starts on such a boundary.
_ALIGNMENT = 64
# Past this many threads, the Python between chunks, which holds the GIL, sets the pace.
_MAX_WORKERS = 8


def map_chunks(
    kernel: Kernel,
    parameters: Any,
    data: Data,
    dtype: np.dtype,
    length: int,
    cost: int,
    only: Any = None,
    may_evaluate: bool = True,
    may_compile: bool = True,
) -> Any:
    """Run `kernel` over all datasets, or `only` those of an index array, and gather its results in NumPy arrays.

    The kernel sees observations padded to `length`, and holds about `cost` numbers for each. Unless it `may_compile`,
    the result for a batch is None once compiling is due.
    """
    total = datasets((parameters, data))
    count = total if only is None else len(only)
    devices = usable_devices()
    backend = devices[0].platform
    if total == 1:
        return _run_one(kernel, parameters, data, dtype, length, backend, may_evaluate)
    size, chosen = host_chunk_length(count, length * dtype.itemsize, cost), platform()
    chunks, stage = math.ceil(count / size), _Stage(parameters, data, dtype, size, length)

    def filled(buffers: list[Any], start: int) -> list[Any]:
        chunk = slice(start, start + size) if only is None else only[start : start + size]
        return stage.fill(buffers, chunk, in_place=platform().is_accelerator)

    with _settings(dtype, devices[0], chosen):
        leaves = filled(stage.buffers(), 0)
        program = program_for(kernel, stage.structure, leaves)
        allowance = program.allowance(chunks, backend) if may_evaluate else 0
        evaluated = program.evaluate(leaves, allowance)
        # The first chunk stands for the others, but may be an easy one. Any that takes far more is compiled after all.
        allowance = 0 if evaluated is None else 2 * allowance
        if evaluated is None and not may_compile:
            return None
        first = evaluated or program.run_chunk(leaves, backend)
        results = [
            np.array(leaf) if len(leaf) == 1 else np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in first
        ]

    def store(leaves: list[Any], start: int) -> int:
        stored = min(size, count - start)
        for result, leaf in zip(results, leaves, strict=True):
            if leaf.shape[0] > 1:
                result[start : start + stored] = np.asarray(leaf)[:stored]
        return stored

    def work(stop: threading.Event, advance: Callable[[int], Any], device: Any) -> None:
        def taken() -> Iterator[int]:
            while not stop.is_set() and (start := next(starts)) < count:
                yield start

        with _settings(dtype, device, chosen), suppress(Stopped):
            if platform().is_accelerator and not allowance:
                # One set of buffers may still be in use while the next is filled.
                sets = itertools.cycle([stage.buffers(), stage.buffers()])
                for start, found in program.run_overlapped(((at, filled(next(sets), at)) for at in taken()), backend):
                    advance(store(found, start))
                return
            own = stage.buffers()
            for start in taken():
                leaves = filled(own, start)
                found = program.evaluate(leaves, allowance, stop) or program.run_chunk(leaves, backend)
                # Storing waits for the kernel, after which its buffers may be filled again.
                advance(store(found, start))

    store(first, 0)
    if chunks > 1:
        starts = itertools.count(size, size)
        with progress_bar(count, size) as advance:
            _in_threads(work, advance, devices, chunks - 1)
    return program.structure.unflatten(results)


def _run_one(
    kernel: Kernel, parameters: Any, data: Data, dtype: np.dtype, length: int, backend: str, may_evaluate: bool
) -> Any:
    sources, structure = jax.tree.flatten((parameters, data))
    leaves = []
    for source, (shape, kind, fill) in zip(sources, _layouts(sources, data, dtype, 1, length), strict=True):
        leaf = source[:]
        leaves.append(leaf if leaf.shape == shape and leaf.dtype == kind else _copy(leaf, np.full(shape, fill, kind)))
    with jax.enable_x64(dtype == np.float64), jax.core.eval_context():
        program = program_for(kernel, structure, leaves)
        found = program.evaluate(leaves, program.allowance(1, backend) if may_evaluate else 0)
        found = program.run_one(leaves, backend, length) if found is None else map(np.array, found)
        return program.structure.unflatten(found)


def _layouts(sources: list[Any], data: Data, dtype: np.dtype, size: int, length: int) -> list[tuple[Any, Any, float]]:
    """For each input, the shape and dtype that the kernel sees, and what pads it.

    Added observations have NaN in x, which leaves them out, and 0 elsewhere.
    """
    fills = [np.nan] * len(jax.tree.leaves(data.x)) + [0.0 for array in data[1:] if array is not None]
    fixed = len(sources) - len(fills)
    rows = [size if source.shape[0] > 1 else 1 for source in sources]
    parameters = zip(rows, sources[:fixed], strict=False)
    return [((count, *a.shape[1:]), dtype if a.dtype.kind == "f" else a.dtype, 0.0) for count, a in parameters] + [
        ((count, *a.shape[1:-1], length), dtype, fill)
        for count, a, fill in zip(rows[fixed:], sources[fixed:], fills, strict=True)
    ]


@contextmanager
def _settings(dtype: np.dtype, device: Any, chosen: Platform) -> Iterator[None]:
    """For this thread only: the call's precision, device and platform, outside any trace."""
    with jax.enable_x64(dtype == np.float64), jax.default_device(device), arranged_for(chosen), jax.core.eval_context():
        yield


def _in_threads(work: Callable[..., None], advance: Callable[[int], Any], devices: list[Any], chunks: int) -> None:
    """Share `work` between this thread and a few more, two or more a device, so that storing overlaps computing."""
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
        try:
            others = [pool.submit(work_then_stop, worker) for worker in range(1, workers)]
            work_then_stop(0)
            for other in others:
                other.result()
        finally:
            # Ctrl-C may come while the threads are still being started.
            stop.set()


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
        """One thread's arrays to be refilled. Each is made when it is first needed."""
        return [functools.cache(functools.partial(_aligned, *layout)) for layout in self.layouts]

    def fill(self, buffers: list[Any], chunk: Any, in_place: bool) -> list[Any]:
        """An accelerator copies its arguments anyway, so it reads `in_place` those that need no padding or cast."""

        def staged(values: np.ndarray, layout: Any, buffer: Callable[[], np.ndarray]) -> np.ndarray:
            ready = in_place and (values.shape, values.dtype) == layout[:2]
            return np.asarray(values) if ready and values.flags.c_contiguous else _copy(values, buffer())

        rows = zip(self.sources, self.shared, self.layouts, buffers, strict=True)
        return [staged(source[chunk], layout, own) if held is None else held for source, held, layout, own in rows]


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

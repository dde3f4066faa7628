"""The few shapes to which work is rounded, since each new shape is traced and compiled afresh."""

import math

from jaxbasis.core.platform import default_device, memory_of, platform

# On an accelerator a traced call's chunk may hold twice its input, or 2 GiB, up to a quarter of the device's memory.
_OF_INPUT, _LEAST_CHUNKS, _OF_MEMORY = 2, 4, 1 / 4
# XLA stores about this many times the numbers that a kernel must hold.
_STORED = 2
# From the host, copying takes longer than fitting, and small chunks let it overlap the storing of results.
_LEAST_COST_FROM_HOST = 8

# On the host, a dataset with more observations than this goes through in parts.
LONG = 2**17

_SHORTEST = 128
_FEWEST = 8
# With more datasets than these, padding costs an evaluated kernel more time than one more trace does.
_FEW_DATASETS = 64
# Below this many numbers a call costs mostly its dispatch, so doubling the work is free.
_SMALL_WORK = 2**15
# From this many datasets on, padding would cost more, call after call, than compiling costs once.
_LARGE_BATCH = 1024


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def padded_length(n: int, count: int) -> int:
    """How many observations the kernel sees when each of `count` datasets has `n`."""
    if count >= _LARGE_BATCH:
        return max(n, 1)
    if n * count <= _SMALL_WORK:
        return max(_power_of_two(n), _SHORTEST if count <= _FEW_DATASETS else _SHORTEST // 2)
    step = max(_power_of_two(n) // 8, 1)
    return -(-n // step) * step


def chunk_length(count: int, bytes_each: int) -> int:
    """How many datasets go in a chunk: at least 2, which tells their arrays from shared ones."""
    fitting = _power_of_two(platform().chunk_bytes // bytes_each + 1) // 2
    return max(min(fitting, max(_power_of_two(count), _FEWEST)), 2)


def host_chunk_length(count: int, input_bytes: int, cost: int) -> int:
    """The same for host data, where a kernel holds `cost` times the `input_bytes` of each dataset."""
    return chunk_length(count, input_bytes * (max(cost, _LEAST_COST_FROM_HOST) if platform().is_accelerator else cost))


def device_chunk_length(count: int, bytes_each: float, input_bytes: int) -> int:
    """The same for data that are on an accelerator already, and take up so many bytes in all. Chunks are even."""
    budget = max(_LEAST_CHUNKS * platform().chunk_bytes, _OF_INPUT * input_bytes)
    budget = min(budget, _OF_MEMORY * memory_of(default_device()))
    return max(-(-count // max(math.ceil(count * bytes_each * _STORED / budget), 1)), 2)

"""The few shapes to which work is rounded, since each new shape is traced and compiled afresh."""

# On a CPU a chunk should stay in cache. An accelerator needs far more work than that to be kept busy.
CPU_CHUNK_BYTES = 2**22
ACCELERATOR_CHUNK_BYTES = 2**29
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


def chunk_length(count: int, bytes_each: int, platform: str) -> int:
    """How many datasets go in a chunk: at least 2, which tells their arrays from shared ones."""
    budget = CPU_CHUNK_BYTES if platform == "cpu" else ACCELERATOR_CHUNK_BYTES
    fitting = _power_of_two(budget // bytes_each + 1) // 2
    return max(min(fitting, max(_power_of_two(count), _FEWEST)), 2)


def host_chunk_length(count: int, input_bytes: int, cost: int, platform: str) -> int:
    """The same for host data, where a kernel holds `cost` times the `input_bytes` of each dataset."""
    return chunk_length(
        count, input_bytes * (cost if platform == "cpu" else max(cost, _LEAST_COST_FROM_HOST)), platform
    )

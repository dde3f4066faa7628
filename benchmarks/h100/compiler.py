"""Compiling for an H100 that is not there."""

import time

import jax
from jax.experimental import topologies

# The card as XLA describes one.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{major: 9}",
}
_TARGET = f"""
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {{{" ".join(f"{key}: {value}" for key, value in _DEVICE.items())}}}
runtime_version {{major: 12 minor: 8}} dnn_version_info {{major: 9 minor: 7}}
"""
# XLA tunes matrix products by timing them on the card.
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def compile_for_h100(function, shapes):
    """For float32 arguments of those shapes on the device: the program, and the seconds to trace and compile it."""
    (device,) = topologies.get_topology_desc(platform="cuda", target_config=_TARGET, topology="1x1x1").devices
    sharding, start = jax.sharding.SingleDeviceSharding(device), time.perf_counter()
    with jax.default_device(device):
        traced = jax.jit(function).trace(*(jax.ShapeDtypeStruct(each, "float32", sharding=sharding) for each in shapes))
    return traced.lower().compile(_OPTIONS), time.perf_counter() - start

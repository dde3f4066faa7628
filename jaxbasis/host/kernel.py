"""A pure function of a chunk of datasets, and its compiled form."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxbasis.core.pytree import Data
from jaxbasis.host.packing import Packed, pack, unpack

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_has_compiled = threading.Event()


@dataclass(frozen=True)
class Kernel:
    """`function(parameters, data, *options)`, whose options are static.

    Every array that goes in or comes out has datasets on its first axis, of length 1 where all share it.
    """

    function: Callable[..., Any]
    options: tuple[Any, ...] = ()

    def __call__(self, parameters: Any, data: Data) -> Any:
        return self.function(parameters, data, *self.options)


def release_if_crowded() -> None:
    """On Linux a compiled kernel holds up to thousands of a process's memory maps, and XLA aborts when they run out."""
    if _has_compiled.is_set() and _MOST_MAPS.exists():
        _has_compiled.clear()
        if _MAPS.read_bytes().count(b"\n") > int(_MOST_MAPS.read_text()) * 0.7:
            jax.clear_caches()


def _run(kernel: Kernel, parameters: Any, data: Data) -> Any:
    _has_compiled.set()
    return kernel(parameters, data)


def _run_packed(kernel: Kernel, arguments: Packed) -> Packed:
    leaves, structure = jax.tree.flatten(_run(kernel, *unpack(arguments, arguments.arrays)))
    return pack(structure, leaves, jnp)


def _jit(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # XLA rejects options that it does not know, so they go only to the releases that they were tried on.
    return jax.jit(function, static_argnums=0, compiler_options=options if jax.__version_info__ < (0, 13) else None)


compiled = jax.jit(_run, static_argnums=0)

# On the host every core already has a chunk of its own, so splitting each loop across threads only adds waiting.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}
compiled_for_cpu = _jit(_run, _ONE_CORE)

compiled_packed = jax.jit(_run_packed, static_argnums=0)

# One dataset takes far longer to compile than to fit. jax 0.10 still has XLA's older, quicker code generator.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
compiled_packed_for_cpu = _jit(_run_packed, _ONE_CORE | _OLDER)
compiled_quickly_for_cpu = _jit(_run_packed, {"xla_backend_optimization_level": 1} | _OLDER)

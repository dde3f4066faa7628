"""A pure function of a chunk of datasets, and its compiled form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxbasis.core.pytree import Data


@dataclass(frozen=True)
class Kernel:
    """`function(parameters, data, *options)`, whose options are static.

    Every array that goes in or comes out has datasets on its first axis, of length 1 where all share it.
    """

    function: Callable[..., Any]
    options: tuple[Any, ...] = ()

    def __call__(self, parameters: Any, data: Data) -> Any:
        return self.function(parameters, data, *self.options)


def _run(kernel: Kernel, parameters: Any, data: Data) -> Any:
    return kernel(parameters, data)


compiled = jax.jit(_run, static_argnums=0)

# On the host every core already has a chunk of its own, so splitting each loop across threads only adds waiting.
# XLA rejects options that it does not know, so they go only to the releases that they were tried on.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}
compiled_for_cpu = jax.jit(
    _run, static_argnums=0, compiler_options=_CPU_OPTIONS if jax.__version_info__ < (0, 13) else None
)

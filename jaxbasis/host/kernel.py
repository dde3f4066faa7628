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


@jax.jit(static_argnums=0)
def compiled(kernel: Kernel, parameters: Any, data: Data) -> Any:
    return kernel(parameters, data)

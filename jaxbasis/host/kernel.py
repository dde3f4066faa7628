"""A pure function of a chunk of datasets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxbasis.core.pytree import Data
from jaxbasis.core.tracing import inlined, standard_promotion


@dataclass(frozen=True)
class Kernel:
    """`function(parameters, data, *options)`, whose options are static.

    Every array that goes in or comes out has datasets on its first axis, of length 1 where all share it.
    """

    function: Callable[..., Any]
    options: tuple[Any, ...] = ()

    @standard_promotion
    @inlined
    def __call__(self, parameters: Any, data: Data) -> Any:
        return self.function(parameters, data, *self.options)

"""One way to answer a call, which may leave some datasets to another."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxbasis.host.kernel import Kernel


def _unchanged(result: Any, parameters: Any) -> tuple[Any, Any]:
    return result, parameters


class Route(NamedTuple):
    run: Kernel
    """From the parameters and data to the result, and which datasets are settled."""
    cost: float
    """About how many numbers it holds for each observation."""
    prepare: Kernel | None = None
    """The work for each design, on data with no y. `run` then takes (prepared, parameters) and one design's data."""
    settles: Kernel | None = None
    """Which datasets `run` will settle, from what was prepared. A traced call then runs just one of its two routes."""
    derivative: Kernel | None = None
    """Or else, the kernel whose derivative stands for that of `run`."""
    hand_over: Callable[[Any, Any], tuple[Any, Any]] = _unchanged
    """From the first route's result and parameters, that result in the form of the next, and the next's parameters."""
    resumes: bool = False
    """Whether it can run only on parameters that were handed over."""

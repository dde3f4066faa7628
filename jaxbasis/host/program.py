"""A kernel traced for one set of shapes, and the two ways to run it: evaluated by NumPy, or compiled by XLA.

It is evaluated until that has cost about as much as compiling would. Both costs are counted from the jaxpr, never read
from a clock, so a script takes the same way at the same call each time that it runs.
"""

import functools
import itertools
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun, jaxprs_in_params

from jaxbasis import evaluator
from jaxbasis.core.arrays import is_traced
from jaxbasis.core.platform import default_device, platform
from jaxbasis.core.tracing import collector_paused
from jaxbasis.host import compiler
from jaxbasis.host.fork import is_forked, refuse_if_forked
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.packing import Layout, layout_of, pack, unpack

Key = TypeVar("Key")

MODES = "auto", "always", "never"
# What compiling costs, in the evaluator's units of work: for any program, and for each of its equations.
_TO_START, _FOR_EACH = 1e8, 1e6
# About two seconds of work.
_ONCE = 2e9
# Up to this many observations, a kernel that compiles quickly runs as fast as one that is optimised.
_SHORT = 1024


def compile_mode() -> str:
    if (mode := os.environ.get("JAXBASIS_COMPILE") or "auto") not in MODES:
        raise ValueError(f"The environment variable JAXBASIS_COMPILE must be one of {MODES}, not {mode!r}.")
    return mode


class Program:
    """It takes and gives the leaves of pytrees."""

    def __init__(self, kernel: Kernel, structure: Any, layout: Layout, *_settings: Any) -> None:
        arguments = structure.unflatten([jax.ShapeDtypeStruct(*each) for each in layout])
        with collector_paused():
            self.jaxpr, results = jax.make_jaxpr(kernel.__call__, return_shape=True)(*arguments)
        self.structure = jax.tree.structure(results)
        """Of the results."""
        self._inputs, self._outputs = layout, layout_of(self.jaxpr.out_avals)
        self._credit = _TO_START + _FOR_EACH * count_equations(self.jaxpr.jaxpr)
        """How much more work may be evaluated before compiling is the cheaper way."""
        self._compiled: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def allowance(self, chunks: int, backend: str) -> float:
        """How much work may be evaluated for each of so many chunks. 0 says to compile."""
        mode = compile_mode()
        if mode == "always" or backend != "cpu":
            return 0
        return math.inf if is_forked() or mode == "never" else max(self._credit, 0) / chunks

    def evaluate(
        self, leaves: Sequence[np.ndarray], allowance: float, stop: threading.Event | None = None
    ) -> list[Any] | None:
        """None says to compile. The credit that is left does not depend on the order in which threads come here."""
        if not allowance:
            return None
        meter, found = evaluator.Meter(allowance, stop), None
        with collector_paused(), suppress(evaluator.Unsupported, evaluator.Overspent):
            found = evaluator.evaluate(self.jaxpr, leaves, meter)
            jax.monitoring.record_event("/jaxbasis/evaluated")
        with self._lock:
            self._credit = 0 if found is None else self._credit - int(meter.work)
        return found

    def evaluate_once(self, leaves: Sequence[np.ndarray]) -> list[Any] | None:
        """For a result that is kept. The answer does not depend on the credit that earlier calls have used."""
        if any(map(is_traced, self.jaxpr.consts)):
            return None
        with collector_paused(), suppress(evaluator.Unsupported, evaluator.Overspent):
            return evaluator.evaluate(self.jaxpr, leaves, evaluator.Meter(_ONCE))
        return None

    def run_chunk(self, leaves: Sequence[np.ndarray], backend: str) -> list[Any]:
        """Compiled. The results are JAX arrays, which on a CPU may not be ready yet."""
        return _run(self._for_chunks(backend), leaves, backend)

    def run_overlapped(self, chunks: Iterable[tuple[Key, list[Any]]], backend: str) -> Iterator[tuple[Key, list[Any]]]:
        """Compiled, on an accelerator: each chunk's key and results. One is copied there while the one before it runs.

        Nothing is in flight between turns. So a kernel starts only on input that has arrived, and a copy gets its
        memory before any kernel can have borrowed it.
        """
        refuse_if_forked()
        compiled, waiting = self._for_chunks(backend), None
        for chunk in itertools.chain(chunks, [None]):
            with _turn():
                sent = chunk and (chunk[0], jax.device_put(chunk[1]))
                found = waiting and (waiting[0], compiled(*waiting[1]))
                jax.block_until_ready((sent, found))
            if found:
                yield found
            waiting = sent

    def _for_chunks(self, backend: str) -> Any:
        if backend not in self._compiled:
            options = compiler.ONE_CORE if backend == "cpu" else None
            self._compiled.setdefault(backend, compiler.jit(jaxpr_as_fun(self.jaxpr), options))
        return self._compiled[backend]

    def run_one(self, leaves: Sequence[np.ndarray], backend: str, length: int) -> list[Any]:
        """Compiled, for one dataset of that length."""
        if (key := (backend, length <= _SHORT)) not in self._compiled:
            options = compiler.ONE_SHORT_DATASET if length <= _SHORT else compiler.ONE_DATASET
            packed = functools.partial(_packed, self.jaxpr, self._inputs)
            self._compiled[key] = compiler.jit(packed, options if backend == "cpu" else None)
        # Read without waiting, an array whose kernel ran out of memory aborts the process. Waiting raises.
        arrays = [np.array(array.block_until_ready()) for array in _run(self._compiled[key], pack(leaves, np), backend)]
        return unpack(arrays, self._outputs)


_turns: dict[Any, threading.Lock] = {}


def _turn() -> threading.Lock:
    """Threads take turns at an accelerator.

    With jax 0.11.2 on a GPU, when several threads copied arguments in and ran kernels at once, about one kernel in a
    thousand saw the end of its input as zeros or as other data.
    """
    return _turns.setdefault(default_device(), threading.Lock())


def _run(compiled: Any, arguments: Sequence[np.ndarray], backend: str) -> list[Any]:
    refuse_if_forked()
    if backend == "cpu":
        return compiled(*arguments)
    with _turn():
        return jax.block_until_ready(compiled(*arguments))


_cached = functools.lru_cache(maxsize=256)(Program)


def program_for(kernel: Kernel, structure: Any, leaves: Sequence[np.ndarray]) -> Program:
    """Call it under the settings of the call's precision."""
    return _cached(kernel, structure, layout_of(leaves), jax.dtypes.canonicalize_dtype(float), platform())


def count_equations(jaxpr: Any) -> int:
    """With those of every branch, and of a function once for each of its calls, which is how XLA compiles it."""
    counts: dict[Any, int] = {}

    def count(jaxpr: Any) -> int:
        if jaxpr not in counts:
            nested = (each for equation in jaxpr.eqns if equation.params for each in jaxprs_in_params(equation.params))
            counts[jaxpr] = len(jaxpr.eqns) + sum(map(count, nested))
        return counts[jaxpr]

    return count(jaxpr)


def _packed(jaxpr: Any, layout: Layout, *arrays: Any) -> list[Any]:
    return pack(list(map(jnp.asarray, jaxpr_as_fun(jaxpr)(*unpack(arrays, layout)))), jnp)

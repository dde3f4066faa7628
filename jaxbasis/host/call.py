"""One public call's way between the user's batch and a kernel's flat list of datasets."""

import dataclasses
import functools
import math
import operator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from jaxbasis.core.arrays import is_staging, namespace
from jaxbasis.core.mapping import mapped_count
from jaxbasis.core.platform import CPU, arranged_for, platform
from jaxbasis.core.pytree import Data, Tree, datasets, stacked, unstacked
from jaxbasis.core.variables import FEW, Stacked
from jaxbasis.host import sources
from jaxbasis.host.chunks import map_chunks
from jaxbasis.host.compiler import release_if_crowded
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.memory import check_memory
from jaxbasis.host.precision import float_type, shifted
from jaxbasis.host.program import program_for
from jaxbasis.host.shapes import Shape, with_axes
from jaxbasis.host.sizes import LONG, padded_length
from jaxbasis.host.traced import map_traced
from jaxbasis.host.values import is_sparse


@dataclass(frozen=True)
class Call:
    batch: Shape
    n: int
    dtype: np.dtype
    traced: bool
    """Whether an input is a JAX array, which makes the call a pure function."""
    may_evaluate: bool = True
    """Whether a host call's kernels may run without being compiled."""
    design_batch: Shape = ()
    """The batch shape, with 1 along each axis on which only y and the offset vary."""
    shares_y: bool = False
    """For a traced call: whether every design has the same responses."""

    @property
    def count(self) -> int:
        return math.prod(self.batch)

    @property
    def designs(self) -> int:
        return math.prod(self.design_batch)

    @property
    def responses(self) -> int:
        """For each design."""
        return self.count // self.designs

    @property
    def length(self) -> int:
        """How many observations kernels see."""
        return max(self.n, 1) if self.traced else padded_length(self.n, self.count)

    def is_large(self, copies: int = 1) -> bool:
        """Whether the work of so many such calls, under `vmap`, outweighs the overhead of a step."""
        return copies * self.count * self.length > platform().least_block

    def flatten(self, tree: Tree) -> Tree:
        """For a kernel, a pytree whose leaves each start with an axis per batch axis."""
        return jax.tree.map(self._flatten, tree)

    def flatten_data(self, array: Any, origin: Any = None) -> Any:
        """For a kernel, an array with observations on its last axis, less an `origin` per dataset."""
        if origin is not None and not self.traced and array.size > min(array.shape[-1], LONG):
            return sources.Shifted(self.flatten_data(array), self.flatten_data(origin[..., None]))
        if origin is not None:
            array = shifted(array, origin)
        if not is_sparse(array):
            array = with_axes(array, len(self.batch) + 1)
        if not self.traced:
            return sources.flatten(array, self.batch)
        if is_sparse(array):
            array = with_axes(array.toarray(), len(self.batch) + 1)
        array = self._flatten(array.astype(self.dtype))
        return array if array.shape[1] else jnp.full((len(array), 1), jnp.nan, self.dtype)

    def less_offset(self, data: Data) -> Data:
        """Where the link is the identity, an offset is just taken from y."""
        if data.offset is None:
            return data
        return data._replace(
            y=data.y - data.offset if self.traced else sources.Shifted(data.y, data.offset), offset=None
        )

    def _flatten(self, leaf: Any) -> Any:
        if not self.traced:
            return sources.flatten(leaf, self.batch)
        # Casting makes a new array. JAX caches a captured NumPy array's float32 form, and would reuse it for float64.
        leaf = leaf.astype(self.dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype)
        own, core = leaf.shape[: len(self.batch)], leaf.shape[len(self.batch) :]
        if math.prod(own) == 1:
            return leaf.reshape(1, *core)
        return jnp.broadcast_to(leaf, self.batch + core).reshape(self.count, *core)

    def restore(self, tree: Tree) -> Tree:
        """The inverse of `flatten`. What is shared gets batch axes of length 1."""
        if not self.batch and not self.traced:
            return jax.tree.map(operator.itemgetter((0, ...)), tree)
        shared = (1,) * len(self.batch)
        return jax.tree.map(lambda a: a.reshape((shared if a.shape[0] == 1 else self.batch) + a.shape[1:]), tree)

    def map_points(
        self, kernel: Kernel, parameters: Any, data: Data, points: Shape, *, cost: int, width: int = 1
    ) -> Any:
        """Run a kernel that gives `width` values for each point alone, and shape those as the batch and the points."""
        needed = self.count * self.n * width * self.dtype.itemsize
        check_memory(f"{self.count:,} × {self.n * width:,} values", needed, on_host=not self.traced)
        if self.traced or self.n <= LONG:
            values = self.map(kernel, parameters, data, cost=cost)
        else:
            values, part = np.empty(0), dataclasses.replace(self, n=LONG)
            for start in range(0, self.n, LONG):
                some = jax.tree.map(lambda source, start=start: sources.Window(source, start, start + LONG), data)
                found = part.map(kernel, parameters, some, cost=cost)[:, : self.n - start]
                values = values if start else np.empty((len(found), self.n, *found.shape[2:]), found.dtype)
                values[:, start : start + LONG] = found
        return self.at_points(values, points)

    def at_points(self, values: Any, points: Shape) -> Any:
        """A kernel's values, shaped as the batch and the points."""
        values = self.restore(values[:, : points[0]] if points else values[:, 0])
        return values if self.traced else values[()]

    def map(
        self, kernel: Kernel, parameters: Any, data: Data, *, cost: float, only: Any = None, may_compile: bool = True
    ) -> Any:
        """Run a kernel that holds about `cost` numbers per observation over every dataset.

        A traced call with a cost of 0 is not cut into chunks. `only` and `may_compile` are those of `map_chunks`.
        """
        cost = math.ceil(cost)
        check_memory(f"The columns for {self.n:,} points", self.length * cost * self.dtype.itemsize)
        release_if_crowded()
        if not self.count:
            return self._map_none(kernel, parameters, data, cost)
        if len(data.x) > FEW:
            stack = functools.partial(jnp.stack, axis=1) if self.traced else sources.Block
            data = data._replace(x=Stacked.of(data.x, stack))
        given = stacked(parameters)
        with self._arrangement(given, data):
            if self.traced:
                found = map_traced(kernel, given, data, self.length * cost * self.dtype.itemsize)
            else:
                found = map_chunks(
                    kernel, given, data, self.dtype, self.length, cost, only, self.may_evaluate, may_compile
                )
        return found if given is parameters else unstacked(found)

    def _arrangement(self, *arguments: Any) -> AbstractContextManager[Any]:
        """Unrolling adds seconds to compiling. Small work is quick without, and from the host copying sets the pace."""
        here = platform()
        if not here.unrolled or (self.traced and self.is_large(mapped_count(arguments))):
            return nullcontext()
        return arranged_for(dataclasses.replace(here, unrolled=0))

    def evaluate_now(self, kernel: Kernel, parameters: Any, data: Data) -> Any:
        """While a call is traced for an accelerator: the results of a small kernel of NumPy arrays, or else None.

        They become constants of the program, which would otherwise spend hundreds of launches on them at every run.
        """
        leaves, structure = jax.tree.flatten((parameters, data))
        if not (self.traced and platform().is_accelerator and namespace(leaves) is np and is_staging()):
            return None
        with arranged_for(CPU), jax.core.eval_context():
            program = program_for(kernel, structure, leaves)
            found = program.evaluate_once(leaves)
        return found and program.structure.unflatten(found)

    def _map_none(self, kernel: Kernel, parameters: Any, data: Data, cost: float) -> Any:
        """For no datasets, only the shapes of the results matter. Two datasets of zeros give those."""

        def two(leaf: Any) -> Any:
            return leaf if leaf.shape[0] else np.zeros((2, *leaf.shape[1:]), leaf.dtype)

        found = dataclasses.replace(self, batch=(2,)).map(kernel, *jax.tree.map(two, (parameters, data)), cost=cost)
        return jax.tree.map(lambda leaf: leaf[:0], found)

    def redo(self, found: Any, kernel: Kernel, parameters: Any, data: Data, *, cost: float) -> Any:
        """On the host, replace the unsettled datasets of a kernel's (result, settled) by those of another kernel.

        The slower kernel is thus traced only when some dataset needs it, and runs only on those that do.
        """
        _, settled = found
        if self.traced or settled.all():
            return found
        if not settled.any():
            return self.map(kernel, parameters, data, cost=cost)
        count, which = datasets((parameters, data)), np.flatnonzero(~settled)

        def patch(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            if len(old) == 1:
                if np.array_equal(np.broadcast_to(old, new.shape), new, equal_nan=True):
                    return old
                old = np.repeat(old, count, axis=0)
            old[which] = new
            return old

        return jax.tree.map(patch, found, self.map(kernel, parameters, data, cost=cost, only=which))

    def narrowed(self, tree: Tree) -> Tree:
        """The results of the `widest` call, in this one's precision."""
        return jax.tree.map(lambda leaf: leaf.astype(self.dtype, copy=False) if leaf.dtype.kind == "f" else leaf, tree)


def widest(batch: Shape, n: int) -> Call:
    """A host call in float64, which long sums are worth even where the data are float32."""
    return Call(batch, n, float_type([], traced=False), traced=False)

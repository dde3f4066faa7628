"""What `Fit` and `Selection` have in common: a batch shape, indexing, and statistics per dataset."""

import os
from abc import abstractmethod
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasis import saving
from jaxbasis.core.arrays import is_readable, is_traced, namespace
from jaxbasis.core.pytree import Data
from jaxbasis.families.family import Family
from jaxbasis.fitting.criteria import Statistics
from jaxbasis.fitting.status import Status
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.precision import float_type
from jaxbasis.results.pytree import BatchedTree


class Batched(BatchedTree):
    @property
    @abstractmethod
    def _statistics(self) -> Statistics: ...

    @property
    @abstractmethod
    def family(self) -> Family:
        """The family of the noise."""

    @property
    def _xp(self) -> Any:
        return namespace(self._held)

    def _each(self, array: Any) -> Any:
        """An array as users see it: with the whole batch shape, and on the host a scalar if it has no axes."""
        shape = self.shape + array.shape[len(self.shape) :]
        if array.shape != shape:
            array = namespace(array).broadcast_to(array, shape)
        return array if isinstance(array, jax.Array) else array[()]

    def _run(self, kernel: Kernel, parameters: Any, cost: int) -> Any:
        """Run a kernel that needs no data, and holds about `cost` numbers a dataset, on parts of this result."""
        traced = self._xp is not np
        call = Call(self.shape, 1, float_type([self._statistics.rss], traced=traced), traced)
        return call.restore(call.map(kernel, call.flatten(parameters), Data(()), cost=-(-cost // call.length)))

    def __getitem__(self, index: Any) -> Self:
        """The result for some of the datasets, indexed as an array of the batch shape would be."""
        index = index if isinstance(index, tuple) else (index,)
        traced = any(is_traced(each) for each in index)
        xp, axes = namespace(self._held, index if traced else ()), len(self.shape)
        # JAX would clamp an index that is out of range. NumPy raises.
        kept = (xp if traced else np).broadcast_to(False, self.shape)[index].ndim
        index = tuple(np.asarray(each) if isinstance(each, list) else each for each in index)

        def pick(leaf: Any) -> Any:
            core = leaf.shape[axes:]
            if leaf.shape[:axes] == (1,) * axes != self.shape:
                return leaf.reshape((1,) * kept + core)
            return xp.array(xp.broadcast_to(leaf, self.shape + core)[index + (slice(None),) * len(core)])

        return type(self)(jax.tree.map(pick, self._contents))

    def _on_host(self) -> Self:
        return type(self)(jax.device_get(self._contents))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"This {type(self).__name__} is of one dataset, and has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    @property
    def n(self) -> Int[Any, "*batch"]:
        """The number of rows used: those that are complete and have a weight above 0."""
        return self._each(self._statistics.n)

    @property
    def edf(self) -> Float[Any, "*batch"]:
        """The effective degrees of freedom of the curve."""
        return self._each(self._statistics.edf)

    @property
    def status(self) -> Int[Any, "*batch"]:
        """A `Status` for each dataset."""
        return self._each(self._statistics.status)

    @property
    def rss(self) -> Float[Any, "*batch"]:
        """The weighted residual sum of squares."""
        return self._each(self._statistics.rss)

    @property
    def deviance(self) -> Float[Any, "*batch"]:
        """Twice the log-likelihood that the curve loses against one through every point. For Gaussian noise, `rss`."""
        return self.rss if self._statistics.deviance is None else self._each(self._statistics.deviance)

    @property
    def theta(self) -> Float[Any, "*batch"] | None:
        """For the negative binomial, the θ in its variance μ + μ² / θ."""
        return None if self._statistics.theta is None else self._each(self._statistics.theta)

    @property
    def aic(self) -> Float[Any, "*batch"]:
        """−2 loglik + 2k, where k is `corrected_edf`, and 1 more for any σ², θ or dispersion, as in R."""
        return self._each(self._statistics.aic)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` file, which `load` reads. Whatever was at `path` stays until all of it is written."""
        saving.save((self._contents,), path)

    def _outcome(self) -> str:
        """How the fits turned out, in a few words however many there are."""
        if not is_readable(self.status):
            return f"shape={self.shape}"
        if not self.shape:
            aic = "" if np.isnan(self.aic) else f"aic={self.aic:.6g}, "
            return f"n={self.n}, edf={self.edf:.4g}, {aic}{Status(int(self.status)).name}"
        return f"shape={self.shape}, {count_statuses(self.status)}"


def count_statuses(status: Any) -> str:
    counts = np.bincount(np.ravel(status))
    return ", ".join(f"{count:,} {Status(code).name}" for code, count in enumerate(counts) if count) or "none"

"""How nearly the columns of a basis depend on one another."""

import numbers
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasis.core.arrays import is_readable
from jaxbasis.core.pytree import Module
from jaxbasis.fitting.status import Status
from jaxbasis.results.batched import count_statuses

# The customary limit: the other columns explain 90% of a column's variance.
MAX_VIF = 10
_MOST_NAMES = 8


class Collinearity(Module):
    """Diagnostics of a basis's centred textbook columns, without the constant."""

    cosines: Float[Any, "*batch m m"]
    """Between each pair of columns: their correlation. NaN for a constant column."""
    vif: Float[Any, "*batch m"]
    """1 / (1 − R²) of each column on the others. inf if it is constant or they determine it, NaN if it is padding."""
    condition: Float[Any, "*batch"]
    """The largest singular value of the columns at unit length, over the smallest."""
    n: Int[Any, "*batch"]
    """The number of rows used."""
    status: Int[Any, "*batch"]
    """`OK`, `RANK_DEFICIENT` where some VIF is inf, or `NO_DATA` or `INVALID`, where the diagnostics are NaN."""
    names: tuple[str, ...] = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""
        return self.condition.shape

    def __getitem__(self, index: Any) -> Self:
        """The result for some of the datasets, indexed as an array of the batch shape would be."""
        size, axes = self.condition.size, len(self.shape)
        chosen = np.arange(size).reshape(self.shape)[index]
        return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[axes:])[chosen], self)

    def at_fault(self, max_vif: float = MAX_VIF) -> tuple[str, ...]:
        """The names, in order, of the columns whose VIF is above `max_vif`: for a batch, in any dataset."""
        check_max_vif(max_vif)
        if not is_readable(self.vif):
            raise TypeError("at_fault gives names, so it cannot be traced. Under jit, use the mask vif > max_vif.")
        above = (np.asarray(self.vif) > max_vif).reshape(-1, len(self.names)).any(0)
        return tuple(self.names[j] for j in np.flatnonzero(above))

    def __repr__(self) -> str:
        columns = f"columns={len(self.names)}"
        if not isinstance(self.vif, np.ndarray | jax.Array) or not is_readable(self.vif):
            return f"Collinearity({columns})"
        if self.shape:
            worst = np.fmax.reduce(np.asarray(self.condition), axis=None)
            outcome = f"shape={self.shape}, {columns}, largest condition={worst:.4g}, {count_statuses(self.status)}"
        else:
            outcome = f"n={self.n}, {columns}, condition={self.condition:.4g}, {Status(int(self.status)).name}"
        names = self.at_fault()
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        faults = f", VIF above {MAX_VIF}: {', '.join(names[:_MOST_NAMES])}{more}" if names else ""
        return f"Collinearity({outcome}{faults})"


def check_max_vif(max_vif: Any) -> None:
    if not isinstance(max_vif, numbers.Real) or isinstance(max_vif, bool):
        raise TypeError(f"max_vif must be a number, such as 10, not {max_vif!r}.")
    if not float(max_vif) >= 1:
        raise ValueError(f"max_vif must be at least 1, as every VIF is, not {max_vif}.")

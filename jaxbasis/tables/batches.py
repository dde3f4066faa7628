"""Datasets of any lengths as a few padded batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Each batch may compile afresh, which costs more than fitting this many cells of padding.
_FREE_CELLS = 2**18
# The most by which lengths in one batch differ, once padding is not free.
_SPREAD = 4


class Batch(NamedTuple):
    datasets: np.ndarray
    rows: np.ndarray
    """`(datasets, n)`: each one's observations in their order, then −1."""

    def pad(self, values: np.ndarray) -> np.ndarray:
        padded = values[self.rows]
        padded[self.rows < 0] = {"O": None, "M": np.datetime64("NaT", "us")}.get(values.dtype.kind, np.nan)
        return padded

    def variables(self, x: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A variable that every dataset shares loses its batch axis, which opens the fastest routes."""
        padded = {name: self.pad(values) for name, values in x.items()}
        return {name: each[0] if (each == each[0]).all() else each for name, each in padded.items()}


def in_batches(owners: np.ndarray) -> Iterator[Batch]:
    """`owners` gives each observation's dataset, or −1 to leave it out."""
    order = np.argsort(owners, kind="stable")[np.sum(owners < 0) :]
    lengths = np.bincount(owners[order])
    starts, left = np.cumsum(lengths) - lengths, np.flatnonzero(lengths)
    while len(left):
        longest = lengths[left].max()
        taken = (lengths[left] * _SPREAD > longest) | (longest * len(left) <= _FREE_CELLS)
        datasets, left = left[taken], left[~taken]
        # A batch of one-point datasets would be refused as a column vector.
        steps = np.arange(max(longest, 2))
        rows = order.take(starts[datasets, None] + steps, mode="clip")
        yield Batch(datasets, np.where(steps < lengths[datasets, None], rows, -1))

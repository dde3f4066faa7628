"""Folding the rows of a long dataset into a triangular factor, on the host."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Reported
from jaxbasis.fitting.sample import wanted_rows
from jaxbasis.fitting.units import Units, size_of
from jaxbasis.host.call import widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.memory import check_memory
from jaxbasis.shortcuts.blocks import Totals, block_grams, block_rows, conclude
from jaxbasis.shortcuts.sketch import PART, parts_of
from jaxbasis.solvers.rounding import cholesky_is_safe

# Rows are summed in blocks that stay in cache.
_BLOCK = 2**13
# QR holds about this many numbers at a time.
_QR_NUMBERS = 2**21


class Fold:
    """One dataset's rows so far, as p + 1 rows with the same Gram matrix of the working columns and y in its units.

    Adding Gram matrices squares the condition number. That is harmless while the sum so far is well conditioned,
    since later rows only add to it. Otherwise, as with collinear columns or a nearly exact fit, rows go in by QR.
    """

    def __init__(self, model: Model, by_gram: bool) -> None:
        check_memory(f"Summing {model.size:,} columns over a long dataset", 8 * (PART // _BLOCK + 8) * model.size**2)
        self.model, self.by_gram = model, by_gram
        self.root: Any = np.zeros((model.size + 1, model.size + 1))
        self.level = None if model.spans_constant else 0.0
        self.size = None
        self.totals = Totals._make([*np.zeros(len(Totals._fields) - 1), np.zeros(model.size)])

    def add(self, data: Data, index: int) -> None:
        for part in parts_of(data, index):
            self._add(part)

    def _add(self, part: Data) -> None:
        if self.size is None:
            self._find_units(part)
        count = -(-part.y.shape[1] // _BLOCK)
        call = widest((count,), _BLOCK if count > 1 else part.y.shape[1])

        def summed() -> tuple[Data, np.ndarray, Totals]:
            with np.errstate(over="ignore"):
                y = np.subtract(part.y, self.level or 0.0, dtype=float)
                own = part._replace(y=y if self.size in (None, 1) else y / self.size)
            blocks = jax.tree.map(lambda array: _in_blocks(array, count, call.n), own)
            return blocks, *call.map(Kernel(block_grams), self.model, blocks, cost=self.model.size // 2 + 1)

        blocks, grams, totals = summed()
        if totals.invalid.any() or not grams[:, -1, -1].max() < np.finfo(call.dtype).max ** 0.5:
            self._find_units(part)
            blocks, grams, totals = summed()
        self.totals = jax.tree.map(lambda old, new: old + np.sum(new, 0, dtype=float), self.totals, totals)
        gram = self.root.T @ self.root + grams.sum(0, dtype=float)
        if not np.isfinite(gram).all():
            self.totals = self.totals._replace(invalid=self.totals.invalid + 1)
        elif self.by_gram and (root := _safe_root(gram, call.dtype)) is not None:
            self.root = root
        else:
            step = max(_QR_NUMBERS // (call.length * len(gram)), 1)
            for start in range(0, count, step):
                some = jax.tree.map(lambda array, start=start: array[start : start + step], blocks)
                rows = dataclasses.replace(call, batch=(len(some.y),)).map(
                    Kernel(block_rows), self.model, some, cost=len(gram)
                )
                self.root = np.linalg.qr(np.concatenate([self.root.T, *rows], axis=1).T, mode="r")

    def _find_units(self, part: Data) -> None:
        """The level is the first rows' y that is nearest to 0. The size grows when later rows outgrow it."""
        used = wanted_rows(part) & np.isfinite(part.y)
        used &= True if part.weights is None else np.isfinite(part.weights)
        y = part.y[used].astype(widest((), 1).dtype, copy=False)
        if y.any():
            size = float(size_of(y, np.ones(1, y.dtype) if part.weights is None else part.weights[used]))
            if self.size is None or size > self.size:
                self.root[:, -1] *= 1 if self.size is None else self.size / size
                self.size = size
        if self.level is None and len(y):
            self.level = float(np.clip(0, y.min(), y.max()))


def _in_blocks(array: np.ndarray, count: int, length: int) -> np.ndarray:
    if missing := count * length - array.shape[1]:
        array = np.concatenate([array[0], np.full(missing, np.nan)])
    return array.reshape(count, length)


def _safe_root(gram: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """The Cholesky factor, unless the columns that are not empty are ill conditioned for sums made in `dtype`."""
    seen = np.ix_(*[np.diag(gram) > 0] * 2)
    norms = np.sqrt(np.diag(gram[seen]))
    values = np.linalg.eigvalsh(gram[seen] / np.outer(norms, norms))
    if len(values) and not cholesky_is_safe(dtype.type(values[-1] / max(values[0], 1e-30)), "without rows"):
        return None
    root = np.zeros_like(gram)
    root[seen] = np.linalg.cholesky(gram[seen]).T
    return root


def finish(folds: Sequence[Fold]) -> Reported:
    def join(*leaves: np.ndarray) -> np.ndarray:
        return (
            leaves[0]
            if all(np.array_equal(leaves[0], leaf, equal_nan=True) for leaf in leaves)
            else np.concatenate(leaves)
        )

    model = jax.tree.map(join, *(fold.model for fold in folds))
    totals = Totals._make(map(np.array, zip(*(fold.totals for fold in folds), strict=True)))
    roots = np.array([fold.root for fold in folds])
    units = Units(*np.array([(fold.size or 1.0, fold.level or 0.0) for fold in folds]).T)
    totals = totals._replace(n=totals.n if (totals.n % 1).any() else totals.n.astype(int), invalid=totals.invalid > 0)
    return widest((len(folds),), 1).map(Kernel(conclude), (model, roots, units, totals), Data(()), cost=model.size)

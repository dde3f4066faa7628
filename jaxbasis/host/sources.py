"""Host arrays as flat lists of datasets, read a chunk at a time so that none is ever copied whole."""

import math
from typing import Any

import numpy as np

from jaxbasis.host.precision import difference
from jaxbasis.host.shapes import Shape
from jaxbasis.host.values import is_sparse


class Gathered:
    """The datasets of an array that is sparse, or whose dataset axes do not flatten to a view."""

    def __init__(self, array: Any, batch: Shape) -> None:
        self.array = array.tocsr() if is_sparse(array) else array
        self.batch = batch
        self.dtype = array.dtype
        self.shape = (math.prod(batch), *(array.shape[-1:] if is_sparse(array) else array.shape[len(batch) :]))

    def __getitem__(self, chunk: slice | np.ndarray) -> np.ndarray:
        flat = np.arange(*chunk.indices(self.shape[0])) if isinstance(chunk, slice) else chunk
        index = np.unravel_index(flat, self.batch)
        if is_sparse(self.array):
            return self.array[index[-1]].toarray()
        return np.broadcast_to(self.array, self.batch + self.shape[1:])[index]


class Shifted:
    """Flat datasets less an origin for each, or for each observation. Either may be shared."""

    def __init__(self, source: Any, origin: Any) -> None:
        self.source, self.origin = source, origin
        self.shape, self.dtype = np.broadcast_shapes(source.shape, origin.shape), np.dtype(float)

    def __getitem__(self, chunk: slice | np.ndarray) -> np.ndarray:
        a, b = (each[chunk if each.shape[0] > 1 else slice(None)] for each in (self.source, self.origin))
        return difference(a, b)


class Window:
    """Some of the observations of flat datasets."""

    def __init__(self, source: Any, start: int, stop: int) -> None:
        self.source, self.rows = source, slice(start, stop)
        self.shape, self.dtype = (source.shape[0], min(stop, source.shape[1]) - start), source.dtype

    def __getitem__(self, chunk: slice | np.ndarray) -> np.ndarray:
        if isinstance(self.source, Shifted):
            parts = self.source.source, self.source.origin
            return Shifted(*(Window(a, self.rows.start, self.rows.stop) if a.shape[1] > 1 else a for a in parts))[chunk]
        if isinstance(self.source, Gathered):
            return Gathered(self.source.array[..., self.rows], self.source.batch)[chunk]
        return self.source[:, self.rows][chunk]


class Picked:
    """Flat datasets at the positions in `index`, whose axes take the place of their first."""

    def __init__(self, source: Any, index: np.ndarray) -> None:
        self.source, self.index = source, index
        self.shape, self.dtype = (*index.shape, *source.shape[1:]), source.dtype

    def __getitem__(self, chunk: slice | np.ndarray) -> np.ndarray:
        flat = (index := self.index[chunk]).ravel()
        rows = self.source[slice(flat[0], flat[-1] + 1) if (np.diff(flat) == 1).all() else flat]
        return rows.reshape(*index.shape, *rows.shape[1:])


class Block:
    """Several variables of the same flat datasets, as `(datasets, variables, n)`."""

    def __init__(self, sources: list[Any]) -> None:
        self.sources, self.dtype = sources, np.dtype(float)
        self.shape = (sources[0].shape[0], len(sources), sources[0].shape[1])

    def __getitem__(self, chunk: slice | np.ndarray) -> np.ndarray:
        return np.stack([source[chunk] for source in self.sources], 1)


def flatten(array: Any, batch: Shape) -> Any:
    """An array with an axis per batch axis, as one with a single axis of datasets, of length 1 if it is shared."""
    if not batch:
        return array[None]
    if is_sparse(array):
        return Gathered(array, batch)
    own, core = array.shape[: len(batch)], array.shape[len(batch) :]
    if math.prod(own) == 1:
        return array.reshape(1, *core)
    try:
        return array.reshape(math.prod(batch), *core, copy=False)
    except ValueError:
        return Gathered(array, batch)

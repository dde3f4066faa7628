"""Reading a long host dataset part by part, and binding a model to it by a sketch of its range."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxbasis.bases.basis import bind_to_data
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.sample import wanted_rows
from jaxbasis.host.call import widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.sources import Window

# Rows are read this many at a time.
PART = 2**19
# How many rows stand for a dataset, beside its extremes, when working columns are conditioned.
_SKETCH = 126


def dataset(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[slice(index, index + 1) if leaf.shape[0] > 1 else slice(1)], tree)


def parts_of(data: Data, index: int) -> Iterator[Data]:
    for start in range(0, data.y.shape[1], PART):
        yield dataset(jax.tree.map(lambda source, start=start: Window(source, start, start + PART), data), index)


def bind_long(model: Model, data: Data, index: int) -> Model:
    """The model bound to one dataset, by way of a few rows that have its range."""
    sketches = [_sketches(model, part) for part in parts_of(data, index)]
    x = [sketch_of(np.concatenate(each, axis=1), True) for each in zip(*sketches, strict=True)]
    for sketch, follows in zip(x, follow_rows(model), strict=True):
        # More of a stream may follow, and working columns for too narrow a range lose less than for too wide a one.
        if follows and sketch[0, 0] == sketch[0, 1]:
            sketch[0, 1] += 1e-6 * (abs(sketch[0, 1]) or 1)
    sources = iter(data.x)

    def place(term: Any) -> Any:
        own = [next(sources) for _ in term.cols]
        return term.placed(lambda: [np.asarray(dataset(source, index)[0], float) for source in own])

    return model._replace(
        basis=widest((), _SKETCH + 2).map(Kernel(bind_to_data), model.basis.map_terms(place), Data(tuple(x)), cost=1)
    )


def follow_rows(model: Model) -> list[bool]:
    return [term.follows_rows for term in model.basis.terms for _ in term.cols]


def has_rows(data: Data, index: int) -> bool:
    return any(wanted_rows(part).any() for part in parts_of(data, index))


def _sketches(model: Model, part: Data) -> list[np.ndarray]:
    follows = follow_rows(model)
    wanted = wanted_rows(part) if any(follows) else True
    return [sketch_of(x, wanted if own else True) for x, own in zip(part.x, follows, strict=True)]


def sketch_of(x: np.ndarray, used: Any) -> np.ndarray:
    x = np.where(np.isfinite(x) & used, x, np.nan)
    some = x[0, np.linspace(0, x.shape[1] - 1, _SKETCH).astype(int)]
    return np.r_[np.fmin.reduce(x[0]), np.fmax.reduce(x[0]), some][None]

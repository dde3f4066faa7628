"""Results as a frame of the caller's kind."""

from typing import Any

import narwhals as nw
import numpy as np


def beside(frame: "nw.DataFrame[Any] | None", columns: dict[str, np.ndarray], backend: Any) -> "nw.DataFrame[Any]":
    """`frame` with more columns. One of its own whose name is taken gains an underscore."""
    added = nw.from_dict({k: v.tolist() if v.dtype.kind in "OU" else v for k, v in columns.items()}, backend=backend)
    return added if frame is None else joined(frame, added)


def joined(left: "nw.DataFrame[Any]", right: "nw.DataFrame[Any]") -> "nw.DataFrame[Any]":
    for name in set(left.columns) & set(right.columns):
        free = name
        while free in left.columns or free in right.columns:
            free += "_"
        left = left.rename({name: free})
    return nw.concat([nw.maybe_reset_index(left), nw.maybe_reset_index(right)], how="horizontal")

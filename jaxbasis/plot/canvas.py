"""Axes, text, and the marks that several pictures share."""

import math
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from jaxbasis.results.batched import Batched

Result = TypeVar("Result", bound=Batched)


def literal(text: Any) -> str:
    """Text that matplotlib shows as it is. It would read whatever lies between two dollar signs as mathtext."""
    return str(text).replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else str(text)


def response_label(name: Any, offset: bool) -> str:
    return literal(name) + " at offset 0" * offset


def one_dataset(name: str, result: Result, *kinds: type[Batched]) -> Result:
    """`result` on the host, if it is of one of those kinds and of one dataset."""
    if not isinstance(result, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        hint = " For its winner pass selection.fit." if hasattr(result, "best") else ""
        raise TypeError(f"{name} must be a {wanted}, not a {type(result).__name__}.{hint}")
    if result.shape:
        raise ValueError(
            f"{name} holds datasets of shape {result.shape}. Pick one, as in {name}[0], or use plot.batch."
        )
    return result._on_host()


def _figure(**options: Any) -> Any:
    # pyplot is slow to import, and those who bring their own axes may never need it.
    import matplotlib.pyplot as plt

    return plt.figure(layout="constrained", **options)


def panel(ax: Axes | None) -> Axes:
    return _figure().add_subplot() if ax is None else ax


def panels(count: int) -> np.ndarray:
    """That many axes, on a new figure."""
    rows = math.ceil(count / (4 if count > 9 else 3))
    columns = math.ceil(count / rows)
    figure = _figure(figsize=(3.6 * columns, 2.8 * rows))
    return np.array([figure.add_subplot(rows, columns, place + 1) for place in range(count)])


def draw_band(ax: Axes, at: Any, middle: Any, ends: tuple[Any, Any], label: str | None = None) -> Any:
    (line,) = ax.plot(at, middle, label=label)
    ax.fill_between(at, *ends, color=line.get_color(), alpha=0.25, linewidth=0)
    return line


def draw_bars(ax: Axes, at: Any, middle: Any, ends: tuple[Any, Any], label: str | None = None) -> Any:
    (line,) = ax.plot(at, middle, "o", label=label)
    ax.vlines(at, *ends, color=line.get_color())
    return line


def draw_data(ax: Axes, x: Any, y: Any) -> None:
    many = len(y) > 2000
    ax.plot(x, y, ".", color="0.35", markersize=2 if many else 4, alpha=0.2 if many else 0.7, rasterized=many, zorder=0)

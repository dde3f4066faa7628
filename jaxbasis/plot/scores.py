"""The criterion across candidates."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxbasis.plot.canvas import literal, one_dataset, panel
from jaxbasis.results.selection import Selection

_MOST_LABELS = 25


def criterion(selection: Selection, *, labels: Iterable[Any] | None = None, ax: Axes | None = None) -> Axes:
    """One dataset's score for each candidate. The winner has a ring, and one that is not usable a cross at the top.

    Args:
        labels: one for each candidate, such as the candidates themselves; by default their positions.
    """
    selection = one_dataset("selection", selection, Selection)
    scores, best = selection.scores, int(selection.best)
    names = None if labels is None else [literal(label) for label in labels]
    if names is not None and len(names) != len(scores):
        raise ValueError(f"labels holds {len(names)}, but there are {len(scores)} candidates.")
    ax, usable = panel(ax), np.isfinite(scores)
    for family in selection._members:
        own = list(family.positions)
        ax.plot(own, np.where(usable, scores, np.nan)[own], ".-")
    if (failed := np.flatnonzero(~usable)).size:
        ax.plot(failed, np.full(failed.size, 0.97), "x", color="0.5", transform=ax.get_xaxis_transform())
    if best >= 0:
        ax.plot(best, scores[best], "o", markersize=11, color="black", fillstyle="none", label="best")
    if names is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlabel("candidate")
    else:
        step = math.ceil(len(names) / _MOST_LABELS)
        # Where labels must be thinned, the winner keeps its own.
        shown = range(max(best, 0) % step, len(names), step)
        slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 3 else {}
        ax.set_xticks(shown, [names[i] for i in shown], fontsize="small", **slant)
    ax.set_ylabel("AICc" if selection.criterion == "aicc" else selection.criterion.upper())
    return ax

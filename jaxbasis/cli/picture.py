"""One picture of a table's results."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbasis.cli.report import title
from jaxbasis.fitting.status import is_usable
from jaxbasis.results.selection import Selection
from jaxbasis.saving.atomic import atomically
from jaxbasis.tables.layouts import keys_of
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.results import Results
from jaxbasis.tables.table import Table, listing

_MOST_PANELS = 12
_PANELS_ACROSS = 4


def find_shown(problem: Problem, names: Sequence[str]) -> list[int]:
    """The positions of the datasets that --show names."""
    if not problem.variables:
        raise ValueError("The formula has no variable for --plot to draw along.")
    labels = problem.layout.datasets
    titles = [] if labels is None else [title(key) for key in keys_of(Table(labels), labels.columns)]
    for name in names:
        if name not in titles:
            raise ValueError(f"--show {name!r} names no dataset. The labels are {listing(titles) or 'none'}.")
    return [titles.index(name) for name in names]


def draw(problem: Problem, results: Results, shown: list[int], path: Path) -> None:
    """Each dataset's curve, or with several variables each term's effect for one dataset."""
    from matplotlib.figure import Figure

    from jaxbasis import plot
    from jaxbasis.plot.canvas import literal, response_label

    fitted = np.flatnonzero(is_usable(results.status)).tolist()
    if not (shown := shown or fitted[:_MOST_PANELS]):
        raise ValueError("No dataset has a usable fit, so --plot has nothing to draw.")
    figure = Figure(layout="constrained")

    def data(position: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = problem.layout.owners == position
        return {name: values[rows] for name, values in problem.x.items()}, problem.y[rows]

    first = results.at(shown[0])
    if len(problem.x) > 1 or problem.variables[0].categorical:
        fit = first.fit if isinstance(first, Selection) else first
        plot.terms(fit, data(shown[0])[0], axes=_panels(figure, len(fit.term_names)))
        figure.suptitle(literal(title(results.keys[shown[0]])))
    else:
        scored = len(shown) == 1 and isinstance(first, Selection)
        axes = _panels(figure, len(shown) + scored)
        for position, ax in zip(shown, axes, strict=False):
            one = results.at(position)
            own = {name: values[problem.layout.owners == position] for name, values in problem.per_row.items()}
            plot.fit(one, *data(position), ax=ax, **own)
            winner = [results.candidates[one.best]] if isinstance(one, Selection) and one.best >= 0 else []
            lines = filter(None, [title(results.keys[position]), *winner])
            ax.set_title("\n".join(map(literal, lines)), fontsize="medium")
            ax.set_ylabel(response_label(problem.response.name, "offset" in own))
        if scored:
            plot.criterion(first, labels=results.candidates, ax=axes[-1])
    with atomically(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=120)


def _panels(figure: Any, count: int) -> list[Any]:
    across = min(count, _PANELS_ACROSS)
    down, scale = math.ceil(count / across), 1.6 if count <= 2 else 1
    figure.set_size_inches(3.2 * scale * across, 2.7 * scale * down)
    return [figure.add_subplot(down, across, i + 1) for i in range(count)]

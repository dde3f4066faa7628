"""Functions of one variable: a fit, a batch of fits, and the columns of a basis."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxbasis.arguments.checks import check_basis
from jaxbasis.bases.basis import Basis
from jaxbasis.families.family import Family
from jaxbasis.fitting.status import Status
from jaxbasis.host.labels import check_labels
from jaxbasis.host.values import as_numbers, as_response, is_sparse, pick
from jaxbasis.plot.canvas import draw_band, draw_bars, draw_data, literal, one_dataset, panel, panels, response_label
from jaxbasis.plot.variables import Variable, draw_knots, one_dataset_of, read_variables
from jaxbasis.results.curves import Curves
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Selection

_FEW = 12


def fit(
    result: Fit | Selection, x: Any, y: Any = None, *, weights: Any = None, offset: Any = None, ax: Axes | None = None
) -> Axes:
    """One dataset's mean, with its 95% confidence band and its knots.

    Args:
        result: of a basis with one variable. Of a `Selection`, the winner is drawn.
        x: as it was fitted.
        y: the data, to draw as points. The curve then spans only the rows that have a y.
        weights: as they were fitted. Rings mark the rows to which an M-estimate left under half their weight.
        offset: as it was fitted. The curve is at offset 0, and the data are moved there: counts become rates.
    """
    basis, winner = _winner(one_dataset("result", result, Fit, Selection))
    variable = _only_variable(basis, x)
    one_dataset_of([variable])
    check_labels({variable.label: pick(x, variable.col)}, {"y": y, "weights": weights, "offset": offset})
    values = None if y is None else np.asarray(as_response(y), float)
    if values is not None and values.shape != variable.values.shape:
        raise ValueError(f"y has shape {values.shape}, but x has {variable.values.shape}. Pass one dataset's.")
    own = _own_rows({"weights": weights, "offset": offset}, variable.values.shape, ())
    ax = panel(ax)
    _draw_fit(ax, winner, Status(int(result.status)), variable, _points(result.family, winner, variable, values, own))
    ax.set_ylabel(response_label(getattr(y, "name", None) or "y", offset is not None))
    return ax


def batch(
    result: Fit | Selection,
    x: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    titles: Iterable[Any] | None = None,
    axes: Any = None,
) -> np.ndarray:
    """The first datasets of a batch, each as `fit` draws it. Returns a flat array of the axes that were drawn on.

    Args:
        x: as it was fitted, like `y`, `weights` and `offset`.
        titles: of the datasets, in order; by default their indices. No more datasets are drawn than have one.
        axes: one for each dataset to draw. By default there are up to 12.
    """
    if not isinstance(result, Fit | Selection):
        raise TypeError(f"result must be a Fit or a Selection, not a {type(result).__name__}.")
    if isinstance(titles, str):
        raise TypeError(f"titles must list a title for each dataset, not be the one string {titles!r}.")
    indices = list(itertools.islice(np.ndindex(result.shape), _FEW if axes is None else np.size(axes)))
    named = list(zip(indices, [", ".join(map(str, i)) for i in indices] if titles is None else titles, strict=False))
    if not named:
        raise ValueError(f"Nothing to draw: there are {math.prod(result.shape)} datasets, or no titles, or no axes.")
    numbers = y if y is None or is_sparse(y) else as_response(y)
    drawn, read = [], {}
    for place, (index, _) in enumerate(named):
        one = result[index]._on_host()
        basis, winner = _winner(one)
        if (key := tuple(term.cols for term in basis.terms)) not in read:
            read[key] = _only_variable(basis, x)
            check_labels({read[key].label: pick(x, read[key].col)}, {"y": y, "weights": weights, "offset": offset})
        shape = (*result.shape, *read[key].values.shape[-1:])
        variable = read[key]._replace(values=_row("x", read[key].values, shape, index))
        if numbers is None:
            values = None
        else:
            values = numbers.tocsr()[[place]].toarray()[0] if is_sparse(y) else _row("y", numbers, shape, index)
        own = _own_rows({"weights": weights, "offset": offset}, shape, index)
        drawn.append((winner, Status(int(one.status)), variable, _points(one.family, winner, variable, values, own)))
    axes = panels(len(named)) if axes is None else np.ravel(axes)[: len(named)]
    for ax, arguments, (_, title) in zip(axes, drawn, named, strict=True):
        _draw_fit(ax, *arguments)
        ax.set_title(literal(title))
    return axes


def basis(basis: Basis, x: Any, *, ax: Axes | None = None) -> Axes:
    """The textbook columns of a basis with one variable, and its knots, across `x`, to which it is bound first."""
    check_basis("basis", basis)
    variable = _only_variable(basis, x)
    one_dataset_of([variable])
    if variable.levels is not None:
        raise ValueError(f"{basis!r} has levels, not curves. To see their effects, fit it and use plot.term.")
    bound, grid = basis.bind(x), variable.grid()
    columns = np.asarray(bound({variable.col: grid}))
    if columns.ndim != 2:
        raise ValueError(f"The basis is bound to datasets of shape {columns.shape[:-2]}. Pick one: fit[0].basis.")
    ax = panel(ax)
    ax.plot(variable.shown(grid), columns, label=[literal(name) for name in bound.names])
    draw_knots(ax, bound, variable, grid)
    variable.name(ax.xaxis)
    ax.set_title(literal(repr(basis)))
    return ax


def _winner(result: Fit | Selection) -> tuple[Basis, Curves | None]:
    """Where no candidate is usable, the first still says what x is."""
    if isinstance(result, Selection) and result.best < 0:
        return result._winners[0].factorisations.model.basis, None
    winner = result._winner if isinstance(result, Selection) else result
    return winner.basis, winner


def _only_variable(basis: Basis, x: Any) -> Variable:
    if len(cols := list(dict.fromkeys(col for term in basis.terms for col in term.cols))) != 1:
        raise ValueError(f"{basis!r} reads the variables {cols}, and this picture has room for one. Use plot.terms.")
    return read_variables(basis, x)[0]


def _row(name: str, array: Any, shape: tuple[int, ...], index: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(array, shape)[index].astype(float)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, but must broadcast to {shape}, as it was fitted.") from None


def _own_rows(given: dict[str, Any], shape: tuple[int, ...], index: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {name: _row(name, as_numbers(name, each), shape, index) for name, each in given.items() if each is not None}


class _Points(NamedTuple):
    y: np.ndarray
    outliers: np.ndarray


@np.errstate(all="ignore")
def _points(
    family: Family, winner: Curves | None, variable: Variable, y: Any, own: dict[str, np.ndarray]
) -> _Points | None:
    if y is None:
        return None
    outliers = np.zeros(len(y), bool)
    if isinstance(winner, Fit) and family.is_robust:
        outliers = winner.robust_weights({variable.col: variable.as_fitted()}, y, **own) < 0.5
    if (offset := own.get("offset")) is not None:
        y = family.link_function.without_offset(y, offset)
    return _Points(y, outliers)


def _draw_fit(ax: Axes, winner: Curves | None, status: Status, variable: Variable, points: _Points | None) -> None:
    rows = np.isfinite(variable.values) & (True if points is None else np.isfinite(points.y))
    if points is not None:
        draw_data(ax, variable.shown(variable.values[rows]), points.y[rows])
        if (ringed := rows & points.outliers).any():
            place = variable.shown(variable.values[ringed]), points.y[ringed]
            ax.plot(*place, "o", color="C3", fillstyle="none", label="down-weighted")
    if winner is not None and variable.levels is not None:
        at = {variable.col: list(variable.levels)}
        draw_bars(ax, range(len(variable.levels)), winner.predict(at), winner.interval(at), "fit")
    elif winner is not None and rows.any():
        at = {variable.col: (grid := variable.grid(rows))}
        draw_band(ax, variable.shown(grid), winner.predict(at), winner.interval(at), "fit")
        draw_knots(ax, winner.basis, variable, grid)
    if not rows.any():
        ax.tick_params(left=False, bottom=False, labelleft=False, labelbottom=False)
    if status != Status.OK:
        ax.text(0.98, 0.97, status.name, ha="right", va="top", color="C3", transform=ax.transAxes)
    variable.name(ax.xaxis)

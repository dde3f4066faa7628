"""What each term adds to a fit."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from jaxbasis.host.values import Column
from jaxbasis.plot.canvas import draw_band, draw_bars, draw_data, literal, one_dataset, panel, panels
from jaxbasis.plot.variables import SIDE, Variable, draw_knots, one_dataset_of, read_variables
from jaxbasis.results.fit import Fit
from jaxbasis.results.prediction import find_summand

# A longer legend would hide the curves.
_LEGEND_ROWS = 10


def term(fit: Fit, x: Any, term: Column, *, ax: Axes | None = None) -> Axes:
    """One term's effect, centred on the rows that were fitted, with its 95% confidence band.

    A factor gets a point for each level, a variable times a factor a curve for each level, and two variables a surface.
    Any further variables of a surface are held at their medians or first levels, which the title gives.

    Args:
        fit: of one dataset.
        x: as it was fitted. Only this term's variables are read.
        term: a position in `fit.term_names`, or a variable that only one term reads.
    """
    fit = one_dataset("fit", fit, Fit)
    position = find_summand(fit.basis, term)
    variables = read_variables(fit.basis.summands[position], x)
    one_dataset_of(variables)
    numeric = [each for each in variables if each.levels is None]
    factors = [each for each in variables if each.levels is not None]
    ax = panel(ax)
    if len(numeric) > 1:
        _draw_surface(ax, fit, position, *numeric, *factors)
    else:
        _draw_series(ax, fit, position, *numeric, *factors)
    return ax


def terms(fit: Fit, x: Any, *, axes: Any = None) -> np.ndarray:
    """Every term, each as `term` draws it. Returns a flat array of the axes that were drawn on."""
    count = len(one_dataset("fit", fit, Fit).term_names)
    if axes is not None and np.size(axes) < count:
        raise ValueError(f"axes holds {np.size(axes)}, but the fit has {count} terms: {fit.term_names}.")
    axes = panels(count) if axes is None else np.ravel(axes)[:count]
    for position, ax in enumerate(axes):
        term(fit, x, position, ax=ax)
    return axes


def _effect_label(fit: Fit) -> str:
    return f"effect on {fit.family.link_function.scale}" if fit.family.is_glm else "effect"


def _groups(factors: tuple[Variable, ...]) -> Iterator[tuple[dict[Column, Any], Any]]:
    """Each combination of levels that occurs, and its rows."""
    for chosen in itertools.product(*(enumerate(factor.levels or ()) for factor in factors)):
        pairs = list(zip(factors, chosen, strict=True))
        rows = np.all([factor.values == code for factor, (code, _) in pairs], axis=0)
        if rows.any():
            yield {factor.col: level for factor, (_, level) in pairs}, rows


def _draw_series(ax: Axes, fit: Fit, position: int, along: Variable, *factors: Variable) -> None:
    lines, groups = [], list(_groups(factors))
    for place, (levels, rows) in enumerate(groups):
        if along.levels is None:
            points = along.grid(rows)
            draw, shown = draw_band, along.shown(points)
        else:
            points = list(along.levels)
            draw, shown = draw_bars, np.arange(len(points)) + 0.5 * ((place + 0.5) / len(groups) - 0.5)
        at, label = {along.col: points} | levels, literal(", ".join(map(str, levels.values())))
        lines.append(draw(ax, shown, fit.predict(at, term=position), fit.interval(at, term=position), label))
    if along.levels is None:
        draw_knots(ax, fit.basis.summands[position], along, along.grid())
    else:
        ax.set_xlim(-0.5, len(along.levels) - 0.5)
    if factors and 0 < len(lines) <= _LEGEND_ROWS:
        title = literal(", ".join(factor.label for factor in factors))
        legend = ax.legend(lines, [" "] * len(lines), title=title, fontsize="small", title_fontsize="small")
        # A legend may leave out a label that starts with an underscore.
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set_text(line.get_label())
    along.name(ax.xaxis)
    ax.set_ylabel(_effect_label(fit))


def _draw_surface(ax: Axes, fit: Fit, position: int, across: Variable, up: Variable, *others: Variable) -> None:
    held = {each.col: each.levels[0] if each.levels else np.nanmedian(each.values) for each in others}
    u, v = across.grid(count=SIDE), up.grid(count=SIDE)
    at = {across.col: np.tile(u, SIDE), up.col: np.repeat(v, SIDE)} | held
    effect = fit.predict(at, term=position).reshape(SIDE, SIDE)
    if np.isfinite(effect).any():
        filled = ax.contourf(across.shown(u), up.shown(v), effect, 14, cmap="RdBu_r", norm=CenteredNorm(), zorder=-1)
        ax.figure.colorbar(filled, ax=ax, label=_effect_label(fit))
    # The surface means little far from the data.
    rows = np.isfinite(across.values) & np.isfinite(up.values)
    draw_data(ax, across.shown(across.values[rows]), up.shown(up.values[rows]))
    across.name(ax.xaxis)
    up.name(ax.yaxis)
    if others:
        ax.set_title(literal("at " + ", ".join(_spelled(each, held[each.col]) for each in others)), fontsize="medium")


def _spelled(variable: Variable, value: Any) -> str:
    if variable.dated:
        return f"{variable.label} = {np.datetime_as_string(variable.shown(value), 'D')}"
    return f"{variable.label} = {value if variable.levels else format(value, '.4g')}"

"""What a basis reads, as the axis of a picture."""

import datetime
from collections.abc import Iterable
from typing import Any, NamedTuple

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.markers import CARETUPBASE

from jaxbasis.bases.basis import Basis
from jaxbasis.bases.factor import Factor
from jaxbasis.host.values import Column, as_array, as_numbers, is_missing, pick
from jaxbasis.plot.canvas import literal

# Curves and surfaces have the same number of points, so they share a compiled kernel.
SIDE = 32
POINTS = SIDE**2


class Variable(NamedTuple):
    col: Column
    label: str
    values: np.ndarray
    """As a basis counts them: dates in days, and levels by their positions."""
    dated: bool = False
    levels: tuple[Any, ...] | None = None

    def grid(self, rows: Any = True, count: int = POINTS) -> np.ndarray:
        """Even steps across the values in those rows. NaN if there are none."""
        values = self.values[np.isfinite(self.values) & rows]
        return np.linspace(values.min(), values.max(), count) if values.size else np.full(count, np.nan)

    def as_fitted(self) -> np.ndarray:
        if self.levels is None:
            return self.values
        return np.array([*self.levels, None], object)[np.nan_to_num(self.values, nan=-1).astype(int)]

    def shown(self, numbers: Any) -> Any:
        if not self.dated:
            return numbers
        return np.datetime64(0, "us") + np.round(numbers * 86_400e6).astype("timedelta64[us]")

    def name(self, axis: Axis) -> None:
        axis.set_label_text(literal(self.label))
        if self.levels is not None:
            labels = [literal(level) for level in self.levels]
            slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len("".join(labels)) > 24 else {}
            axis.set_ticks(range(len(labels)), labels, **slant)
        elif self.dated:
            axis.set_major_locator(locator := matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))


def read_variables(basis: Basis, x: Any) -> list[Variable]:
    found: dict[Column, Variable] = {}
    for term in basis.terms:
        for col, label in zip(term.cols, term.labels, strict=True):
            raw, name = pick(x, col), term.describe(col)
            label = str(getattr(raw, "name", None) or label) if col is None else label
            if isinstance(term, Factor):
                bound, (codes,) = term.encode(raw)
                found[col] = Variable(col, label, np.asarray(codes, float), levels=bound.levels)
            elif col not in found:
                array = as_array(name, raw)
                found[col] = Variable(col, label, np.asarray(as_numbers(name, array), float), _holds_dates(array))
    return list(found.values())


def one_dataset_of(variables: Iterable[Variable]) -> None:
    for variable in variables:
        if variable.values.ndim != 1:
            raise ValueError(f"{variable.label} has shape {variable.values.shape}, but must be one dataset's: (n,).")


def _holds_dates(array: Any) -> bool:
    if array.dtype != object:
        return array.dtype.kind == "M"
    return isinstance(next((v for v in array.flat if not is_missing(v)), None), datetime.date | np.datetime64)


def draw_knots(ax: Axes, basis: Basis, variable: Variable, grid: np.ndarray) -> None:
    """Small triangles along the foot of the axes."""
    each = [np.ravel(knots) for term in basis.terms if (knots := getattr(term, "knots", None)) is not None]
    knots = np.unique(np.concatenate([[], *each]))
    if (knots := knots[(knots >= grid[0]) & (knots <= grid[-1])]).size:
        foot = ax.get_xaxis_transform()
        ax.plot(variable.shown(knots), 0 * knots, ls="", marker=CARETUPBASE, c="C3", transform=foot, label="knots")

"""What the terminal shows."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbasis.fitting.status import Status
from jaxbasis.results.batched import count_statuses
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Selection
from jaxbasis.results.summary import overdispersion
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.results import Results
from jaxbasis.tables.summary import main_result
from jaxbasis.tables.table import listing

_MOST_ROWS = 20


def title(key: tuple[Any, ...]) -> str:
    return ", ".join("(blank)" if pd.isna(label) or label == "" else str(label) for label in key)


def show(frame: Any) -> str:
    shown = frame.head(_MOST_ROWS).rename(columns=_printable).map(_printable)
    text = shown.to_string(index=False, float_format="{:.5g}".format, na_rep="")
    more = len(frame) - _MOST_ROWS
    return text + (f"\n... and {more:,} more rows. --output writes them all." if more > 0 else "")


def _printable(cell: Any) -> Any:
    """A file's control characters must not reach the terminal."""
    return "" if cell is None else repr(cell) if isinstance(cell, str) and not cell.isprintable() else cell


def describe(problem: Problem, results: Results, summary: Any) -> str:
    parts, first = [], results.at(0)
    if results.labels is None and isinstance(first, Selection):
        parts.append(show(results.scores().sort_values(first.criterion, kind="stable")))
        first = first.fit if first.best >= 0 else first
    if results.labels is None and isinstance(first, Fit):
        parts += [first.summary(), *(f"Knots and ends of {each}" for each in summary.get("knots", []) if each)]
    else:
        # Knots that were searched for are the answer, and take the place of lesser columns.
        searched = isinstance(first, Fit) and first.steps is not None
        lesser = ("rss", "r_squared", "aic", "aicc") if searched else ("rss", "knots")
        long = [name for name in summary if name in lesser or name.startswith("coef_")]
        parts.append(show(summary.drop(columns=long)))
        if "best" in summary and (wins := summary["best"].value_counts()).size:
            parts.append("Chosen most often:\n" + "\n".join(f"{n:>7,}  {name}" for name, n in wins.head(5).items()))
        if not searched and "knots" in summary and summary["knots"].nunique() > 1:
            parts.append("Knots differ between datasets, so coefficients do not compare. --common-knots shares them.")
    if results.labels is not None:
        parts += overdispersion([main_result(batch) for batch in results.batches])
    if "outliers" in summary:
        parts.append(f"Outliers, which kept under half their weight: {summary['outliers'].sum():,}.")
    return "\n\n".join([*parts, _counts(problem, results, summary)])


def _counts(problem: Problem, results: Results, summary: Any) -> str:
    status, total = results.status, len(problem.y)
    lines = [f"{len(results):,} dataset{'s' * (len(results) > 1)}: {count_statuses(status)}."]
    if results.labels is not None and status.any():
        lines.append(f"Not OK: {listing((title(results.keys[i]) for i in np.flatnonzero(status)), 5)}.")
    if (invalid := status == Status.INVALID).any():
        negative = np.flatnonzero(problem.per_row.get("weights", np.empty(0)) < 0)
        if negative.size:
            lines.append(f"Weights cannot be negative, but row {problem.rows[negative[0]]} has one that is.")
        else:
            lines.append("INVALID means an infinite value, or a response outside the family's range.")
    cause = "a missing value or no weight" + ", or are in an INVALID dataset" * bool(invalid.any())
    used = summary["n"][~invalid].sum()
    reason = f" The other {total - used:,} have {cause}." if used < total else ""
    return "\n".join([*lines, f"{used:,} of {total:,} observations were used.{reason}"])

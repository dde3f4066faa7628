"""Formulas and a table, read and checked, and any call run on their batches."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxbasis.arguments.checks import FitWarning, quietly
from jaxbasis.bases.basis import Basis
from jaxbasis.families.names import as_family
from jaxbasis.host.values import as_numbers
from jaxbasis.results.batched import count_statuses
from jaxbasis.tables.batches import in_batches
from jaxbasis.tables.formula import ROWS, Formula
from jaxbasis.tables.layouts import lay_out
from jaxbasis.tables.results import Observations, Results, main_result
from jaxbasis.tables.table import Table
from jaxbasis.tables.variables import Variable, in_days, read_response


class Problem:
    """Everything up to the fit, so that every mistake in the input is found before anything compiles."""

    def __init__(
        self,
        formula: str | Sequence[str],
        table: Table,
        by: str | Sequence[str] | None = None,
        weights: Any = None,
        wide: bool = False,
        offset: Any = None,
    ) -> None:
        by = list(dict.fromkeys(map(str, by))) if isinstance(by, list | tuple) else [] if by is None else [str(by)]
        offsets = [Variable.written(offset, table)] if isinstance(offset, str) else []
        extra = ([weights] if isinstance(weights, str) else []) + [name for each in offsets for name in each.columns]
        texts: Any = formula if isinstance(formula, list | tuple) else [formula]
        formulas = [Formula(text, table, by + extra) for text in texts]
        if len({(each.response, each.intercept) for each in formulas}) != 1:
            raise ValueError("Give one formula, or several with the same response that all have or lack an intercept.")
        if len({frozenset(each.offsets) for each in formulas}) != 1:
            raise ValueError("Give every formula the same offset.")
        offsets += formulas[0].offsets
        extra += [name for each in formulas[0].offsets for name in each.columns]
        self.layout = layout = lay_out(table, formulas, by, wide, extra)
        self.response, self.intercept = formulas[0].response, formulas[0].intercept
        self.rows = table.row_numbers[layout.rows]
        """Each observation's row in the table."""
        self.per_row: dict[str, np.ndarray] = {} if weights is None else {"weights": self._per_row("weights", weights)}
        """Arguments of the call that have a value for each observation."""
        unused = np.zeros(len(self.rows), bool) if weights is None else np.nan_to_num(self.per_row["weights"]) == 0
        self.y = read_response(self.response, layout, unused)
        unused |= np.isnan(self.y)
        read = [each.candidates(layout) for each in formulas]
        variables = dict.fromkeys(variable for variables, _ in read for variable in variables)
        self.variables = [each.with_zone(layout) for each in variables]
        self.x = {each.name: each.read(layout, unused) for each in self.variables}
        zones = {each.name: each.zoned for each in self.variables if self.x[each.name].dtype.kind == "M"}
        self.candidates: dict[str, Basis] = {
            name: basis.map_terms(lambda term: term.with_zones(list(map(zones.get, term.cols))))
            for _, bases in read
            for name, basis in bases.items()
        }
        if "1" in self.candidates:
            if self.variables and not self.variables[0].categorical:
                self.candidates["1"] = self.candidates["1"]._replace(cols=(self.variables[0].name,))
            else:
                self.x[ROWS] = np.zeros(len(self.y))
        listed = [] if offset is None or isinstance(offset, str) else [self._per_row("offset", offset)]
        if parts := listed + [as_numbers(each.name, each.read(layout, unused)) for each in offsets]:
            self.per_row["offset"] = np.sum(parts, axis=0)
        self.offsets = None if listed else tuple(offsets)

    def _per_row(self, name: str, value: Any) -> np.ndarray:
        layout = self.layout
        return layout.numbers(value) if isinstance(value, str) else layout.table.per_row(name, value)[layout.rows]

    def run(self, call: Callable[..., Any], *, several: bool, common_knots: bool = False, **options: Any) -> Results:
        """`call(basis, x, y, ...)` on each batch, or with `several`, `call(candidates, x, y, ...)`."""
        bases, x = list(self.candidates.values()), in_days(self.x)
        if len(bases) > 1 and not several:
            raise ValueError(f"The formula stands for {len(bases)} candidates. Use select to choose among them.")
        if common_knots:
            bases = [basis.map_terms(lambda term: term if term.is_bound else term.bind(x)) for basis in bases]
        batches, members = [], []
        kept = np.full(len(self.y), np.nan) if as_family(options.get("family", "gaussian")).is_robust else None
        for batch in in_batches(self.layout.owners):
            data, own = (batch.variables(x), batch.pad(self.y)), batch.variables(self.per_row)
            with quietly():
                result = call(bases if several else bases[0], *data, intercept=self.intercept, **own, **options)
            batches.append(result)
            members.append(batch.datasets)
            if kept is not None:
                real = batch.rows >= 0
                with np.errstate(all="ignore"):
                    kept[batch.rows[real]] = main_result(result).robust_weights(*data, **own)[real]
        results = Results(
            batches=tuple(batches),
            members=tuple(members),
            labels=self.layout.datasets,
            candidates=tuple(self.candidates),
            variables=tuple(self.variables),
            dates=tuple(name for name, values in self.x.items() if values.dtype.kind == "M"),
            backend=self.layout.table.frame.implementation,
            offsets=self.offsets,
            observations=None if kept is None else self._observations(kept),
        )
        if (status := results.status).any():
            counted = f"{np.count_nonzero(status):,} of {len(status):,} fits are not OK"
            warnings.warn(f"{counted}: {count_statuses(status[status > 0])}. See the summary.", FitWarning, 3)
        return results

    def _observations(self, kept: np.ndarray) -> Observations:
        columns = {each.name: self.x[each.name] for each in self.variables} | {self.response.name: self.y}
        # A row of weight 0 was never judged.
        kept = np.where(self.per_row.get("weights", 1) > 0, kept, np.nan)
        return Observations(self.layout.owners, self.rows, columns, kept)

"""The results for a table's datasets, as tidy frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jaxbasis.host.labels import check_zones
from jaxbasis.host.values import as_numbers
from jaxbasis.results.batched import count_statuses
from jaxbasis.results.cross_check import CrossCheck
from jaxbasis.results.selection import Selection
from jaxbasis.tables.batches import in_batches
from jaxbasis.tables.formula import ROWS
from jaxbasis.tables.frames import beside, joined
from jaxbasis.tables.knots import describe_knots
from jaxbasis.tables.layouts import keys_of
from jaxbasis.tables.summary import Columns, coefficient_names, main_result, summarise
from jaxbasis.tables.table import Table, listing
from jaxbasis.tables.variables import Variable, in_days


class Observations(NamedTuple):
    """What an M-estimate made of each."""

    owners: np.ndarray
    rows: np.ndarray
    columns: Columns
    kept: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """A `Fit`, `Selection` or `CrossCheck` for each dataset. Frames are of the kind that was fitted.

    `results[label]` is one dataset's, and `results[()]` that of a table with no groups.
    """

    batches: tuple[Any, ...]
    members: tuple[np.ndarray, ...]
    """The positions of each batch's datasets among all."""
    labels: "nw.DataFrame[Any] | None"
    candidates: tuple[str, ...]
    variables: tuple[Variable, ...]
    dates: tuple[str, ...]
    """The variables that were dates."""
    backend: Any
    offsets: tuple[Variable, ...] | None = ()
    """What adds up to the offset, or None if that was given as numbers."""
    observations: Observations | None = None

    def __len__(self) -> int:
        return sum(map(len, self.members))

    @cached_property
    def keys(self) -> list[tuple[Any, ...]]:
        """Each dataset's labels."""
        return [()] if self.labels is None else keys_of(Table(self.labels), self.labels.columns)

    @cached_property
    def _positions(self) -> dict[tuple[Any, ...], int]:
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def _homes(self) -> np.ndarray:
        """Each dataset's batch, and its place there."""
        homes = np.empty((len(self), 2), np.intp)
        for number, members in enumerate(self.members):
            homes[members, 0], homes[members, 1] = number, np.arange(len(members))
        return homes

    def __iter__(self) -> Any:
        """Each dataset's label, as a mapping would give it."""
        return (key[0] if len(key) == 1 else key for key in self.keys)

    def __getitem__(self, label: Any) -> Any:
        if (key := label if isinstance(label, tuple) else (label,)) not in self._positions:
            raise KeyError(f"No dataset has the label {label!r}. The labels are {listing(self)}.")
        return self.at(self._positions[key])

    def at(self, position: int) -> Any:
        """The result for one row of `summary`."""
        number, i = self._homes[position]
        if isinstance(batch := self.batches[number], CrossCheck):
            return CrossCheck(batch.closed_form[i], batch.descent[i], batch.gap[i], batch.agree[i])
        return batch[i]

    def without_checks(self) -> "Results":
        """After `cross_check`, its closed-form fits."""
        return replace(self, batches=tuple(map(main_result, self.batches)))

    def _gather(self, read: Callable[[Any], Columns]) -> Columns:
        parts, order = [read(batch) for batch in self.batches], np.argsort(np.concatenate(self.members))
        # After a search for knots, one batch may have more coefficients than another.
        widest = max(parts, key=len)
        parts = [
            {name: np.zeros(len(own)) for name in widest} | part for part, own in zip(parts, self.members, strict=True)
        ]
        return {name: np.concatenate([part[name] for part in parts])[order] for name in widest}

    def _frame(self, datasets: np.ndarray, columns: Columns) -> Any:
        return beside(None if self.labels is None else self.labels[datasets], columns, self.backend).to_native()

    @property
    def status(self) -> np.ndarray:
        """A `Status` for each dataset."""
        return self._gather(lambda batch: {"status": main_result(batch).status})["status"]

    def summary(self, *, coefficients: bool = False) -> Any:
        """A row for each dataset. With `coefficients`, those of a `fit` are side by side in it, with their knots."""
        columns = self._gather(lambda batch: summarise(batch, self.candidates, self.dates, coefficients))
        if (seen := self.observations) is not None:
            columns["outliers"] = np.bincount(seen.owners[seen.kept < 0.5], minlength=len(self))
        return self._frame(np.arange(len(self)), columns)

    def robust_weights(self) -> Any:
        """For "huber" or "bisquare": a row for each observation, with the share of its weight that it kept."""
        if (seen := self.observations) is None:
            raise ValueError("Only the families 'huber' and 'bisquare' give some rows less weight.")
        labels = None if self.labels is None else self.labels[seen.owners]
        frame = beside(labels, seen.columns, self.backend)
        return beside(frame, {"row": seen.rows, "robust_weight": seen.kept}, self.backend).to_native()

    def coefficients(self) -> Any:
        """A row for each coefficient of each dataset, with the knots to which it belongs. After `select`: winners'."""
        fits = list(zip(self.members, map(main_result, self.batches), strict=True))
        if isinstance(self.batches[0], Selection):
            fits = [(np.array([i]), one.fit[None]) for i in range(len(self)) if (one := self.at(i)).best >= 0]
        if not fits:
            raise ValueError("No dataset has a usable candidate, so there are no coefficients. See the summary.")
        parts = [
            {
                "dataset": np.repeat(members, len(fit.names)),
                "term": np.tile(coefficient_names(fit), len(members)),
                "estimate": fit.coef.ravel(),
                "std_error": fit.coef_se.ravel(),
                "dropped": fit.dropped.ravel(),
                "knots": np.repeat(describe_knots(fit, self.dates), len(fit.names)),
            }
            for members, fit in fits
        ]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(datasets := columns.pop("dataset"), kind="stable")
        return self._frame(datasets[order], {name: values[order] for name, values in columns.items()})

    def scores(self) -> Any:
        """After `select`: a row for each candidate on each dataset."""
        if not isinstance(first := self.batches[0], Selection):
            raise TypeError("Only select has candidates to score. The criteria of a fit are in its summary.")
        both = self._gather(lambda batch: {first.criterion: batch.scores, "akaike_weight": batch.akaike_weights})
        columns = {"candidate": np.tile(self.candidates, len(self))} | {k: v.ravel() for k, v in both.items()}
        return self._frame(np.repeat(np.arange(len(self)), len(self.candidates)), columns)

    def predict(
        self,
        table: Any,
        *,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        offset: Any = None,
    ) -> Any:
        """`table` with a `prediction` of the formula's left side, in a frame of its own kind.

        Args:
            table: with the labels, each row is predicted by its own dataset. Without them, by every dataset in turn.
            interval: "confidence" or "prediction", to add `lower` and `upper`. It is not for `select`.
            level: the chance that the interval covers.
            scale: "response" for the mean, or "link".
            offset: as for `fit`, in place of the fit's own, which is read from `table`. For a rate, pass 0.
        """
        table = table if isinstance(table, Table) else Table(table)
        if interval is not None and isinstance(self.batches[0], Selection):
            raise ValueError("An interval would ignore that the candidate was chosen. For one, fit the winner.")
        if not len(table):
            raise ValueError("The table has no rows.")
        x = {each.name: each.read(table) for each in self.variables} | {ROWS: np.zeros(len(table))}
        for name, values in x.items():
            if (values.dtype.kind == "M") != (name in self.dates):
                raise ValueError(f"{name!r} must hold {'dates' if name in self.dates else 'no dates'}, as in the fit.")

        for each in self.variables:
            check_zones(repr(each.name), each.with_zone(table).zoned, each.zoned)
        x, shift = in_days(x), self._offset(table, offset)

        def curves(result: Any, points: Columns, shift: Columns) -> Columns:
            ends = () if interval is None else result.interval(points, level, interval, scale=scale, **shift)
            middle = result.predict(points, scale=scale, **shift)
            return dict(zip(("prediction", "lower", "upper"), (middle, *ends), strict=False))

        names, backend = [] if self.labels is None else self.labels.columns, table.frame.implementation
        if self.labels is not None and not any(map(table.find, names)):
            datasets, rows = np.divmod(np.arange(len(self) * len(table)), len(table))
            labels = self.labels
            if backend != self.backend:
                labels = nw.from_dict({name: Table(labels).labels(name).tolist() for name in names}, backend=backend)
            columns = {
                k: v.ravel() for k, v in self._gather(lambda batch: curves(main_result(batch), x, shift)).items()
            }
            return beside(joined(labels[datasets], table.take(rows)), columns, backend).to_native()
        homes, columns = self._homes[self._owners(table, names)], {}
        for number, result in enumerate(map(main_result, self.batches)):
            for batch in in_batches(np.where(homes[:, 0] == number, homes[:, 1], -1)):
                real = batch.rows >= 0
                for name, values in curves(result[batch.datasets], batch.variables(x), batch.variables(shift)).items():
                    columns.setdefault(name, np.empty(len(table)))[batch.rows[real]] = values[real]
        return beside(table.take(np.arange(len(table))), columns, backend).to_native()

    def _offset(self, table: Table, given: Any) -> Columns:
        if given is not None and not isinstance(given, str):
            return {"offset": table.per_row("offset", given)}
        if (offsets := self.offsets if given is None else [Variable.written(given, table)]) is None:
            raise ValueError("The offset was given as numbers, so predict needs offset= too. For none, pass 0.")
        for each in offsets:
            if absent := [name for name in each.columns if table.find(name) is None]:
                raise ValueError(f"The offset is {each.code}, so the points need a value of {absent[0]!r} too.")
        parts = [as_numbers(each.name, each.read(table)) for each in offsets]
        return {"offset": np.sum(parts, axis=0)} if parts else {}

    def _owners(self, table: Table, names: list[str]) -> np.ndarray:
        keys = keys_of(table, names, self.keys)
        owners = np.array([self._positions.get(key, -1) for key in keys])
        if owners[row := int(owners.argmin())] < 0:
            raise ValueError(f"{table.place(names[0], row)} is {listing(keys[row])}, to which nothing was fitted.")
        return owners

    def __repr__(self) -> str:
        model = self.candidates[0] if len(self.candidates) == 1 else f"{len(self.candidates):,} candidates"
        return f"Results({model}: {count_statuses(self.status)})"

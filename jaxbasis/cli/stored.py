"""A table's results in a file, with what `predict` needs to read another table."""

from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxbasis import saving
from jaxbasis.api.load import load_with_notes
from jaxbasis.cli.cells import Spelling
from jaxbasis.cli.sheet import Sheet
from jaxbasis.tables.results import Results
from jaxbasis.tables.variables import Variable

_VARIABLE = {"name": "name", "code": "code", "categorical": "categorical", "levels": "levels", "time_zone": "zoned"}


def _write_variable(variable: Variable) -> dict[str, Any]:
    return {key: getattr(variable, name) for key, name in _VARIABLE.items()}


def _read_variable(record: dict[str, Any]) -> Variable:
    return Variable(**{_VARIABLE[key]: value for key, value in record.items()})


def save(results: Results, path: Path) -> None:
    batches, labels = results.batches, None
    if results.labels is None:
        batches = (results.at(0),)
    else:
        sheet = Sheet(results.labels, Spelling(text=tuple(results.labels.columns)))
        labels = {name: sheet.labels(name).tolist() for name in sheet.names}
    notes: dict[str, Any] = {"candidates": results.candidates, "dates": results.dates}
    notes |= {name: list(map(_write_variable, getattr(results, name))) for name in ("variables", "offsets")}
    notes |= {"labels": labels, "members": [each.tolist() for each in results.members]}
    saving.save(tuple(each._contents for each in batches), path, {"table": notes})


def load(path: Path) -> Results:
    batches, notes = load_with_notes(path)
    if "table" not in (notes or {}):
        raise ValueError(f"{path} was not written by --save, so it has no formula. Open it with jaxbasis.load.")
    notes = notes["table"]
    return Results(
        batches=tuple(each if each.shape else each[None] for each in batches),
        members=tuple(map(np.array, notes["members"])),
        labels=None if notes["labels"] is None else nw.from_native(pd.DataFrame(notes["labels"], dtype=object)),
        candidates=tuple(notes["candidates"]),
        variables=tuple(map(_read_variable, notes["variables"])),
        dates=tuple(notes["dates"]),
        backend=nw.Implementation.PANDAS,
        offsets=tuple(map(_read_variable, notes["offsets"])),
    )

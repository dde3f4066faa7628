"""A table's results in a file, with what `predict` needs to read another table."""

from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd

from jaxbasis import saving
from jaxbasis.cli.cells import Spelling
from jaxbasis.cli.sheet import Sheet
from jaxbasis.tables.results import Results
from jaxbasis.tables.variables import Variable


def save(results: Results, path: Path) -> None:
    batches, labels = results.batches, None
    if results.labels is None:
        batches = (results.at(0),)
    else:
        sheet = Sheet(results.labels, Spelling(text=tuple(results.labels.columns)))
        labels = {name: sheet.labels(name).tolist() for name in sheet.names}
    notes = {name: getattr(results, name) for name in ("candidates", "variables", "dates", "offsets")}
    notes |= {"labels": labels, "members": [each.tolist() for each in results.members]}
    saving.save(batches[0] if len(batches) == 1 else batches, path, {"table": notes})


def load(path: Path) -> Results:
    saved, notes = saving.read(path)
    if "table" not in (notes or {}):
        raise ValueError(f"{path} was not written by --save, so it has no formula. Open it with jaxbasis.load.")
    notes, batches = notes["table"], saved if isinstance(saved, tuple) else (saved,)
    return Results(
        batches=tuple(each if each.shape else each[None] for each in batches),
        members=tuple(map(np.array, notes["members"])),
        labels=None if notes["labels"] is None else nw.from_native(pd.DataFrame(notes["labels"], dtype=object)),
        candidates=tuple(notes["candidates"]),
        variables=tuple(Variable(*each) for each in notes["variables"]),
        dates=tuple(notes["dates"]),
        backend=nw.Implementation.PANDAS,
        offsets=tuple(Variable(*each) for each in notes.get("offsets", ())),
    )

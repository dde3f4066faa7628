"""Tables as files, written whole or not at all."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxbasis.saving.atomic import atomically

_SUFFIXES = {
    "--output": (".csv", ".tsv", ".parquet", ".xlsx"),
    "--robust-weights": (".csv", ".tsv", ".parquet", ".xlsx"),
    "--plot": (".png", ".svg", ".pdf"),
    "--save": (".npz",),
}


def check_targets(inputs: Sequence[Path | None], targets: Mapping[str, Path | None]) -> None:
    """Before any work is done."""
    paths = {option: path for option, path in targets.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise ValueError(f"{' and '.join(paths)} must name different files.")
    for option, path in paths.items():
        if any(each and each.exists() and path.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{option} {path} would overwrite the input. Choose another name.")
        if path.suffix.lower() not in _SUFFIXES[option]:
            raise ValueError(f"{option} {path} must end in {' or '.join(_SUFFIXES[option])}.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{option} {path} must name a file in a folder that exists.")


def write_table(frame: Any, path: Path) -> None:
    suffix = path.suffix.lower()
    with atomically(path) as temporary, temporary.open("wb") as file:
        if suffix == ".parquet":
            frame.to_parquet(file, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, file)
        else:
            text = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
            frame = frame.assign(**{name: text[name].astype(object).map(_disarmed) for name in text})
            frame.rename(columns=_disarmed).to_csv(file, sep="\t" if suffix == ".tsv" else ",", index=False)


def _disarmed(cell: Any) -> Any:
    """A spreadsheet shows text that follows an apostrophe, and does not run it."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky and not re.fullmatch(r"[-+][\d.]+", cell) else cell


def _write_workbook(frame: Any, file: Any) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        sheet = writer.book.create_sheet("Results")
        try:
            frame.to_excel(writer, sheet_name=sheet.title, index=False)
        except IllegalCharacterError:
            raise ValueError("A label holds a control character, which xlsx cannot. Write CSV or Parquet.") from None
        for cell in itertools.chain.from_iterable(sheet.iter_rows()):
            # openpyxl takes text that starts with = for a formula.
            if cell.data_type in ("f", "e"):
                cell.data_type = "s"

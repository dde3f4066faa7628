"""Results as files. `docs/format.md` is the schema: to change what a name there means, raise `VERSION`, and migrate."""

import os
from typing import Any

from jaxbasis.saving import archive, format_1, results
from jaxbasis.saving.values import Functions, Reader, Refusal, Writer

VERSION = 2


def save(saved: tuple[results.Contents, ...], path: archive.Place, notes: Any = None) -> None:
    """Write the contents of some results, and any notes that JSON can hold."""
    writer = Writer()
    document = {"results": [results.write(each, writer) for each in saved], "notes": notes}
    archive.write(path, VERSION, document, writer.arrays)


def read(path: archive.Place, functions: Functions | None = None) -> tuple[tuple[results.Contents, ...], Any]:
    """The contents of the results, and the notes."""
    with open(path, "rb") as file:
        try:
            version, document, arrays = archive.read(file, VERSION)
            document, reader = format_1.migrate(document) if version == 1 else document, Reader(arrays, functions or {})
            return tuple(results.read(each, reader) for each in document["results"]), document["notes"]
        except Refusal as refusal:
            raise ValueError(f"{os.fspath(path)} {refusal}") from None
        except Exception as error:
            raise ValueError(f"{os.fspath(path)} is damaged, or was not saved by jaxbasis: {error}") from error

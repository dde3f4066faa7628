"""`load`."""

from typing import Any

from jaxbasis import saving
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Selection
from jaxbasis.saving.archive import Place
from jaxbasis.saving.values import Functions
from jaxbasis.selection.choice import Selected


def load(path: Place, functions: Functions | None = None) -> Any:
    """The `Fit` or `Selection` that `save` wrote to `path`.

    Args:
        path: the file.
        functions: for each `Custom` term, its `fn` under that function's name, since a file holds no code.
    """
    found = load_with_notes(path, functions)[0]
    return found[0] if len(found) == 1 else found


def load_with_notes(path: Place, functions: Functions | None = None) -> tuple[tuple[Any, ...], Any]:
    contents, notes = saving.read(path, functions)
    return tuple(Selection(each) if isinstance(each, Selected) else Fit(each) for each in contents), notes

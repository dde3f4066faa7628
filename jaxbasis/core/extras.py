"""The optional packages that the edges need."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around imports: if a package is missing, say which extra of jaxbasis brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}. Install jaxbasis with its extra [{extra}], or with [all]."
        raise ModuleNotFoundError(message, name=error.name) from error

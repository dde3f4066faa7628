"""A progress bar for long calls, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(total: int, done: int) -> Iterator[Callable[[int], Any]]:
    """Yields a function to call with each number of datasets finished."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(total=total, initial=done, unit=" datasets", delay=_QUIET_SECONDS, leave=False) as bar:
        yield bar.update

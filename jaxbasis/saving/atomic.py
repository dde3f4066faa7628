"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a place to write, which becomes `path` only once all is written. A file that was there keeps its mode."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if (replacing := target.exists()) and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    try:
        # The old file may be private, so nobody else reads the new one before it has the same owners.
        draft.touch(0o600 if replacing else 0o666, exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if replacing:
            _take_over(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _take_over(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        # Only root may give a file away, and others only to a group of their own.
        for owners in ((-1, old.stat().st_gid), (old.stat().st_uid, -1)):
            with suppress(OSError):
                os.chown(new, *owners)
    shutil.copymode(old, new)

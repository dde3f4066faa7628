"""One `.npz` file of a format version, a JSON document, its arrays and a checksum. Nothing is pickled."""

import hashlib
import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np

from jaxbasis.saving.atomic import atomically
from jaxbasis.saving.values import Refusal

Place = str | os.PathLike[str]


def write(path: Place, version: int, document: Any, arrays: list[np.ndarray]) -> None:
    arrays = [np.frombuffer(json.dumps(document).encode(), np.uint8), *arrays]
    entries: dict[str, Any] = {"format_version": np.array(version), "checksum": np.array(_checksum(arrays))}
    entries |= {f"array_{index}": array for index, array in enumerate(arrays)}
    with atomically(path) as draft, draft.open("wb") as file:
        np.savez(file, **entries)


def read(file: IO[bytes], newest: int) -> tuple[int, Any, list[np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > os.fstat(file.fileno()).st_size:
            raise ValueError("it claims to hold more than its own size")
        if (version := int(_entry(archive, "format_version"))) > newest:
            raise Refusal(f"has format {version}, newer than this jaxbasis's {newest}. Upgrade it.")
        arrays = [_entry(archive, f"array_{index}") for index in range(len(archive.namelist()) - 2)]
        if _checksum(arrays) != _entry(archive, "checksum") or version < 1:
            raise ValueError("its contents have changed")
    return version, json.loads(arrays[0].tobytes()), arrays[1:]


def _entry(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"it claims an array of shape {shape}, which is more than it holds")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)


def _checksum(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.hexdigest()

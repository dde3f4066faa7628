"""A call for arrays, run on each block of a cube."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxbasis.arguments import checks
from jaxbasis.bases.basis import Basis
from jaxbasis.fitting.status import Status
from jaxbasis.xarray.inputs import coordinate, offset_at, operand, read_points

_WHOLE = ("status", "n", "rank", "best")
AT_POINTS = {"prediction": "predict", "prediction_se": "predict_se"}
_PER_OBSERVATION = ("weights", "offset")


def over_cube(
    run: Callable[..., Any],
    bases: Sequence[Basis],
    cube: xr.DataArray,
    dim: str,
    at: Any,
    options: dict[str, Any],
    fields: dict[str, str | None],
    labels: xr.Dataset,
) -> xr.Dataset:
    """Gather `fields` of the result of `run`. Each has the cube's other dimensions, and perhaps one of its own."""
    kept = cube.coords.to_dataset().drop_dims(dim, errors="ignore")
    if taken := {*fields, *labels.coords} & {*kept.coords, *cube.dims}:
        raise ValueError(f"The result needs the names {sorted(map(str, taken))}. Rename those of the cube.")
    cols = list(dict.fromkeys(col for basis in bases for term in basis.terms for col in term.cols))
    operands: dict[tuple[str, Any], xr.Variable] = {("y", None): cube.variable.to_base_variable()}
    for col in cols:
        operands["x", col] = operand(f"The coordinate {col!r}", coordinate("cube", cube, col, dim), cube, dim)
    at_offset = options.pop("at_offset", options.get("offset") if at is cube else None)
    if at is not None and at_offset is None and options.get("offset") is not None:
        raise ValueError("After an offset, a prediction needs at_offset=. For none, as for a rate, pass 0.")
    for name in _PER_OBSERVATION:
        if (value := options.pop(name, None)) is not None:
            operands["options", name] = operand(name, value, cube, dim)
    if "init" in options:
        operands["init", None] = options.pop("init")
    sizes: dict[Hashable, int] = dict(labels.sizes)
    # To apply_ufunc the new points must be another dimension.
    points = f"{dim} of the prediction"
    if at is not None:
        at = read_points(at, cube, dim)
        sizes[points] = at.sizes[dim]
        kept = kept.assign_coords({name: each.variable for name, each in at.coords.items() if each.dims == (dim,)})
        new: dict[tuple[str, Any], xr.Variable] = {}
        for col in cols:
            new["at", col] = operand(f"at[{col!r}]", coordinate("at", at, col, dim), cube, dim, own_length=True)
        if at_offset is not None:
            new["at_options", "offset"] = offset_at(at_offset, at, cube, dim)
        for role, each in new.items():
            operands[role] = xr.Variable([points if name == dim else name for name in each.dims], each.data)
    floats = np.float32 if cube.dtype == np.float32 else np.float64
    dtypes = {name: np.int32 if name in _WHOLE else floats if name in AT_POINTS else np.float64 for name in fields}
    arrays = xr.apply_ufunc(
        _Block(run, options, tuple(operands), dtypes).__call__,
        *_in_blocks(list(operands.values()), dim),
        input_core_dims=[
            [{"at": points, "at_options": points, "init": "coefficient"}.get(role, dim)] for role, _ in operands
        ],
        output_core_dims=[[] if own is None else [points if own == dim else own] for own in fields.values()],
        dask="parallelized",
        output_dtypes=list(dtypes.values()),
        dask_gufunc_kwargs={"output_sizes": sizes},
        keep_attrs=False,
    )
    result = xr.Dataset(dict(zip(fields, arrays, strict=True)))
    if at is not None:
        result = result.rename_dims({points: dim})
        for name in AT_POINTS.keys() & fields.keys():
            result[name] = result[name].transpose(*cube.dims)
            result[name].attrs = {key: value for key, value in cube.attrs.items() if key == "units"}
    meanings = " ".join(status.name for status in Status)
    result["status"].attrs = {"flag_values": np.array(list(Status), np.int32), "flag_meanings": meanings}
    return result.assign_coords(kept.coords).assign_coords(labels.coords).assign_attrs(labels.attrs)


def _in_blocks(operands: list[xr.Variable], dim: str) -> list[xr.Variable]:
    """If any is lazy, all of them in the same blocks, which hold whole datasets. The first is the cube."""
    if all(each.chunks is None for each in operands):
        return operands
    cube = operands[0]
    if len(cube.chunksizes.get(dim, ())) != 1:
        # Joining the chunks along `dim` alone would make one block of a cube that is stored an image at a time.
        cube = cube.chunk({each: -1 if each == dim else "auto" for each in cube.dims})
    # Indexing can leave empty chunks, which hold nothing to fit.
    chunks: dict[Any, Any] = {name: tuple(filter(None, sizes)) for name, sizes in cube.chunksizes.items()}
    return [each.chunk({name: chunks.get(name, -1) for name in each.dims}) for each in (cube, *operands[1:])]


class _Block(NamedTuple):
    """The work on one block."""

    run: Callable[..., Any]
    options: dict[str, Any]
    roles: tuple[tuple[str, Any], ...]
    dtypes: dict[str, Any]

    def __call__(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        given: dict[str, Any] = {
            "y": {},
            "x": {},
            "at": {},
            "at_options": {},
            "init": {},
            "options": dict(self.options),
        }
        for (role, name), array in zip(self.roles, arrays, strict=True):
            given[role][name] = _without_calendar(np.asarray(array))
        if given["init"]:
            given["options"]["solver"] = dataclasses.replace(self.options["solver"], init=given["init"][None])
        with checks.quietly():
            result = self.run(given["x"], given["y"][None], **given["options"])

        def field(name: str) -> Any:
            if name in AT_POINTS:
                return getattr(result, AT_POINTS[name])(given["at"], **given["at_options"])
            return getattr(result, name)

        return tuple(np.require(field(name), dtype, "W") for name, dtype in self.dtypes.items())


def _without_calendar(array: np.ndarray) -> np.ndarray:
    """cftime's dates as spans since 1970 in their own calendar."""
    if array.dtype != object or not array.size or not hasattr(first := array.flat[0], "calendar"):
        return array
    return array - first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)

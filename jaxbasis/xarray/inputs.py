"""A cube's coordinates and the arrays that go with it, checked by their labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxbasis.arguments.descent import check_shared_start
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.factor import Factor
from jaxbasis.host.inputs import batch_shapes
from jaxbasis.host.labels import check_indexes, check_zones
from jaxbasis.host.values import Column, as_numbers, is_zoned
from jaxbasis.solvers.descent import Descent


def settled(bases: Sequence[Basis], cube: Any, dim: str, stacked: bool = False) -> list[Basis]:
    """The bases, such that their columns mean the same in every block."""
    if not isinstance(cube, xr.DataArray):
        hint = " Pick one variable, or stack them with to_dataarray()." if isinstance(cube, xr.Dataset) else ""
        raise TypeError(f"cube must be an xarray DataArray, not a {type(cube).__name__}.{hint}")
    if dim not in cube.dims:
        raise ValueError(f"dim is {dim!r}, but must be one of the cube's dimensions, {cube.dims}.")
    if not cube.size:
        raise ValueError(f"The cube is empty: its sizes are {dict(cube.sizes)}.")
    for name, shape in (pair for basis in bases for pair in batch_shapes(basis)):
        if len(shape) > stacked:
            raise ValueError(f"The basis has {name} for datasets of shape {shape}, but a cube's must share them.")

    def with_levels(term: Any) -> Any:
        if not isinstance(term, Factor) or term.is_bound:
            return term
        labels = coordinate("cube", cube, term.cols[0], dim)
        if labels.chunks is not None:
            raise ValueError(f"{term!r} reads a lazy coordinate, whose levels are unknown. Give levels=.")
        return term.encode(labels.values)[0]

    # A JAX array among the knots would bring JAX's float32 with it.
    return [jax.tree.map(np.asarray, basis).map_terms(with_levels) for basis in bases]


def coordinate(owner: str, source: Any, col: Column, dim: str) -> xr.DataArray:
    if isinstance(col, int):
        raise TypeError(f"The basis reads x[..., {col}], but on a cube a term names a coordinate, or reads {dim!r}.")
    try:
        return source[dim if col is None else col]
    except (KeyError, AttributeError):
        raise ValueError(f"{owner} has no coordinate {col!r}, only {list(source.coords)}. Use assign_coords.") from None


def read_points(at: Any, cube: xr.DataArray, dim: str) -> Any:
    """`at` as an xarray object."""
    if isinstance(at, xr.DataArray) and at.dims == (dim,) and at.name == dim:
        # Arithmetic on a coordinate changes its values, and leaves its own index as it was.
        at = at.assign_coords({dim: at.to_index()})
    elif not isinstance(at, xr.DataArray | xr.Dataset) or dim not in at.dims:
        values = np.array(at, ndmin=1)
        if values.ndim != 1:
            raise ValueError(f"at has shape {values.shape}, but must list values of {dim!r}.")
        spelled = values.dtype.kind == "U" and cube[dim].dtype.kind == "M"
        at = xr.Dataset(coords={dim: values.astype("datetime64[us]") if spelled else values})
    elif dim not in at.coords:
        vector = isinstance(at, xr.DataArray) and at.ndim == 1
        if dim in cube.coords or (vector and at.size != cube.sizes[dim]):
            raise ValueError(f"at has no coordinate {dim!r}. Assign one, or pass at.values if those are the points.")
    check_zones("at", is_zoned(at[dim]), is_zoned(cube[dim]))
    if _measure(at[dim]) != _measure(cube[dim]):
        raise TypeError(f"at holds {at[dim].dtype}, but the cube's {dim!r} holds {cube[dim].dtype}.")
    return at


def _measure(values: xr.DataArray) -> str:
    """Dates, spans and numbers all become plain numbers, so a mix would pass unseen."""
    first = next(iter(values.values.flat), None) if values.dtype == object else None
    if values.dtype.kind == "M" or hasattr(first, "year"):
        return "dates"
    return "spans" if values.dtype.kind == "m" or hasattr(first, "days") else "numbers"


def operand(name: str, array: Any, cube: xr.DataArray, dim: str, own_length: bool = False) -> xr.Variable:
    """An array that goes with the cube, once its labels are known to agree."""
    if not isinstance(array, xr.DataArray):
        if np.shape(array) != (cube.sizes[dim],):
            raise ValueError(f"{name} has shape {np.shape(array)}, but must be a DataArray or a vector along {dim!r}.")
        check_indexes(f"The cube's {dim!r}", cube[dim], name, array)
        array = xr.DataArray(np.asarray(as_numbers(name, array)), dims=dim)
    if dim not in array.dims or not set(array.dims) <= set(cube.dims):
        raise ValueError(f"{name} has dimensions {array.dims}, but needs {dim!r} and no others than {cube.dims}.")
    _check_grid(name, array, cube, [dim] if own_length else [])
    # Dask cannot hold pandas' own types, such as dates with a time zone.
    data = array.data if isinstance(array.dtype, np.dtype) else array.to_index().to_numpy()
    return xr.Variable(array.dims, data)


def _check_grid(name: str, array: xr.DataArray, cube: xr.DataArray, exclude: list[str]) -> None:
    try:
        xr.align(cube, array, join="exact", copy=False, exclude=exclude)
    except ValueError as error:
        raise ValueError(f"{name} is not on the cube's grid. Use reindex_like, or interp_like.") from error


def with_start(options: dict[str, Any], cube: xr.DataArray, dim: str) -> Any:
    """The solver. A start that has labels becomes the option "init", which is cut into blocks with the cube."""
    solver = options.get("solver")
    if not (isinstance(solver, Descent) and isinstance(init := solver.init, xr.DataArray)):
        check_shared_start(solver, "on a cube it must be a DataArray, such as an earlier result's coef, or one vector")
        return solver
    if "coefficient" not in init.dims or not set(init.dims) <= {*cube.dims, "coefficient"} - {dim}:
        raise ValueError(f"init has dimensions {init.dims}, but needs 'coefficient' and only the cube's but {dim!r}.")
    _check_grid("init", init, cube, [])
    init = init.transpose(..., "coefficient")
    options |= {"init": init.variable, "solver": dataclasses.replace(solver, init=None)}
    return dataclasses.replace(solver, init=init)


def offset_at(offset: Any, at: Any, cube: xr.DataArray, dim: str) -> xr.Variable:
    """The offset of a prediction, which goes with `at` along `dim` and with the cube along the rest."""
    along = at[dim].reset_coords(drop=True)
    if isinstance(offset, xr.DataArray) and dim in offset.dims:
        operand("at_offset", offset[dim].reset_coords(drop=True), along, dim)
        return operand("at_offset", offset, cube, dim, own_length=True)
    return operand("at_offset", np.full(along.size, offset) if np.ndim(offset) == 0 else offset, along, dim)

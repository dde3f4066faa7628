"""Fits along a named dimension of an xarray cube. A cube in Dask stays lazy, and is fitted block by block."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasis.api import checks
from jaxbasis.api.families import count_stacked
from jaxbasis.api.fit import fit as fit_arrays
from jaxbasis.api.models import Options, read_options
from jaxbasis.api.select import SELECTION_CRITERIA
from jaxbasis.api.select import select as select_arrays
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.inputs import batch_shapes
from jaxbasis.core.extras import needs
from jaxbasis.host.call import Call
from jaxbasis.host.values import Column, as_numbers
from jaxbasis.likelihood.status import Status

with needs("xarray"):
    import xarray as xr

_EITHER = ("status", "n", "edf", "rss", "aic")
_WHOLE = ("status", "n", "rank", "best")
_AT_POINTS = {"prediction": "predict", "prediction_se": "predict_se"}
_PER_OBSERVATION = ("weights",)


def fit(
    basis: Basis, cube: xr.DataArray, dim: str = "time", *, at: Any = None, se: bool = False, **options: Any
) -> xr.Dataset:
    """Fit a basis along `dim` at every position on the cube's other dimensions.

    Args:
        basis: a term reads the coordinate of `dim`, or the coordinate that it names, such as "rain" or "time.month".
        at: where to add a `prediction`: values of `dim`, or an xarray object with the coordinates that the basis
            reads. `at=cube` gives the fitted values.
        se: whether to add `coef_se` and `prediction_se`.
        options: those of `jaxbasis.fit`. `weights` is a `DataArray` along `dim`, or a vector.
    """
    checks.check_basis("basis", basis)
    (basis,) = _settled([basis], cube, dim)
    names = _check_options(fit_arrays, [basis], options).model(basis, 0).names
    fields = dict.fromkeys((*_EITHER, "aicc", "bic", "rank", "sigma", "r_squared"))
    fields |= dict.fromkeys(["coef", "coef_se"][: 1 + se], "coefficient")
    fields |= dict.fromkeys([] if at is None else list(_AT_POINTS)[: 1 + se], dim)
    labels = xr.Dataset(coords={"coefficient": list(names)}, attrs={"basis": repr(basis)})
    result = _apply(functools.partial(fit_arrays, basis), [basis], cube, dim, at, options, fields, labels)
    checks.warn_of_trouble(*_outcome(result))
    return result


def select(
    candidates: Basis | Iterable[Basis], cube: xr.DataArray, dim: str = "time", *, at: Any = None, **options: Any
) -> xr.Dataset:
    """Choose among candidates at every position. The arguments are those of `fit`, and `jaxbasis.select`'s options."""
    stacked = isinstance(candidates, Basis)
    bases = _settled([candidates] if stacked else checks.check_candidates(candidates), cube, dim, stacked)
    _check_options(select_arrays, bases, options)
    checks.check_choice("criterion", criterion := options.get("criterion", "aicc"), SELECTION_CRITERIA)
    names = [repr(basis) for basis in bases] * (count_stacked(bases[0]) if stacked else 1)
    fields = dict.fromkeys((*_EITHER, "best")) | dict.fromkeys(["scores", "akaike_weights"], "candidate")
    fields |= {} if at is None else {"prediction": dim}
    coords = {"candidate": np.arange(len(names)), "basis": ("candidate", names)}
    labels = xr.Dataset(coords=coords, attrs={"criterion": criterion})
    run = functools.partial(select_arrays, bases[0] if stacked else bases)
    result = _apply(run, bases, cube, dim, at, options, fields, labels)
    checks.warn_of_trouble(*_outcome(result))
    return result


def _settled(bases: Sequence[Basis], cube: Any, dim: str, stacked: bool = False) -> list[Basis]:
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
        labels = _coordinate("cube", cube, term.cols[0], dim)
        if labels.chunks is not None:
            raise ValueError(f"{term!r} reads a lazy coordinate, whose levels are unknown. Give levels=.")
        return term.encode(labels.values)[0]

    # A JAX array among the knots would bring JAX's float32 with it.
    return [jax.tree.map(np.asarray, basis).map_terms(with_levels) for basis in bases]


def _check_options(function: Callable[..., Any], bases: Sequence[Basis], options: dict[str, Any]) -> Options:
    """Now, since a lazy cube would raise only when it is computed."""
    given = inspect.signature(function).bind(bases, None, None, **options)
    given.apply_defaults()
    checks.check_options(0, given.arguments["solver"])
    if np.ndim(smoothing := given.arguments["smoothing"]) > 1 or isinstance(smoothing, xr.DataArray):
        raise ValueError("smoothing must be the same for the whole cube: a criterion, one λ, or one for each penalty.")
    return read_options(bases, given.arguments["intercept"], smoothing)


def _coordinate(owner: str, source: Any, col: Column, dim: str) -> xr.DataArray:
    if isinstance(col, int):
        raise TypeError(f"The basis reads x[..., {col}], but on a cube a term names a coordinate, or reads {dim!r}.")
    try:
        return source[dim if col is None else col]
    except (KeyError, AttributeError):
        raise ValueError(f"{owner} has no coordinate {col!r}, only {list(source.coords)}. Use assign_coords.") from None


def _points(at: Any, cube: xr.DataArray, dim: str) -> Any:
    """`at` as an xarray object."""
    if isinstance(at, xr.DataArray) and at.dims == (dim,) and (at.name == dim or dim not in at.coords):
        # Arithmetic on a coordinate changes its values, and leaves its own index as it was.
        at = at.assign_coords({dim: at.to_index()})
    elif not isinstance(at, xr.DataArray | xr.Dataset) or dim not in at.dims:
        values = np.array(at, ndmin=1)
        if values.ndim != 1:
            raise ValueError(f"at has shape {values.shape}, but must list values of {dim!r}.")
        spelled = values.dtype.kind == "U" and cube[dim].dtype.kind == "M"
        at = xr.Dataset(coords={dim: values.astype("datetime64[us]") if spelled else values})
    if (at[dim].dtype.kind in "fiu") != (cube[dim].dtype.kind in "fiu"):
        raise TypeError(f"at holds {at[dim].dtype}, but the cube's {dim!r} holds {cube[dim].dtype}.")
    return at


def _operand(name: str, array: Any, cube: xr.DataArray, dim: str, own_length: bool = False) -> xr.Variable:
    """An array that goes with the cube, once its labels are known to agree."""
    if not isinstance(array, xr.DataArray):
        if np.shape(array) != (cube.sizes[dim],):
            raise ValueError(f"{name} has shape {np.shape(array)}, but must be a DataArray or a vector along {dim!r}.")
        array = xr.DataArray(np.asarray(as_numbers(name, array)), dims=dim)
    if dim not in array.dims or not set(array.dims) <= set(cube.dims):
        raise ValueError(f"{name} has dimensions {array.dims}, but needs {dim!r} and no others than {cube.dims}.")
    try:
        xr.align(cube, array, join="exact", copy=False, exclude=[dim] if own_length else [])
    except ValueError as error:
        raise ValueError(f"{name} is not on the cube's grid. Use reindex_like, or interp_like.") from error
    # Dask cannot hold pandas' own types, such as dates with a time zone.
    data = array.data if isinstance(array.dtype, np.dtype) else array.to_index().to_numpy()
    return xr.Variable(array.dims, data)


def _apply(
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
        operands["x", col] = _operand(f"The coordinate {col!r}", _coordinate("cube", cube, col, dim), cube, dim)
    for name in _PER_OBSERVATION:
        if (value := options.pop(name, None)) is not None:
            operands["options", name] = _operand(name, value, cube, dim)
    sizes: dict[Hashable, int] = dict(labels.sizes)
    # To apply_ufunc the new points must be another dimension.
    points = f"{dim} of the prediction"
    if at is not None:
        at = _points(at, cube, dim)
        sizes[points] = at.sizes[dim]
        kept = kept.assign_coords({name: each.variable for name, each in at.coords.items() if each.dims == (dim,)})
        for col in cols:
            new = _operand(f"at[{col!r}]", _coordinate("at", at, col, dim), cube, dim, own_length=True)
            operands["at", col] = xr.Variable([points if each == dim else each for each in new.dims], new.data)
    floats = np.float32 if cube.dtype == np.float32 else np.float64
    dtypes = {name: np.int32 if name in _WHOLE else floats if name in _AT_POINTS else np.float64 for name in fields}
    arrays = xr.apply_ufunc(
        _Block(run, options, tuple(operands), dtypes).__call__,
        *_in_blocks(list(operands.values()), dim),
        input_core_dims=[[points if role == "at" else dim] for role, _ in operands],
        output_core_dims=[[] if own is None else [points if own == dim else own] for own in fields.values()],
        dask="parallelized",
        output_dtypes=list(dtypes.values()),
        dask_gufunc_kwargs={"output_sizes": sizes},
        keep_attrs=False,
    )
    result = xr.Dataset(dict(zip(fields, arrays, strict=True)))
    if at is not None:
        result = result.rename_dims({points: dim})
        for name in _AT_POINTS.keys() & fields.keys():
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
        given: dict[str, Any] = {"y": {}, "x": {}, "at": {}, "options": dict(self.options)}
        for (role, name), array in zip(self.roles, arrays, strict=True):
            given[role][name] = _without_calendar(np.asarray(array))
        with checks.quietly():
            result = self.run(given["x"], given["y"][None], **given["options"])

        def field(name: str) -> Any:
            return getattr(result, _AT_POINTS[name])(given["at"]) if name in _AT_POINTS else getattr(result, name)

        return tuple(np.require(field(name), dtype, "W") for name, dtype in self.dtypes.items())


def _without_calendar(array: np.ndarray) -> np.ndarray:
    """cftime's dates as spans since 1970 in their own calendar."""
    if array.dtype != object or not array.size or not hasattr(first := array.flat[0], "calendar"):
        return array
    return array - first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)


def _outcome(result: xr.Dataset) -> tuple[Call, Any]:
    """For the warning. As in a traced call, a lazy status cannot be read."""
    status = result["status"]
    return Call(status.shape, 1, np.dtype(float), traced=status.chunks is not None), status.data

"""The public calls, for a cube."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxbasis.api.fit import fit as fit_arrays
from jaxbasis.api.select import select as select_arrays
from jaxbasis.arguments import checks
from jaxbasis.arguments.candidates import count_stacked
from jaxbasis.arguments.descent import check_descent, check_no_start
from jaxbasis.arguments.options import Options, read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.families.names import as_family
from jaxbasis.host.call import Call
from jaxbasis.results.columns import statistic_names
from jaxbasis.xarray.blocks import AT_POINTS, over_cube
from jaxbasis.xarray.inputs import settled, with_start


def fit(
    basis: Basis, cube: xr.DataArray, dim: str = "time", *, at: Any = None, se: bool = False, **options: Any
) -> xr.Dataset:
    """Fit a basis along `dim` at every position on the cube's other dimensions.

    Args:
        basis: a term reads the coordinate of `dim`, or the coordinate that it names, such as "rain" or "time.month".
        at: where to add a `prediction`: values of `dim`, or an xarray object with the coordinates that the basis
            reads. `at=cube` gives the fitted values.
        se: whether to add `coef_se` and `prediction_se`.
        options: those of `jaxbasis.fit`. `weights` and `offset` are each a `DataArray` along `dim`, or a vector.
            After an offset, `at_offset` gives that of the prediction, unless `at` is the cube. `Descent`'s `init`
            is an earlier result, its `coef`, or one vector.
    """
    checks.check_basis("basis", basis)
    (basis,) = settled([basis], cube, dim)
    model = _check_options(fit_arrays, [basis], options).model(basis, 0)
    check_descent(with_start(options, cube, dim), model)
    fields = dict.fromkeys(["status", "n", *statistic_names(model.family), "rank"])
    fields |= dict.fromkeys(["coef", "coef_se"][: 1 + se], "coefficient")
    fields |= dict.fromkeys([] if at is None else list(AT_POINTS)[: 1 + se], dim)
    labels = xr.Dataset(coords={"coefficient": list(model.names)}, attrs={"basis": repr(basis)})
    result = over_cube(functools.partial(fit_arrays, basis), [basis], cube, dim, at, options, fields, labels)
    checks.warn_of_trouble(*_outcome(result))
    return result


def select(
    candidates: Basis | Iterable[Basis], cube: xr.DataArray, dim: str = "time", *, at: Any = None, **options: Any
) -> xr.Dataset:
    """Choose among candidates at every position. The arguments are those of `fit`, and `jaxbasis.select`'s options."""
    stacked = isinstance(candidates, Basis)
    bases = settled([candidates] if stacked else checks.check_candidates(candidates), cube, dim, stacked)
    family = as_family(options.get("family", "gaussian"))
    checks.check_criterion(criterion := options.get("criterion", "aicc"), family)
    _check_options(select_arrays, bases, options)
    check_no_start(options.get("solver"))
    names = [repr(basis) for basis in bases] * (count_stacked(bases[0]) if stacked else 1)
    fields = dict.fromkeys(["status", "n", *statistic_names(family, selection=True), "best"])
    fields |= dict.fromkeys(["scores", "akaike_weights"], "candidate")
    fields |= {} if at is None else {"prediction": dim}
    coords = {"candidate": np.arange(len(names)), "basis": ("candidate", names)}
    labels = xr.Dataset(coords=coords, attrs={"criterion": criterion})
    run = functools.partial(select_arrays, bases[0] if stacked else bases)
    result = over_cube(run, bases, cube, dim, at, options, fields, labels)
    checks.warn_of_trouble(*_outcome(result))
    return result


def _check_options(function: Callable[..., Any], bases: Sequence[Basis], options: dict[str, Any]) -> Options:
    """Now, since a lazy cube would raise only when it is computed."""
    given = inspect.signature(function).bind(
        bases, None, None, **{k: v for k, v in options.items() if k != "at_offset"}
    )
    given.apply_defaults()
    checks.check_options(0, given.arguments["solver"])
    if np.ndim(smoothing := given.arguments["smoothing"]) > 1 or isinstance(smoothing, xr.DataArray):
        raise ValueError("smoothing must be the same for the whole cube: a criterion, one λ, or one for each penalty.")
    return read_options(bases, given.arguments["intercept"], smoothing, given.arguments["family"])


def _outcome(result: xr.Dataset) -> tuple[Call, Any]:
    """For the warning. As in a traced call, a lazy status cannot be read."""
    status = result["status"]
    return Call(status.shape, 1, np.dtype(float), traced=status.chunks is not None), status.data

"""Axes go by position. Where xarray's or pandas' labels show that a position is wrong, that is an error."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

_REMEDY = "Transpose it so that observations go last, or for a cube call jaxbasis.xarray.fit(basis, cube, dim=...)."


def has_labels(value: Any) -> bool:
    return hasattr(value, "dims") or (hasattr(value, "axes") and len(value.axes) > 1)


def check_labels(variables: Mapping[str, Any], responses: Mapping[str, Any]) -> None:
    named = [(name, value.dims) for name, value in {**variables, **responses}.items() if hasattr(value, "dims")]
    for name, dims in named:
        widest, most = max(named, key=lambda pair: len(pair[1]))
        if dims != most[len(most) - len(dims) :]:
            raise ValueError(f"{name} has the dimensions {dims} and {widest} has {most}, so they differ. {_REMEDY}")
    indexes = [(name, value.indexes) for name, value in {**variables, **responses}.items() if hasattr(value, "dims")]
    for (name, own), (other, theirs) in itertools.combinations(indexes, 2):
        for dim in own:
            if dim in theirs and len(own[dim]) == len(theirs[dim]) and not own[dim].equals(theirs[dim]):
                raise ValueError(f"{name} and {other} have different coordinates along {dim!r}. Use xarray.align.")
    if any(hasattr(variable, "dims") for variable in variables.values()):
        return
    for name, value in responses.items():
        if has_labels(value) and value.ndim > 1:
            _check_square(name, value, list(variables.values()))


def _check_square(name: str, value: Any, variables: list[Any]) -> None:
    """An earlier axis as long as the last would pass every check of shapes."""
    cube = hasattr(value, "dims")
    axes = [value[dim] for dim in value.dims] if cube else value.axes
    clues = [*variables, *(each.axes[0] for each in variables if len(getattr(each, "axes", ())) == 1)]

    def matches(axis: Any) -> bool:
        return any(np.shape(clue) == axis.shape and (np.asarray(clue) == np.asarray(axis)).all() for clue in clues)

    rivals = [axis for axis in axes[:-1] if axis.shape == axes[-1].shape]
    if any(map(matches, rivals)) and not matches(axes[-1]):
        raise ValueError(f"x runs along an axis of {name} that is not its last. {_REMEDY}")
    if cube and rivals and (any(map(matches, rivals)) or not matches(axes[-1])):
        raise ValueError(
            f"{name} has dimensions {value.dims}, of which several are as long as x. "
            f"Give x as a DataArray along the last, or pass {name}.values if observations are last already."
        )

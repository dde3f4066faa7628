"""Axes go by position. Where xarray's or pandas' labels show that a position is wrong, that is an error."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

_REMEDY = "Transpose it so that observations go last, or for a cube call jaxbasis.xarray.fit(basis, cube, dim=...)."


def _axes(value: Any) -> list[Any]:
    """Each axis's index, or None where it has none."""
    if hasattr(value, "dims"):
        return [value.indexes.get(dim) for dim in value.dims]
    return list(getattr(value, "axes", ()))


def check_labels(variables: Mapping[str, Any], responses: Mapping[str, Any]) -> None:
    given = {**variables, **responses}
    for name, value in list(given.items()):
        if isinstance(value, list | tuple) and value and hasattr(value[0], "axes"):
            given |= {f"{name}[{position}]": each for position, each in enumerate(value)}
    labelled = {name: value for name, value in given.items() if hasattr(value, "dims") or hasattr(value, "axes")}
    if not labelled:
        return
    named = [(name, value.dims) for name, value in {**variables, **responses}.items() if hasattr(value, "dims")]
    for name, dims in named:
        widest, most = max(named, key=lambda pair: len(pair[1]))
        if dims != most[len(most) - len(dims) :]:
            raise ValueError(f"{name} has the dimensions {dims} and {widest} has {most}, so they differ. {_REMEDY}")
    if not any(hasattr(variable, "dims") for variable in variables.values()):
        for name, value in responses.items():
            if name in labelled and value.ndim > 1:
                _check_square(name, value, list(variables.values()))
    # Each is held to the first of every kind and shape, so the work is in proportion to their number.
    firsts: dict[Any, str] = {}
    for name, value in labelled.items():
        for other in firsts.values():
            check_indexes(other, labelled[other], name, value)
        firsts.setdefault((type(value), value.shape, *(each is None for each in _axes(value))), name)


def check_indexes(name: str, value: Any, other: str, theirs: Any) -> None:
    """Two arrays of one kind must have equal labels. Between kinds, labels may only be the same in another order."""
    cubes = hasattr(value, "dims"), hasattr(theirs, "dims")
    alike = all(cubes) or (not any(cubes) and np.ndim(value) == np.ndim(theirs))
    for place, (a, b) in enumerate(zip(_axes(value)[::-1], _axes(theirs)[::-1], strict=False)):
        if a is None or b is None or len(a) != len(b) or a.equals(b):
            continue
        if all(cubes):
            raise ValueError(
                f"{name} and {other} have different coordinates along {value.dims[-1 - place]!r}. Use xarray.align."
            )
        if alike or set(a) == set(b):
            refuse_index(name, other)


def refuse_index(name: str, other: str) -> NoReturn:
    raise ValueError(
        f"{name} and {other} have different indexes, so their rows may not be the same. Align them with reindex, "
        f"or to pair them by position pass {other}.to_numpy()."
    )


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


def check_zones(name: str, given: bool | None, known: bool | None) -> None:
    """Times with a zone count in UTC, and those without count as they are written. The two must not meet."""
    if {given, known} == {True, False}:
        has, had = ("a time zone", "none") if given else ("no time zone", "one")
        raise ValueError(
            f"{name} has {has}, but the times of the fit or its knots had {had}. "
            "Give both a zone, as in 2024-06-01T09:00+09:00, or neither."
        )

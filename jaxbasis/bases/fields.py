"""The fields of a term. Each is static, and part of a kernel's identity, or holds arrays, which may have batch axes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasis.bases import arguments


def static_value(owner: str, field: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | jax.Array):
        raise TypeError(f"{owner}.{field} is static, but holds an array. Make it a plain field, listed in array_axes.")
    return value.item() if isinstance(value, np.generic) else value


def array_value(field: str, value: Any, axes: int) -> Any:
    """Numbers and dates as arrays of floats. Without axes, a tuple is several scalars, such as `(low, high)`."""
    if isinstance(value, tuple) and not axes:
        return tuple(array_value(field, each, axes) for each in value)
    leaves = jax.tree.leaves(value)
    if all(isinstance(a, np.ndarray | jax.Array) and a.ndim >= axes and a.dtype.kind not in "mMOU" for a in leaves):
        return value
    return arguments.floats(field, value)


def settle_fields(term: Any) -> None:
    """After a constructor: give every field a value that kernels can take, or say what is wrong with it."""
    owner, values, declared = type(term).__name__, vars(term), term.core_axes()
    if unknown := declared.keys() - term.__dataclass_fields__.keys():
        raise TypeError(f"{owner}.array_axes lists {min(unknown)!r}, which is no field. Declare `{min(unknown)}: Any`.")
    for field in dataclasses.fields(term):
        # To Equinox, a default that a constructor did not set makes another pytree than one that it did.
        value = values.setdefault(name := field.name, field.default)
        if field.metadata.get("static"):
            values[name] = static_value(owner, name, value)
        elif name in term.array_axes:
            values[name] = array_value(name, value, axes := term.array_axes[name])
            if any(leaf.ndim < axes for leaf in jax.tree.leaves(values[name])):
                raise ValueError(f"{owner}.{name} is {value!r}, but array_axes says that it has at least {axes} axes.")
        elif name not in declared and name != "origin":
            raise TypeError(
                f"{owner}.{name} is not declared. If it holds numbers, list it in array_axes with its number of axes, "
                f"as in array_axes = {{{name!r}: 0}}. If it is a setting, such as a size, use eqx.field(static=True)."
            )


def filled_fields(term: Any, summary: Any) -> dict[str, Any]:
    """The fields that `fill` changes for one dataset."""
    owner, filled, axes = type(term).__name__, term.fill(summary), term.core_axes()
    if type(filled) is not type(term):
        raise TypeError(f"{owner}.fill must return the term, as self.replace(...) does, not {filled!r}.")
    changes = {k: v for k, v in vars(filled).items() if v is not getattr(term, k, None) and k != "origin"}
    for name, value in changes.items():
        if name not in axes:
            raise TypeError(f"{owner}.fill sets {name}, but can set only the fields that are listed in array_axes.")
        if wrong := [jnp.shape(leaf) for leaf in jax.tree.leaves(value) if jnp.ndim(leaf) != axes[name]]:
            raise ValueError(f"{owner}.fill gives {name} the shape {wrong[0]}, but array_axes says {axes[name]} axes.")
    return changes

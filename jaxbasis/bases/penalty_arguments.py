"""Checks of the matrices that users give as penalties."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxbasis.bases import arguments
from jaxbasis.core.arrays import eps, namespace
from jaxbasis.host.values import as_numbers, is_sparse


def read_matrices(given: Any) -> tuple[Float[Any, "penalties m m"], float]:
    """One matrix or a sequence of them, stacked, and the eps to which they were rounded."""
    listed = isinstance(given, list | tuple) and (not given or any(_as_dense(each).ndim > 1 for each in given))
    arrays = list(map(_as_dense, given if listed else [given]))
    arrays = list(arrays[0]) if not listed and arrays[0].ndim == 3 else arrays
    shapes = list(dict.fromkeys(each.shape for each in arrays))
    if len(shapes) != 1 or len(shapes[0]) != 2 or shapes[0][0] != shapes[0][1]:
        found = f"the shape {' and '.join(map(str, shapes))}" if shapes else "none"
        raise ValueError(f"matrices must be one square matrix, or a sequence of them of one shape, but has {found}.")
    rounding = max([np.finfo(float).eps, *(eps(a) for a in arrays if jnp.issubdtype(a.dtype, jnp.floating))])
    return namespace(arrays).stack([arguments.floats("matrices", each) for each in arrays]), float(rounding)


def _as_dense(value: Any) -> Any:
    return as_numbers("matrices", value.toarray() if is_sparse(value) else value)


class Spectrum(NamedTuple):
    """VᵀSV is diagonal, and holds the `values` in rising order. Those within rounding of 0 are 0."""

    values: Float[np.ndarray, " m"]
    vectors: Float[np.ndarray, "m m"]
    root: Float[np.ndarray, "m m"]


def spectrum(matrix: Float[np.ndarray, "m m"], rounding: float) -> Spectrum:
    """It is found with the diagonal scaled to 1, so that the rank does not depend on the units of the columns."""
    if not np.isfinite(matrix).all():
        raise ValueError("A penalty matrix holds NaN or inf, but every entry must be finite.")
    if not matrix.any():
        raise ValueError("A penalty matrix is all zeros, so its λ would do nothing. Leave it out.")
    own = np.diag(matrix) > 0
    scale = np.sqrt(np.where(own, np.diag(matrix), abs(matrix).max()))
    unit = matrix / np.outer(scale, scale)
    if abs(unit - unit.T).max() > rounding**0.5:
        raise ValueError("A penalty matrix is not symmetric. For the penalty ‖Dω‖², give D.T @ D.")
    unit = (unit + unit.T) / 2
    if np.linalg.eigvalsh(unit)[0] < -(rounding**0.5):
        least = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(f"A penalty matrix is not positive semi-definite: it has the eigenvalue {least:.3g}.")
    # A column that the penalty does not touch stays unmixed.
    values, vectors = np.zeros(len(unit)), np.eye(len(unit))
    values[own], vectors[np.ix_(own, own)] = np.linalg.eigh(unit[np.ix_(own, own)])
    values = np.where(values > 4 * rounding * values.max() + len(unit) * np.finfo(float).eps, values, 0)
    order = np.argsort(values, kind="stable")
    values, vectors = values[order], vectors[:, order]
    # Working columns of about the size of the textbook ones stay in range in float32.
    sizes = abs(vectors / scale[:, None]).max(0)
    return Spectrum(values / sizes**2, vectors / scale[:, None] / sizes, np.sqrt(values)[:, None] * vectors.T * scale)

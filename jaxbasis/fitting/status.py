"""How a dataset's fit turned out."""

import enum
from typing import Any

import jax.numpy as jnp
from jax import Array


class Status(enum.IntEnum):
    """A `status` is an integer array of these. Only `OK`, `RANK_DEFICIENT` and `SEPARATED` have criteria."""

    OK = 0
    RANK_DEFICIENT = 1
    """Collinear columns were dropped. The fit is usable."""
    SATURATED = 2
    """There are too few points to estimate the noise."""
    NO_DATA = 3
    INVALID = 4
    """A row in use holds an infinity, a negative weight or a y outside its range, or the basis is not finite there."""
    NOT_CONVERGED = 5
    SEPARATED = 6
    """The likelihood has a limit but no maximum. The fit is that limit, and is usable."""


def status_of(
    n: Array, edf: Array, *, deficient: Array, invalid: Array, converged: Array, estimates_scale: bool = True
) -> Array:
    status = jnp.where(deficient, int(Status.RANK_DEFICIENT), int(Status.OK))
    for applies, worse in (
        (~converged, Status.NOT_CONVERGED),
        ((n < edf + 0.5) & estimates_scale, Status.SATURATED),
        (n == 0, Status.NO_DATA),
        (invalid, Status.INVALID),
    ):
        status = jnp.where(applies, int(worse), status)
    return status.astype(jnp.int32)


def is_usable(status: Any) -> Any:
    return (status <= int(Status.RANK_DEFICIENT)) | (status == int(Status.SEPARATED))


def has_answer(status: Any) -> Any:
    return (status != int(Status.NO_DATA)) & (status != int(Status.INVALID))

"""Which design suits a shape of work."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbasis.bases.pspline import PSpline
from jaxbasis.core.arrays import inner_products, opaque
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import datasets, per_dataset
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.additive import additive_gram, is_additive
from jaxbasis.designs.bernstein import binomials, goes_by_masks, locate
from jaxbasis.designs.dense import Compressed, Dense, Shared
from jaxbasis.designs.design import Columns, Design
from jaxbasis.designs.model import Model
from jaxbasis.designs.piecewise import LocalSplines, MixedSplines

# Work on a shared B, such as its QR or the products of its columns, repays itself from about this many datasets on.
MANY_DATASETS = 8
# The most numbers that those products may take up.
_MOST_PRODUCTS = 2**24
# One short dataset is fitted in no time by any design, and the dense one compiles fastest.
_LONG_DATASET = 2048


def design_for(model: Model, x: Sequence[Array], count: int) -> Design:
    """The design of a bound model at finite `x`, for `count` datasets."""
    model = model._replace(smoothing=None)
    n, own = x[0].shape[1], datasets((model, x)) > 1
    if not own and count >= MANY_DATASETS and n * model.size * model.bandwidth <= _MOST_PRODUCTS:
        return dense_design(model, x, Shared)
    if (model.spline is not None or _is_pspline(model)) and (own or n >= _LONG_DATASET):
        return _piecewise_design(model, x)
    return dense_design(model, x)


def augmented_gram(model: Model, x: Sequence[Array], weights: Array, more: Sequence[Array]) -> tuple[Array, Array]:
    """For blocks of rows: the weighted Gram matrix of the working columns and `more`, and where the model is broken."""
    if is_additive(model):
        return per_dataset(additive_gram, model, x, weights, more)
    design = dense_design(model, x)
    columns = jnp.concatenate([design.columns, jnp.stack(more, 1)], axis=1)
    return jnp.moveaxis(inner_products(columns * weights[:, None], columns), -1, 0), design.nonfinite


def cost_of(model: Model, x: Sequence[Array]) -> int:
    """About how many numbers `design_for`'s choice holds per observation of each dataset."""
    shared = datasets((model.basis, x)) == 1
    cost = 2 if shared else 8 if _is_pspline(model) else 2 * (model.size if model.spline is None else model.bandwidth)
    if not platform().is_accelerator:
        return cost
    n = max(jax.tree.leaves(x)[0].shape[-1], 1)
    # Its chunks fill much of the memory, so each dataset's Gram matrix and IRLS's η count too.
    further = 4 * model.size * model.bandwidth // n + (not model.family.is_least_squares)
    if not shared and model.spline is not None and goes_by_masks(pieces := model.spline.count + 1):
        return 2 + 3 * pieces * model.bandwidth**2 // n + further
    return cost + further


def dense_design(model: Model, x: Sequence[Array], kind: type[Dense] = Dense) -> Dense:
    info, nonfinite, columns = _dense_parts(model, x)
    return kind(info, nonfinite, model.bandwidth, constant_of(model), columns)


@traced_once
def _dense_parts(model: Model, x: Sequence[Array]) -> tuple[Columns, Array, Array]:
    def one(model: Model, x: Sequence[Array]) -> tuple[Array, Array]:
        columns = model.working_columns(x)
        finite = jnp.isfinite(columns).all(0) if model.spline is None else jnp.isfinite(x[0])
        nonfinite = ~(finite & model.valid())
        return nonfinite, jnp.where(nonfinite[None], 0, columns)

    return column_info(model, x), *per_dataset(one, model, x)


def compressed_design(model: Model, columns: Array) -> Design:
    info = column_info(model, [columns])
    return Compressed(info, jnp.zeros((1, 1), bool), model.bandwidth, constant_of(model), columns)


def _is_pspline(model: Model) -> bool:
    return model.intercept and isinstance(model.basis, PSpline)


def _piecewise_design(model: Model, x: Sequence[Array]) -> Design:
    spline: Any = model.basis
    nonfinite = per_dataset(lambda model: ~model.valid()[None], model)
    common = column_info(model, x), nonfinite, model.bandwidth, constant_of(model)
    if model.spline is not None:
        piece, u, bernstein = per_dataset(locate, spline, x[0])
        table = bernstein[:1] if datasets(model) == 1 else bernstein
        return LocalSplines(*common, piece, u, spline.degree, table.shape[-1], spline.natural, table)
    piece, u = per_dataset(PSpline.locate, spline, x[0])
    constant = np.broadcast_to(binomials(spline.degree, float)[:, None], (spline.pieces, spline.degree + 1, 1))
    table = opaque(jnp.asarray(np.concatenate([constant, spline.table()], axis=2)[None], u.dtype))
    return MixedSplines(*common, piece, u, spline.degree, spline.pieces, not spline.periodic, table)


def column_info(model: Model, x: Sequence[Array]) -> Columns:
    return per_dataset(lambda model: Columns(model.live(), model.noise(x[0].dtype)), model)


def constant_of(model: Model) -> str | None:
    return "first" if model.constant_first else "sum" if model.spans_constant else None

"""A fit's curve, its derivatives and their standard errors, where the data determine them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.derivatives import differentiated
from jaxbasis.bases.penalised_products import ByVariable
from jaxbasis.bases.ranges import without_gaps
from jaxbasis.core.arrays import divide, einsum, eps, if_any, root
from jaxbasis.core.pytree import Data, datasets, per_dataset, spread
from jaxbasis.designs.choice import dense_design, design_for
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation, split_blanks, with_factors
from jaxbasis.fitting.textbook import is_deficient
from jaxbasis.solvers.separation import runs_off
from jaxbasis.solvers.triangular import Triangular


class Curve(NamedTuple):
    """Which curve of a fit is wanted."""

    order: int = 0
    along: tuple[bool, ...] = ()
    """Which of the variables are the one that the derivative is taken in."""
    summand: int | None = None
    """One summand of the basis, centred, whose variables alone are given. None is the whole."""
    full_rank: bool = False
    """A promise that no live column was dropped."""
    response: bool = False
    """Whether to undo the link."""


def predict(parameters: tuple[Factorisation, Array], data: Data, curve: Curve) -> Float[Array, "batch n"]:
    """The whole curve of a fit of full rank needs only the model."""
    factorisation, points = with_factors(parameters[0]), _points(data)
    values, answered, sound = _values(factorisation, parameters[1], data, points, curve)
    return jnp.where(answered & sound & _determined(factorisation, points[0], curve), values, jnp.nan)


def _values(
    factorisation: Factorisation, coef: Array, data: Data, points: tuple[Sequence[Array], Array], curve: Curve
) -> tuple[Array, Array, Array]:
    """Finite values, and the datasets and the points at which they are real, if the data determine them."""
    (coef, answered), (x, finite) = split_blanks(coef), points

    def values_at(x: Sequence[Array]) -> tuple[Array, Array]:
        if curve.summand is not None:
            columns, nonfinite = _rows(factorisation, curve.summand, x)
            return (coef[:, :, None] * columns).sum(1), nonfinite
        design = design_for(factorisation.model, x, datasets((factorisation, coef, data)))
        return _on_scale(factorisation, design.matvec(coef.T), data, curve), design.nonfinite

    values, nonfinite = differentiated(values_at, curve.order, curve.along)(x)
    return values, answered, finite & ~nonfinite


def unmasked(model: Model, data: Data, curve: Curve) -> tuple[Array, Array, Array]:
    """The `_values` of the whole curve, for coefficients that are in the place of y."""
    factorisation = Factorisation(model, None, None)  # pyright: ignore[reportArgumentType]
    return _values(factorisation, data.y, data._replace(y=None), _points(data), curve)


def determined(factorisation: Factorisation, data: Data, curve: Curve) -> Bool[Array, "batch n"]:
    return _along_no_null_vector(with_factors(factorisation), _points(data)[0], curve)


def unit_errors(parameters: tuple[Factorisation, Array | None], data: Data, curve: Curve) -> Float[Array, "batch n"]:
    """‖R⁻ᵀb‖ for each row b: the standard errors if σ were 1. Datasets that share a factor share these too."""
    factorisation, coef = with_factors(parameters[0]), parameters[1]
    x, finite = _points(data)

    def rows_at(x: Sequence[Array]) -> tuple[Array, Array]:
        columns, nonfinite = _rows(factorisation, curve.summand, x)
        if coef is None:
            return columns, nonfinite
        # The delta method, for the response scale.
        eta = (split_blanks(coef)[0][:, :, None] * columns).sum(1)
        slope = jax.jvp(lambda eta: _on_scale(factorisation, eta, data, curve), (eta,), (jnp.ones_like(eta),))[1]
        return columns * slope[:, None], nonfinite

    columns, nonfinite = differentiated(rows_at, curve.order, curve.along)(x)
    errors = root(factorisation.factor.leverages(columns))
    if (recession := factorisation.recession) is not None and not curve.full_rank:
        # On the response scale a mean of 0 would hide that its logarithm has run off.
        linear = columns if coef is None else _rows(factorisation, curve.summand, x)[0]
        sizes = errors if coef is None else root(factorisation.factor.leverages(linear))
        errors = jnp.where(runs_off((recession[:, :, None] * linear).sum(1), sizes), jnp.inf, errors)
    return jnp.where(finite & ~nonfinite & _determined(factorisation, x, curve), errors, jnp.nan)


def _points(data: Data) -> tuple[Sequence[Array], Bool[Array, "batch n"]]:
    x, finite = per_dataset(without_gaps, data.x)
    return x, finite if data.offset is None else finite & jnp.isfinite(data.offset)


def _on_scale(factorisation: Factorisation, linear: Array, data: Data, curve: Curve) -> Array:
    eta = linear if data.offset is None else linear + jnp.where(jnp.isfinite(data.offset), data.offset, 0)
    return factorisation.model.family.link_function.mean(eta) if curve.response else eta


def _rows(
    factorisation: Factorisation, summand: int | None, x: Sequence[Array]
) -> tuple[Float[Array, "batch p n"], Array]:
    if summand is None:
        design = dense_design(factorisation.model, x)
        return design.dense(), design.nonfinite
    model = factorisation.model
    columns = per_dataset(lambda model, x: model.summand_columns(summand, x), model, x)
    nonfinite = ~(jnp.isfinite(columns).all(1) & per_dataset(Model.valid, model)[:, None])
    if model.spans_constant and not isinstance(own := model.basis.summand(summand), ByVariable):
        means = factorisation.means
        if means is None or not own.has_smooth:
            means = _column_means(factorisation.factor, model.constant_first)
        columns -= jnp.where(model.membership()[summand, None] | (not model.constant_first), means, 0)[:, :, None]
    return jnp.where(nonfinite[:, None], 0, columns), nonfinite


def _column_means(factor: Triangular, constant_first: bool) -> Float[Array, "batch p"]:
    """Over the rows that were fitted, with their weights. No penalty bears on the constant."""
    square = factor.square()
    constant = square[:, :1] if constant_first else square.sum(1, keepdims=True)
    return divide((constant * square).sum(0), (constant**2).sum(0)).T


def _determined(factorisation: Factorisation, x: Sequence[Array], curve: Curve) -> Bool[Array, "batch n"] | bool:
    if curve.full_rank:
        return True
    return if_any(
        is_deficient(factorisation) | ~factorisation.factor.kept.any(1),
        lambda: _along_no_null_vector(factorisation, x, curve),
        lambda: jnp.ones((datasets((factorisation, x)), x[0].shape[1]), bool),
    )


def _along_no_null_vector(factorisation: Factorisation, x: Sequence[Array], curve: Curve) -> Bool[Array, "batch n"]:
    """Where a row of B lies no further along a null vector than the training rows did, or than rounding explains."""
    factorisation, x = lax.stop_gradient((factorisation, x))
    columns, _ = differentiated(lambda x: _rows(factorisation, curve.summand, x), curve.order, curve.along)(x)
    null = factorisation.factor.null_vectors()
    if curve.summand is not None:
        # What two terms could both do goes to the earlier, as in R. Only a gap in a term's own data is unknown.
        others = np.delete(factorisation.model.membership(), curve.summand, 0).sum(0)[None, :, None] > 0
        null = jnp.where((others & (abs(null) > eps(null) ** 0.5)).any(1, keepdims=True), 0, null)
    part = abs(einsum("bpk,bpn->bkn", null, columns)).max(1)
    size, null_tolerance = jnp.sqrt((columns**2).sum(1)), factorisation.null_tolerance[:, None]
    # The tolerance is in the units of the rows, which a derivative changes.
    found = ~(part > 2 * null_tolerance * (size if curve.order else 1) + eps(part) ** 0.5 * size)
    return spread(found, datasets((factorisation, x)))

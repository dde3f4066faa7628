"""Fitting y in units of its own: the square of a very large or small y is out of range, and a large mean hides a curve.

Kernels fit (y − level) / size, and `Units` takes what they find back to the user's terms.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.arrays import divide, eps, finite_only, if_any, matmul, namespace
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import CRITERIA, SQUARES, Statistics
from jaxbasis.fitting.estimate import Estimate, Reported
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.textbook import constant_among_kept

# Within these limits, a sum of squares leaves room for eps² of it, and for large coefficients.
_MODERATE = {"float64": (1e-230, 1e230), "float32": (1e-16, 1e24)}


class Units(NamedTuple):
    """None stands for a size of 1, and a level of 0."""

    size: Float[Array, " batch"] | None = None
    level: Float[Array, " batch"] | None = None

    def coef(self, coef: Float[Array, "batch p"], constant: Any) -> Array:
        """`constant` holds the coefficients of the function 1, for all datasets or for each."""
        coef = _times(coef, self.size)
        return coef if self.level is None else coef + self.level[:, None] * jnp.atleast_2d(constant.astype(coef.dtype))

    def own_coef(self, coef: Float[Array, "batch p"], constant: np.ndarray) -> Array:
        """The inverse of `coef`."""
        coef = Units(None, None if self.level is None else -self.level).coef(coef, constant)
        return coef if self.size is None else coef / self.size[:, None]

    def criterion(self, name: str, values: Float[Array, "batch ..."], n: Array) -> Array:
        if self.size is None or name in SQUARES:
            return _times(_times(values, self.size), self.size)
        shift = 2 * n.astype(self.size.dtype) * jnp.log2(self.size) * math.log(2)
        return values + shift.reshape(-1, *[1] * (values.ndim - 1))

    def score(self, name: str, values: Float[Array, "batch ..."], n: Array) -> Array:
        """What candidates are compared by: the criterion, or of one of the `SQUARES` its root."""
        return _times(finite_only(jnp.sqrt, values), self.size) if name in SQUARES else self.criterion(name, values, n)

    def statistics(self, found: Statistics) -> Statistics:
        if self.size is None:
            return found
        return found._replace(
            rss=found.rss * self.size * self.size,
            loglik=self.criterion("loglik", -2 * found.loglik, found.n) / -2,
            error_scale=found.error_scale * self.size,
            sigma=None if found.sigma is None else found.sigma * self.size,
            **{name: self.criterion(name, getattr(found, name), found.n) for name in CRITERIA},
        )

    def reported(self, found: Reported) -> Reported:
        factorisation, coef, statistics, progress = found.estimate
        if progress is not None and progress.losses is not None:
            progress = progress._replace(losses=_times(_times(progress.losses, self.size), self.size))
        estimate = Estimate(
            factorisation, self.coef(coef, factorisation.model.constant), self.statistics(statistics), progress
        )
        constant = factorisation.model.textbook_constant
        if self.level is not None and factorisation.model.spans_constant and not factorisation.model.intercept:
            constant = constant_among_kept(factorisation, found.dropped)
        return Reported(estimate, self.coef(found.coef, constant), found.dropped)


def _times(values: Array, size: Array | None) -> Array:
    return values if size is None else values * size.reshape(-1, *[1] * (values.ndim - 1))


def in_own_units(sample: Sample, model: Model, always: bool = True) -> tuple[Sample, Units]:
    """Unless `always`, float64 data stay as they are. That saves a pass, and serves wherever y `is_moderate`."""
    y, used = lax.stop_gradient(sample.y), sample.weights > 0
    if model.family.is_glm or (not always and y.dtype == jnp.float64):
        return sample, Units()
    weights = lax.stop_gradient(sample.weights).astype(y.dtype)
    size = size_of(jnp.where(used, y, 0), weights)
    if y.dtype == jnp.float64 or not model.intercept:
        return sample._replace(y=jnp.where(used, sample.y, 0) / size[:, None]), Units(size)
    # Subtracting the value nearest to 0 costs no other value a digit, however far off an outlier lies.
    low, high = jnp.where(used, y, jnp.inf).min(1), jnp.where(used, y, -jnp.inf).max(1)
    level = jnp.where(low <= high, jnp.clip(0, low, high), 0)
    own = jnp.where(used, sample.y - level[:, None], 0) / size[:, None]
    return sample._replace(y=own, rounding=(eps(y) * level / size) ** 2 * weights.sum(1)), Units(size, level)


def levelled(sample: Sample, model: Model, shares_y: bool = False) -> tuple[Sample, Units]:
    """For the responses of one design, wherever they are moderate: in float32, y less a level, in one pass.

    The level goes by three rows: the first and last in use, and the heaviest. If other designs share y, the very first
    row serves for all, so that the pass is not made for each.
    """
    if sample.y.dtype == jnp.float64 or not model.intercept:
        return sample, Units()
    y, weights = lax.stop_gradient((sample.y, sample.weights[0]))
    rows = jnp.stack([(weights > 0).argmax(), len(weights) - 1 - (weights[::-1] > 0).argmax(), weights.argmax()])
    level = y[:, 0] if shares_y else jnp.clip(0, y[:, rows].min(1), y[:, rows].max(1))
    rounding = (eps(level) * level) ** 2 * weights.sum()
    return sample._replace(y=sample.y - level[:, None], rounding=rounding), Units(level=level)


def first_row_serves(sample: Sample, model: Model) -> Bool[Array, " batch"]:
    """Whether a y that designs share is moderate, and its level as near to its mean as a row of full weight must be.

    The sums are products, so they make no array of designs by responses by rows.
    """
    (own, units), weights = levelled(sample, model, shares_y=True), sample.weights[0]
    total = matmul(own.y**2, weights)
    near = units.level is None or total <= 2 * len(weights) * (
        total - divide(matmul(own.y, weights) ** 2, weights.sum())
    )
    return is_moderate(total, own.y) & near


def size_of(y: Float[Any, "... n"], weights: Any) -> Float[Any, " ..."]:
    """Of a few powers of two, that nearest the largest √w |y|. Ordinary data keep the size 1, and dividing is exact."""
    xp, step = namespace(y), np.finfo(y.dtype).maxexp // 8
    # The product itself may be out of range.
    heaviest = xp.maximum(weights.max(-1), np.finfo(y.dtype).tiny)
    largest = (abs(y) * (xp.sqrt(abs(weights)) * (1 / xp.sqrt(heaviest))[..., None])).max(-1)
    exponent = xp.where(largest > 0, xp.frexp(largest)[1] + xp.frexp(heaviest)[1] // 2, 0)
    sizes = xp.asarray([2.0 ** (step * k) for k in range(-7, 8)], y.dtype)
    return sizes[xp.clip((exponent + step // 2) // step, -7, 7) + 7]


def is_moderate(total: Float[Array, " batch"], y: Float[Array, "batch n"]) -> Bool[Array, " batch"]:
    """Whether Σwy² is a number, of a size at which it needed no units."""
    least, most = _MODERATE[total.dtype.name]
    zero = if_any(total < least, lambda: (y == 0).all(1), lambda: jnp.ones(len(y), bool), cheap=True)
    return (total < most) & ((total >= least) | zero)

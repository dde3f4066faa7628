"""The integral of a fit's curve over its one variable, by Gauss quadrature between the breaks of its terms.

Each term measures x from its own origin, so everything here is a distance from the lower limit.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.bases.basis import Basis, Product
from jaxbasis.bases.penalised_products import ByVariable
from jaxbasis.core import quadrature
from jaxbasis.core.pytree import Data, datasets, per_dataset, spread, unstacked
from jaxbasis.fitting.estimate import Factorisation
from jaxbasis.fitting.predict import Curve, predict


class Part(NamedTuple):
    """Summands that are integrated together."""

    summands: tuple[Basis, ...]
    positions: tuple[int, ...]
    periodic: bool
    """Whether it is one periodic term, of which one period serves for any number."""

    @property
    def terms(self) -> list[Any]:
        return [term for summand in self.summands for term in summand.terms]


def integrate(parameters: tuple[Factorisation, Array], data: Data, curve: Curve, n: int) -> Float[Array, "batch n"]:
    """`data.x` holds each variable's lower limits, and then each one's upper limits. Only the first `n` count."""
    (factorisation, coef), arity = parameters, len(data.x) // 2
    limits = spread([each[:, :n] for each in data.x], datasets((parameters, data)))
    finite = jnp.isfinite(jnp.stack(limits)).all(0)
    lows, highs = ([jnp.where(finite, each, 0) for each in own] for own in (limits[:arity], limits[arity:]))
    summands = dict(enumerate(unstacked(factorisation.model.basis).summands))
    summands = summands if curve.summand is None else {curve.summand: summands[curve.summand]}
    terms = [term for summand in summands.values() for term in summand.terms]
    # A term that has an origin holds the most digits of the limits.
    origins = [term.origin is not None for term in terms for _ in term.cols]
    widths = highs[first := int(np.argmax(origins))] - lows[first]
    starts = [jnp.where(widths >= 0, low, high) for low, high in zip(lows, highs, strict=True)]
    sign = jnp.where(widths >= 0, 1, -1).astype(widths.dtype)
    places = np.cumsum([0, *(summand.arity for summand in summands.values())])
    own_starts = dict(zip(summands, (starts[start:] for start in places), strict=False))

    total, known = jnp.zeros_like(widths), finite & ~jnp.isnan(coef[:, :1])
    parts, membership = _parts(summands, curve.response), factorisation.model.membership()
    for index, part in enumerate(parts):
        # The first part takes every column, such as the constant, that no later part has.
        later = membership[[position for each in parts[1:] for position in each.positions]].any(0)
        columns = membership[list(part.positions)].any(0) if index else ~later
        own = factorisation, jnp.where(np.atleast_2d(columns), coef, 0) if len(parts) > 1 else coef
        located = [(term, x[0]) for i in part.positions for term, x in summands[i].terms_with(own_starts[i])]
        value, sound = _integrate_part(part, located, own, starts, sign * widths, curve)
        total, known = total + value, known & sound
    return jnp.where(known, sign * total, jnp.nan)


def _parts(summands: dict[int, Basis], response: bool) -> list[Part]:
    """Without a link the integral is a sum, and each periodic term is a part of its own."""
    periodic = [i for i, summand in summands.items() if len(summand.terms) == 1 and summand.terms[0].is_periodic]
    periodic = [] if response and len(summands) > 1 else periodic
    rest = tuple(i for i in summands if i not in periodic)
    together = [Part(tuple(summands[i] for i in rest), rest, False)] if rest else []
    return together + [Part((summands[i],), (i,), True) for i in periodic]


def _degree(basis: Any) -> int | None:
    """Of the columns between breaks, if they are polynomials there."""
    if not hasattr(basis, "parts"):
        return basis.piece_degree
    degrees: list[Any] = [_degree(part) for part in basis.parts]
    if None in degrees:
        return None
    return (sum if isinstance(basis, Product | ByVariable) else max)(degrees)


def _nodes(part: Part, response: bool) -> int | None:
    """How many a piece needs, or None if the pieces themselves must be sought."""
    degrees = [_degree(summand) for summand in part.summands]
    if response or any(term.is_periodic for term in part.terms) != part.periodic:
        return None
    lone = (len(each.terms) == 1 and each.terms[0].smooth_between_breaks for each in part.summands)
    if not all(is_smooth or degree is not None for is_smooth, degree in zip(lone, degrees, strict=True)):
        return None
    return max(quadrature.NODES if degree is None else degree // 2 + 1 for degree in degrees)


def _integrate_part(
    part: Part,
    located: Sequence[tuple[Any, Array]],
    parameters: tuple[Factorisation, Array],
    starts: Sequence[Array],
    widths: Float[Array, "batch n"],
    curve: Curve,
) -> tuple[Array, Array]:
    """The integral from each start over its width, and whether that is sound."""

    def values_at(parameters: Any, starts: Sequence[Array], distances: Float[Array, "batch n spans k"]) -> Array:
        x = [(start[:, :, None, None] + distances).reshape(len(start), -1) for start in starts]
        return predict(parameters, Data(x), curve).reshape(distances.shape)

    spans, times = widths[:, :, None], jnp.ones_like(widths[:, :, None])
    if part.periodic:
        period = _period(located[0][0])
        whole = lax.stop_gradient(jnp.floor(spans / period))
        spans = jnp.concatenate([spans - whole * period, jnp.where(whole > 0, period, 0)], 2)
        times = jnp.concatenate([times, whole], 2)
    breaks = jnp.concatenate([widths[:, :, None][:, :, :0], *(_breaks(*pair) for pair in located)], 2)[:, :, None]
    ends = spans[..., None]
    inner = jnp.where(breaks > 0, jnp.where(breaks < ends, breaks, ends), 0)
    edges = jnp.concatenate([jnp.zeros_like(ends), jnp.sort(inner), ends], 3)
    enough = True
    if (nodes := _nodes(part, curve.response)) is None:
        edges, enough = quadrature.refined(
            functools.partial(values_at, *lax.stop_gradient((parameters, starts))), edges
        )
    values, known = quadrature.gauss(functools.partial(values_at, parameters, starts), edges, nodes or quadrature.NODES)
    return (times * values).sum(2), (known & enough).all(2)


def _period(term: Any) -> Float[Array, "batch 1 1"]:
    return per_dataset(type(term).repeats_after, term)[:, None, None]


def _breaks(term: Any, start: Float[Array, "batch n"]) -> Float[Array, "batch n k"]:
    """As distances from the start. Those of a periodic term are the next ones after it."""
    if (points := per_dataset(type(term).break_points, term)) is None:
        return start[:, :, None][:, :, :0]
    distances = points[:, None] - start[:, :, None]
    return distances % _period(term) if term.is_periodic else distances


def cost_of_integral(basis: Basis, size: int, curve: Curve) -> int:
    """About how many numbers `integrate` holds for each pair of limits."""
    parts = _parts(dict(enumerate(basis.summands)), curve.response)
    nodes = [_nodes(part, curve.response) for part in parts]
    pieces = 2 + 7 * size + (quadrature.MOST_ADDED if None in nodes else 0)
    return pieces * max(each or quadrature.NODES for each in nodes) * min(size, 8)

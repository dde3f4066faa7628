"""A fit that is piecewise polynomial, as one SciPy B-spline."""

from collections import Counter
from typing import Any

import numpy as np

from jaxbasis.bases.linear import Linear
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.spline import Spline
from jaxbasis.bases.term import Term
from jaxbasis.fitting.estimate import Estimate
from jaxbasis.results.prediction import Request, curve_at


def as_scipy_spline(estimate: Estimate) -> Any:
    """A spline with every term's breaks holds their sum, so fitting it to a few points of each piece is exact."""
    from scipy.interpolate import BSpline, make_lsq_spline

    basis, axes = estimate.factorisation.model.basis, estimate.coef.ndim - 1
    terms: Any = basis.terms
    periodic = any(getattr(term, "periodic", False) for term in terms)
    if (
        not all(isinstance(term, Linear | Polynomial | Spline | PSpline) for term in terms)
        or len({col for term in terms for col in term.cols}) > 1
        or len(terms) > (1 if periodic else len(basis.summands))
    ):
        raise ValueError(f"{basis!r} is not a spline or polynomial of one variable, so SciPy has no form for it.")
    degree = max(1, *(getattr(term, "degree", 1) for term in terms))
    edges, repeats = [], Counter[float]()
    for term in terms:
        span, breaks = _breaks(term, degree, axes)
        edges, repeats = edges + span, repeats | breaks
    # Room beyond the last break lets SciPy continue the straight tails.
    margin = (max(edges) - min(edges)) * (min(edges) in repeats or max(edges) in repeats)
    low, high = min(edges) - margin, max(edges) + margin
    low, high = (low, high) if low < high else (low - max(abs(low), 1), high + max(abs(high), 1))
    inner = [place for place in sorted(repeats) for _ in range(min(repeats[place], degree + 1))]
    knots = np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]
    distinct, nodes = np.unique(knots), (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    x = (distinct[:-1, None] + np.diff(distinct)[:, None] * nodes).ravel()
    col = terms[0].cols[0]
    values = curve_at(estimate.factorisation, estimate.coef, np.zeros(()), x if col is None else {col: x}, Request())
    # Older releases of SciPy fit a batch only along its first axis.
    coef = make_lsq_spline(x, np.moveaxis(values, -1, 0).astype(float), knots, degree, check_finite=False).c
    return BSpline(knots, np.moveaxis(coef, 0, -1), degree, "periodic" if periodic else True, axis=-1)  # pyright: ignore[reportArgumentType]


def _breaks(term: Term, degree: int, axes: int) -> tuple[list[float], Counter[float]]:
    """The ends of a term's range, and how often a spline of that `degree` must repeat each of its knots."""

    def placed(local: Any) -> np.ndarray:
        origin = np.asarray(term.offset(), float)
        return local + origin.reshape(origin.shape + (1,) * (local.ndim - axes if origin.ndim else 0))

    def shared(local: Any) -> np.ndarray:
        values = placed(local)
        values = values.reshape(-1, *values.shape[axes:]) if values.size else np.zeros((1, 0))
        if not np.array_equal(values, np.broadcast_to(values[0], values.shape), equal_nan=True):
            raise ValueError("These datasets have knots of their own. Pick one: fit[i].to_scipy().")
        return values[0]

    if isinstance(term, Linear):
        return [placed(term.shift).min(), placed(term.shift + term.scale).max()], Counter()
    if isinstance(term, Polynomial):
        return [placed(term.middle - term.radius).min(), placed(term.middle + term.radius).max()], Counter()
    assert isinstance(term, Spline | PSpline)
    low, high = (float(shared(end)) for end in term.boundary or ())
    inner = Counter(knot for knot in shared(term.knots).tolist() if low < knot < high)
    breaks = Counter({knot: count + degree - term.degree for knot, count in inner.items()})
    if not term.periodic if isinstance(term, PSpline) else term.natural:
        breaks.update({low: degree - 1, high: degree - 1})
    return [low, high], +breaks

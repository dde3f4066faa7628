"""Where a fit's basis functions lie, as text to show beside its coefficients."""

from collections.abc import Sequence

import numpy as np

from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.spline import Spline
from jaxbasis.results.fit import Fit


def describe_knots(fit: Fit, dates: Sequence[str]) -> np.ndarray:
    """For each dataset of a flat batch: each spline's knots between its boundaries, and each RBF's centres."""
    terms = []
    for term in fit.basis.terms:
        if isinstance(term, Spline | PSpline) and (boundary := term.boundary) is not None:
            parts = [boundary[0][..., None], term.knots, boundary[1][..., None]]
        elif isinstance(term, RBF) and (centers := term.centers) is not None:
            parts = [centers if len(term.cols) == 1 else centers.reshape(*centers.shape[:-2], -1)]
        else:
            continue
        places = np.hstack([np.broadcast_to(part, (len(fit), part.shape[-1])) for part in parts])
        distinct, index = np.unique(places, axis=0, return_inverse=True)
        texts = [f"{', '.join(term.labels)}: {_spell(row, [col in dates for col in term.cols])}" for row in distinct]
        terms.append(np.array(texts, object)[index.ravel()])
    return np.array(["; ".join(each) for each in zip(*terms, strict=True)] or [""] * len(fit), object)


def _spell(places: np.ndarray, dated: list[bool]) -> str:
    points = [map(_place, point, dated) for point in places.reshape(-1, len(dated)) if np.isfinite(point).all()]
    return " ".join(",".join(point) for point in points)


def _place(value: float, dated: bool) -> str:
    return np.datetime_as_string(np.datetime64(round(value * 86_400), "s"), "auto") if dated else f"{value:.10g}"

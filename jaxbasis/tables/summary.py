"""What a summary says of each dataset in a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.spline import Spline
from jaxbasis.fitting.status import Status
from jaxbasis.results.columns import statistic_names
from jaxbasis.results.cross_check import CrossCheck
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Selection
from jaxbasis.tables.knots import describe_knots

Columns = dict[str, np.ndarray]


def main_result(result: Any) -> Any:
    return result.closed_form if isinstance(result, CrossCheck) else result


def coefficient_names(fit: Fit) -> list[str]:
    """Told apart where two terms spell them alike."""
    names = fit.names
    return [name + "'" * names[:i].count(name) for i, name in enumerate(names)]


def summarise(batch: Any, candidates: Sequence[str], dates: Sequence[str], coefficients: bool) -> Columns:
    result = main_result(batch)
    columns = {"n": result.n, "status": np.array([each.name for each in Status])[result.status]}
    if isinstance(batch, CrossCheck):
        columns |= {"gap": batch.gap, "agree": batch.agree}
    statistics = {
        name: getattr(result, name) for name in statistic_names(result.family, selection=isinstance(result, Selection))
    }
    if isinstance(result, Selection):
        return columns | {
            "best": np.array([*candidates, None], object)[result.best],
            **statistics,
            result.criterion: result.scores.min(-1),
            "akaike_weight": result.akaike_weights.max(-1),
        }
    columns |= statistics
    if coefficients:
        columns |= {f"coef_{name}": coef for name, coef in zip(coefficient_names(result), result.coef.T, strict=True)}
    placed = any(isinstance(term, Spline | PSpline | RBF) for term in result.basis.terms)
    return columns | ({"knots": describe_knots(result, dates)} if placed else {})

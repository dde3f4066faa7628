"""What a summary says of each dataset in a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbasis.families.names import ROBUST, has_likelihood, misfit_names, spread_names
from jaxbasis.fitting.status import Status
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


def _statistics(result: Any) -> list[str]:
    """Those that mean something for the family."""
    if result.family in ROBUST:
        return ["edf", "sigma"]
    misfit, criteria = misfit_names(result.family), ["aic", "aicc", "bic"] * has_likelihood(result.family)
    if isinstance(result, Selection):
        return ["edf", *misfit, *criteria[:1]]
    return ["edf", *misfit, *spread_names(result.family), "r_squared", *criteria]


def summarise(batch: Any, candidates: Sequence[str], dates: Sequence[str], coefficients: bool) -> Columns:
    result = main_result(batch)
    columns = {"n": result.n, "status": np.array([each.name for each in Status])[result.status]}
    if isinstance(batch, CrossCheck):
        columns |= {"gap": batch.gap, "agree": batch.agree}
    statistics = {name: getattr(result, name) for name in _statistics(result)}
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
    placed = any(hasattr(term, "boundary") or hasattr(term, "centers") for term in result.basis.terms)
    return columns | ({"knots": describe_knots(result, dates)} if placed else {})

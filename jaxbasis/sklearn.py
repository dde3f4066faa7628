"""A scikit-learn regressor."""

import functools
import operator
from contextlib import suppress
from typing import Any, Self

import jax
import numpy as np

from jaxbasis.arguments.checks import check_basis, check_options, warn_of_trouble
from jaxbasis.arguments.options import read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.custom import Custom
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.ridge import Ridge
from jaxbasis.bases.spline import Spline
from jaxbasis.core.extras import needs
from jaxbasis.families.family import Family
from jaxbasis.families.names import as_family
from jaxbasis.fitting.status import Status
from jaxbasis.host.labels import refuse_index
from jaxbasis.host.values import as_numbers, pick
from jaxbasis.results.fit import Fit
from jaxbasis.routes.fit import run_fit
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.solver import Solver

with needs("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils import _safe_indexing, assert_all_finite, check_array, check_consistent_length
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

# mgcv's default size. A smooth needs as many distinct values, and as many rows of its own.
_N_BASIS = 10
# Each smooth has its own λ, and adds to the time that it takes to compile and to search.
_MOST_SMOOTHS = 16


class BasisRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """`jaxbasis.fit` as a scikit-learn estimator. Several outputs are fitted as one batch.

    Args:
        basis: its terms read features by position, or by name in a data frame. One that names no feature is applied to
            each, and the results are added. By default it is a `PSpline` of each continuous feature, and a ridge on the
            others.
        solver: by default that of `jaxbasis.fit`, whose options the other arguments are too.

    Attributes:
        fit_: the `Fit`, with its coefficients, criteria and `summary()`.
    """

    n_features_in_: int
    feature_names_in_: np.ndarray

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        intercept: bool = True,
        solver: Solver | None = None,
        smoothing: Any = "reml",
        family: Family | str = "gaussian",
    ) -> None:
        self.basis = basis
        self.intercept = intercept
        self.solver = solver
        self.smoothing = smoothing
        self.family = family

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Tags are read before any argument is checked.
        with suppress(ValueError):
            tags.target_tags.positive_only = not as_family(self.family).takes_any_y
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit `(n, features)` to `(n,)` or `(n, outputs)`.

        A weight says how many observations its row stands for, and need not be whole.
        """
        if self.basis is not None:
            check_basis("basis", self.basis)
        for name, given in (("y", y), ("sample_weight", sample_weight)):
            _check_order(X, name, given)
        y = validate_data(self, y=y, multi_output=True, y_numeric=True)
        y = check_array(y, ensure_2d=False, dtype="float64", ensure_min_samples=2, input_name="y", estimator=self)
        table = self._read(X, reset=True)
        check_consistent_length(table, y)
        rows, weights = _rows(sample_weight, y)
        if rows is not None:
            table, y = _safe_indexing(table, rows), y[rows]
        if self.basis is None:
            basis = _default_basis(np.asarray(table), np.ones(len(y)) if weights is None else weights)
        else:
            # Any JAX array in the basis would bring JAX's float32 with it.
            basis = jax.tree.map(np.asarray, _for_each(self.basis, self.n_features_in_))
        basis = basis.map_terms(lambda term: term.reading(table))
        _check_finite(basis, table)
        if weights is not None:
            basis = basis.map_terms(lambda term: _with_knots(term, table, weights))
        check_options(y, solver := Cholesky() if self.solver is None else self.solver)
        options = read_options([basis], self.intercept, self.smoothing, self.family)
        call, model, data = options.problem(basis, table, y.T, weights, None, solver)
        # A share's weight is its trials.
        data = data if options.family.weights_are_trials else data._replace(counts=data.weights)
        result = Fit(call.restore(run_fit(call, model, data, solver)))
        if not options.family.takes_any_y and np.any(result.status == Status.INVALID):
            raise ValueError(f"y holds a value outside the range of family={str(self.family)!r}.")
        warn_of_trouble(call, result.status)
        self.fit_ = result
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The fitted values, and with `return_std` their standard errors, which leave out the noise of a new y."""
        check_is_fitted(self, "fit_")
        table = self._read(X, reset=False)
        _check_finite(self.fit_.basis, table)
        values = self.fit_.predict(table).T
        return (values, self.fit_.predict_se(table).T) if return_std else values

    def _read(self, X: Any, reset: bool) -> Any:
        """A basis of the user's gets a data frame as it is, with its dates and categories."""
        if self.basis is not None and hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        labelled = self.basis is not None and any(term.categorical for term in self.basis.terms)
        array: Any = validate_data(self, X, reset=reset, dtype=None if labelled else np.float64)
        if self.basis is not None and hasattr(self, "feature_names_in_"):
            return dict(enumerate(array.T)) | dict(zip(self.feature_names_in_, array.T, strict=True))
        return array


def _check_order(X: Any, name: str, given: Any) -> None:
    """Transformers often drop an index, so only the same labels in another order are taken for a mistake."""
    if hasattr(X, "axes") and hasattr(given, "axes"):
        own, other = X.axes[0], given.axes[0]
        if len(own) == len(other) and not own.equals(other) and set(own) == set(other):
            refuse_index("X", name)


def _rows(sample_weight: Any, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Which rows to fit, and their counts. A row of weight 0 must not even move the knots."""
    if sample_weight is None:
        return None, None
    weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    rows = np.flatnonzero(weights)
    if not rows.size:
        raise ValueError("sample_weight is zero for every row.")
    # Weights that add up to 1, as boosting gives, do not say that there was one observation.
    return rows, weights[rows] * max(len(rows) / weights.sum(), 1)


def _with_knots(term: Any, table: Any, counts: np.ndarray) -> Any:
    """A spline with its knots at the quantiles that x would have if its rows were repeated."""
    if not isinstance(term, Spline) or term.knots is not None:
        return term
    x = np.asarray(as_numbers("X", pick(table, term.cols[0])), float)
    order = np.argsort(x)
    order = order if term.boundary is None else order[(x[order] >= term.boundary[0]) & (x[order] <= term.boundary[1])]
    x, ends = x[order], np.cumsum(counts[order])
    # R's quantile is the mean of the sorted values over a window that is one observation wide.
    starts = (ends[-1:] - 1) * np.arange(1, term.count + 1)[:, None] / (term.count + 1)
    shares = np.diff(np.clip(ends - starts, 0, 1), prepend=0)
    return (
        term._replace(knots=np.array([x[each.argmax()] + each @ (x - x[each.argmax()]) for each in shares]))
        if len(x)
        else term
    )


def _check_finite(basis: Basis, table: Any) -> None:
    """`jaxbasis.fit` would leave out a row with a gap, where scikit-learn's estimators refuse it."""
    for term in basis.terms:
        for col in term.cols:
            name, values = f"X[{col!r}]", pick(table, col)
            numbers = term.encode(values)[1][0] if term.categorical else as_numbers(name, values)
            assert_all_finite(numbers, input_name=name)


def _for_each(basis: Basis, features: int) -> Basis:
    if any(term.cols != (None,) for term in basis.terms):
        return basis
    copies = [basis.map_terms(lambda term, j=j: term._replace(cols=(j,))) for j in range(features)]
    return functools.reduce(operator.add, copies)


def _default_basis(X: np.ndarray, counts: np.ndarray) -> Basis:
    smooth = [j for j, values in enumerate(X.T) if len(np.unique(values)) >= _N_BASIS]
    if len(smooth) > min(_MOST_SMOOTHS, counts.sum() // _N_BASIS):
        smooth = []
    terms: list[Basis] = [PSpline(j, n_basis=_N_BASIS) for j in smooth]
    # Under a ridge, features that are constant, collinear or more than the rows still give a prediction everywhere.
    if rest := [j for j in range(X.shape[1]) if j not in smooth]:
        own = X[:, rest]
        mean = np.average(own, 0, counts)
        params = mean, np.where(np.ptp(own, axis=0) > 0, np.sqrt(np.average((own - mean) ** 2, 0, counts)), np.inf)
        terms.append(Ridge(Custom(rest, fn=standardised, params=params)))
    return functools.reduce(operator.add, terms)


def standardised(x: Any, params: Any) -> Any:
    mean, deviation = params
    return (x - mean) / deviation

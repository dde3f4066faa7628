"""What a `Fit` says at new points: its curve, and how sure that is."""

from abc import abstractmethod
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasis.bases.basis import Basis
from jaxbasis.core.arrays import is_readable, namespace
from jaxbasis.families.family import Family
from jaxbasis.fitting.criteria import Statistics
from jaxbasis.fitting.estimate import Estimate
from jaxbasis.host.inputs import for_users
from jaxbasis.host.values import Column
from jaxbasis.inference.tails import t_critical
from jaxbasis.results.batched import Batched
from jaxbasis.results.integration import integral_of, read_limits
from jaxbasis.results.prediction import Request, curve_at, read_request, times_each, unit_errors_at
from jaxbasis.routes.predict import Origin

# From these residual degrees of freedom on, Student's t alone serves for gamma noise.
_SHORT = 40

Values = Float[Any, "*batch m"]


class Curves(Batched):
    _origin = Origin()

    @property
    @abstractmethod
    def _estimate(self) -> Estimate: ...

    @property
    def _statistics(self) -> Statistics:
        return self._estimate.statistics

    @property
    def basis(self) -> Basis:
        """The basis as it was bound to the data."""
        return for_users(self._estimate.factorisation.model.basis, len(self.shape))

    @property
    def family(self) -> Family:
        """The family of the noise."""
        return self._estimate.factorisation.model.family

    @property
    def residual_df(self) -> Float[Any, "*batch"]:
        """n − edf. For a quasi family, rows that are separated do not count."""
        if self._statistics.residual_df is not None:
            return self._each(self._statistics.residual_df)
        return self.n.astype(self.edf.dtype) - self.edf

    @property
    def dispersion(self) -> Float[Any, "*batch"]:
        """What scales the covariance: σ² for Gaussian noise, an estimate for gamma and the quasi families, or 1."""
        return self._error_scale**2

    @property
    def _error_scale(self) -> Any:
        return self._each(self._statistics.error_scale)

    @property
    def _error_df(self) -> Any:
        """Of Student's t, which is the normal where no scale is estimated."""
        xp, df = self._xp, self.residual_df
        return xp.where(df > 0, df, 1) if self.family.estimates_scale else xp.full_like(df, np.inf)

    @property
    def _inflation(self) -> Any:
        """What intervals and tests multiply errors by. Like rss / n, θ and the MAD make too little of the noise."""
        if (
            not (self.family.estimates_theta or self.family.is_robust)
            or self._estimate.factorisation.smoothing is not None
        ):
            return 1
        return (self._xp.maximum(self.n, 1).astype(self.edf.dtype) / self._error_df) ** 0.5

    def predict(
        self,
        x: Any,
        derivative: int = 0,
        scale: str = "response",
        offset: Any = None,
        *,
        wrt: Column = None,
        term: Column = None,
    ) -> Values:
        """The fitted curve at `x`, and NaN where the data do not determine it.

        Args:
            x: in the form that was fitted. Its dataset axes broadcast with the fit's, and a variable may be a scalar.
            derivative: the order of a derivative to give instead.
            scale: "response" for the mean of y, or "link" for Bω + offset.
            offset: a scalar or `(..., m)`. By default 0, which for counts gives the rate at an exposure of 1.
            wrt: the variable of the derivative, if the basis reads several.
            term: a position in `term_names`, or a variable that only one term reads, to give that term's own curve, on
                the link scale and centred on the rows that were fitted. `x` then needs only its variables.
        """
        return self._curve(x, self._request(derivative, scale, offset, wrt, term))

    def predict_se(
        self,
        x: Any,
        derivative: int = 0,
        scale: str = "response",
        offset: Any = None,
        *,
        wrt: Column = None,
        term: Column = None,
    ) -> Values:
        """The standard error of `predict` with the same arguments. Under a penalty it is Bayesian, as in mgcv."""
        return times_each(self._error_scale, *self._unit_errors(x, self._request(derivative, scale, offset, wrt, term)))

    def interval(
        self,
        x: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        derivative: int = 0,
        scale: str = "response",
        offset: Any = None,
        wrt: Column = None,
        term: Column = None,
    ) -> tuple[Values, Values]:
        """The lower and upper ends of a pointwise interval. That for a mean is made on the link scale.

        Args:
            level: the chance that it covers.
            kind: "confidence" for the curve, or with Gaussian noise "prediction" for a new observation of weight 1.

        The other arguments are those of `predict`.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
        if kind == "prediction" and (derivative or term is not None or not self.family.is_least_squares):
            raise ValueError(
                "kind='prediction' is for a new y of a plain Gaussian fit: not a derivative, term or link."
            )
        if is_readable(level) and not (np.ndim(level) == 0 and 0 < level < 1):
            raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
        asked = self._request(derivative, scale, offset, wrt, term)
        request = asked._replace(response=asked.response and asked.order > 0)
        errors, points = self._unit_errors(x, request)
        if kind == "prediction":
            xp = namespace(errors)
            errors = xp.where(xp.isnan(errors), np.nan, xp.hypot(xp.nan_to_num(errors), 1))
        critical = t_critical(level, df := self._error_df) * self._inflation
        if self.family.is_skewed:
            # In a short sample of skewed noise Pearson's dispersion is often far too small, and t would cover 93%.
            critical = critical * (1 + 2 * namespace(df).maximum(1 / df - 1 / _SHORT, 0))
        reach = times_each(critical, self._error_scale, 0)
        middle, half = self._curve(x, request), times_each(reach, errors, points)
        if asked.response == request.response:
            return middle - half, middle + half
        with np.errstate(over="ignore", divide="ignore"):
            return self.family.link_function.interval(middle - half, middle + half)

    def integrate(self, low: Any, high: Any, scale: str = "response", *, term: Column = None) -> Values:
        """The integral of `predict` from `low` to `high`, for a curve of one variable.

        It is exact for splines and polynomials, and otherwise close to rounding. It is NaN where the data do not
        determine the curve, or where that is too rough to integrate.

        Args:
            low: a scalar, or `(..., m)` as `x` is in `predict`. So `(..., 1)` is one limit for each dataset.
            high: likewise. The two broadcast, and `high < low` changes the sign.
            scale: as for `predict`.
            term: as for `predict`. It picks one variable's curve out of a sum.
        """
        limits, request = read_limits([self._estimate.factorisation.model], low, high, scale, term)
        return integral_of(self._estimate.factorisation, self._estimate.coef, self._statistics.status, limits, request)

    def _request(self, *arguments: Any) -> Request:
        return read_request([self._estimate.factorisation.model], *arguments)._replace(origin=self._origin)

    def _curve(self, x: Any, request: Request) -> Any:
        return curve_at(self._estimate.factorisation, self._estimate.coef, self._statistics.status, x, request)

    def _unit_errors(self, x: Any, request: Request) -> tuple[Any, int]:
        return unit_errors_at(self._estimate.factorisation, self._estimate.coef, self._statistics.status, x, request)

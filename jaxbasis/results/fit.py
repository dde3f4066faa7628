"""The result of fitting a basis."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import Basis, textbook_matrix
from jaxbasis.bases.inputs import evaluate, prepare, presented
from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import is_readable, namespace
from jaxbasis.core.pytree import Data
from jaxbasis.engine import uncertainty
from jaxbasis.engine.estimate import Frame, Reported
from jaxbasis.host import shapes
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.values import Column, as_numbers, is_sparse
from jaxbasis.likelihood.gaussian import Statistics
from jaxbasis.likelihood.status import Status, has_answer
from jaxbasis.likelihood.tails import t_critical
from jaxbasis.results.batched import Batched
from jaxbasis.results.prediction import curve_at, is_full_rank, read_request, times_each, unit_errors_at, where_each
from jaxbasis.results.summary import Summary, summarise
from jaxbasis.results.to_scipy import as_scipy_spline


class Fit(Batched):
    """One basis fitted to a dataset or a batch. It is a pytree, keeps no data, and has the batch shape in front."""

    _reported: Reported

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""
        return self._reported.coef.shape[:-1]

    @property
    def _statistics(self) -> Statistics:
        return self._reported.estimate.statistics

    @property
    def _frame(self) -> Frame:
        return self._reported.estimate.frame

    @property
    def _model(self) -> Model:
        return self._frame.model

    @property
    def basis(self) -> Basis:
        """The basis as it was bound to the data."""
        return presented(self._model.basis, len(self.shape))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._model.names

    @property
    def coef(self) -> Float[Any, "*batch p"]:
        """The constant, then the coefficients of each term's textbook columns, in the user's units."""
        return self._reported.coef

    @property
    def coef_se(self) -> Float[Any, "*batch p"]:
        """The standard errors of `coef`, which are Bayesian under a penalty, and NaN for a dropped column."""
        errors = times_each(self.sigma, self._unit_covariance(whole=False), 1)
        return namespace(self).where(self.dropped, np.nan, errors)

    @property
    def cov(self) -> Float[Any, "*batch p p"]:
        """σ²(BᵀWB + S)⁻¹, with S the penalty: the covariance of `coef`. A dropped column's entries are 0."""
        return times_each(self._variance, self._unit_covariance(whole=True), 2)

    def _unit_covariance(self, whole: bool) -> Any:
        kernel = Kernel(uncertainty.unit_covariance, (whole, is_full_rank(self.status)))
        return self._run(kernel, self._frame, 4 * self._model.size**2)

    @property
    def smoothing(self) -> Float[Any, "*batch penalties"]:
        """Each penalty's λ, in the order of the terms."""
        if (smoothing := self._frame.smoothing) is None:
            return self.coef[..., :0]
        return where_each(has_answer(self.status), self._each(smoothing.values), np.nan, 1)

    @property
    def term_names(self) -> tuple[str, ...]:
        """The name of each term that was added up to make the basis. A product is one term."""
        return tuple(map(repr, self._model.basis.summands))

    @property
    def term_edf(self) -> Float[Any, "*batch terms"]:
        """Each term's share of `edf`. The constant, and what `optimize_basis` moved, belong to none."""
        members = self._model.membership(textbook=True).reshape((1,) * len(self.shape) + (-1, self._model.size))
        kept = (~self.dropped[..., None, :] & members).sum(-1).astype(self.coef.dtype)
        lost = 0 if self._frame.smoothing is None else self._frame.smoothing.lost
        return where_each(has_answer(self.status), kept - lost, np.nan, 1)

    @property
    def dropped(self) -> Bool[Any, "*batch p"]:
        """Which columns were left out, as collinear with earlier ones or as padding. Their coefficients are 0."""
        return self._each(self._reported.dropped)

    @property
    def rank(self) -> Int[Any, "*batch"]:
        """The number of columns kept."""
        return self._each(self._statistics.rank)

    @property
    def deviance(self) -> Float[Any, "*batch"]:
        """For Gaussian noise, `rss`."""
        return self.rss

    @property
    def sigma(self) -> Float[Any, "*batch"]:
        """√(rss / (n − edf)): the residual standard error."""
        xp, variance = namespace(self), self._variance
        # The root has no finite slope at 0 or NaN.
        return self._each(xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), variance))

    @property
    def residual_df(self) -> Float[Any, "*batch"]:
        """n − edf."""
        return self.n.astype(self.edf.dtype) - self.edf

    @property
    def _variance(self) -> Any:
        return self._per(namespace(self).where(self.status == int(Status.SATURATED), 0, self.residual_df))

    @property
    def sigma2_ml(self) -> Float[Any, "*batch"]:
        """rss / n: the maximum-likelihood estimate of σ²."""
        return self._each(self._per(self.n.astype(self.edf.dtype)))

    def _per(self, count: Any) -> Any:
        xp = namespace(self)
        return xp.where(count > 0, self.rss / xp.where(count > 0, count, 1), np.nan)

    @property
    def r_squared(self) -> Float[Any, "*batch"]:
        """The share of y's weighted variation that the fit explains: about 0 if there is no intercept, as in R."""
        return self._each(self._statistics.r_squared)

    @property
    def loglik(self) -> Float[Any, "*batch"]:
        """The maximised log-likelihood, with weights as precisions. It is −inf where the criteria are inf."""
        return self._each(self._statistics.loglik)

    @property
    def aicc(self) -> Float[Any, "*batch"]:
        """aic + 2k(k + 1) / (n − k − 1), and inf where n ≤ edf + 2."""
        return self._each(self._statistics.aicc)

    @property
    def bic(self) -> Float[Any, "*batch"]:
        """−2 loglik + k log n."""
        return self._each(self._statistics.bic)

    @property
    def gcv(self) -> Float[Any, "*batch"]:
        """n rss / (n − edf)²."""
        return self._each(self._statistics.gcv)

    @property
    def steps(self) -> Int[Any, "*batch"] | None:
        """How many steps `Descent` or `optimize_basis` took. None for a closed-form fit."""
        record = self._reported.estimate.progress or self._model.tuning
        return None if record is None else self._each(record.steps)

    @property
    def loss_history(self) -> Float[Any, "*batch max_steps+1"] | None:
        """With `Descent(history=True)`: the rss at the start and after each step, then NaN."""
        progress = self._reported.estimate.progress
        return None if progress is None else progress.losses

    def predict(
        self, x: Any, derivative: int = 0, *, wrt: Column = None, term: Column = None
    ) -> Float[Any, "*batch m"]:
        """The fitted curve at `x`, and NaN where the data do not determine it.

        Args:
            x: in the form that was fitted. Its dataset axes broadcast with the fit's, and a variable may be a scalar.
            derivative: the order of a derivative to give instead.
            wrt: the variable of that derivative, if the basis reads several.
            term: a position in `term_names`, or a variable that only one term reads, to give that term's own curve,
                centred on the rows that were fitted. `x` then needs only its variables.
        """
        request = read_request([self._model.basis], derivative, wrt, term)
        return curve_at(self._frame, self._reported.estimate.coef, self._statistics.status, x, request)

    def predict_se(
        self, x: Any, derivative: int = 0, *, wrt: Column = None, term: Column = None
    ) -> Float[Any, "*batch m"]:
        """The standard error of `predict` with the same arguments. Under a penalty it is Bayesian, as in mgcv."""
        errors, points = self._unit_errors(x, derivative, wrt, term)
        return times_each(self.sigma, errors, points)

    def _unit_errors(self, x: Any, derivative: int, wrt: Column, term: Column) -> tuple[Any, int]:
        request = read_request([self._model.basis], derivative, wrt, term)
        errors, points = unit_errors_at(self._frame, self.coef, self._statistics.status, x, request)
        return errors, len(points)

    def interval(
        self,
        x: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        derivative: int = 0,
        wrt: Column = None,
        term: Column = None,
    ) -> tuple[Float[Any, "*batch m"], Float[Any, "*batch m"]]:
        """The lower and upper ends of a pointwise interval, by Student's t on n − edf degrees of freedom.

        Args:
            level: the chance that it covers.
            kind: "confidence" for the curve, or "prediction" for a new observation of weight 1.

        The other arguments are those of `predict`.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
        if kind == "prediction" and (derivative or term is not None):
            raise ValueError("kind='prediction' is for a new y. A derivative or a term has only a confidence interval.")
        if is_readable(level) and not (np.ndim(level) == 0 and 0 < level < 1):
            raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
        xp, (errors, points) = namespace(self, x), self._unit_errors(x, derivative, wrt, term)
        if kind == "prediction":
            errors = xp.where(xp.isnan(errors), np.nan, xp.hypot(xp.nan_to_num(errors), 1))
        df = self.residual_df
        reach = times_each(t_critical(level, namespace(self).where(df > 0, df, 1)), self.sigma, 0)
        middle, half = self.predict(x, derivative, wrt=wrt, term=term), times_each(reach, errors, points)
        return middle - half, middle + half

    def design_matrix(self, x: Any) -> Float[Any, "*batch n p"]:
        """B at `x`, with its constant, so that `design_matrix(x) @ coef` is the prediction."""
        basis = shapes.without_shared_axes(self._model.basis, len(self.shape))
        return evaluate(Kernel(_design_matrix, (self._model.intercept,)), basis, x)

    def residuals(self, x: Any, y: Any) -> Float[Any, "*batch n"]:
        """y less the fitted curve, unweighted."""
        fitted, y = self.predict(x), y.toarray() if is_sparse(y) else as_numbers("y", y)
        shapes.observations([("the prediction", fitted), ("y", y)], fitting=False)
        shapes.common_batch([("the prediction", fitted.shape[:-1]), ("y", y.shape[:-1])])
        return y - fitted

    def loocv(self, x: Any, y: Any, *, weights: Any = None) -> Float[Any, "*batch"]:
        """The mean squared error of predicting each row from the others, at the same λ.

        A `Fit` keeps no data, so it takes again those that it was fitted to.
        """
        _, data, call = prepare([self._model.basis], x, y, weights, resuming=True, smoothing=self.smoothing)
        if call.batch != self.shape:
            raise ValueError(f"The data hold datasets of shape {call.batch}, but the fit has {self.shape}.")
        estimate = call.flatten(self._reported.estimate)
        scores = call.restore(call.map(Kernel(uncertainty.loocv), estimate, data, cost=3 * self._model.size))
        if not call.traced and np.isnan(scores).any():
            raise ValueError("x, y and weights have not the rows that were fitted. Pass the same ones as to fit.")
        return self._each(scores)

    def summary(self) -> Summary:
        """Coefficients, terms and criteria as text, much as R prints them. For a batch, a few lines on them all."""
        return summarise(jax.device_get(self))

    def to_scipy(self) -> Any:
        """The curve as a `scipy.interpolate.BSpline`, for splines and polynomials of one variable, or a sum of them.

        It is the same outside the boundary too, but has some value where `predict` has NaN. A batch must share its
        knots. Dates are in days since 1970.
        """
        return as_scipy_spline(jax.device_get(self._reported.estimate))

    def __repr__(self) -> str:
        return f"Fit({self._model.basis!r}, {self._outcome()})"


def _design_matrix(basis: Basis, data: Data, intercept: bool) -> Any:
    return textbook_matrix(Model(basis, intercept), data)

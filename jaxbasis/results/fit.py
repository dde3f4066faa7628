"""The result of fitting a basis."""

import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import Basis, textbook_matrix
from jaxbasis.core.arrays import eps
from jaxbasis.core.pytree import Data
from jaxbasis.core.tracing import standard_promotion
from jaxbasis.designs.model import Model
from jaxbasis.families.robust import Robust
from jaxbasis.fitting.criteria import Statistics
from jaxbasis.fitting.estimate import Estimate, Factorisation
from jaxbasis.fitting.status import has_answer
from jaxbasis.host import shapes
from jaxbasis.host.inputs import evaluate, prepare, read_response
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.labels import check_labels
from jaxbasis.host.values import is_sparse, pick
from jaxbasis.inference import covariance
from jaxbasis.results.curves import Curves
from jaxbasis.results.prediction import is_full_rank, times_each, where_each
from jaxbasis.results.summary import Summary, summarise
from jaxbasis.results.to_scipy import as_scipy_spline


class Fit(Curves):
    """One basis fitted to a dataset or a batch. It is a pytree, keeps no data, and has the batch shape in front."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""
        return self._held.coef.shape[:-1]

    @property
    def _statistics(self) -> Statistics:
        return self._held.estimate.statistics

    @property
    def _estimate(self) -> Estimate:
        return self._contents.estimate

    @property
    def _factorisation(self) -> Factorisation:
        return self._estimate.factorisation

    @property
    def _model(self) -> Model:
        return self._factorisation.model

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._model.names

    @property
    def coef(self) -> Float[Any, "*batch p"]:
        """The constant, then the coefficients of each term's textbook columns, in the user's units."""
        return self._held.coef

    @property
    def coef_se(self) -> Float[Any, "*batch p"]:
        """The standard errors of `coef`, which are Bayesian under a penalty, and NaN for a dropped column."""
        errors = times_each(self._error_scale, self._unit_covariance(whole=False), 1)
        return self._xp.where(self.dropped, np.nan, errors)

    @property
    def cov(self) -> Float[Any, "*batch p p"]:
        """The covariance of `coef`: `dispersion` × (BᵀWB + penalty)⁻¹. A dropped column's entries are 0."""
        return times_each(self.dispersion, self._unit_covariance(whole=True), 2)

    def _unit_covariance(self, whole: bool) -> Any:
        kernel = Kernel(covariance.unit_covariance, (whole, is_full_rank(self.status)))
        return self._run(kernel, self._factorisation, 4 * self._model.size**2)

    @property
    def smoothing(self) -> Float[Any, "*batch penalties"]:
        """Each penalty's λ, in the order of the terms."""
        if (smoothing := self._factorisation.smoothing) is None:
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
        lost = 0 if self._factorisation.smoothing is None else self._factorisation.smoothing.edf_lost
        return where_each(has_answer(self.status) & ~self._xp.isnan(self.edf), kept - lost, np.nan, 1)

    @property
    def corrected_edf(self) -> Float[Any, "*batch"]:
        """What the criteria count: `edf`, and where REML chose λ, a little more for that choice, as in mgcv."""
        return self._each(self.edf + self._factorisation.added_df)

    @property
    def pearson_dispersion(self) -> Float[Any, "*batch"] | None:
        """For "poisson" and "binomial": Pearson's χ² over `residual_df`. Well above 1, the data are overdispersed."""
        return None if self._statistics.pearson is None else self._each(self._statistics.pearson)

    @property
    def dropped(self) -> Bool[Any, "*batch p"]:
        """Which columns were left out, as collinear with earlier ones or as padding. Their coefficients are 0."""
        return self._each(self._held.dropped)

    @property
    def rank(self) -> Int[Any, "*batch"]:
        """The number of columns kept."""
        return self._each(self._statistics.rank)

    @property
    def sigma(self) -> Float[Any, "*batch"]:
        """√`dispersion`, which for Gaussian noise is √(rss / (n − edf)). For an M-estimate, the MAD scale."""
        return self._each(self._statistics.sigma if self.family.is_robust else self._error_scale)

    @property
    def sigma2_ml(self) -> Float[Any, "*batch"]:
        """rss / n: for Gaussian noise, the maximum-likelihood estimate of σ²."""
        return self._each(self.rss / self._xp.maximum(self.n, 1).astype(self.rss.dtype))

    @property
    def r_squared(self) -> Float[Any, "*batch"]:
        """The share of the null model's deviance that the fit explains. Without an intercept that model is Bω = 0."""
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
        """n deviance / (n − edf)²."""
        return self._each(self._statistics.gcv)

    @property
    def steps(self) -> Int[Any, "*batch"] | None:
        """How many steps `Descent` or `optimize_basis` took. None for a closed-form fit."""
        record = self._held.estimate.progress or self._model.tuning
        return None if record is None else self._each(record.steps)

    @property
    def loss_history(self) -> Float[Any, "*batch max_steps+1"] | None:
        """With `Descent(history=True)`: the rss at the start and after each step, then NaN."""
        progress = self._held.estimate.progress
        return None if progress is None else progress.losses

    def design_matrix(self, x: Any) -> Float[Any, "*batch n p"]:
        """B at `x`, with its constant, so that `design_matrix(x) @ coef` is the prediction on the link scale."""
        means, axes = self._factorisation.means, len(self.shape)
        # Datasets that were fitted on the same rows have the same columns.
        if isinstance(means, np.ndarray) and means.size and np.ptp(means, tuple(range(axes))).max() < 100 * eps(means):
            means = means[(slice(1),) * axes]
        basis, means = shapes.without_shared_axes((self._model.basis, means), axes)
        return evaluate(Kernel(_design_matrix, (self._model.intercept,)), basis, x, means)

    def residuals(self, x: Any, y: Any, *, offset: Any = None) -> Float[Any, "*batch n"]:
        """y less its fitted mean, unweighted."""
        self._check_data(x, y=y, offset=offset)
        return _beside(operator.sub, "y", y, self.predict(x, offset=offset))

    def _check_data(self, x: Any, **given: Any) -> None:
        if self._model.has_offset and given["offset"] is None:
            raise ValueError("The fit has an offset, so y can be set beside it only with offset= too.")
        check_labels({term.describe(col): pick(x, col) for term in self._model.basis.terms for col in term.cols}, given)

    def robust_weights(self, x: Any, y: Any, *, weights: Any = None, offset: Any = None) -> Float[Any, "*batch n"]:
        """For "huber" or "bisquare": the share of its weight that each row kept, from 1 down to 0 for an outlier.

        A `Fit` keeps no data, so it takes again those that it was fitted to.
        """
        if not isinstance(self.family, Robust):
            raise ValueError(f"family={str(self.family)!r} gives every row its full weight. Use Huber or Bisquare.")
        self._check_data(x, y=y, weights=weights, offset=offset)
        residuals = _beside(operator.sub, "y", y, self.predict(x, offset=offset))
        if weights is not None:
            residuals = _beside(lambda weights, residuals: weights**0.5 * residuals, "weights", weights, residuals)
        return self.family.weight(times_each(1 / self.sigma, residuals, 1))

    def loocv(self, x: Any, y: Any, *, weights: Any = None, offset: Any = None) -> Float[Any, "*batch"]:
        """For Gaussian noise, the mean squared error of predicting each row from the others, at the same λ.

        A `Fit` keeps no data, so it takes again those that it was fitted to.
        """
        if not self.family.is_least_squares:
            raise ValueError(f"loocv is for least squares, and not for family={str(self.family)!r}.")
        _, data, call = prepare(
            [self._model.basis], x, y, weights, resuming=True, smoothing=self.smoothing, offset=offset
        )
        if call.batch != self.shape:
            raise ValueError(f"The data hold datasets of shape {call.batch}, but the fit has {self.shape}.")
        given = call.flatten(self._estimate), call.less_offset(data)
        scores = call.restore(call.map(Kernel(covariance.loocv), *given, cost=3 * self._model.size))
        if not call.traced and (np.isnan(scores) & ~np.isnan(self.edf)).any():
            raise ValueError(
                "These are not the rows that were fitted. Pass the same x, y, weights and offset as to fit."
            )
        return self._each(scores)

    def summary(self) -> Summary:
        """Coefficients, terms and criteria as text, much as R prints them. For a batch, a few lines on them all."""
        return summarise(self._on_host())

    def to_scipy(self) -> Any:
        """The curve as a `scipy.interpolate.BSpline`, for splines and polynomials of one variable, or a sum of them.

        It is the same outside the boundary too, but has some value where `predict` has NaN. A batch must share its
        knots. Dates are in days since 1970, and the curve is on the link scale.
        """
        return as_scipy_spline(jax.device_get(self._estimate))

    def __repr__(self) -> str:
        family = "" if self.family.is_least_squares else f"{self.family}, "
        return f"Fit({self._model.basis!r}, {family}{self._outcome()})"


@standard_promotion
def _beside(operation: Any, name: str, given: Any, fitted: Any) -> Any:
    given = given.toarray() if is_sparse(given) else read_response(name, given)
    shapes.observations([("the prediction", fitted), (name, given)], fitting=False)
    shapes.common_batch([("the prediction", fitted.shape[:-1]), (name, given.shape[:-1])], empty=True)
    return operation(given, fitted)


def _design_matrix(parameters: tuple[Basis, Any], data: Data, intercept: bool) -> Any:
    return textbook_matrix(Model(parameters[0], intercept), data, parameters[1])

"""The result of fitting a basis."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import Basis, textbook_matrix
from jaxbasis.bases.inputs import evaluate, presented
from jaxbasis.bases.model import Model
from jaxbasis.core.arrays import namespace
from jaxbasis.core.pytree import Data
from jaxbasis.engine.estimate import Reported
from jaxbasis.engine.predict import predict
from jaxbasis.host import shapes
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.values import Column, as_numbers, is_sparse
from jaxbasis.likelihood.gaussian import Statistics
from jaxbasis.results.batched import Batched
from jaxbasis.results.prediction import at_points, variable_to_move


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
    def _model(self) -> Model:
        return self._reported.estimate.frame.model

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
        xp, variance = namespace(self), self._per(self.n.astype(self.edf.dtype) - self.edf)
        # The root has no finite slope at 0 or NaN.
        return self._each(xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), variance))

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

    def predict(self, x: Any, derivative: int = 0, *, wrt: Column = None) -> Float[Any, "*batch m"]:
        """The fitted curve at `x`, and NaN where the data do not determine it.

        Args:
            x: in the form that was fitted. Its dataset axes broadcast with the fit's, and a variable may be a scalar.
            derivative: the order of a derivative to give instead.
            wrt: the variable of that derivative, if the basis reads several.
        """
        estimate = self._reported.estimate
        moved = variable_to_move([self._model.basis], derivative, wrt)
        return at_points(predict, estimate.frame, estimate.coef, self._statistics.status, x, moved)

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

    def __repr__(self) -> str:
        return f"Fit({self._model.basis!r}, {self._outcome()})"


def _design_matrix(basis: Basis, data: Data, intercept: bool) -> Any:
    return textbook_matrix(Model(basis, intercept), data)

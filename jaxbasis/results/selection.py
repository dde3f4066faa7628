"""The result of choosing among candidates."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasis.core.arrays import is_traced, namespace
from jaxbasis.families.family import Family
from jaxbasis.fitting.criteria import SQUARES, Statistics
from jaxbasis.fitting.estimate import Estimate, Factorisation
from jaxbasis.fitting.status import Status
from jaxbasis.fitting.textbook import report
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.values import Column
from jaxbasis.results.batched import Batched
from jaxbasis.results.curves import Curves
from jaxbasis.results.fit import Fit
from jaxbasis.results.integration import integral_of, read_limits
from jaxbasis.results.prediction import curve_at, read_request, where_each
from jaxbasis.selection.choice import Choice, Members, Selected, all_scores
from jaxbasis.selection.select import Winners
from jaxbasis.solvers.triangular import Triangular


class Winner(Curves):
    """The curves of a winner that is still padded to the size of its rivals, so that all winners share kernels."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._held.coef.shape[:-1]

    @property
    def _estimate(self) -> Estimate:
        return self._held


class Selection(Batched):
    """Every candidate's score, and each dataset's winner. `n`, `edf`, `rss`, `aic` and `status` are the winner's.

    Where no candidate is usable, `best` is −1, `status` says why, and `edf`, `rss` and predictions are NaN.
    """

    @property
    def criterion(self) -> str:
        """What the candidates were scored by."""
        return self._held.criterion

    @property
    def _choice(self) -> Choice:
        return self._held.choice

    @property
    def _winners(self) -> tuple[Winners, ...]:
        return self._contents.winners

    @property
    def _members(self) -> tuple[Members, ...]:
        return self._held.members

    @property
    def scores(self) -> Float[Any, "*batch candidates"]:
        """The criterion, which is inf for a candidate that is not usable."""
        return self._choice.scores

    @property
    def best(self) -> Int[Any, "*batch"]:
        """The position of the winner, which is the first of equals, or −1."""
        return self._each(self._choice.best)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""
        return self.scores.shape[:-1]

    @property
    def _statistics(self) -> Statistics:
        return self._choice.statistics

    @property
    def _mappable(self) -> Selected:
        """Repeated for each dataset, the factorisations of all the candidates might not fit in memory."""

        def own(winners: Winners) -> Winners:
            with_axis = jax.tree.map(
                lambda a: a[(slice(None),) * len(self.shape) + (None,)], self._factorisation(winners)
            )
            return winners._replace(factorisations=with_axis)

        return self._held._replace(winners=tuple(map(own, self._winners)))

    @property
    def family(self) -> Family:
        """The family of the noise."""
        return self._winners[0].factorisations.model.family

    @property
    def akaike_weights(self) -> Float[Any, "*batch candidates"]:
        """exp(−score / 2), scaled to sum to 1. A GCV or LOOCV score counts as n log(score), as on AIC's scale."""
        xp, rooted = self._xp, self._winners[0].scores is not None
        # The roots of squares stay in range. Not every file of format 1 holds them.
        scores = all_scores(self._winners, [each.positions for each in self._members]) if rooted else self.scores
        usable = xp.isfinite(scores)
        scores = xp.where(usable, scores, 1)
        if self.criterion in SQUARES:
            least = np.finfo(scores.dtype).tiny
            scores = (1 + rooted) * self.n[..., None].astype(scores.dtype) * xp.log(xp.maximum(scores, least))
        least = xp.where(usable, scores, np.inf).min(-1, keepdims=True)
        odds = xp.where(usable, xp.exp(xp.where(usable, least - scores, 0) / 2), 0)
        return odds / xp.where(usable.any(-1, keepdims=True), odds.sum(-1, keepdims=True), 1)

    def predict(
        self, x: Any, derivative: int = 0, scale: str = "response", offset: Any = None, *, wrt: Column = None
    ) -> Float[Any, "*batch m"]:
        """Each dataset's winner at `x`. The arguments are those of `Fit.predict`."""
        moved = read_request([each.factorisations.model for each in self._winners], derivative, scale, offset, wrt)
        return self._of_winners(curve_at, x, moved)

    def integrate(self, low: Any, high: Any, scale: str = "response") -> Float[Any, "*batch m"]:
        """The integral of each dataset's winner. The arguments are those of `Fit.integrate`."""
        models = [each.factorisations.model for each in self._winners]
        return self._of_winners(integral_of, *read_limits(models, low, high, scale))

    def _of_winners(self, function: Any, *arguments: Any) -> Any:
        result = None
        for group, winners in enumerate(self._winners):
            won = (self._choice.group == group) & (self.best >= 0)
            status = namespace(won).where(won, self.status, int(Status.OK))
            factorisation = self._factorisation(winners)
            values = function(factorisation, where_each(won, winners.coef, np.nan, 1), status, *arguments)
            xp = namespace(values, result)
            result = values if result is None else xp.where(xp.isnan(result), values, result)[()]
        return result

    def _factorisation(self, winners: Winners) -> Factorisation:
        """Each dataset's winner's."""
        xp, axis = self._xp, len(self.shape)

        def winning(leaf: Any) -> Any:
            if leaf.shape[axis] == 1:
                return leaf.squeeze(axis)
            index = winners.best.reshape(self.shape + (1,) * (leaf.ndim - axis))
            return xp.take_along_axis(leaf, index, axis).squeeze(axis)

        return jax.tree.map(winning, winners.factorisations)

    @property
    def fit(self) -> Fit:
        """The winner's whole `Fit`. From a list, whose sizes differ, only for one dataset and outside `jit`."""
        group, estimate = self._only_group(), self._winner._estimate
        if (capacities := self._members[group].capacities) is not None:
            estimate = _without_padding(estimate, capacities[int(self._winners[group].best)])
        return Fit(self._run(Kernel(report), estimate, estimate.coef.shape[-1] ** 2))

    @property
    def _winner(self) -> Winner:
        winners = self._winners[self._only_group()]
        coef = where_each(self.best >= 0, winners.coef, np.nan, 1)
        return Winner(Estimate(self._factorisation(winners), coef, self._choice.statistics))

    def _only_group(self) -> int:
        if self._members[0].capacities is None:
            return 0
        if self.shape:
            raise ValueError(f"The {self.shape} datasets have winners of different sizes. Pick one: selection[i].fit.")
        if is_traced(self.best):
            raise ValueError("Under jit or vmap the winner's size is unknown. Use predict, or stack the knot sets.")
        if self.best < 0:
            raise ValueError(f"No candidate is usable for this dataset: it is {Status(int(self.status)).name}.")
        return int(self._choice.group)

    def __repr__(self) -> str:
        best = "" if self.shape or is_traced(self.best) else f"best={self.best}, "
        return f"Selection({self.scores.shape[-1]} candidates by {self.criterion}, {best}{self._outcome()})"


def _without_padding(estimate: Estimate, capacities: Sequence[int]) -> Estimate:
    """One dataset's estimate of a padded candidate, as that of the candidate itself."""
    factorisation, each = estimate.factorisation, iter(capacities)
    model = factorisation.model._replace(
        basis=factorisation.model.basis.map_terms(lambda term: term.trimmed(next(each)))
    )
    real = model.positions_in(factorisation.model)
    row, diagonal = np.indices((model.size, model.bandwidth))
    inside = row + diagonal < model.size
    factor = Triangular(
        factorisation.factor.band[real[row], real[np.where(inside, row + diagonal, row)] - real[row]] * inside
    )
    means, recession = (None if each is None else each[real] for each in (factorisation.means, factorisation.recession))
    factorisation = factorisation._replace(model=model, factor=factor, means=means, recession=recession)
    return Estimate(factorisation, estimate.coef[real], estimate.statistics)

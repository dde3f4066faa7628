"""The result of choosing among candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasis.core.arrays import is_traced, namespace
from jaxbasis.core.pytree import Data
from jaxbasis.engine.estimate import Estimate, Frame
from jaxbasis.engine.predict import predict
from jaxbasis.engine.select import Winners
from jaxbasis.engine.textbook import report
from jaxbasis.host.call import Call
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.precision import float_type
from jaxbasis.host.values import Column
from jaxbasis.likelihood.gaussian import CRITERIA, Statistics
from jaxbasis.likelihood.status import Status, is_usable
from jaxbasis.results.batched import Batched
from jaxbasis.results.fit import Fit
from jaxbasis.results.prediction import at_points, variable_to_move, where_each


class Members(NamedTuple):
    """The candidates of one family."""

    positions: Sequence[int]
    """Among all candidates."""
    capacities: tuple[tuple[int, ...], ...] | None
    """Of each one's terms before they were padded. None if the user stacked them."""


class Selection(Batched):
    """Every candidate's score, and each dataset's winner. `n`, `edf`, `rss`, `aic` and `status` are the winner's.

    Where no candidate is usable, `best` is −1, `status` says why, and `edf`, `rss` and predictions are NaN.
    """

    scores: Float[Any, "*batch candidates"]
    """The criterion, which is inf for a candidate that is not usable."""
    best: Int[Any, "*batch"]
    """The position of the winner, which is the first of equals, or −1."""
    criterion: str = eqx.field(static=True)
    _winning: Statistics
    _family: Int[Any, "*batch"]
    _winners: tuple[Winners, ...]
    _members: tuple[Members, ...] = eqx.field(static=True)

    def __init__(self, criterion: str, winners: Sequence[Winners], members: Sequence[Members]) -> None:
        xp = namespace(winners)
        self.criterion, self._members = criterion, tuple(members)
        self._winners = tuple(each._replace(scores=None) for each in winners)
        order = np.argsort(np.concatenate([each.positions for each in members]))
        self.scores = (
            winners[0].scores if len(winners) == 1 else xp.concatenate([w.scores for w in winners], -1)[..., order]
        )

        def contender(family: int) -> tuple[Any, Any, Any, Statistics]:
            index = winners[family].best
            score = xp.take_along_axis(winners[family].scores, index[..., None], -1)[..., 0]
            if criterion == "gcv":
                score = _log_gcv(winners[family].statistics)
            position = xp.asarray(np.asarray(members[family].positions, np.int32))[index]
            return score, position, xp.full_like(index, family), winners[family].statistics

        leader = contender(0)
        for family in range(1, len(winners)):
            rival = contender(family)
            on_a_tie = xp.where(xp.isinf(rival[0]), rival[3].status < leader[3].status, rival[1] < leader[1])
            wins = (rival[0] < leader[0]) | ((rival[0] == leader[0]) & on_a_tie)
            leader = jax.tree.map(lambda new, old, wins=wins: xp.where(wins, new, old), rival, leader)
        score, position, self._family, found = leader
        usable = xp.isfinite(score)
        self.best = xp.where(usable, position, -1)[()]
        lost = {name: xp.where(usable, getattr(found, name), blank) for name, blank in _BLANKS.items()}
        # AICc can rule out a fit that is otherwise sound, for want of points.
        status = xp.where(usable | ~is_usable(found.status), found.status, int(Status.SATURATED))
        self._winning = found._replace(status=status, **lost)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape: `()` for one dataset."""
        return self.scores.shape[:-1]

    @property
    def _statistics(self) -> Statistics:
        return self._winning

    def __getitem__(self, index: Any) -> "Selection":
        part = super().__getitem__(index)
        return part._replace(best=part.best[()])

    @property
    def akaike_weights(self) -> Float[Any, "*batch candidates"]:
        """exp(−score / 2), scaled to sum to 1. A GCV score counts as n log(score), which is on the scale of AIC."""
        xp = namespace(self)
        usable = xp.isfinite(self.scores)
        scores = xp.where(usable, self.scores, 1)
        if self.criterion == "gcv":
            scores = self.n[..., None].astype(scores.dtype) * xp.log(scores)
        least = xp.where(usable, scores, np.inf).min(-1, keepdims=True)
        odds = xp.where(usable, xp.exp(xp.where(usable, least - scores, 0) / 2), 0)
        return odds / xp.where(usable.any(-1, keepdims=True), odds.sum(-1, keepdims=True), 1)

    def predict(self, x: Any, derivative: int = 0, *, wrt: Column = None) -> Float[Any, "*batch m"]:
        """Each dataset's winner at `x`. The arguments are those of `Fit.predict`."""
        moved = variable_to_move([each.frames.model.basis for each in self._winners], derivative, wrt)
        result = None
        for family, winners in enumerate(self._winners):
            won = (self._family == family) & (self.best >= 0)
            status = namespace(won).where(won, self.status, int(Status.OK))
            frame = self._frame(winners)
            values = at_points(predict, frame, where_each(won, winners.coef, np.nan, 1), status, x, moved)
            xp = namespace(values, result)
            result = values if result is None else xp.where(xp.isnan(result), values, result)[()]
        return result

    def _frame(self, winners: Winners) -> Frame:
        """Each dataset's winner's."""
        xp, axis = namespace(self), len(self.shape)

        def winning(leaf: Any) -> Any:
            if leaf.shape[axis] == 1:
                return leaf.squeeze(axis)
            index = winners.best.reshape(self.shape + (1,) * (leaf.ndim - axis))
            return xp.take_along_axis(leaf, index, axis).squeeze(axis)

        return jax.tree.map(winning, winners.frames)

    @property
    def fit(self) -> Fit:
        """The winner's whole `Fit`. From a list, whose sizes differ, only for one dataset and outside `jit`."""
        family = 0 if self._members[0].capacities is None else self._only_family()
        winners, capacities = self._winners[family], self._members[family].capacities
        estimate = Estimate(self._frame(winners), where_each(self.best >= 0, winners.coef, np.nan, 1), self._winning)
        if capacities is not None:
            estimate = _without_padding(estimate, capacities[int(winners.best)])
        traced = namespace(self) is not np
        call = Call(self.shape, 1, float_type([estimate.coef], traced=traced), traced)
        return Fit(
            call.restore(call.map(Kernel(report), call.flatten(estimate), Data(()), cost=estimate.coef.shape[-1] ** 2))
        )

    def _only_family(self) -> int:
        if self.shape:
            raise ValueError(f"The {self.shape} datasets have winners of different sizes. Pick one: selection[i].fit.")
        if is_traced(self.best):
            raise ValueError("Under jit or vmap the winner's size is unknown. Use predict, or stack the knot sets.")
        if self.best < 0:
            raise ValueError(f"No candidate is usable for this dataset: it is {Status(int(self.status)).name}.")
        return int(self._family)

    def __repr__(self) -> str:
        best = "" if self.shape or is_traced(self.best) else f"best={self.best}, "
        return f"Selection({self.scores.shape[-1]} candidates by {self.criterion}, {best}{self._outcome()})"


_BLANKS = {"edf": np.nan, "rss": np.nan, "r_squared": np.nan, "loglik": -np.inf} | dict.fromkeys(CRITERIA, np.inf)


def _log_gcv(found: Statistics) -> Any:
    """n log(gcv) up to a constant, which unlike gcv itself is within float32's range for any y."""
    xp, usable = namespace(found), is_usable(found.status)
    n = xp.maximum(found.n, 1).astype(found.edf.dtype)
    return -2 * found.loglik - 2 * n * xp.log1p(xp.where(usable, -found.edf / n, 0))


def _without_padding(estimate: Estimate, capacities: Sequence[int]) -> Estimate:
    """One dataset's estimate of a padded candidate, as that of the candidate itself."""
    frame, each = estimate.frame, iter(capacities)
    model = frame.model._replace(basis=frame.model.basis.map_terms(lambda term: term.trimmed(next(each))))
    real = model.positions_in(frame.model)
    row, diagonal = np.indices((model.size, model.bandwidth))
    inside = row + diagonal < model.size
    factor = frame.factor[real[row], real[np.where(inside, row + diagonal, row)] - real[row]] * inside
    return Estimate(Frame(model, factor, frame.slack), estimate.coef[real], estimate.statistics)

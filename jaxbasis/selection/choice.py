"""The best of several groups' winners. It works on NumPy and JAX arrays alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasis.core.arrays import decided, finite_only, namespace
from jaxbasis.core.pytree import Data, Module
from jaxbasis.fitting.criteria import CRITERIA, SQUARES, Statistics, rounding_share, worst_tie
from jaxbasis.fitting.status import Status, is_usable
from jaxbasis.selection.select import Winners

_BLANKS = (
    dict.fromkeys(["edf", "rss", "r_squared", "error_scale", "deviance", "theta", "pearson"], np.nan)
    | {"loglik": -np.inf}
    | dict.fromkeys(CRITERIA, np.inf)
)


class Choice(NamedTuple):
    scores: Float[Any, "batch candidates"]
    best: Int[Any, " batch"]
    group: Int[Any, " batch"]
    """The winner's."""
    statistics: Statistics


class Members(NamedTuple):
    """The candidates of one group."""

    positions: Sequence[int]
    """Among all candidates."""
    capacities: tuple[tuple[int, ...], ...] | None
    """Of each one's terms before they were padded. None if the user stacked them."""


class Selected(Module):
    """All that a `Selection` holds."""

    criterion: str = eqx.field(static=True)
    choice: Choice
    winners: tuple[Winners, ...]
    members: tuple[Members, ...] = eqx.field(static=True)


def best_of_groups(
    winners: Sequence[Winners], _data: Data | None, criterion: str, members: Sequence[Sequence[int]]
) -> Choice:
    """`members` gives the positions of each group's candidates among all."""
    xp = namespace(winners)
    scores = all_scores(winners, members)
    scores = finite_only(xp.square, scores) if criterion in SQUARES else scores

    def contender(group: int) -> tuple[Any, Any, Any, Statistics]:
        own = winners[group]
        score = xp.take_along_axis(own.scores, own.best[:, None], 1)[:, 0]
        return score, xp.asarray(members[group], np.int32)[own.best], xp.full_like(own.best, group), own.statistics

    leader = contender(0)
    for group in range(1, len(winners)):
        rival = contender(group)
        on_a_tie = xp.where(xp.isinf(rival[0]), rival[3].status < leader[3].status, rival[1] < leader[1])
        # Working columns are of about unit size, so their coefficients are of about y's.
        share = rounding_share(abs(winners[group].coef).max(1), rival[3].loglik, rival[3].n)
        worst = [worst_tie(criterion, each[0], each[3].n, share) for each in (rival, leader)]
        wins = decided((worst[0] < leader[0]) | ((rival[0] <= worst[1]) & on_a_tie))
        leader = jax.tree.map(lambda new, old, wins=wins: xp.where(wins, new, old), rival, leader)
    score, position, group, found = leader
    usable = xp.isfinite(score)
    lost = {
        name: xp.where(usable, getattr(found, name), blank)
        for name, blank in _BLANKS.items()
        if getattr(found, name) is not None
    }
    # AICc can rule out a fit that is otherwise sound, for want of points.
    status = xp.where(usable | ~is_usable(found.status), found.status, int(Status.SATURATED))
    return Choice(scores, xp.where(usable, position, -1), group, found._replace(status=status, **lost))


def all_scores(winners: Sequence[Winners], members: Sequence[Sequence[int]]) -> Float[Any, "*batch candidates"]:
    """The groups' scores, in the order in which the candidates were given."""
    if len(winners) == 1:
        return winners[0].scores
    return namespace(winners).concatenate([each.scores for each in winners], -1)[
        ..., np.argsort(np.concatenate(members))
    ]

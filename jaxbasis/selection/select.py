"""Scoring the stacked candidates of one group against each dataset, and keeping each dataset's best."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import summaries_of
from jaxbasis.core import loops
from jaxbasis.core.arrays import decided, finite_only, namespace
from jaxbasis.core.pytree import Data, choose, datasets, spread
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.model import Model
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.fitting.criteria import Statistics, rounding_share, small_sample, worst_tie
from jaxbasis.fitting.estimate import Estimate, Factorisation
from jaxbasis.fitting.fit import estimate, sample_for
from jaxbasis.fitting.sample import Sample
from jaxbasis.fitting.status import is_usable
from jaxbasis.fitting.units import Units
from jaxbasis.inference.covariance import leave_one_out
from jaxbasis.solvers.solver import Solver

# With less of a column left than this share, float32 may drop what float64 keeps, or get AIC wrong by over 0.1.
_LEAST_PIVOT = 2e-3


class Winners(NamedTuple):
    scores: Float[Array, "batch candidates"]
    """As `Units.score` gives them."""
    best: Int[Array, " batch"]
    factorisations: Factorisation
    """Its arrays start `(1, candidates)` where the batch shares every candidate's, or `(batch, 1)` for the winners'."""
    coef: Float[Array, "batch p"]
    statistics: Statistics
    doubtful: Bool[Array, " batch"] | None = None
    """Whether some candidate's columns are too nearly collinear for float32 to score it."""

    def with_own_factorisations(self) -> "Winners":
        xp = namespace(self)

        def winning(leaf: Any) -> Any:
            return leaf if leaf.shape[1] == 1 else leaf[0, xp.asarray(self.best)][:, None]

        return self._replace(factorisations=jax.tree.map(winning, self.factorisations))

    def in_user_units(self, criterion: str, units: Units) -> "Winners":
        return self._replace(
            scores=units.score(criterion, self.scores, self.statistics.n),
            coef=units.coef(self.coef, self.factorisations.model.constant),
            statistics=units.statistics(self.statistics),
        )


def sole_winner(found: Estimate, criterion: str) -> Winners:
    own, xp = found.statistics, namespace(found.statistics)
    scores = getattr(own, criterion)
    if criterion == "gcv":
        # Where gcv has left the range, σ has not.
        lost = is_usable(own.status) & ~((scores > np.finfo(scores.dtype).tiny) & (scores < np.inf))
        inflation = own.n.astype(scores.dtype) / xp.where(lost, own.n.astype(scores.dtype) - own.edf, 1)
        scores = xp.where(lost, xp.where(lost, own.error_scale, 0) * xp.sqrt(inflation), finite_only(xp.sqrt, scores))
    best, factorisations = xp.zeros(len(scores), "int32"), jax.tree.map(lambda leaf: leaf[:, None], found.factorisation)
    return Winners(scores[:, None], best, factorisations, found.coef, found.statistics)


def candidate(models: Model, index: Any) -> Model:
    """One of stacked candidates, whose arrays start `(batch, candidates)`. Either axis may be shared."""
    return jax.tree.map(lambda leaf: leaf[:, 0 if leaf.shape[1] == 1 else index], models)


def select_each(
    models: Model,
    data: Data,
    count: int,
    criterion: str,
    solver: Solver,
    fallback: bool,
    largest: int = 0,
    wanted: Array | None = None,
) -> Any:
    """The winners among `count` candidates, and which datasets are settled.

    A scan fits one candidate at a time, so neither memory nor compile time grows with their number. It skips those that
    are not `wanted`, whose scores are then NaN. `largest`, if given, is for `_known_scale_aicc`.
    """
    sample, units = sample_for(models, data, fallback or criterion == "loocv")
    summaries = summaries_of(candidate(models, 0).basis, data.x, sample.conditioning_rows)
    batch, size = datasets((models, data)), abs(lax.stop_gradient(sample.y)).max(1)

    @traced_once
    @jax.checkpoint
    def fit(index: Array) -> tuple[tuple[Estimate, Array], tuple[Array, Array]]:
        found, settled = estimate(candidate(models, index).bound(summaries), sample, solver, fallback)
        score = leave_one_out(found, sample)[0] if criterion == "loocv" else getattr(found.statistics, criterion)
        score = _known_scale_aicc(found, sample, largest) if largest else score
        return spread(((found._replace(progress=None), score), (settled, is_doubtful(found.factorisation))), batch)

    def step(state: tuple[Any, Array, Any], index: Array) -> tuple[tuple[Any, Array, Any], Array]:
        (leader, to_beat), best, (all_settled, any_doubt) = state
        (found, score), (settled, doubtful) = fit(index)
        # Among candidates that all fail, the mildest failure says most about the dataset.
        milder = (score == to_beat) & jnp.isinf(score) & (found.statistics.status < leader.statistics.status)
        share = rounding_share(size, found.statistics.loglik, sample.n)
        wins = decided((best < 0) | (worst_tie(criterion, score, sample.n, share) < to_beat) | milder)
        return (
            choose(wins, (found, score), state[0]),
            jnp.where(wins, index, best),
            (all_settled & settled, any_doubt | doubtful),
        ), score

    def step_if_wanted(state: Any, index: Array) -> Any:
        assert wanted is not None
        return lax.cond(wanted[index], lambda: step(state, index), lambda: (state, jnp.full_like(state[0][1], jnp.nan)))

    indices = jnp.arange(count, dtype=jnp.int32)
    nobody = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(fit, indices[0])[0])
    ((leader, _), best, (settled, doubtful)), scores = loops.scan(
        step if wanted is None else step_if_wanted,
        (nobody, jnp.full(batch, -1, jnp.int32), (jnp.ones(batch, bool), jnp.zeros(batch, bool))),
        indices,
    )
    factorisations = jax.tree.map(lambda leaf: leaf[:, None], leader.factorisation)
    winners = Winners(scores.T, best, factorisations, leader.coef, leader.statistics, doubtful)
    return winners.in_user_units(criterion, units), settled


def is_doubtful(factorisation: Factorisation) -> Bool[Array, " batch"]:
    """A lone spline's columns are local, and lose their rank only to gaps, which is the same in any precision."""
    factor = lax.stop_gradient(factorisation.factor)
    if factor.band.dtype == jnp.float64 or factorisation.model.spline is not None:
        return jnp.zeros(len(factor.band), bool)
    return (_LEAST_PIVOT**2 * (factor.square() ** 2).sum(0) > factor.pivots.T**2).any(0)


def _known_scale_aicc(found: Estimate, sample: Sample, largest: int) -> Array:
    """With no scale to estimate, a model may have a column for every row, as one of a table of counts does.

    Such a model has no AICc, and would always lose. So if the `largest` is one, all count trials or events.
    """
    own, family = found.statistics, found.factorisation.model.family
    assert isinstance(family, ExponentialFamily)
    n = own.n.astype(own.aic.dtype)
    events = family.events(sample.y, sample.weights).sum(1)
    counted = small_sample(own.aic, jnp.nan_to_num(own.edf + found.factorisation.added_df), jnp.maximum(n, events))
    return jnp.where(n <= largest + 1, counted, own.aicc)

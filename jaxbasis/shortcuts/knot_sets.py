"""Scoring many knot sets on each dataset from its knot table, without going back to the points."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxbasis.bases.basis import summaries_of
from jaxbasis.core import loops
from jaxbasis.core.arrays import decided
from jaxbasis.core.pytree import Data, choose, per_dataset, spread
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.choice import column_info
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import first_best, worst_tie
from jaxbasis.fitting.estimate import Estimate, Factorisation, assess, blank_unanswered
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.units import in_own_units
from jaxbasis.host.call import Call, widest
from jaxbasis.host.kernel import Kernel
from jaxbasis.selection.select import Winners, candidate, select_each
from jaxbasis.shortcuts.driver import drive
from jaxbasis.shortcuts.route import Route
from jaxbasis.solvers.knot_sets import solve_sets, tabulate
from jaxbasis.solvers.projection import Squares
from jaxbasis.solvers.rounding import cholesky_is_safe
from jaxbasis.solvers.solver import Solver

# The table repays itself from about this many knot sets and this many observations on.
_MANY_SETS, _MANY_ROWS = 64, 1024
# So many knot sets are scored at a time, which stay in cache.
_SETS_AT_ONCE = 128
# A score from the table stands if rounding moves the rss by less than this share, and AIC by less than 0.02.
_RSS_TOLERANCE = {"float64": 1e-9, "float32": 1e-4}


def applies(call: Call, models: Model, count: int, criterion: str, solver: Solver) -> bool:
    enough = count >= _MANY_SETS and call.n >= _MANY_ROWS
    by_cholesky = solver.solves_directly(models) and solver.has_fallback
    return enough and by_cholesky and models.spline is not None and criterion != "loocv"


def run(call: Call, models: Model, data: Data, count: int, criterion: str, solver: Solver, general: Kernel) -> Winners:
    """Derivatives are those of the `general` path."""
    cost = 32 + 1024 * _SETS_AT_ONCE // call.length
    routes = [
        Route(Kernel(select_tabled, (count, criterion)), cost, derivative=general, hand_over=_with_scores),
        Route(Kernel(select_doubtful, (criterion, solver)), 2 * models.size, resumes=True),
    ]
    if call.traced:
        return drive(call, routes, models, data)
    # In float32 few sums of squares would survive their subtraction.
    return call.narrowed(drive(widest(call.batch, call.n), routes, models, data))


def _with_scores(found: Winners, models: Model) -> tuple[Winners, tuple[Model, Array]]:
    return found, (models, found.scores)


def select_tabled(models: Model, data: Data, count: int, criterion: str) -> tuple[Winners, Bool[Array, " batch"]]:
    """The winners among stacked splines, and which datasets are settled. A score that is in doubt is NaN."""
    sample, units = in_own_units(sample_of(data, 1), models)
    assert models.spline is not None
    summaries, degree = summaries_of(candidate(models, 0).basis, data.x), models.spline.degree

    def of_one(models: Model, summaries: Any, sample: Sample) -> tuple[Array, Array, Estimate, Array]:
        tabled = tabulate(sample.x[0], sample.weights, sample.y, degree)
        size, summaries = min(count, _SETS_AT_ONCE), jax.tree.map(lambda leaf: leaf[None], summaries)
        counts = jax.tree.map(lambda leaf: leaf[None], sample)

        @traced_once
        def score(index: Array) -> tuple[Estimate, Array, Array]:
            own = jax.tree.map(lambda leaf: leaf[index if len(leaf) > 1 else slice(1)], models).bound(summaries)
            own = spread(own, size)
            solved = solve_sets(tabled, own.basis)
            factorisation = Factorisation(own, solved.factor, jnp.zeros_like(solved.rss))
            squares = Squares(solved.rss, tabled.null[None], tabled.total[None])
            invalid = sample.invalid | ~per_dataset(Model.valid, own)
            found = assess(factorisation, column_info(own, [solved.rss]).live, counts, squares, invalid)
            tolerance = jnp.minimum(_RSS_TOLERANCE[solved.rss.dtype.name], 0.02 / sample.n.astype(solved.rss.dtype))
            sure = (solved.error < tolerance * solved.rss) & cholesky_is_safe(solved.condition, "refined")
            scores = jnp.where(sure, getattr(found, criterion), jnp.nan)
            coef = blank_unanswered(jnp.where(solved.factor.kept, solved.coef + tabled.mean, 0), found)
            return spread(Estimate(factorisation, coef, found), size), scores, solved.condition

        def step(leader: Any, index: Array) -> tuple[Any, Array]:
            found, scores, condition = score(index)
            best = first_best(criterion, scores, sample.n)[None]
            rival = jax.tree.map(lambda leaf: leaf[best], (scores, index, found, condition))
            wins = (index[:1] == 0) | (worst_tie(criterion, rival[0], sample.n) < leader[0])
            return choose(decided(wins), rival, leader), scores

        indices = jnp.minimum(jnp.arange(-(-count // size) * size, dtype=jnp.int32), count - 1).reshape(-1, size)
        found, scores, condition = jax.eval_shape(score, indices[0])
        nobody = jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), (scores, indices[0], found, condition))
        leader, scores = loops.scan(step, nobody, indices)
        least, best, found, condition = jax.tree.map(lambda leaf: leaf[0], leader)
        settled = ~jnp.isnan(scores).any() & jnp.isfinite(least) & cholesky_is_safe(condition, "unrefined")
        return scores.ravel()[:count], best, found, settled

    scores, best, found, settled = per_dataset(of_one, models, summaries, sample)
    factorisations = jax.tree.map(lambda leaf: leaf[:, None], found.factorisation)
    winners = Winners(scores, best, factorisations, found.coef, found.statistics, jnp.zeros_like(settled))
    return winners.in_user_units(criterion, units), settled


def select_doubtful(parameters: tuple[Model, Array], data: Data, criterion: str, solver: Solver) -> Any:
    """Given the table's scores, go back to the points for those in doubt, and for the best of the others."""
    models, known = parameters
    sure = jnp.where(jnp.isnan(known), jnp.inf, known)
    best = first_best(criterion, sure, sample_of(data, 1).n)
    wanted = ~jnp.isfinite(known) | (jnp.arange(known.shape[1])[None] == best[:, None])
    winners, settled = select_each(models, data, known.shape[1], criterion, solver, True, wanted=wanted.any(0))
    return winners._replace(scores=jnp.where(wanted, winners.scores, known)), settled

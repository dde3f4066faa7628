"""Scoring many knot sets on each dataset from its knot table, without going back to the points."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.bases.basis import digests_of
from jaxbasis.core import loops
from jaxbasis.core.arrays import decided, divide, eps
from jaxbasis.core.pytree import Data, choose, datasets, per_dataset, spread
from jaxbasis.core.rules import with_derivative
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.choice import column_info
from jaxbasis.designs.knot_table import KnotTable, table_of, tabled_equations
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import first_best, worst_tie
from jaxbasis.fitting.estimate import Estimate, Factorisation, assess, blank_unanswered
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.units import in_own_units
from jaxbasis.selection.select import Winners, candidate, select_each
from jaxbasis.solvers import triangular
from jaxbasis.solvers.cholesky import HARMLESS_GROWTH, factorise
from jaxbasis.solvers.solver import Solver
from jaxbasis.solvers.squares import Squares

# So many knot sets are scored at a time, which stay in cache.
SETS_AT_ONCE = 128
# A score from the table stands if rounding moves the rss by less than this share, and AIC by less than 0.02.
_RSS_TOLERANCE = {"float64": 1e-9, "float32": 1e-4}


class Tabled(NamedTuple):
    """One dataset."""

    table: KnotTable
    """Of y less its `mean`."""
    mean: Array
    null: Array
    total: Array


class Solved(NamedTuple):
    """Knot sets fitted to y less its mean."""

    factor: Float[Array, "sets p width"]
    coef: Float[Array, "sets p"]
    rss: Float[Array, " sets"]
    error: Float[Array, " sets"]
    """How far rounding may have moved the rss, which is a difference. It is inf if the factorisation broke down."""
    growth: Float[Array, " sets"]


def tabulate(x: Array, weights: Array, y: Array, degree: int) -> Tabled:
    mean = divide((weights * y).sum(), weights.sum())
    centred = y - mean
    return Tabled(table_of(x, weights, centred, degree), mean, (weights * centred**2).sum(), (weights * y**2).sum())


def solve_sets(tabled: Tabled, splines: Any) -> Solved:
    gram, right = tabled_equations(tabled.table, splines)
    least = jnp.full_like(right, float(jnp.finfo(right.dtype).tiny) ** 0.25) * jnp.sqrt(tabled.table.points[1].max())
    factor, projected, growth = factorise(gram, right, least)
    coef = triangular.backward(factor, projected)
    error = jnp.where(jnp.isfinite(growth), eps(coef) * (tabled.null + (coef**2 * gram[:, 0]).sum(0)), jnp.inf)
    return Solved(jnp.moveaxis(factor, -1, 0), coef.T, tabled.null - (projected**2).sum(0), error, growth)


def select_tabled(models: Model, data: Data, count: int, criterion: str) -> tuple[Winners, Bool[Array, " batch"]]:
    """The winners among stacked splines, and which datasets are settled. A score that is in doubt is NaN."""
    sample, units = in_own_units(sample_of(data, 1), models)
    assert models.spline is not None
    digests, degree = digests_of(candidate(models, 0).basis, data.x), models.spline.degree

    def of_one(models: Model, digests: Any, sample: Sample) -> tuple[Array, Array, Estimate, Array]:
        tabled = tabulate(sample.x[0], sample.weights, sample.y, degree)
        size, digests = min(count, SETS_AT_ONCE), jax.tree.map(lambda leaf: leaf[None], digests)
        counts = jax.tree.map(lambda leaf: leaf[None], sample)

        @traced_once
        def score(index: Array) -> tuple[Estimate, Array, Array]:
            own = jax.tree.map(lambda leaf: leaf[index if len(leaf) > 1 else slice(1)], models).bound(digests)
            own = spread(own, size)
            solved = solve_sets(tabled, own.basis)
            factorisation = Factorisation(own, solved.factor, jnp.zeros_like(solved.rss))
            squares = Squares(solved.rss, tabled.null[None], tabled.total[None])
            invalid = sample.invalid | ~per_dataset(Model.valid, own)
            found = assess(
                factorisation, column_info(own, [solved.rss]).live, counts, squares, invalid, jnp.asarray(True)
            )
            tolerance = jnp.minimum(_RSS_TOLERANCE[solved.rss.dtype.name], 0.02 / sample.n.astype(solved.rss.dtype))
            sure = (solved.error < tolerance * solved.rss) & (solved.growth < eps(solved.rss) ** -0.5)
            scores = jnp.where(sure, getattr(found, criterion), jnp.nan)
            coef = blank_unanswered(jnp.where(solved.factor[:, :, 0] > 0, solved.coef + tabled.mean, 0), found)
            return spread(Estimate(factorisation, coef, found), size), scores, solved.growth

        def step(leader: Any, index: Array) -> tuple[Any, Array]:
            found, scores, growth = score(index)
            best = first_best(criterion, scores, sample.n)[None]
            rival = jax.tree.map(lambda leaf: leaf[best], (scores, index, found, growth))
            wins = (index[:1] == 0) | (worst_tie(criterion, rival[0], sample.n) < leader[0])
            return choose(decided(wins), rival, leader), scores

        indices = jnp.minimum(jnp.arange(-(-count // size) * size, dtype=jnp.int32), count - 1).reshape(-1, size)
        found, scores, growth = jax.eval_shape(score, indices[0])
        nobody = jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), (scores, indices[0], found, growth))
        leader, scores = loops.scan(step, nobody, indices)
        least, best, found, growth = jax.tree.map(lambda leaf: leaf[0], leader)
        settled = ~jnp.isnan(scores).any() & jnp.isfinite(least) & (growth <= HARMLESS_GROWTH)
        return scores.ravel()[:count], best, found, settled

    scores, best, found, settled = per_dataset(of_one, models, digests, sample)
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


def select_tabled_traced(models: Model, data: Data, count: int, criterion: str, solver: Solver) -> Winners:
    """Derivatives are those of the general route."""
    fixed = lax.stop_gradient((models, data))
    known = spread(select_tabled(*fixed, count, criterion)[0].scores, datasets(fixed))
    found, _ = select_doubtful((fixed[0], known), fixed[1], criterion, solver)

    def each(models: Model, data: Data) -> Winners:
        return select_each(models, data, count, criterion, solver, True)[0]

    return with_derivative(lambda push, *_: push(each), found, models, data)

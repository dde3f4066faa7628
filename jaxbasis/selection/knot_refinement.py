"""From the knots that a search found to the nearest optimum, and to fewer knots if those then do as well."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbasis.core import loops
from jaxbasis.core.pytree import Data, choose, datasets, per_dataset, spread
from jaxbasis.designs.model import Model, Tuning
from jaxbasis.fitting import optimize
from jaxbasis.fitting.sample import sample_of
from jaxbasis.fitting.units import in_own_units
from jaxbasis.selection.knot_search import KnotOptions, KnotPath, criterion_of

# The search has done the rough work, and cubic knots that run together would creep on for long.
_MOST_STEPS = 50


def refine_knots(parameters: tuple[Model, KnotPath], data: Data, options: KnotOptions, differentiable: bool) -> Model:
    model, path = parameters
    (sample, _), count = in_own_units(sample_of(data, 1), model), datasets((parameters, data))
    model, path = model.bound_to(data.x), spread(path, count)
    fixed, held = lax.stop_gradient((model, sample))
    ordered = per_dataset(jnp.sort, jnp.where(held.weights > 0, held.x[0], jnp.inf))
    distinct = jnp.where(jnp.diff(ordered, prepend=-jnp.inf) > 0, ordered, jnp.inf)

    def with_knots(model: Model, knots: Array) -> Model:
        return model._replace(basis=model.basis._replace(knots=knots))

    def is_roomy(moved: Model, index: Array) -> Array:
        spline: Any = moved.basis
        edges = jnp.pad(jnp.sort(spline.knots), [(0, 0), (0, 1)], constant_values=jnp.nan)
        real = jnp.pad(jnp.isfinite(edges[:, :-1]), [(0, 0), (1, 0)], constant_values=True)

        def holds(values: Array, least: int) -> Array:
            own = values[index if len(values) > 1 else slice(1)]
            below = (own[:, None] < jnp.where(jnp.isnan(edges), jnp.inf, edges)[:, :, None]).sum(2)
            return ((jnp.diff(below, prepend=0) >= least) | ~real).all(1)

        return holds(distinct, options.points) & holds(ordered, options.rows)

    search = optimize.Search(("knots",), None, _MOST_STEPS, None, is_roomy)
    floor = held.floor((held.weights * held.y**2).sum(1))

    def try_fewer(state: Any) -> Any:
        best, size, going = state
        knots = path.knots[jnp.arange(count), size]
        start = with_knots(fixed, jnp.where(going[:, None], knots, jnp.nan))
        found = optimize.minimise(start, held, jnp.zeros_like(knots), search)
        score = criterion_of(options.criterion, model, jnp.maximum(found.rss / floor, 1), size, held.n)
        moved: Any = optimize.moved_by(start, found.steps, search.fields).basis
        wins = going & ((size == path.best) | (score < best[0]))
        return choose(wins, (score, moved.knots, found.taken), best), size - 1, wins & (size > options.fewest)

    nothing = jnp.zeros(count, floor.dtype), path.knots[:, 0], jnp.zeros(count, jnp.int32)
    (_, knots, taken), _, _ = loops.while_loop(
        lambda state: state[2].any(), try_fewer, (nothing, path.best, jnp.ones(count, bool))
    )
    model = with_knots(model, jnp.where(sample.invalid[:, None], jnp.nan, jnp.sort(knots)))
    if differentiable:
        steps = optimize.as_optimum(model, sample, jnp.zeros_like(knots), search)
        model = optimize.moved_by(model, steps, search.fields)
    found = jnp.isfinite(knots).sum(1)
    return model._replace(tuning=Tuning(found.astype(floor.dtype), taken, (found >= options.fewest) & ~path.blind))

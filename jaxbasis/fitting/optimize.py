"""Variable projection: an optimiser moves a basis's own parameters, and at each step the closed form gives ω."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jaxbasis.core.arrays import decided, divide, eps, inner_products
from jaxbasis.core.loops import until_done
from jaxbasis.core.pytree import Data, choose, datasets, per_dataset, spread, take_datasets
from jaxbasis.core.tracing import as_written
from jaxbasis.designs.choice import design_for
from jaxbasis.designs.model import Model, Tuning
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.units import in_own_units
from jaxbasis.solvers import implicit
from jaxbasis.solvers.cholesky import Cholesky, Unrefined
from jaxbasis.solvers.elimination import solve_symmetric
from jaxbasis.solvers.marquardt import has_run_off, levenberg_marquardt
from jaxbasis.solvers.rounding import EXACT
from jaxbasis.solvers.solve import solve

Steps = Float[Array, "batch q"]
"""How far each parameter has moved from its start, on a scale on which 1 is far."""

# A search has stalled when so many steps together lower AIC by less than this. Widths, say, may creep on for ever.
_STALL_MARQUARDT, _STALL_OTHERS = (10, 1e-2), (200, 1e-3)
# A knot rests on something if moving it alone still promises to lower AIC by this much.
_RESTING = 1e-6
# A parameter does nothing if a move of its own size is worth less AIC than this.
_NO_EFFECT = 1e-10
# What a sum over the rows may be off by, in eps.
_ROUNDING = 32
# The curvature costs a pass over the data for each parameter. With more than these, L-BFGS is cheaper.
_MOST_FOR_MARQUARDT = 100
# With up to this many parameters, a search that has stalled tries long moves of each before it stops.
_MOST_PROBED, _PROBES = 10, 3
# The search works on this fraction of a chunk at a time.
BLOCKS = 8


class Search(NamedTuple):
    fields: tuple[str, ...]
    optimizer: Any
    max_steps: int | None
    tol: float | None
    allows: Callable[[Model, Array], Array] | None = None
    """Whether the moved models of the datasets at some positions are permitted. Steps to others are turned back."""


class Minimum(NamedTuple):
    steps: Steps
    rss: Array
    taken: Array
    converged: Array


def tune(model: Model, data: Data, search: Search, differentiable: bool) -> Model:
    """The model bound to each dataset, with its parameters moved to where the rss is least."""
    sample, _ = in_own_units(sample_of(data, model.basis.arity), model)
    start = model.bound_to(data.x, sample.conditioning_rows)
    count = datasets((start, sample))
    free = per_dataset(lambda model: _flat([term.parameter_masks(search.fields) for term in model.basis.terms]), start)
    at_start = jnp.zeros((count, free.shape[1]), sample.y.dtype)
    found = minimise(*lax.stop_gradient((start, sample)), at_start, search)
    steps = as_optimum(start, sample, found.steps, search) if differentiable else found.steps
    tuning = Tuning(free.sum(1), found.taken, found.converged)
    return moved_by(start, steps, search.fields)._replace(tuning=tuning)


def _flat(tree: Any) -> Array:
    return ravel_pytree(tree)[0]


def moved_by(start: Model, steps: Steps, fields: tuple[str, ...]) -> Model:
    def by_term(model: Model, steps: Array) -> list[dict[str, Any]]:
        return ravel_pytree([term.parameter_masks(fields) for term in model.basis.terms])[1](steps)

    def stepped(term: Any, steps: dict[str, Any]) -> dict[str, Any]:
        return {name: term.after_step(name, step) for name, step in steps.items()}

    each = iter(per_dataset(by_term, start, steps))
    return start._replace(basis=start.basis.map_terms(lambda term: term.updated(stepped, next(each))))


def _rss(start: Model, sample: Sample, steps: Steps, fields: tuple[str, ...]) -> Float[Array, " batch"]:
    design = design_for(moved_by(start, steps, fields), sample.x, len(steps))
    rss = solve(design, sample.weights, sample.y, Cholesky(), fallback=True).squares.rss
    return jnp.where(sample.invalid_for(design), jnp.inf, rss)


class _Evaluation(NamedTuple):
    rss: Float[Array, " batch"]
    gradient: Steps
    hessian: Any = None
    """Kaufman's: from the part of each ∂B ω that ω cannot make up for."""
    lost: Any = False
    """Whether some parameter lies where it no longer moves the curve."""


def _gauss_newton(start: Model, sample: Sample, steps: Steps, fields: tuple[str, ...]) -> _Evaluation:
    design, moves = jax.linearize(lambda steps: design_for(moved_by(start, steps, fields), sample.x, len(steps)), steps)
    weights = jnp.broadcast_to(sample.weights, (len(steps), sample.y.shape[1]))
    found = solve(design, weights, sample.y, Unrefined(), fallback=True)
    fitted, refit = jax.linearize(lambda design: design.matvec(found.coef.T), design)
    units = jnp.eye(steps.shape[1], dtype=steps.dtype)
    jacobian = jax.vmap(lambda unit: refit(moves(jnp.broadcast_to(unit, steps.shape))), out_axes=1)(units)
    weighted = jacobian * weights[:, None]
    absorbed = jax.vmap(lambda column: found.factor.forward(design.rmatvec(column)).T, 1, 1)(weighted)
    whole = inner_products(weighted, jacobian)
    hessian = jnp.moveaxis(whole - inner_products(absorbed, absorbed), -1, 0)
    residuals = sample.y - fitted
    rss, gradient = (weights * residuals**2).sum(1), -(weighted * residuals[:, None]).sum(2)
    # ω makes up for a redundant parameter, such as an amplitude, wholly. What is left of its derivatives is rounding.
    rounding, total = _ROUNDING * eps(steps), (weights * sample.y**2).sum(1, keepdims=True)
    redundant = abs(jnp.diagonal(hessian, 0, 1, 2)) < rounding * jnp.diagonal(whole)
    redundant = decided(redundant & (abs(gradient) < rounding * jnp.sqrt(total) * jnp.sqrt(jnp.diagonal(whole))))
    gradient, hessian = (
        jnp.where(redundant, 0, gradient),
        jnp.where(redundant[:, None] | redundant[..., None], 0, hessian),
    )
    effect = sample.n[:, None].astype(steps.dtype) * jnp.diagonal(whole) * jnp.maximum(steps**2, 1)
    lost = (~(effect > _NO_EFFECT * rss[:, None]) & ((effect > 0) | (steps != 0))).any(1)
    return _Evaluation(jnp.where(sample.invalid_for(design), jnp.inf, rss), 2 * gradient, 2 * hessian, lost)


class _State(NamedTuple):
    steps: Steps
    inner: Any
    best: Steps
    least: Array
    first: Array
    mark: Array
    """The least rss when it last fell by enough to count."""
    idle: Array
    taken: Array
    done: Array
    lost: Array


def _probe(steps: Steps, turn: Array) -> Steps:
    """No short step parts two terms that have run together, or brings back one that has run off to where it is flat.

    So each parameter in turn goes back to its start, and far up, and far down.
    """
    kind, reach = turn[:, None] % _PROBES, jnp.maximum(abs(steps), 1) / 2
    moved = jnp.where(kind == 0, 0, jnp.where(kind == 1, steps + reach, steps - reach))
    return jnp.where(turn[:, None] // _PROBES == jnp.arange(steps.shape[1], dtype=turn.dtype)[None], moved, steps)


def minimise(start: Model, sample: Sample, at_start: Steps, search: Search) -> Minimum:
    """The best steps seen."""
    import optax

    count, q = at_start.shape
    marquardt = search.optimizer is None and q <= _MOST_FOR_MARQUARDT
    optimizer = optax.with_extra_args_support(levenberg_marquardt() if marquardt else search.optimizer or optax.lbfgs())
    max_steps = search.max_steps or (500 if marquardt else 10_000)
    patience, least_gain = _STALL_MARQUARDT if marquardt else _STALL_OTHERS
    probes = _PROBES * q if marquardt and q <= _MOST_PROBED and search.allows is None else 0
    tol = search.tol or max(1e-10, 4 * eps(at_start))

    def evaluate(start: Model, sample: Sample, steps: Steps) -> _Evaluation:
        if marquardt:
            return _gauss_newton(start, sample, steps, search.fields)
        rss, pull_back = jax.vjp(lambda steps: _rss(start, sample, steps, search.fields), steps)
        return _Evaluation(rss, pull_back(jnp.ones_like(rss))[0])

    def update(index: Array, state: _State, rss: Array, gradient: Array, hessian: Array | None) -> Any:
        """For one dataset. The optimiser sees a loss that starts at 1."""

        def value_fn(steps: Array) -> Array:
            return _rss(*take_datasets((start, sample), index[None]), steps[None], search.fields)[0] / state.first

        value, grad, hessian = jax.tree.map(lambda each: each / state.first, (rss, gradient, hessian))
        more = {} if hessian is None else {"hessian": hessian}
        step = optimizer.update if marquardt else as_written(optimizer.update)
        return step(grad, state.inner, state.steps, value=value, grad=grad, value_fn=value_fn, **more)

    def advance(index: Any, state: _State) -> _State:
        """One step for the datasets at `index`."""
        own = take_datasets(sample, index)
        rss, gradient, hessian, lost = evaluate(take_datasets(start, index), own, state.steps)
        if search.allows is not None:
            allowed = search.allows(moved_by(take_datasets(start, index), state.steps, search.fields), index)
            rss = jnp.where(allowed | (state.taken == 0), rss, jnp.inf)
        probed = state.idle >= patience
        worthwhile = jnp.maximum(
            jnp.where(probed, 1.0, least_gain).astype(rss.dtype) / jnp.maximum(own.n, 1).astype(rss.dtype), tol
        )
        gained = rss < state.mark * (1 - worthwhile)
        better = decided((rss < state.least) & (gained | ~probed))
        seen = state._replace(
            inner=choose(probed & gained, spread(fresh, len(rss)), state.inner) if probes else state.inner,
            best=choose(better, state.steps, state.best),
            lost=jnp.where(better, lost, state.lost),
            least=jnp.where(better, rss, state.least),
            first=jnp.where(state.taken == 0, rss, state.first),
            mark=jnp.where(gained, rss, state.mark),
            idle=jnp.where(gained, 0, state.idle + 1),
        )
        updates, inner = jax.vmap(update)(jnp.arange(count)[index], seen, rss, gradient, hessian)
        # A start that is invalid has nowhere to go, nor has a fit that is exact.
        done = (seen.idle >= patience + probes) | (seen.least <= take_datasets(exact, index)) | jnp.isinf(seen.least)
        if marquardt:
            arrived = (inner.promised * seen.first <= tol * seen.least) & (inner.damping < 1) & (seen.idle < patience)
            if probes:
                astray = arrived & ~done & has_run_off(inner)
                seen, arrived = seen._replace(idle=jnp.where(astray, patience, seen.idle)), arrived & ~astray
            done |= arrived
        steps = state.steps + updates
        steps = choose(seen.idle >= patience, _probe(seen.best, seen.idle - patience), steps) if probes else steps
        return seen._replace(steps=steps, inner=inner, taken=state.taken + 1, done=done)

    def going(state: _State) -> Array:
        return ~state.done & (state.taken <= max_steps)

    exact = eps(at_start) ** 2 * (sample.weights * sample.y**2).sum(1)
    infinite, zero = jnp.full(count, jnp.inf, at_start.dtype), jnp.zeros(count, jnp.int32)
    fresh = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], optimizer.init(at_start[0]))
    state = _State(
        at_start, spread(fresh, count), at_start, infinite, infinite, infinite, zero, zero, zero > 0, zero > 0
    )
    state = until_done(advance, going, state, max(count // BLOCKS, 16))
    if q > _MOST_FOR_MARQUARDT:
        return Minimum(state.best, state.least, state.taken - 1, state.done & (state.least < state.first))
    # A stall is no optimum if moving one parameter alone still promises to lower AIC by 1.
    if marquardt:
        rss, gradient, hessian, lost = state.inner.value, state.inner.grad, state.inner.hessian, state.lost
    else:
        rss, gradient, hessian, lost = _gauss_newton(start, sample, state.best, search.fields)
    n = sample.n[:, None].astype(rss.dtype)
    flat = (n * gradient**2 <= 2 * rss[:, None] * jnp.abs(jnp.diagonal(hessian, 0, 1, 2))).all(1)
    if all(set(term.movable) <= {"params"} for term in start.basis.terms):
        # A knot or a centre may come to rest where it does nothing. Any other parameter there has no optimum.
        flat &= ~lost
    elif marquardt:
        # It stalls only after ever shorter steps downhill have failed, as where knots or centres have run together.
        flat |= (state.least < state.first) & jnp.isfinite(gradient).all(1)
    converged = state.done & (flat | (state.least <= EXACT**2 * exact) | jnp.isinf(state.least))
    return Minimum(state.best, state.least, state.taken - 1, converged)


def as_optimum(start: Model, sample: Sample, steps: Steps, search: Search) -> Steps:
    """`steps`, with the derivative that follows from the gradient of the rss staying 0 there.

    A knot may instead rest against a limit, or on a data point where its spline has a kink. Its gradient is then not
    0, and a small change in y leaves it where it is.
    """
    held = jnp.zeros(steps.shape, bool)
    if search.allows is not None or any(term.has_kinks for term in start.basis.terms):
        rss, gradient, hessian, _ = _gauss_newton(*lax.stop_gradient((start, sample, steps)), search.fields)
        gain = sample.n[:, None] * divide(gradient**2, 2 * jnp.diagonal(hessian, 0, 1, 2))
        floor = sample.floor((sample.weights * sample.y**2).sum(1))
        held = gain > max(_RESTING, 1e4 * eps(steps)) * (rss + floor)[:, None]

    def equations(steps: Array, start: Model, sample: Sample) -> Array:
        return jax.grad(lambda at: _rss(start, sample, at.T, search.fields).sum())(steps)

    return implicit.as_root(equations, steps.T, ~held.T, start, sample, solve=solve_symmetric).T

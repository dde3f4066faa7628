"""How many knots, and where: adding, moving and removing them, with every trial scored from the knot table.

A knot's place is its rank among the distinct values of x, so that proposals follow the density of the data, owe
nothing to its units, and say at once how many values each piece holds.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, root
from jaxbasis.core.pytree import Data, per_dataset, spread
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import gaussian_statistics
from jaxbasis.fitting.sample import Sample, sample_of
from jaxbasis.fitting.status import status_of
from jaxbasis.fitting.units import in_own_units
from jaxbasis.solvers.knot_sets import solve_sets, tabulate
from jaxbasis.solvers.projection import Squares
from jaxbasis.solvers.rounding import rounding_squares

# Each step tries this many knot sets.
_TRIALS = 48
# A move counts if it lowers AIC by this much, on the way and at the end. That doubles with each round of the knots.
_GAIN = 0.1, 1e-5
# On the way, a size is left after so many moves in a row that do not count.
_PATIENCE = 5
_RISING, _FALLING, _SETTLING, _DONE = range(4)


class KnotOptions(NamedTuple):
    fewest: int
    most: int
    points: int
    """The fewest distinct values of x that a piece may hold."""
    rows: int
    """The fewest observations."""
    criterion: str


class KnotPath(NamedTuple):
    """The best knots seen of each number, padded with NaN."""

    knots: Float[Array, "batch sizes capacity"]
    best: Int[Array, " batch"]
    blind: Bool[Array, " batch"]
    """Whether there was room for a knot, and rounding left no way to score one."""


class _State(NamedTuple):
    places: Float[Array, " capacity"]
    """In order, and then inf."""
    loss: Array
    """n log rss."""
    size: Array
    focus: Array
    moves: Array
    idle: Array
    phase: Array
    steps: Array
    seen: Float[Array, "sizes capacity"]
    losses: Float[Array, " sizes"]
    cramped: Array
    """Whether it would have gone on to more knots than there is room for."""


def criterion_of(name: str, model: Model, rss: Array, knots: Array, n: Array) -> Array:
    """Up to a constant. Each knot counts twice: for its place, and for its coefficient."""
    edf, yes = (model.bandwidth + 2 * knots).astype(rss.dtype), jnp.asarray(True)
    status = status_of(n, edf, deficient=~yes, invalid=~jnp.isfinite(rss), converged=yes)
    return getattr(
        gaussian_statistics(Squares(rss, rss, rss), rounding_squares(rss), n, jnp.zeros_like(rss), knots, edf, status),
        name,
    )


def search_path(model: Model, data: Data, options: KnotOptions) -> tuple[KnotPath, Bool[Array, " batch"]]:
    """`model` is a spline with as many NaN knots as there is room for. A dataset that wants more is not settled."""
    data = lax.stop_gradient(data)
    sample, _ = in_own_units(sample_of(data, 1), model)
    return per_dataset(functools.partial(_search_path, options), model.bound_to(data.x), sample)


def _search_path(options: KnotOptions, model: Model, sample: Sample) -> tuple[KnotPath, Array]:
    spline: Any = model.basis
    tabled, capacity, dtype = (
        tabulate(sample.x[0], sample.weights, _detrended(sample, spline.degree), spline.degree),
        spline.count,
        sample.y.dtype,
    )
    x, n = tabled.table.x, sample.n.astype(dtype)
    ranks = jnp.cumsum(jnp.diff(x, prepend=x[0]) > 0, dtype=jnp.int32)
    values, top = jnp.full_like(x, x[-1]).at[ranks].set(x, indices_are_sorted=True), ranks[-1].astype(dtype)
    # How many observations lie below each distinct value.
    below = jnp.full(len(x) + 1, n).at[ranks].min(jnp.arange(len(x), dtype=dtype), indices_are_sorted=True)
    index, sizes = jnp.arange(capacity), jnp.arange(capacity + 1)
    floor = 100 * eps(x) * tabled.null + sample.floor((sample.weights * sample.y**2).sum())

    def knots_at(places: Array) -> Array:
        below = jnp.clip(places, 0, top).astype(jnp.int32)
        knots = values[below] + (places - below.astype(dtype)) * (values[below + 1] - values[below])
        return jnp.where(jnp.isfinite(places), knots, jnp.nan)

    def losses_of(places: Float[Array, "trials capacity"]) -> Array:
        splines = spread(jax.tree.map(lambda leaf: leaf[None], spline), len(places))._replace(knots=knots_at(places))
        solved = solve_sets(tabled, splines)
        starts = jnp.pad(jnp.ceil(places), [(0, 0), (1, 1)], constant_values=((0, 0), (0, jnp.inf)))
        cuts = jnp.clip(starts, 0, top + 1)
        roomy = (jnp.diff(cuts) >= options.points) & (jnp.diff(below[cuts.astype(jnp.int32)]) >= options.rows)
        roomy |= jnp.isinf(starts[:, :-1])
        sound = (roomy.all(1) | jnp.isinf(places[:, 0])) & (solved.error < jnp.maximum(solved.rss, floor))
        return jnp.where(sound, n * jnp.log(jnp.maximum(solved.rss, floor) / floor), jnp.inf)

    def best_size(losses: Array) -> Array:
        scores = criterion_of(options.criterion, model, jnp.exp(losses / n), sizes, sample.n)
        allowed = (sizes >= options.fewest) & (sizes <= options.most)
        return jnp.maximum(jnp.where(allowed & ~jnp.isnan(scores), scores, jnp.inf).argmin(), options.fewest)

    def step(state: _State) -> _State:
        settling = state.phase == _SETTLING
        # A broken line has a small local minimum between each pair of points, which polishing would not leave.
        rested = state.idle >= jnp.where(
            settling, (16 if spline.has_kinks else 2) * state.size, jnp.minimum(state.size, _PATIENCE)
        )
        rested = (state.steps > 0) & (rested | jnp.isinf(state.loss))
        leader = best_size(state.losses)
        # A bump takes several knots before any of them pays, and a larger set, thinned out, often beats a smaller.
        wants_more = (state.size < jnp.minimum(leader + 3 + leader // 4, options.most + 2)) & jnp.isfinite(state.loss)
        wants_fewer = state.size > jnp.maximum(leader - 2, jnp.maximum(options.fewest, 1))
        rising = (state.phase == _RISING) & wants_more
        phase = jnp.where(rising, _RISING, jnp.where(wants_fewer, _FALLING, _SETTLING))
        phase = jnp.where(rested, jnp.where(settling, _DONE, phase), state.phase)
        cramped = state.cramped | (rested & rising & (state.size == capacity))

        # After a rest the search goes on from the best set seen of its size, and to settle, of the best size.
        size = jnp.where(rested & (phase >= _SETTLING), leader, state.size)
        places, loss = (
            jnp.where(rested, state.seen[size], state.places),
            jnp.where(rested, state.losses[size], state.loss),
        )
        adding, removing = rested & (phase == _RISING), rested & (phase == _FALLING)
        # Moves spread out from where a knot last came or went.
        turn = state.moves % jnp.maximum(size, 1)
        which = jnp.where(adding, size, (state.focus + (turn + 1) // 2 * (1 - turn % 2 * 2)) % jnp.maximum(size, 1))
        finest = jnp.sqrt(jnp.exp(jnp.minimum((loss - state.losses[0]) / n, 0)) / n) / jnp.where(settling, 1000, 10)
        draws = jnp.asarray(_draws(max(_TRIALS, capacity)), dtype)[state.steps % _DRAWS]
        without = jnp.where(index[None] == jnp.arange(max(_TRIALS, capacity))[:, None] % size, jnp.inf, places[None])
        moved = _proposals(places, which, top, adding, finest, draws)
        trials = jnp.sort(jnp.where(removing, without, jnp.where(adding | (size > 0), moved, places[None])), axis=1)
        losses = losses_of(trials)
        least, size = losses.min(), size + adding - removing
        taken = adding | removing | (least < loss)
        rounds = (state.moves // jnp.maximum(size, 1)).astype(dtype)
        gained = rested | (least < loss - jnp.where(settling, _GAIN[1], _GAIN[0]) * 2**rounds)
        focus = jnp.where(rested, (trials[losses.argmin()] != places).argmax(), state.focus)
        places, loss = jnp.where(taken, trials[losses.argmin()], places), jnp.where(taken, least, loss)
        record = (sizes == size) & (loss < state.losses)
        return _State(
            places,
            loss,
            size,
            focus,
            jnp.where(rested, 0, state.moves + 1),
            jnp.where(gained, 0, state.idle + 1),
            jnp.where(cramped, _DONE, phase),
            state.steps + 1,
            jnp.where(record[:, None], places[None], state.seen),
            jnp.where(record, loss, state.losses),
            cramped,
        )

    none, zero = jnp.full((capacity + 1, capacity), jnp.inf, dtype), sizes[0]
    state = _State(none[0], none[0, 0], zero, zero, zero, zero, zero, zero, none, none[:, 0], zero > 0)
    state = loops.while_loop(lambda state: state.phase != _DONE, step, state)
    cuts = jnp.arange(len(below), dtype=dtype)
    room = (jnp.minimum(cuts, top + 1 - cuts) >= options.points) & (jnp.minimum(below, n - below) >= options.rows)
    blind = jnp.isinf(state.losses[1]) & room.any() & (options.most > 0)
    return KnotPath(knots_at(state.seen), best_size(state.losses), blind), ~state.cramped


def _detrended(sample: Sample, degree: int) -> Array:
    """y less its polynomial, which every spline holds. A strong trend would leave the table no digits for the rest."""

    def without(values: Array, unit: Array) -> Array:
        return values - (sample.weights * values * unit).sum() * unit

    def normalised(values: Array, units: list[Array]) -> Array:
        values = jnp.where(sample.weights > 0, functools.reduce(without, 2 * units, values), 0)
        return divide(values, root((sample.weights * values**2).sum()))

    units = [normalised(jnp.ones_like(sample.y), [])]
    x = normalised(sample.x[0], units)
    for _ in range(degree):
        units.append(normalised(x * units[-1], units))
    return functools.reduce(without, 2 * units, sample.y)


def _proposals(
    places: Array, which: Array, top: Array, adding: Array, finest: Array, draws: Array
) -> Float[Array, "trials capacity"]:
    """Knot `which` put anywhere, or nudged alone or with its neighbours, or made by splitting another knot in two."""
    anywhere, shifts, count = draws[0], draws[2:].T, jnp.isfinite(places).sum(dtype=top.dtype)
    index, kind, span = jnp.arange(len(places))[None], np.arange(len(anywhere))[:, None] % 4, top / (1 + count)
    offset, other = index - which, (anywhere * count).astype(index.dtype)[:, None]
    nudges = jnp.take_along_axis(shifts, jnp.clip(offset + 2, 0, 4), 1) * (span * finest ** draws[1])[:, None]
    nudged = places[None] + jnp.where(abs(offset) <= np.where(kind == 2, 2, 0), nudges, 0)
    placed = jnp.where(offset == 0, (anywhere * top)[:, None], places[None])
    apart = shifts[:, :2] * (span ** (draws[1] ** 0.5) / 3)[:, None]
    split = jnp.where(
        offset == 0, places[other] + apart[:, :1], places[None] + jnp.where(index == other, apart[:, 1:], 0)
    )
    trials = jnp.where((kind == 3) & (count > 0), split, jnp.where(adding | (kind == 0), placed, nudged))
    # Where points are scarce, only even spacing may have room for one more knot.
    even = jnp.where(index <= which, jnp.floor((index + 1) * (top + 1) / (count + 2)) - 0.5, jnp.inf)
    return trials.at[1].set(jnp.where(adding, even[0], trials[1]))


_DRAWS = 61


def _draws(trials: int) -> Float[np.ndarray, "draws 7 trials"]:
    """Seeded, so that a search is a function of its data. Trials beyond the usual number repeat the first."""
    rng = np.random.default_rng(0)
    even = (np.arange(_TRIALS) + 4 * rng.random((_DRAWS, 1))) / _TRIALS % 1
    sizes = rng.random((_DRAWS, _TRIALS))
    draws = np.concatenate([even[:, None], sizes[:, None], rng.normal(size=(_DRAWS, 5, _TRIALS))], axis=1)
    return draws[:, :, np.arange(trials) % _TRIALS]

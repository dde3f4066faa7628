"""The search for a single λ, at a cost of O(m) for each value tried (Eldén, 1977).

Reflections bring C / √d to a lower bidiagonal matrix L, once, and once for the whole batch if it shares C. The loss is
then `rest` + λzᵀ(LLᵀ + λ)⁻¹z, from a recurrence in which nothing cancels.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps
from jaxbasis.core.platform import platform
from jaxbasis.core.pytree import choose_last
from jaxbasis.core.tracing import traced_once
from jaxbasis.smoothing import newton
from jaxbasis.smoothing.corrected import Moments
from jaxbasis.smoothing.criteria import Outcome, score
from jaxbasis.smoothing.ridge_form import Balance, RidgeForm

_GRID = 64
# A second dip in the grid is followed up if it comes this close to the deepest.
_RIVAL = 1.0
# For each number of derivatives, how many rows may be unrolled before XLA takes far longer to compile them.
_UNROLLED = 40, 20, 6, 3


class Bidiagonal(NamedTuple):
    diagonal: Float[Array, "m batch"]
    below: Float[Array, "m batch"]


class Path(NamedTuple):
    """A ridge form in the coordinates of L."""

    matrix: Bidiagonal
    z: Float[Array, "m batch"]
    rest: Float[Array, " batch"]
    n: Float[Array, " batch"]
    free: Float[Array, " batch"]


def bidiagonalise(
    matrix: Float[Array, "m m batch"], left: Float[Array, "m r batch"], right: Float[Array, "m m batch"] | None = None
) -> tuple[Bidiagonal, Array, Any]:
    """L = Uᵀ `matrix` V, with Uᵀ `left` and `right` V."""
    index = jnp.arange(len(matrix))[:, None]

    def reflector(vector: Array, j: Array) -> tuple[Array, Array]:
        """The v for which I − vvᵀ clears the entries after j, and what entry j becomes."""
        vector = jnp.where(index >= j, vector, 0)
        lead, norm = jnp.where(index == j, vector, 0).sum(0), jnp.sqrt((vector**2).sum(0))
        new = jnp.where(lead < 0, norm, -norm)
        return divide(vector - jnp.where(index == j, new[None], 0), jnp.sqrt(norm * (norm + abs(lead)))[None]), new

    def step(state: tuple[Array, Array, Any], j: Array) -> tuple[Any, Bidiagonal]:
        matrix, left, right = state
        v, diagonal = reflector(matrix[j], j)
        matrix, right = jax.tree.map(lambda a: a - (a * v[None]).sum(1, keepdims=True) * v[None], (matrix, right))
        u, below = reflector(matrix[:, j], j + 1)
        matrix, left = (a - u[:, None] * (u[:, None] * a).sum(0, keepdims=True) for a in (matrix, left))
        return (matrix, left, right), Bidiagonal(diagonal, below)

    (_, left, right), bidiagonal = loops.scan(step, (matrix, left, right), index[:, 0])
    return bidiagonal, left, right


def path_of(form: RidgeForm) -> Path:
    matrix, z, _ = bidiagonalise(form.root / jnp.sqrt(form.diagonals), form.z[:, None])
    return Path(matrix, z[:, 0], form.rest, form.n, form.free)


def _chained(function: Callable[[Any], Any], series: list[Any]) -> list[Any]:
    """From an argument and its derivatives in ρ, the function's value and as many of its own.

    Around a scan, nested `jvp` would carry 2ᵏ arrays for k derivatives. Inside its step, k + 1 do.
    """
    if len(series) == 1:
        return [function(series[0])]
    values, derivatives = jax.jvp(lambda lower: _chained(function, lower), (series[:-1],), (series[1:],))
    return [*values, derivatives[-1]]


def _eliminate(path: Path, lam: Float[Array, "values batch"], order: int) -> tuple[list[Any], tuple[Array, Array]]:
    """zᵀ(LLᵀ + λ)⁻¹z and log|LLᵀ / λ + 1| with so many derivatives, and each row's multiplier and solution."""

    def step(series: list[Any], row: tuple[Array, ...]) -> tuple[list[Any], tuple[Array, Array]]:
        diagonal, below, z = (each[None] for each in row)

        def advance(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
            lam, excess, carried, quadratic, log_det = state
            pivot, left = diagonal**2 + excess, z - carried
            # Divisions take most of the time here, and each has more of them in its derivatives.
            inverse = 1 / pivot
            multiplier, solved = diagonal * below * inverse, left * inverse
            state = lam + below**2 * (excess * inverse), multiplier * left, quadratic + left * solved
            return (*state, log_det + jnp.log(pivot / lam)), (multiplier, solved)

        found = _chained(advance, [(lam, *state) for state in series])
        return [state for state, _ in found], found[0][1]

    lam = lam + 0 * path.matrix.diagonal[:1]
    zeros = jnp.zeros(jnp.broadcast_shapes(lam.shape, path.z[:1].shape), lam.dtype)
    start, most = [(lam, zeros, zeros, 0 * lam)] * (order + 1), _UNROLLED[order]
    series, rows = loops.recurrence(step, start, (*path.matrix, path.z), most=most)
    return [state[2:] for state in series], rows


@functools.partial(traced_once, static=(2,))
def outcomes_at(path: Path, rho: Float[Array, "values batch"], order: int) -> list[Outcome]:
    """The outcome, and so many of its derivatives in ρ."""
    # The derivatives hold powers of λ, which stay in range only if the scale of the weights is taken out.
    unit = abs(path.matrix.diagonal).max(0, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    path, lam = (
        path._replace(matrix=Bidiagonal(*(each / unit for each in path.matrix))),
        jnp.exp(rho - 2 * jnp.log(unit)),
    )

    def outcome(parts: tuple[Any, ...]) -> Outcome:
        (lam, (quadratic, log_det), (falls, rises)), rest = parts, path.rest[None]
        return Outcome(rest + lam * quadratic, log_det, rest - lam * falls, path.free[None] - rises)

    return _chained(outcome, [(lam, *pair) for pair in itertools.pairwise(_eliminate(path, lam, order + 1)[0])])


def with_moments(path: Path, rho: Float[Array, "1 batch"], size: Array) -> tuple[Outcome, Moments]:
    """The outcome, and the moments of a fit that has `size` columns, from two derivatives of the outcome.

    An eigenvalue a of A has the slope a(1 − a) in ρ.
    """
    outcome, once, twice = outcomes_at(path, rho, 2)
    first = size - outcome.edf
    second = first + once.edf
    third = (3 * second - first - twice.edf) / 2
    variance = jnp.maximum(outcome.loss, eps(rho) ** 2) / jnp.maximum(path.n - path.free, 1)[None]
    # With u the standardised coefficients, the rss has the derivatives 2uᵀAu and 4uᵀAu − 6uᵀA²u.
    hessian, shifts = (twice.loss / variance - once.edf) / 2, (once.rss + twice.rss) / (6 * variance)
    return outcome, Moments(
        hessian[None],
        once.loss / variance,
        shifts[None],
        first,
        second[None],
        third[None],
        (size - path.free)[None, None],
    )


def coef_at(path: Path, rho: Float[Array, "1 batch"]) -> Float[Array, "m batch"]:
    """Lᵀ(LLᵀ + λ)⁻¹z."""
    multipliers, solved = (each[:, 0] for each in _eliminate(path, jnp.exp(rho), 0)[1])

    def step(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        multiplier, solved, diagonal, below = row
        own = solved - multiplier * later
        return own, diagonal * own + below * later

    return loops.recurrence(step, jnp.zeros_like(solved[0]), (multipliers, solved, *path.matrix), reverse=True)[1]


def grid_of(balance: Balance) -> Float[Array, "grid batch"]:
    low, high = balance.bounds
    return high - (high - low) * jnp.linspace(1, 0, _GRID, dtype=low.dtype)[:, None]


def search(path: Path, balance: Balance, criterion: str) -> newton.Minimum:
    """Every dip that a grid shows is measured by a parabola, and the deepest two are followed to their minima."""

    def score_of(path: Path, outcome: Outcome) -> Array:
        return score(criterion, outcome, path.n[None], path.free[None])

    def evaluate(rho: Array, _carry: None, index: Any) -> newton.Evaluation:
        own = jax.tree.map(lambda leaf: leaf if leaf.shape[-1] == 1 else leaf[..., index], path)
        value, gradient, hessian = _chained(functools.partial(score_of, own), outcomes_at(own, rho, 2))
        return newton.Evaluation(value[0], gradient, hessian[None])

    grid = grid_of(balance)
    spacing, values = grid[1:2] - grid[:1], score_of(path, outcomes_at(path, grid, 0)[0])
    padded = jnp.pad(values, [(1, 1), (0, 0)], constant_values=jnp.inf)
    before, after = padded[:-2], padded[2:]
    tilt, bend = (after - before) / 2, before + after - 2 * values
    curved = jnp.isfinite(bend) & (bend > 0)
    shift = jnp.where(curved, -tilt / jnp.where(curved, bend, 1), 0)
    depth = jnp.where((values <= before) & (values < after), values + jnp.where(curved, tilt * shift / 2, 0), jnp.inf)
    deepest = depth.min(0, keepdims=True)
    others = jnp.where(depth > deepest, depth, jnp.inf)
    depths = jnp.stack([deepest, others.min(0, keepdims=True)])
    starts = jnp.where(depth[None] == depths, (grid + shift * spacing)[None], -jnp.inf).max(1, keepdims=True)
    starts = jnp.where(jnp.isfinite(depths), starts, grid[None, -1:])

    # A CPU's chunks are too small for their stragglers to matter.
    block = loops.block_of(values.shape[1], 8 * len(path.z)) if platform().is_accelerator else None

    def follow(which: Array, best: newton.Minimum) -> newton.Minimum:
        skip = (which > 0) & ~(depths[1, 0] < deepest[0] + _RIVAL)
        found = newton.minimise(evaluate, starts[which], balance.bounds, path.n, skip, longest=spacing, block=block)
        return choose_last((which == 0) | (found.value < best.value), found, best)

    return loops.fori_loop(0, 2, follow, newton.Minimum(deepest, deepest[0], deepest[0] > 0))

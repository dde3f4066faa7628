"""What an optax optimiser does to the coefficients, besides going downhill.

One that treats all coefficients alike and never reads them finds the same optimum in any coordinates. Any other must
be given those of `Fit.coef`. Its jaxpr says whether it reads them, and a few trial updates say what for.
"""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxbasis import evaluator
from jaxbasis.core.arrays import is_traced
from jaxbasis.core.tracing import as_written, standard_promotion

# A schedule may be 0 at some steps, so trials are made at several.
_COUNTS = 0, 3, 1000
_SIZES = 1e-9, 1e-3, 1.0, 1e3, 1e9, 1e15
# In float64, differences below this share of a trial point are rounding.
_ROUNDING = 1e-12
# So many trials are made at once, each with a state of its own.
_BLOCK = 32


class Chain(NamedTuple):
    """An optimiser that acts on the coefficients that users read, taken as one vector."""

    optimizer: Any
    frozen: np.ndarray
    """The coefficients that no gradient moves."""
    projects: bool
    """Whether all that it does without a gradient is to project, if anything. Otherwise it regularises."""
    separable: bool
    """Whether it projects each coefficient by itself."""
    cone: bool
    """Whether it projects onto a cone, which looks the same in any units."""


# optax itself mixes integers and floats.
@standard_promotion
@as_written
def update(optimizer: Any, gradient: Array, state: Any, coef: Array, value: Any = None, value_fn: Any = None) -> Any:
    """Unless one is given, a line search sees a parabola that has this gradient."""

    def parabola(at: Array) -> Array:
        return ((at - coef) * (gradient + (at - coef) / 2)).sum()

    value = jnp.zeros((), coef.dtype) if value is None else value
    updates, state = optimizer.update(gradient, state, coef, value=value, grad=gradient, value_fn=value_fn or parabola)
    return updates.astype(coef.dtype), state


def moved(optimizer: Any, coef: Array, gradient: Array | None = None, count: Any = 0) -> Array:
    """Where a fresh optimiser takes `coef`, as its step number `count`. With no gradient, this is its projection."""

    def counted(path: Any, leaf: Any) -> Any:
        return jnp.full_like(leaf, count) if jax.tree_util.keystr(path).endswith(".count") else leaf

    state = jax.tree_util.tree_map_with_path(counted, optimizer.init(coef))
    return coef + update(optimizer, jnp.zeros_like(coef) if gradient is None else gradient, state, coef)[0]


@functools.lru_cache(maxsize=256)
def chain_of(optimizer: Any, names: tuple[str, ...]) -> Chain | None:
    """None for an optimiser that may work in any coordinates."""
    if optimizer is None:
        return None
    import optax

    p, like = len(names), jax.ShapeDtypeStruct((len(names),), np.float64)
    with jax.enable_x64(True):
        given = optax.with_extra_args_support(optimizer)
        optimizer, state = _on_vector(given, names)
        traced = jax.make_jaxpr(lambda coef, gradient, state: update(optimizer, gradient, state, coef))(
            like, like, state
        )
        reads = dce_jaxpr(traced.jaxpr, [True] * len(traced.jaxpr.outvars))[1][0]
        if any(map(is_traced, traced.consts)):
            if reads:
                raise ValueError("An optimiser that reads the coefficients cannot close over a traced value.")
            return None
        try_out = _trials(optimizer, p)
        base = np.random.default_rng(0).uniform(0.5, 1.5, p)
        signs = np.array([np.ones(p), -np.ones(p), (-1.0) ** np.arange(p), -((-1.0) ** np.arange(p))])
        points = np.concatenate([size * signs * base for size in _SIZES])
        once = try_out(points)
        feasible, pushes = np.tile(once[0, 4], (2 * p, 1)), np.concatenate([np.eye(p), -np.eye(p)])
        effects = abs(try_out(feasible, pushes) - try_out(feasible)).max(0)
        effects = np.maximum(np.diagonal(effects[:p]), np.diagonal(effects[p:]))
        still, frozen = bool((once == points).all()), (effects == 0) & (effects != 0).any()
        # These read the coefficients only to see how far they have come, or to try a step.
        relative = optax.ScaleByLBFGSState, optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
        parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, relative))
        if any(isinstance(part, relative) for part in parts):
            anywhere = still and not frozen.any()
        else:
            anywhere = not reads and not np.ptp(effects) > 1e-6 * effects.max()
        if anywhere and optimizer is given:
            return None

        def same(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> bool:
            size = np.maximum(abs(points), abs(second)).max(-1, keepdims=True)
            return bool((abs(first - second) <= _ROUNDING * size).all())

        far = np.concatenate([np.tile(points[-2], (p, 1)), np.tile(points[-1], (p, 1))])
        others = np.where(pushes == 0, try_out(far * (1 + abs(pushes)))[0] - try_out(far)[0], 0)
        projects = same(try_out(once[0]), once[0], points) and same(once, once[0], points)
        cone = not still and same(try_out(2 * points)[0], 2 * once[0], points)
        return Chain(optimizer, frozen, projects, not others.any(), cone)


def _trials(optimizer: Any, p: int) -> Callable[..., np.ndarray]:
    """A function from rows of coefficients, and of gradients, to where they are `moved` at each of the `_COUNTS`."""
    like = jax.ShapeDtypeStruct((_BLOCK, p), np.float64)
    each = jax.vmap(jax.vmap(functools.partial(moved, optimizer), (0, 0, None)), (None, None, 0))
    traced, compiled = jax.make_jaxpr(each)(like, like, counts := np.array(_COUNTS, np.int32)), jax.jit(each)

    def of_block(*rows: np.ndarray) -> np.ndarray:
        given = [*(np.resize(each, like.shape) for each in rows), counts]
        with suppress(evaluator.Unsupported):
            return evaluator.evaluate(traced, given, evaluator.Meter(math.inf))[0]
        with jax.ensure_compile_time_eval():
            return np.asarray(compiled(*given))

    def try_out(points: np.ndarray, gradients: np.ndarray | None = None) -> np.ndarray:
        gradients = np.zeros_like(points) if gradients is None else gradients
        blocks = [of_block(points[i : i + _BLOCK], gradients[i : i + _BLOCK]) for i in range(0, len(points), _BLOCK)]
        return np.concatenate(blocks, 1)[:, : len(points)]

    return try_out


def _on_vector(optimizer: Any, names: tuple[str, ...]) -> tuple[Any, Any]:
    """The optimiser, and the shapes of its state. optax masks whole leaves, so for a mask each coefficient is one."""
    like, errors = jax.ShapeDtypeStruct((len(names),), np.float64), []
    for form in (None, list, tuple, lambda values: dict(zip(names, values, strict=True))):
        candidate = optimizer if form is None else _on_leaves(optimizer, form, len(names))
        try:
            state = jax.eval_shape(candidate.init, like)
            jax.eval_shape(lambda coef, state: update(candidate, coef, state, coef), like, state)  # noqa: B023
        except (TypeError, ValueError) as error:
            errors.append(error)
        else:
            return candidate, state
    raise ValueError(
        f"The optimiser cannot take the {len(names)} coefficients {names}. A mask must be a list with a bool for each, "
        f"or a dict by those names. optax raised: {errors[0]}"
    ) from errors[0]


def _on_leaves(optimizer: Any, form: Callable[[Any], Any], p: int) -> Any:
    import optax

    order = np.argsort(jax.tree.leaves(form(range(p))))

    def vector(tree: Any) -> Array:
        leaves = jax.tree.leaves(tree)
        return jnp.stack([leaves[j] for j in order])

    def step(updates: Any, state: Any, params: Any = None, *, value: Any, grad: Any, value_fn: Any) -> Any:
        extra = {"value": value, "grad": form(grad), "value_fn": lambda tree: value_fn(vector(tree))}
        updates, state = optimizer.update(form(updates), state, form(params), **extra)
        return vector(updates), state

    return optax.GradientTransformationExtraArgs(lambda params: optimizer.init(form(params)), step)  # pyright: ignore[reportArgumentType]

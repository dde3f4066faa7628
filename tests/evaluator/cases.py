"""For each rule of the evaluator, functions that use it and awkward arguments for them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxbasis.core.arrays import if_any
from jaxbasis.core.rules import with_derivative

RNG = np.random.default_rng(0)
FLOATS = np.array([-np.inf, -1e30, -7.5, -2.5, -1, -0.3, -0.0, 0, 1e-30, 0.5, 1, 1.5, 3, 2**31, 1e19, np.inf, np.nan])
INTEGERS = np.array([-(2**31), -33, -7, -1, 0, 1, 2, 7, 31, 32, 64, 2**31 - 1])
TABLE, CUBE = RNG.normal(size=(4, 5)), RNG.normal(size=(3, 4, 5))
TIED = np.array([[2, np.nan, 0, -0.0, 2, -np.inf], [1, 1, 1, 1, 1, 1], [np.nan, 5, np.nan, 5, -1, np.inf]])
POSITIONS = np.array([3, -9, 0, 4, 3, -1, 77, 1])
PLACES = np.array([[0, 0], [2, 3], [3, 1], [-1, 2], [2, 3], [9, -9]])
MODES = "clip", "fill", "promise_in_bounds"


def pairs(values, dtype):
    return [each.ravel().astype(dtype) for each in np.meshgrid(values, values)]


def each_of(names):
    return lambda *x: [getattr(lax, name)(*x) for name in names.split()]


UNARY = each_of("abs neg sign floor ceil square sqrt rsqrt is_finite exp exp2 expm1 log log1p logistic tanh erf erfc")
TRIGONOMETRIC = each_of("sin cos tan asin acos atan sinh cosh")
COMPARISONS = each_of("eq ne lt le gt ge max min add sub mul div rem")
BITS = each_of("bitwise_and bitwise_or bitwise_xor shift_left shift_right_arithmetic shift_right_logical")


def gathers(x, places):
    windows = lax.GatherDimensionNumbers((0, 2, 3), (), (2, 0))
    return [lax.gather(x, places, windows, (2, 3, 2), mode=mode, fill_value=-5) for mode in MODES[:2]]


def scatters(x, places, values):
    windows = lax.ScatterDimensionNumbers((0, 2, 3), (), (2, 0))
    kinds = lax.scatter_add, lax.scatter_mul, lax.scatter_min, lax.scatter_max
    return [scatter(x, places, values, windows, mode=mode) for scatter in kinds for mode in MODES]


def dead_carries(x):
    def step(state, row):
        a, b, c, _ = state
        return (a + b * row, c, c + x[0], row), (a, row.sum())

    (a, *_), (_, sums) = lax.scan(step, (x[0], x[1], x[2], x[3]), x, reverse=True)
    return a, sums


@jax.custom_jvp
def doubled(x):
    return 2 * x


doubled.defjvp(lambda values, tangents: (doubled(*values), 2 * tangents[0]))


def halve_until(x):
    return lax.while_loop(lambda state: abs(state[0]).max() > 0.4, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def solved(matrix, right):
    return lax.custom_linear_solve(lambda v: matrix[0] * v, right, lambda _, v: v / matrix[0], symmetric=True)


CASES = {
    **{
        f"unary {t}": (lambda x: [*UNARY(x), jnp.log2(x), jnp.round(x), lax.round(x)], FLOATS.astype(t))
        for t in ("f4", "f8")
    },
    "trigonometric": (TRIGONOMETRIC, FLOATS[abs(FLOATS) != 1e30]),
    **{f"binary {t}": (COMPARISONS, *pairs(FLOATS, t)) for t in ("f4", "f8")},
    **{f"integers {t}": (lambda *x: [*COMPARISONS(*x), *BITS(*x)], *pairs(INTEGERS, t)) for t in ("i4", "i8", "u4")},
    "of one integer": (each_of("abs neg sign clz bitwise_not"), INTEGERS.astype("i4")),
    "flags": (lambda a, b: [a & b, a | b, a ^ b, ~a, a == b, lax.max(a, b)], *pairs([0, 1], bool)),
    "powers": (lambda a, b: [lax.pow(a, b), lax.atan2(a, b)], *pairs(FLOATS, "f8")),
    "whole powers": (lambda x, k: [x**k, *(lax.integer_pow(x, y) for y in range(-3, 8))], FLOATS, np.int32(3)),
    "clamp": (lambda a, b: [lax.clamp(a, b, 2.0), lax.clamp(-1.0, a, b)], *pairs(FLOATS, "f8")),
    "tangents that add": (jax.grad(lambda x: (x * jnp.sin(x)).sum()), TABLE),
    "subnormal numbers": (lambda x: [x > 0, x * x > 0, x * 1e-160 == 0, x @ x > 0], np.array([1e-310, 1e-160, 0])),
    "conversions": (
        lambda *arrays: [x.astype(to) for x in arrays for to in ("?", "i1", "i4", "i8", "u4", "f4", "f8")],
        *(FLOATS, FLOATS.astype("f4"), INTEGERS, INTEGERS > 0),
    ),
    "bits": (lambda x: [lax.bitcast_convert_type(x, np.int64), *jnp.frexp(x[1:-2])], FLOATS),
    "total order": (
        lambda a, b: [compare.bind(a, b) for compare in (lax.eq_to_p, lax.le_to_p, lax.lt_to_p)],
        *pairs([*FLOATS, -np.nan], "f8"),
    ),
    "select": (lambda k, x: [lax.select_n(k, x, -x, 2 * x), jnp.where(k[0] > 0, x, 0)], np.arange(17) % 3, FLOATS),
    "broadcasts that are put off": (
        lambda x, s: [
            jnp.broadcast_to(s, (2, 3)) * 2,
            (jnp.broadcast_to(x[0], (4, 5)) + x[:, :1]).T,
            jnp.ones((0, 5)) * x[:1],
        ],
        *(TABLE, np.float64(2)),
    ),
    "large broadcasts": (lambda x: (jnp.broadcast_to(x, (300, 4, 5)) + 1).cumsum(0), TABLE),
    "layout": (
        lambda x: [x.reshape(6, 10), x.transpose(2, 0, 1), x[::-1, :, ::-1], x[1], x[:, 1:4:2], jnp.tile(x, (1, 2, 1))],
        CUBE,
    ),
    "joining": (lambda x: [jnp.concatenate([x, -x], 1), jnp.stack([x, -x], 2), jnp.unstack(x, axis=1)], CUBE),
    "splitting": (lambda x: jnp.split(x, [1, 1, 4], 2), CUBE),
    "padding": (
        lambda x: [lax.pad(x, 7.0, [own, (0, 1, 0)]) for own in itertools.product((-2, 0, 1), (-1, 2), (0, 2))],
        TABLE,
    ),
    "new arrays": (lambda: [lax.broadcasted_iota(np.int32, (2, 3, 4), 1), jnp.empty((2, 3), int) * 0],),
    "unchanged": (
        lambda x: [
            jnp.copy(lax.stop_gradient(checkpoint_name(x, "kept"))),
            lax.optimization_barrier((x, -x)),
            with_derivative(None, 2 * x, x),
        ],
        TABLE,
    ),
    "reductions": (
        lambda x: [f(x, axis) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.all, jnp.any) for axis in (0, None)],
        TIED,
    ),
    "empty reductions": (lambda x: [x.sum(0), x.prod(0), (x > 0).all(0), (x > 0).any(0)], np.ones((0, 2))),
    "long float32 sums": (lambda x: [x.sum(0), x.cumsum(0)[-1]], np.full((200_000, 2), 0.1, "f4")),
    "several reductions": (
        lambda x: lax.reduce((x, -x), (0.0, 1.0), lambda a, b: (lax.add(a[0], b[0]), lax.min(a[1], b[1])), (0, 2)),
        CUBE,
    ),
    "running": (
        lambda x: [f(x, 1, back) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin) for back in (False, True)],
        TIED,
    ),
    "positions at ties and NaN": (lambda x: [x.argmax(1), x.argmin(1), x.argmin(0), (x > 1).argmax(1)], TIED),
    "sorting": (lambda x: [jnp.argsort(x, 1), jnp.argsort(x, 0), lax.sort((x > 1, x, -x), num_keys=2)], TIED),
    "products": (
        lambda a, b: [
            jnp.einsum("ijk,jk->ji", a, b),
            jnp.einsum("ijk,ljk->li", a, a),
            a[..., ::2].T @ a[:, 0, :3],
            b[0] @ b[1],
        ],
        *(CUBE, TABLE),
    ),
    "products with NaN": (lambda x, z: [x @ z, z.T @ x.T, x[0] @ z, x @ z[:, 0]], TIED, np.zeros((6, 2))),
    "products of integers and of nothing": (lambda k, x: [k @ k.T, x.T @ x], PLACES, np.ones((0, 3))),
    "dynamic slices": (
        lambda x, places: [
            (
                lax.dynamic_slice(x, at, (2, 3), allow_negative_indices=False),
                lax.dynamic_update_slice(x, -x[:2, :2], at, allow_negative_indices=False),
            )
            for at in map(tuple, places)
        ],
        *(TABLE, PLACES),
    ),
    "mapped dynamic slices": (
        lambda x, places: [
            jax.vmap(lambda x, at=at: (lax.dynamic_slice(x, at, (2, 3)), lax.dynamic_update_slice(x, x[:2], at)))(x)
            for at in map(tuple, places)
        ],
        *(CUBE, PLACES),
    ),
    "lookups": (
        lambda x, i: [x.at[:, i].get(mode=mode, wrap_negative_indices=False) for mode in MODES],
        CUBE,
        POSITIONS,
    ),
    "lookups of integers and flags": (lambda i: [jnp.take(i, i), jnp.take(i > 0, i)], POSITIONS),
    "lookups by two indices": (lambda x, p: [x[p[:, 0], :, p[:, 1]], x[p[:, :1], p[None, :, 1]]], CUBE, PLACES),
    "mapped lookups": (
        lambda x, i: [jnp.take_along_axis(x, i, 1), jax.vmap(lambda a, k: a[k], (1, 0))(x, i.T)],
        *(TABLE, POSITIONS.reshape(4, 2)[:, [0, 1, 0, 1, 1]]),
    ),
    "windows": (gathers, CUBE, PLACES),
    "scattered windows": (scatters, CUBE, PLACES, RNG.normal(size=(2, 6, 3, 2))),
    "setting": (
        lambda x, i: [x.at[:, i].set(i[None] * x[:, :1]), x.at[i[2]].add(1), x.at[i[6]].set(1), x.at[:].set(3)],
        *(TABLE, np.array([3, -9, 0, 4, 2, -4, 77])),
    ),
    "mapped scatters": (jax.vmap(lambda x, i: x.at[i].add(x[:2] + 1)), TABLE, POSITIONS.reshape(4, 2)),
    "calls": (lambda x: jax.checkpoint(jax.jit(lambda x: (doubled(x), x + 1)))(x)[0], TABLE),
    "conditions": (
        lambda x, i: (
            [lax.switch(k, [jnp.sin, jnp.cos, jnp.abs], x) for k in i] + [if_any(x > 0, lambda: x, lambda: -x)]
        ),
        *(TABLE, POSITIONS[:3] - 2),
    ),
    "platforms": (lambda x: lax.platform_dependent(x, tpu=jnp.sin, cpu=jnp.cos, default=jnp.abs), TABLE),
    "loops": (lambda x: [halve_until(x), jax.vmap(halve_until)(x * np.arange(4)[:, None])], TABLE),
    "scans": (lambda x: [dead_carries(x), lax.scan(lambda s, row: (s + row, s), x[0], x[:0])], TABLE),
    "differentiated scans": (jax.grad(lambda x: dead_carries(x)[0].sum()), TABLE),
    "solves": (solved, TABLE, TABLE[1]),
}

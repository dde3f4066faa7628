"""Fits under `jit` in float32, each beside the few lines of plain JAX that would do the same on clean data."""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BSpline

import jaxbasis as jb
from benchmarks.workload import (
    FLOAT32_TOLERANCE,
    REPEATS,
    curves,
    duration,
    even_knots,
    full_knots,
    print_table,
    seconds,
)

X = np.linspace(0, 1, 100)
SPLINE = jb.BSpline(knots=even_knots(8), boundary=(0, 1))


def programs(ours, plain, *arguments):
    return ours, plain, jax.tree.map(lambda a: jnp.asarray(a, "float32" if a.dtype.kind == "f" else None), arguments)


def plain_fit(columns, y, weights=None, lam=None):
    """The intercepts and slopes of `(responses, n)` on `(n, p)`, by the centred normal equations."""
    mean, level = jnp.average(columns, 0, weights), jnp.average(y, 1, weights)
    centred = columns - mean
    weighted = centred if weights is None else centred * weights[:, None]
    gram = weighted.T @ centred
    slopes = jnp.linalg.solve(gram if lam is None else gram + lam * jnp.eye(len(gram)), weighted.T @ y.T).T
    return level - slopes @ mean, slopes


def plain_predict(fit, columns):
    return fit[0][:, None] + fit[1] @ columns.T


def spline_columns(knots, x):
    return BSpline.design_matrix(x, full_knots(knots), 3).toarray()[:, 1:].astype("float32")


def head(tasks=64, rows=25, features=32, outputs=5, mapping="tasks"):
    """A ridge head on 32 learned features, and its gradient: 64 tasks of 25 rows and 5 outputs"""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, tasks, rows, 16)), rng.normal(size=(2, tasks, outputs, rows))

    def ours(support, y, query, lam):
        return jb.fit(jb.Ridge(jb.Linear(...)), support, y, smoothing=lam).predict(query)

    def plain(support, y, query, lam):
        return plain_predict(plain_fit(support, y, lam=lam), query)

    def by_task(predict):
        return jax.vmap(predict, (0, 0, 0, None))

    mapped = {
        "tasks": by_task(ours),
        "tasks and outputs": by_task(jax.vmap(ours, (None, 0, None, None))),
        "nothing": lambda support, y, query, lam: ours(support[:, None], y, query[:, None], lam),
    }

    def step(predict):
        def loss(parameters, x, y):
            support, query = jnp.tanh(x @ parameters[0])
            predicted = predict(support, y[0], query, jnp.exp(parameters[1]))
            return ((predicted - y[1]) ** 2).mean()

        return jax.value_and_grad(loss)

    return programs(
        step(mapped[mapping]), step(by_task(plain)), (rng.normal(size=(16, features)) / 4, np.zeros(())), x, y
    )


def centres():
    """16 learned Gaussian centres, their width and λ, with the gradient: 256 tasks of 50 rows"""
    rng, tasks = np.random.default_rng(0), 256
    x = rng.random((2, tasks, 50))
    y = np.sin(rng.uniform(3, 25, (tasks, 1)) * x) + rng.normal(0, 0.3, x.shape)

    def ours(centers, width, lam, x, y):
        return jb.fit(jb.Ridge(jb.RBF(centers=centers, width=width)), x[0], y, smoothing=lam).predict(x[1])

    def plain(centers, width, lam, x, y):
        def one(support, query, y):
            return plain_predict(plain_fit(support, y[None], lam=lam), query)[0]

        return jax.vmap(one)(*jnp.exp(-(((x[..., None] - centers) / width) ** 2) / 2), y)

    def step(predict):
        return jax.value_and_grad(lambda parameters, x, y: ((predict(*parameters, x, y[0]) - y[1]) ** 2).mean())

    return programs(step(ours), step(plain), (np.linspace(0, 1, 16), np.array(0.08), np.array(0.1)), x, y)


def bootstrap():
    """The coefficients of 200 curves of 100 points under 1,000 weightings"""
    weights, columns = (
        np.random.default_rng(1).exponential(size=(1000, 100)),
        spline_columns(even_knots(8), X),
    )

    def ours(y, weights):
        return jb.fit(SPLINE, X, y, weights=weights[:, None]).coef

    def plain(y, weights):
        intercepts, slopes = jax.vmap(plain_fit, (None, None, 0))(columns, y, weights)
        return jnp.concatenate([intercepts[..., None], slopes], -1)

    return programs(ours, plain, curves(200, X), weights)


def permutations():
    """The rss of those curves under 1,000 permutations"""
    orders = np.random.default_rng(1).permuted(np.tile(np.arange(100), (1000, 1)), axis=1)
    columns = spline_columns(even_knots(8), X)

    def each(rss):
        return lambda y, orders: jax.vmap(lambda order: rss(y[:, order]))(orders)

    def plain(y):
        return ((y - plain_predict(plain_fit(columns, y), columns)) ** 2).sum(1)

    return programs(each(lambda y: jb.fit(SPLINE, X, y).rss), each(plain), curves(200, X), orders)


def folds():
    """The 5-fold errors of 20,000 curves of 100 points"""
    kept, columns = np.arange(100) % 5 != np.arange(5)[:, None], spline_columns(even_knots(8), X)

    def each(predict):
        return lambda y, kept: jax.vmap(lambda w: ((1 - w) * (y - predict(y, w)) ** 2).sum(1))(kept).sum(0)

    def ours(y, weights):
        return jb.fit(SPLINE, X, y, weights=weights).predict(X)

    def plain(y, weights):
        return plain_predict(plain_fit(columns, y, weights), columns)

    return programs(each(ours), each(plain), curves(20_000, X), kept * 1.0)


def choice():
    """The AIC of 30 splines for 100,000 curves of 100 points. The peer is handed its columns"""
    knots = [even_knots(count) for count in range(30)]
    columns = np.stack([np.pad(spline_columns(each, X), [(0, 0), (0, 29 - len(each))]) for each in knots])

    def ours(y):
        return jb.select([jb.BSpline(knots=each, boundary=(0, 1)) for each in knots], X, y, criterion="aic").scores

    def plain(y):
        def aic(columns):
            padding = ~columns.any(0)
            centred, left = columns - columns.mean(0), y - y.mean(1, keepdims=True)
            right = centred.T @ left.T
            rss = (left**2).sum(1) - (right * jnp.linalg.solve(centred.T @ centred + jnp.diag(padding), right)).sum(0)
            return 100 * (jnp.log(2 * jnp.pi * rss / 100) + 1) + 2 * ((~padding).sum() + 2)

        return jax.vmap(aic, out_axes=1)(columns)

    return programs(ours, plain, curves(100_000, X))


WORKLOADS = {each.__name__: each for each in (head, centres, bootstrap, permutations, folds, choice)}
SHAPES = {
    "1 feature": {"features": 1},
    "8 features, 200 rows": {"features": 8, "rows": 200},
    "200 features": {"tasks": 16, "features": 200},
    "200 features, 400 rows": {"tasks": 16, "features": 200, "rows": 400},
    "1 output": {"outputs": 1},
    "100 outputs": {"outputs": 100},
    "vmap over outputs too": {"mapping": "tasks and outputs"},
    "batch axes and no vmap": {"mapping": "nothing"},
}


def compiled(function, arguments):
    """The program, and how long it took to trace, lower and compile with nothing cached."""
    jax.clear_caches()
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return lambda: jax.block_until_ready(program(*arguments)), time.perf_counter() - start


def row(name, ours, plain, arguments):
    rounds = [[compiled(each, arguments) for each in (ours, plain)] for _ in range(2)]
    runs, waits = [run for run, _ in rounds[0]], np.min([[taken for _, taken in each] for each in rounds], 0)
    for found, expected in zip(*(jax.tree.leaves(run()) for run in runs), strict=True):
        if not (error := abs(found - expected).max() / abs(expected).max()) <= FLOAT32_TOLERANCE:
            raise SystemExit(f"The answers of {name} differ from those of plain JAX by {error:.1e}.")
    calls = 1 + int(0.1 / seconds(runs[1]))
    times = np.min([[seconds(run, calls) for run in runs] for _ in range(REPEATS)], 0)
    return [name, *(cell for a, b in (times, waits) for cell in (duration(a), duration(b), f"{a / b:.2g}×"))]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipelines", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--shapes", action="store_true", help="time `head` in other shapes instead")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    chosen = {f"`{name}`": WORKLOADS[name] for name in args.names or WORKLOADS}
    if args.shapes:
        chosen = {name: functools.partial(head, **shape) for name, shape in SHAPES.items()}
    header = ["Workload", "Run", "Plain JAX", "Ratio", "Compile", "Plain JAX", "Ratio"]
    print_table(header, (row(name, *make()) for name, make in chosen.items()))


if __name__ == "__main__":
    main()

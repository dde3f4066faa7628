"""A million curves of 256 points: what is done with them, what that may cost, and samples of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jaxbasis as jb
from benchmarks.workload import curves, poisson_curves

CURVES, X = 10**6, np.linspace(0, 1, 256, dtype="float32")
# One dataset in so many is a hard one.
RARITY = 100
SPLINE, SIZES = jb.BSpline(df=12), [jb.BSpline(df=df) for df in range(4, 34)]


class Budget(NamedTuple):
    launches: int
    syncs: int
    milliseconds: float
    """For the least time, so that launches are not saved by more traffic or arithmetic."""
    temporaries: float = 2
    """Over the input."""


class Workload(NamedTuple):
    run: Callable
    sample: Callable
    """From a count to the arguments of `run`."""
    budget: Budget
    hard: dict[str, Callable]
    """Each changes the rows that it is given of the arguments, in place."""
    by_sample: bool = False
    """Whether the budget is for the way that its sample takes, since its data do not take the cheaper branches."""


def fitting(basis, x, y, **options):
    fit = jb.fit(basis, x, y, **options)
    return fit.coef, fit.aic


def selecting(x, y):
    chosen = jb.select(SIZES, x, y)
    return chosen.best, chosen.scores.min(-1)


def on_shared_x(count):
    return [curves(count, X)]


def with_x(count):
    return [X, curves(count, X)]


def with_gaps(count):
    y = curves(count, X)
    y[np.random.default_rng(1).integers(10, size=y.shape, dtype=np.uint8) == 0] = np.nan
    return [y]


def with_weights(count):
    return [curves(count, X), np.random.default_rng(1).uniform(0.5, 2, (count, len(X)))]


def on_own_x(count):
    x = np.sort(np.random.default_rng(1).random((count, len(X))))
    return [x, curves(count, x)]


def gaps(y):
    y[:, ::10] = np.nan


def half_missing(y, *_weights):
    y[:, : len(X) // 2] = np.nan


def nearly_exact(y):
    y[:] = X**3 + y / 1e4


def few_distinct(x, _y):
    x[:] = np.round(4 * x) / 4


def spiked(y):
    y[:, 100] = 10_000


def separated(y):
    y[:, : len(X) // 2] = 0


WORKLOADS = {
    "shared": Workload(
        lambda y: fitting(SPLINE, X, y),
        on_shared_x,
        Budget(40, 2, 1.25),
        {"need refining": nearly_exact, "have gaps": gaps, "need QR": half_missing},
    ),
    "gaps": Workload(lambda y: fitting(SPLINE, X, y), with_gaps, Budget(1000, 20, 12), {}, by_sample=True),
    "weights": Workload(
        lambda y, w: fitting(SPLINE, X, y, weights=w), with_weights, Budget(200, 4, 10), {"need QR": half_missing}
    ),
    "own": Workload(lambda x, y: fitting(SPLINE, x, y), on_own_x, Budget(400, 8, 20), {"need QR": few_distinct}),
    "select": Workload(
        lambda y: selecting(X, y),
        on_shared_x,
        Budget(200, 4, 20),
        {"need refining": nearly_exact, "have gaps": gaps},
    ),
    "select_own": Workload(selecting, on_own_x, Budget(20_000, 8, 750), {}),
    "smooth": Workload(lambda y: fitting(jb.PSpline(), X, y), on_shared_x, Budget(800, 20, 20), {"have gaps": gaps}),
    "counts": Workload(
        lambda y: fitting(SPLINE, X, y, family="poisson"),
        lambda count: [poisson_curves(count, X)],
        Budget(1500, 20, 60),
        {"converge slowly": spiked, "are separated": separated},
    ),
    "shared_x": Workload(lambda x, y: fitting(SPLINE, x, y), with_x, Budget(300, 2, 1.25), {}),
    "select_x": Workload(selecting, with_x, Budget(500, 4, 20), {}),
}

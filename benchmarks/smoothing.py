"""Penalised splines with λ chosen by REML. Every contender returns sums of squares, then edf."""

import numpy as np

import jaxbasis as jb
from benchmarks import mgcv
from benchmarks.least_squares import X
from benchmarks.tall import four_sines
from benchmarks.workload import Peer, Workload, curves, ours_of, skip

N_BASIS = 24
MGCV_SAMPLE = 100
PYGAM_SAMPLE = 25


def fit(basis, x, y):
    def run(whole=False):
        result = jb.fit(basis, x, y, smoothing="reml")
        return result if whole else (np.atleast_1d(result.rss), np.atleast_1d(result.edf))

    return run


def gam_loop(x, y, target):
    sample = y[:MGCV_SAMPLE]
    arrays = {"x": np.broadcast_to(x, y.shape)[:MGCV_SAMPLE], "y": sample, "knots": mgcv.knots(N_BASIS)}
    call = f"""gam(y ~ s(x, bs = "ps", k = {N_BASIS}), data = data.frame(x = x[, i], y = y[, i]),
                   knots = list(x = knots), method = "REML")"""
    return mgcv.peers("mgcv `gam` loop", call, arrays, len(sample), scale=len(y) / len(sample), target=target)


def pygam_loop(y):
    name, sample = "pyGAM `gridsearch` loop", y[:PYGAM_SAMPLE]
    try:
        from pygam import LinearGAM, s
    except ImportError:
        # It caps SciPy's version, so the `test` extra leaves it out.
        return skip(name, "pygam")

    def rss(row):
        model = LinearGAM(s(0, n_splines=N_BASIS)).gridsearch(X[:, None], row, progress=False)
        return np.sum((row - model.predict(X[:, None])) ** 2)

    # It chooses λ by GCV on a grid of 11, not by REML: its rss is only near ours, and its edf is not compared.
    return [Peer(name, lambda: [np.array([*map(rss, sample)])], len(y) / len(sample), tolerance=0.1)]


def many_curves(x, y, target=None, others=()):
    ours = fit(jb.PSpline(n_basis=N_BASIS, boundary=(0, 1)), *ours_of(x, y))
    # mgcv stops about 1e-6 from the optimum's edf on a typical curve.
    return Workload(ours, [*gam_loop(x, y, target), *others], tolerance=1e-4)


def smooth(size):
    """20,000 curves on 256 shared points, 24 B-splines, each curve with its own λ"""
    y = curves(int(20_000 * size), X)
    return many_curves(X, y, 3000, pygam_loop(y))


def smooth_gaps(size):
    """Those, with 10% of y missing"""
    y = curves(int(20_000 * size), X)
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    return many_curves(X, y)


def smooth_own(size):
    """20,000 curves on 200 points of their own"""
    x = np.sort(np.random.default_rng(1).random((int(20_000 * size), 200)))
    return many_curves(x, curves(len(x), x))


def tall(size):
    """2,000,000 rows, four terms of 20 B-splines"""
    table, y = four_sines(size)
    first, *others = (jb.PSpline(name, n_basis=20, boundary=(0, 1)) for name in table)
    terms = " + ".join(f's({name}, bs = "ps", k = 20)' for name in table)
    knots = ", ".join(f"{name} = knots" for name in table)
    call = f"bam(y ~ {terms}, knots = list({knots}), discrete = TRUE, nthreads = 2)"
    arrays = table | {"y": y, "knots": mgcv.knots(20)}
    # It rounds each variable to 1,000 values, and so fits slightly different data.
    peers = mgcv.peers("mgcv `bam`, discrete", call, arrays, target=8, tolerance=2e-3)
    return Workload(fit(sum(others, first), table, y), peers)


WORKLOADS = [smooth, smooth_gaps, smooth_own, tall]

"""Many spline fits at once. Every contender goes from NumPy input to coefficients and sums of squares in NumPy."""

import numpy as np
from scipy.interpolate import BSpline, make_lsq_spline
from scipy.linalg import solve_triangular

import jaxbasis as jb
from benchmarks.workload import Peer, Workload, curves, even_knots, full_knots, ours_of

X = np.linspace(0, 1, 256)
SAMPLE = 2000


def fit(knots, x, y):
    basis = jb.BSpline(knots=knots, boundary=(0, 1))
    x, y = ours_of(x, y)

    def run(whole=False):
        result = jb.fit(basis, x, y)
        return result if whole else (result.coef, result.rss)

    return run


def like_r(coef):
    """B-spline coefficients, as a constant and those of all B-splines but the first."""
    coef[..., 1:] -= coef[..., :1]
    return coef


def scipy_fit(x, y, t, method):
    spline = make_lsq_spline(x, y, t, method=method)
    residuals = spline(x)
    residuals -= y
    return spline.c.T, np.einsum("i...,i...->...", residuals, residuals)


def scipy_loops(datasets, knots, count, target):
    """A loop of SciPy's default method, which the targets refer to, and of its faster one."""

    def loop(method):
        coef, rss = zip(*(scipy_fit(x, y, t, method) for x, y in datasets()), strict=True)
        return like_r(np.array(coef)), np.array(rss)

    t, scale = full_knots(knots), max(count / SAMPLE, 1)
    return [
        Peer("SciPy loop", lambda: loop("qr"), scale, target),
        Peer("SciPy loop, normal equations", lambda: loop("norm-eq"), scale),
    ]


def shared(size):
    """100,000 curves on 256 shared points, 16 knots"""
    knots, y = even_knots(16), curves(int(100_000 * size), X)
    t = full_knots(knots)
    q = np.linalg.qr(BSpline.design_matrix(X, t, 3).toarray())[0]

    def scipy():
        coef, rss = scipy_fit(X, y.T, t, "norm-eq")
        return like_r(coef), rss

    def numpy():
        q, r = np.linalg.qr(BSpline.design_matrix(X, t, 3).toarray())
        z = y @ q
        return z @ like_r(solve_triangular(r, np.eye(len(r))).T), np.vecdot(y, y) - np.vecdot(z, z)

    peers = [Peer("SciPy, 2-D y, normal equations", scipy, target=5), Peer("tuned NumPy", numpy)]
    return Workload(fit(knots, X, y), peers, ("one GEMM", lambda: y @ q))


def gaps(size):
    """20,000 of those, with 10% of y missing"""
    knots, y = even_knots(16), curves(int(20_000 * size), X)
    y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
    products = np.ones((256, 20 * 5))
    peers = scipy_loops(
        lambda: ((X[seen], row[seen]) for row in y[:SAMPLE] for seen in [~np.isnan(row)]), knots, len(y), 60
    )
    return Workload(fit(knots, X, y), peers, ("one GEMM", lambda: y @ products))


def own(size):
    """20,000 curves on 200 points of their own, 8 knots"""
    x = np.random.default_rng(1).random((int(20_000 * size), 200))
    x.sort()
    knots, y = even_knots(8), curves(len(x), x)
    peers = scipy_loops(lambda: zip(x[:SAMPLE], y[:SAMPLE], strict=True), knots, len(y), 25)
    return Workload(fit(knots, x, y), peers, ("reading x and y", lambda: np.vecdot(x, y)))


def select(size):
    """20,000 curves on 256 shared points, 30 candidates of 0 to 29 knots"""
    y, knots = curves(int(20_000 * size), X), [even_knots(count) for count in range(30)]
    candidates = [jb.BSpline(knots=each, boundary=(0, 1)) for each in knots]
    stacked = np.ones((256, sum(len(each) + 4 for each in knots)))

    data = ours_of(X, y)

    def ours(whole=False):
        chosen = jb.select(candidates, *data)
        return chosen if whole else (chosen.scores, chosen.scores[np.arange(len(y)), chosen.best])

    def numpy():
        n, total, scores = len(X), np.vecdot(y, y), np.empty((len(y), len(knots)))
        for column, each in enumerate(knots):
            z = y @ np.linalg.qr(BSpline.design_matrix(X, full_knots(each), 3).toarray())[0]
            k = z.shape[1] + 1
            scores[:, column] = n * np.log(2 * np.pi * (total - np.vecdot(z, z)) / n) + n + 2 * k * n / (n - k - 1)
        return scores, scores.min(1)

    return Workload(ours, [Peer("NumPy, a QR and a GEMM each", numpy, target=1.5)], ("one GEMM", lambda: y @ stacked))


WORKLOADS = [shared, gaps, own, select]

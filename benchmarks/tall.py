"""One very long dataset."""

import numpy as np
import scipy.sparse
from scipy.interpolate import BSpline

import jaxbasis as jb
from benchmarks.workload import Peer, Workload, even_knots, full_knots

KNOTS = even_knots(16)


def four_sines(size):
    """A table of four variables, and the sum of a sine of each plus noise."""
    rng = np.random.default_rng(0)
    x = rng.random((4, int(2_000_000 * size)))
    y = rng.normal(0, 0.3, x.shape[1])
    for frequency, variable in zip([3, 9, 15, 25], x, strict=True):
        y += np.sin(frequency * variable)
    return dict(zip("abcd", x, strict=True)), y


def additive(size):
    """2,000,000 rows, four splines of 16 knots"""
    table, y = four_sines(size)
    first, *others = (jb.BSpline(name, knots=KNOTS, boundary=(0, 1)) for name in table)

    def ours(whole=False):
        fit = jb.fit(sum(others, first), table, y)
        return fit if whole else (fit.coef, np.atleast_1d(fit.rss))

    def sparse():
        parts = [BSpline.design_matrix(x, full_knots(KNOTS), 3, extrapolate=True)[:, 1:] for x in table.values()]
        columns = scipy.sparse.hstack([scipy.sparse.csr_array(np.ones((len(y), 1))), *parts], format="csr")
        coef = np.linalg.solve((columns.T @ columns).toarray(), columns.T @ y)
        return coef, np.atleast_1d(np.sum((y - columns @ coef) ** 2))

    return Workload(ours, [Peer("SciPy, sparse normal equations", sparse)])


def stream(size):
    """100,000,000 rows in chunks of a million, 16 knots"""
    rng, count = np.random.default_rng(0), max(int(100 * size), 1)
    x = rng.random(1_000_000)
    y = 1e6 + np.sin(9 * x) + rng.normal(0, 0.3, len(x))

    def ours():
        fit = jb.fit_stream(jb.BSpline(knots=KNOTS, boundary=(0, 1)), ((x, y) for _ in range(count)))
        return [np.atleast_1d(fit.rss / count)]

    def sparse():
        columns = BSpline.design_matrix(x, full_knots(KNOTS), 3, extrapolate=True)
        coef = np.linalg.solve((columns.T @ columns).toarray(), columns.T @ (y - y.mean()))
        return [np.atleast_1d(np.sum((y - y.mean() - columns @ coef) ** 2))]

    return Workload(ours, [Peer("SciPy, sparse normal equations", sparse, count)])


WORKLOADS = [additive, stream]

"""Counts, and outliers."""

import numpy as np
import statsmodels.api as sm
from scipy.interpolate import BSpline

import jaxbasis as jb
from benchmarks import mgcv
from benchmarks.least_squares import like_r
from benchmarks.workload import Peer, Workload, curves, even_knots, full_knots, ours_of

X = np.linspace(0, 1, 1000)
KNOTS = even_knots(4)
SPLINE = jb.BSpline(knots=KNOTS, boundary=(0, 1))
COLUMNS = BSpline.design_matrix(X, full_knots(KNOTS), 3).toarray()


def means(count):
    """exp(a + sin f x), with a from −1 to 3 and f from 3 to 10."""
    rng = np.random.default_rng(0)
    return np.exp(rng.uniform(-1, 3, (count, 1)) + np.sin(rng.uniform(3, 10, (count, 1)) * X))


def fit(basis, y, family, *fields):
    data = ours_of(X, y)

    def run(whole=False):
        result = jb.fit(basis, *data, family=family)
        return result if whole else [getattr(result, name) for name in fields]

    return run


def counts(size):
    """5,000 Poisson curves on 1,000 shared points, 4 knots"""
    y = np.random.default_rng(1).poisson(means(int(5000 * size)))
    sample = y[:300]

    def loop():
        fits = [sm.GLM(row, COLUMNS, sm.families.Poisson()).fit() for row in sample]
        return like_r(np.array([each.params for each in fits])), np.array([each.deviance for each in fits])

    peers = [Peer("statsmodels `GLM` loop", loop, len(y) / len(sample), 50)]
    return Workload(fit(SPLINE, y, "poisson", "coef", "deviance"), peers, tolerance=1e-6)


def genes(size):
    """As many negative binomial curves, θ from 1 to 20, 8 B-splines, each curve with its own λ and θ"""
    rng, mean = np.random.default_rng(1), means(int(5000 * size))
    theta = rng.uniform(1, 20, (len(mean), 1))
    y = rng.negative_binomial(theta, theta / (theta + mean))
    sample = y[:40]
    call = """gam(y ~ s(x, bs = "ps", k = 8), data = data.frame(x = x, y = y[, i]), knots = list(x = knots),
                  family = nb(), method = "REML")"""
    arrays = {"x": X, "y": sample, "knots": mgcv.knots(8)}
    peers = mgcv.peers("mgcv `gam` loop", call, arrays, len(sample), scale=len(y) / len(sample), target=100)
    ours = fit(jb.PSpline(n_basis=8, boundary=(0, 1)), y, "negative_binomial", "deviance", "edf")
    return Workload(ours, peers, tolerance=1e-3)


def outliers(size):
    """5,000 curves on those points, with 10% outliers, by Huber's M-estimate"""
    y = curves(int(5000 * size), X)
    y -= 3 * (np.random.default_rng(1).random(y.shape) < 0.1)
    sample = y[:100]

    def loop():
        fits = [sm.RLM(row, COLUMNS).fit() for row in sample]
        return like_r(np.array([each.params for each in fits])), np.array([each.scale for each in fits])

    peers = [Peer("statsmodels `RLM` loop", loop, len(y) / len(sample))]
    return Workload(fit(SPLINE, y, "huber", "coef", "sigma"), peers, tolerance=1e-6)


WORKLOADS = [counts, genes, outliers]

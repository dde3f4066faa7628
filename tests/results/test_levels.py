"""Simulations: tests must reject, and bands must miss, about as often as they say."""

import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.families.names import FAMILIES
from tests.oracles import as_users, slow

pytestmark = [slow, as_users, pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")]

COUNT, TRIALS = 4000, 20
# Each family's mean, and its noise about that.
FLAT = {
    "gaussian": (3, lambda rng, shape: rng.normal(3, 1, shape)),
    "poisson": (8, lambda rng, shape: rng.poisson(8, shape)),
    "negative_binomial": (50, lambda rng, shape: rng.negative_binomial(5, 5 / 55, shape)),
    "binomial": (0.3, lambda rng, shape: rng.binomial(TRIALS, 0.3, shape) / TRIALS),
    "gamma": (3, lambda rng, shape: rng.gamma(2, 1.5, shape)),
    "quasipoisson": (20, lambda rng, shape: rng.negative_binomial(5, 5 / 25, shape)),
    "quasibinomial": (0.3, lambda rng, shape: rng.binomial(TRIALS, rng.beta(3, 7, shape)) / TRIALS),
    "huber": (3, lambda rng, shape: 3 + rng.standard_t(5, shape)),
    "bisquare": (3, lambda rng, shape: 3 + rng.standard_t(5, shape)),
}


@pytest.mark.parametrize("basis", [jb.NaturalSpline(df=4), jb.PSpline(n_basis=10)], ids=["plain", "penalised"])
@pytest.mark.parametrize("family", FAMILIES)
def test_level_and_coverage(family, basis):
    (mean, draw), rng = FLAT[family], np.random.default_rng(0)
    # The short datasets are padded, so that one kernel serves both lengths.
    x = np.stack([np.r_[np.linspace(0, 1, 24), np.full(176, np.nan)], np.linspace(0, 1, 200)])
    options = {"family": family, "weights": np.full(200, TRIALS) if family in ("binomial", "quasibinomial") else None}
    # A robust fit cannot choose λ. This one is stiff, as suits a flat curve.
    given = {"smoothing": 1e4} if FAMILIES[family].is_robust and basis.is_penalised else {}
    for points in x:
        y = draw(rng, (COUNT, 200))
        fit = jb.fit(basis, points, y, **options, **given)
        lower, upper = fit.interval(points[~np.isnan(points)])
        assert np.mean(fit.status == jb.Status.OK) > 0.99
        assert 0.03 < 1 - np.mean((lower < mean) & (mean < upper)) < 0.07
        if FAMILIES[family].is_robust:
            # There is no `compare`, so test a contrast by its interval.
            lower, upper = fit.interval(0.5, derivative=1)
            rejected = (lower > 0) | (upper < 0)
        else:
            rejected = jb.compare(jb.fit(jb.Polynomial(degree=0), points, y, **options), fit).p_value < 0.05
        assert 0.03 < np.mean(rejected) < 0.07


def test_aic_allows_for_the_choice_of_lambda():
    x = np.linspace(0, 1, 100)
    y = x + np.random.default_rng(0).normal(size=(COUNT, 100))
    assert 0.11 < np.mean(jb.select([jb.Linear(), jb.PSpline()], x, y).best) < 0.17

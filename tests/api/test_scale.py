"""Families with a scale to estimate, and those without one."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxbasis as jb
from tests.oracles import close, slow

X, RNG = np.linspace(0, 1, 24), np.random.default_rng(0)
COUNTS = RNG.negative_binomial(5, 5 / (5 + 20 * np.exp(X)), (12, 24))
FLAT, SPLINE = jb.Polynomial(degree=0), jb.NaturalSpline(df=4)


def test_a_saturated_binomial_has_criteria():
    table, y, options = {"g": [0, 1]}, [0.2, 0.45], {"weights": [100, 120], "family": "binomial"}
    bases = jb.Polynomial("g", degree=0), jb.Factor("g")
    null, full = (jb.fit(basis, table, y, **options) for basis in bases)
    close([null.aic, full.aic, jb.compare(null, full).statistic], [27.600015, 13.852462, 15.747553], 1e-7)
    assert full.status == jb.Status.OK and full.gcv == np.inf and np.isfinite(full.coef_se).all()


@slow
@pytest.mark.parametrize("criterion", ["aicc", "aic"])
def test_a_table_of_counts_can_choose_a_column_for_each_row(criterion):
    bases, y = [jb.Polynomial("g", degree=0), jb.Factor("g")], [[50, 150, 90], [98, 100, 103]]
    assert list(jb.select(bases, {"g": [0, 1, 2]}, y, family="poisson", criterion=criterion).best) == [1, 0]


@slow(after=1)
@pytest.mark.parametrize(
    ("family", "other"),
    [
        ("quasipoisson", sm.families.Poisson()),
        ("quasibinomial", sm.families.Binomial()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_an_estimated_dispersion_gives_t_and_f(family, other):
    y, weights = COUNTS[0] / 200, np.arange(24) % 3 + 1.0
    small, large = (jb.fit(basis, X, y, weights=weights, family=family) for basis in (FLAT, SPLINE))
    null, full = (
        sm.GLM(y, fit.design_matrix(X), other, var_weights=weights).fit(scale="X2", tol=1e-13, use_t=True)
        for fit in (small, large)
    )
    close(large.coef_se, full.bse, 1e-6)
    widened = 1 + 2 / 19 - 2 / 40 if family == "gamma" else 1
    reach = widened * stats.t.ppf(0.975, 19) * full.get_prediction(which="linear").se
    close(large.interval(X, scale="link")[1], large.predict(X, scale="link") + reach, 1e-6)
    ratio, test = (null.deviance - full.deviance) / 4 / full.scale, jb.compare(small, large)
    assert (test.statistic, test.p_value) == pytest.approx((ratio, stats.f.sf(ratio, 4, 19)), rel=1e-6)
    assert np.isnan(large.aic) == ("AIC" not in large.summary()) == family.startswith("quasi")


@slow
def test_a_quasi_family_is_chosen_by_gcv_alone():
    with pytest.raises(ValueError, match=r"no aicc.*'gcv'"):
        jb.select([FLAT, SPLINE], X, COUNTS, family="quasipoisson")
    chosen = jb.select([FLAT, SPLINE], X, COUNTS, family="quasipoisson", criterion="gcv")
    scores = np.transpose([jb.fit(basis, X, COUNTS, family="poisson").gcv for basis in (FLAT, SPLINE)])
    close(chosen.scores, scores)
    assert (chosen.best == scores.argmin(1)).all()


def test_a_summary_shows_overdispersion_and_its_cure():
    y = np.r_[COUNTS, RNG.poisson(20, (1, 24))]
    fit = jb.fit(SPLINE, X, y, family="poisson")
    pearson = ((y - fit.predict(X)) ** 2 / fit.predict(X)).sum(1) / 19
    close(fit.pearson_dispersion, pearson)
    assert f"Pearson's dispersion: {pearson[0]:.4g}" in fit[0].summary() and "quasipoisson" in fit[0].summary()
    assert "12 of 13 datasets are overdispersed" in fit.summary() and "quasi" not in fit[-1].summary()

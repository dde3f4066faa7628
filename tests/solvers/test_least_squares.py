import numpy as np
import pytest
import statsmodels.api as sm

import jaxbasis as jb
from jaxbasis.designs.design import to_band
from jaxbasis.solvers.cholesky import cholesky
from tests.evaluating import jit
from tests.oracles import close, curves, least_squares, like_bs, quietly, slow

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("solver", [jb.Cholesky(), jb.QR()], ids=repr)
def test_two_variables_follow_the_explicit_formula(solver):
    x, y = RNG.normal(3, 2, (50, 2)), RNG.normal(size=50)
    one, two, response = (values - values.mean() for values in (*x.T, y))
    s11, s22, s12, s1y, s2y = one @ one, two @ two, one @ two, one @ response, two @ response
    slopes = np.array([s22 * s1y - s12 * s2y, s11 * s2y - s12 * s1y]) / (s11 * s22 - s12**2)
    close(jb.fit(jb.Linear([0, 1]), x, y, solver=solver).coef, [y.mean() - x.mean(0) @ slopes, *slopes], 1e-13)


def test_statistics_match_statsmodels():
    (x, (y, *_)), weights = curves(), RNG.uniform(0.5, 3, 60)
    expected = sm.WLS(y, like_bs(x, [3, 5, 7]), weights).fit()
    fit, k = jb.fit(jb.BSpline(knots=[3, 5, 7]), x, y, weights=weights), 8
    close(fit.coef, expected.params)
    close(fit.residuals(x, y), expected.resid)
    for ours, theirs in [
        (fit.rss, expected.ssr),
        (fit.loglik, expected.llf),
        (fit.aic, expected.aic + 2),
        (fit.aicc, expected.aic + 2 + 2 * k * (k + 1) / (60 - k - 1)),
        (fit.bic, expected.bic + np.log(60)),
        (fit.gcv, 60 * expected.ssr / expected.df_resid**2),
        (fit.sigma**2, expected.scale),
        (fit.sigma2_ml, expected.ssr / 60),
        (fit.r_squared, expected.rsquared),
    ]:
        close(ours, theirs)


def test_growth_reveals_ill_conditioning_that_the_pivots_hide(x64):
    # Every pivot of this matrix is 0.2 of its diagonal entry, yet its inverse doubles with each row.
    root = np.eye(30) - 2 * np.eye(30, k=1)
    gram, right = root.T @ root, RNG.normal(size=(30, 1))

    @jit
    def run():
        factor, projected, growth = cholesky(to_band(gram[:, :, None], 2), right)
        return factor.square()[:, :, 0], projected, factor.forward(right), growth

    factor, projected, forward, growth = run()
    close(factor, root)
    close(projected, np.linalg.solve(root.T, right))
    close(forward, projected)
    assert growth[0] > 4.0**29


@pytest.mark.parametrize("spread", [1e-1, 1e-3, 1e-5, 3e-7])
def test_accuracy_follows_the_condition_number_not_its_square(spread):
    u, v = RNG.normal(size=(2, 8, 50))
    x = np.stack([u, u + spread * v], axis=-1)
    close(jb.fit(jb.Linear([0, 1]), x, 1 + x @ [2, -1]).coef, np.tile([1, 2, -1], (8, 1)), 1e-14 / spread)


@slow
def test_rank_is_that_of_the_svd_on_few_scattered_points():
    x = np.where(RNG.random((500, 12)) < 0.3, np.nan, RNG.integers(0, 21, (500, 12)) / 2)
    y, knots = RNG.normal(size=x.shape), [2, 4, 6, 8]
    with quietly():
        fit = jb.fit(jb.BSpline(knots=knots, boundary=(0, 10)), x, y)
    fitted = fit.predict(x)
    for i, seen in enumerate(~np.isnan(x)):
        columns = like_bs(x[i, seen], knots, (0, 10))
        assert fit.rank[i] == np.linalg.matrix_rank(columns, 1e-11) == (~fit.dropped[i]).sum()
        with np.errstate(divide="ignore"):
            expected = columns @ least_squares(columns, y[i, seen])[0]
        close(fitted[i, seen], expected, 1e-7)
        close(columns @ fit.coef[i], expected, 1e-7)

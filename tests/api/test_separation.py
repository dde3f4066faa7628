import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import statsmodels.api as sm
from scipy import stats

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import as_users, close, slow

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")

SEPARATED = jb.Status.SEPARATED
X = np.linspace(0, 1, 24)
GROUPS = {"x": X, "g": np.arange(24) % 3}
COUNTS = np.random.default_rng(0).negative_binomial(5, 5 / 55, (300, 24))


def flat(y, family="negative_binomial"):
    return jb.fit(jb.Polynomial(degree=0), X, y, family=family)


@slow(after=1)
@pytest.mark.parametrize("smooth", [jb.Linear("x"), jb.PSpline("x", n_basis=6)])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "quasipoisson"])
def test_a_level_of_zeros_leaves_the_fit_of_the_other_levels(family, smooth):
    on = GROUPS["g"] < 2
    y, smooth = COUNTS[0] * (1 + 3 * (X > 0.5)) * on, smooth.bind(GROUPS)
    fit = jb.fit(jb.Factor("g") + smooth, GROUPS, y, family=family)
    rest = jb.fit(jb.Factor("g") + smooth, {name: each[on] for name, each in GROUPS.items()}, y[on], family=family)
    assert (fit.status, fit.n, fit.rank) == (SEPARATED, 24, rest.rank + 1) and not fit.dropped.any()
    close([fit.deviance, fit.edf], [rest.deviance, rest.edf + 1], 1e-5)
    close(fit.coef[1], rest.coef[1], 1e-5)
    assert list(np.isinf(fit.coef_se)) == [name == "g[2]" for name in fit.names]
    assert np.isinf(fit.cov).sum() == 1 and list(np.isinf(fit.predict_se(GROUPS))) == list(~on)
    assert fit.predict(GROUPS)[~on].max() < 1e-7
    close(np.array(fit.interval(GROUPS))[:, ~on], [[0] * 8, [np.inf] * 8])
    if family != "quasipoisson":
        close(fit.aic, rest.aic + 2, 1e-6)
    close(fit.coef_se[1], rest.coef_se[1], 1e-5)
    assert next(line for line in fit.summary().splitlines() if line.startswith("g[2]")).split()[2:] == [
        "inf",
        "nan",
        "nan",
    ]


@slow
def test_separated_rows_say_nothing_of_a_dispersion():
    y = np.array([X == 0, 0 * X])
    fit = jb.fit(jb.NaturalSpline(df=4), X, y, family="quasipoisson")
    close(jb.compare(flat(y, "quasipoisson"), fit).p_value, [np.nan, 1])
    assert np.isnan(fit.dispersion).all()


@slow
def test_descent_agrees_on_counts_that_are_all_zero():
    assert jb.cross_check(jb.Linear(), X, 0 * X, family="poisson").agree


@slow
def test_in_the_limit_the_zeros_cost_nothing():
    y, on = COUNTS[0] * (X > 0.5), X > 0.5
    fit = jb.fit(jb.NaturalSpline(df=4), X, y, family="poisson")
    span = scipy.linalg.orth(fit.design_matrix(X)[on])
    other = sm.GLM(y[on], span, sm.families.Poisson()).fit(tol=1e-12)
    assert fit.status == SEPARATED and span.shape[1] == 4
    close([fit.loglik, fit.aic], [other.llf, other.aic + 2], 1e-9)
    close(fit.predict(X), np.r_[np.zeros(12), other.fittedvalues], 1e-7)
    close(fit.predict_se(X)[on], other.get_prediction().se_mean, 1e-3)


@slow
@as_users
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_gene_that_switches_off_gets_a_tiny_p_and_one_that_is_never_on_gets_1(dtype):
    y = (COUNTS * (X > 0.5)).astype(dtype)
    y[0] = 0
    fit = jb.fit(jb.NaturalSpline(df=4), X.astype(dtype), y, family="negative_binomial")
    p = jb.compare(flat(y), fit).p_value
    assert (fit.status == SEPARATED).all() and p[0] == 1 and p[1:].max() < 1e-5
    assert fit.loglik[0] == 0 and np.isnan(fit.r_squared[0])


@slow
@as_users
def test_every_sparse_gene_gets_a_p_value_under_a_penalty():
    rng = np.random.default_rng(0)
    y = np.r_[
        COUNTS * (X > 0.5), rng.negative_binomial(0.5, 0.5 / (0.5 + rng.lognormal(-1.5, 1.5, (300, 1))), (300, 24))
    ]
    p = jb.compare(flat(y), jb.fit(jb.PSpline(n_basis=10), X, y, family="negative_binomial")).p_value
    assert p[:300].max() < 1e-4 and not np.isnan(p).any() and np.mean(p[300:] < 0.05) < 0.1


@slow(after=1)
@pytest.mark.parametrize("basis", [jb.Linear(), jb.PSpline(n_basis=6)])
def test_outcomes_that_a_line_parts(basis):
    fit = jb.fit(basis, X, X > 0.5, family="binomial")
    assert fit.status == SEPARATED and fit.loglik == 0 and "SEPARATED" in fit.summary()
    close(fit.predict(X), X > 0.5, 1e-7)
    close(fit.aic, 4, 1e-6)
    close(jb.compare(flat(X > 0.5, "binomial"), fit).p_value, stats.chi2.sf(48 * np.log(2), 1), 1e-4)


@slow
def test_a_separated_candidate_can_win():
    chosen = jb.select([jb.Polynomial(degree=0), jb.Polynomial(degree=1)], X, X > 0.5, family="binomial")
    assert (chosen.best, chosen.status) == (1, SEPARATED) and np.isinf(chosen.fit.coef_se).all()


@slow
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_means_that_are_tiny_at_a_maximum_are_not_separated(dtype):
    x = np.linspace(-1, 1, 101)
    peak = np.random.default_rng(0).poisson(1e4 * np.exp(-60 * x**2))
    fit = jb.fit(
        jb.Polynomial(degree=2), x.astype(dtype), jnp.asarray(peak) if dtype == "f4" else peak, family="poisson"
    )
    assert fit.status == jb.Status.OK and fit.predict(1.0) < 1e-20
    assert abs(fit.coef[2] + 60) < 3 * fit.coef_se[2] < 1.5


@slow
def test_counts_in_tiny_units_are_not_taken_for_zeros():
    y = np.r_[0, COUNTS[0, 1:] * X[1:]]
    plain, tiny = (jb.fit(jb.PSpline(n_basis=6), X, y * unit, family="quasipoisson") for unit in (1, 1e-12))
    assert tiny.status == jb.Status.OK
    close(tiny.interval(X), np.array(plain.interval(X)) * 1e-12, 1e-4)


@slow
def test_traced_fits_reach_the_limit_and_keep_gradients_finite(x64):
    y = np.r_[COUNTS[:2] * (X > 0.5), COUNTS[:2], 0 * COUNTS[:1]].astype(float)

    def total(offset):
        fit = jb.fit(jb.NaturalSpline(df=4), X, y, family="negative_binomial", offset=offset)
        return fit.aic.sum(), fit.status

    (value, status), slope = jit(jax.value_and_grad(total, has_aux=True))(np.zeros(24))
    assert list(status) == [SEPARATED, SEPARATED, 0, 0, SEPARATED]
    close(value, total(np.zeros(24))[0], 1e-8)
    close(slope @ np.cos(20 * X), (total(1e-4 * np.cos(20 * X))[0] - total(-1e-4 * np.cos(20 * X))[0]) / 2e-4, 1e-3)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxbasis as jb
from jaxbasis.inference.tails import f_tail, t_critical
from tests.evaluating import jit
from tests.oracles import central_difference, close, curves, quietly, slow

RNG = np.random.default_rng(0)
TABLE = {"a": RNG.random(90), "b": 50 + RNG.normal(size=90), "g": RNG.choice(["p", "q", "r"], 90)}
Y = np.sin(6 * TABLE["a"]) + (TABLE["g"] == "q") + 0.1 * TABLE["b"] + RNG.normal(0, 0.3, 90)
WEIGHTS = RNG.uniform(0.5, 2, 90)
MODEL = jb.Linear("b") + jb.Factor("g") + jb.Polynomial("a", degree=3)


@pytest.mark.parametrize("intercept", [True, False])
def test_errors_match_statsmodels(intercept):
    fit = jb.fit(MODEL, TABLE, Y, weights=WEIGHTS, intercept=intercept)
    other = sm.WLS(Y, fit.design_matrix(TABLE), WEIGHTS).fit()
    close(fit.coef_se, other.bse)
    close(fit.cov, other.cov_params())
    close(fit.interval(TABLE, 0.9), other.get_prediction().conf_int(alpha=0.1).T)
    rows = np.zeros((90, 7))
    rows[:, 4:] = [1, 2, 3] * TABLE["a"][:, None] ** [0, 1, 2]
    close(fit.predict_se(TABLE, derivative=1, wrt="a"), np.sqrt(np.diag(rows @ other.cov_params() @ rows.T)))
    assert list(fit.term_edf) == [1, 3 - intercept, 3]


@pytest.mark.parametrize(
    ("basis", "intercept"),
    [
        (MODEL, True),
        (jb.BSpline("a", df=5), True),
        (jb.Linear("b") + jb.PSpline("a"), True),
        (jb.Linear("b") + jb.Polynomial("a", degree=2), False),
    ],
)
def test_a_term_has_a_centred_curve_and_a_band(basis, intercept):
    fit = jb.fit(basis, TABLE, Y, weights=WEIGHTS, intercept=intercept)
    rows = fit.design_matrix(TABLE)
    means = np.average(rows, 0, None if basis.is_penalised else WEIGHTS)
    rows = (rows - intercept * means) * [name[0] == "a" or "(a)" in name for name in fit.names]
    at = {"a": TABLE["a"]}
    close(fit.predict(at, term="a"), rows @ fit.coef)
    close(fit.predict_se(at, term=-1), np.sqrt(np.diag(rows @ fit.cov @ rows.T)))
    close(fit.predict(at, derivative=1, term="a"), fit.predict(TABLE, derivative=1, wrt="a"))


@slow(after=1)
@pytest.mark.parametrize("basis", [jb.BSpline(df=8), jb.PSpline()])
def test_intervals_cover_95_percent(basis):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 40)
    truth = np.sin(5 * x)
    y, new = truth + rng.normal(0, 0.3, (2, 4000, 40))
    fit = jb.fit(basis, x, y)
    for kind, target in (("confidence", truth), ("prediction", new)):
        lower, upper = fit.interval(x, kind=kind)
        # A Bayesian band is a little wide on average.
        assert 0.94 < np.mean((lower < target) & (target < upper)) < (0.975 if basis.is_penalised else 0.96)


def test_loocv_equals_refitting():
    x, y = curves(gaps=0.1)
    basis = jb.BSpline(knots=[3, 6], boundary=(-1, 11))
    refits = jb.fit(basis, x, np.where(np.eye(60, dtype=bool), np.nan, y[0]))
    fit = jb.fit(basis, x, y)
    close(fit.loocv(x, y)[0], np.nanmean((np.diag(refits.predict(x)) - y[0]) ** 2))
    close(jb.select([basis], x, y, criterion="loocv").scores[:, 0], fit.loocv(x, y))
    with pytest.raises(ValueError, match="rows that were fitted"):
        fit.loocv(x[:50], y[:, :50])


def test_compare_is_the_f_test():
    small, large = (jb.fit(basis, TABLE, Y, weights=WEIGHTS) for basis in (jb.Linear("b"), MODEL))
    others = [sm.WLS(Y, fit.design_matrix(TABLE), WEIGHTS).fit() for fit in (large, small)]
    test = jb.compare(small, large)
    assert (test.statistic, test.p_value, test.df) == pytest.approx(others[0].compare_f_test(others[1]), 1e-9, 0)
    traced = jit(jb.compare)(small, large)
    assert traced.p_value == pytest.approx(test.p_value, 1e-3, 0)
    with pytest.raises(ValueError, match="smaller model first"):
        jb.compare(large, small)
    with pytest.raises(ValueError, match="or weights"):
        jb.compare(jb.fit(jb.Linear("b"), TABLE, Y), large)
    with pytest.raises(ValueError, match="different rows"):
        jb.compare(jb.fit(jb.Linear("b"), TABLE, np.r_[np.nan, Y[1:]]), large)


@pytest.mark.parametrize("larger", [jb.BSpline(df=6), jb.PSpline()])
def test_compare_keeps_its_level(larger):
    x = np.linspace(0, 1, 40)
    y = x + np.random.default_rng(0).normal(size=(4000, 40))
    y[:100] += 2 * np.sin(7 * x)
    p = jb.compare(jb.fit(jb.Linear(), x, y), jb.fit(larger, x, y)).p_value
    assert 0.03 < np.mean(p[100:] < 0.05) < 0.06 and np.mean(p[:100] < 0.05) > 0.95


@slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-8), ("f4", 2e-3)])
def test_in_graph_tails_match_scipy(x64, dtype, tolerance):
    df, level = np.meshgrid([0.6, 1, 2.5, 10, 300, 1e4, 1e6], [0.1, 0.5, 0.95, 0.999])
    found = t_critical(jnp.asarray(level, dtype), jnp.asarray(df, dtype))
    np.testing.assert_allclose(found, stats.t.ppf((1 + level) / 2, df), tolerance)
    grid = np.meshgrid([0, 0.3, 1, 1.2, 4], [1, 2.7, 30], [1, 8.5, 500, 1e4])
    np.testing.assert_allclose(f_tail(*(jnp.asarray(each, dtype) for each in grid)), stats.f.sf(*grid), tolerance)
    if dtype == "f8":
        slope = central_difference(lambda df: stats.t.ppf(0.975, df), 7.0, 1.0)
        close(jax.grad(t_critical, 1)(0.95, jnp.asarray(7.0)), slope, 1e-7)


@slow
def test_a_summary_names_what_was_dropped_and_a_batch_is_brief():
    with quietly():
        text = jb.fit(jb.Linear(["b", "c"]) + jb.PSpline("a"), TABLE | {"c": 2 * TABLE["b"]}, Y).summary()
        x, y = curves(3000)
        y[0] = np.nan
        batch = jb.fit(jb.PSpline(), x, y)
    assert (
        "Dropped: c\n" in text and "Pr(>|t|)" in text and "PSpline('a', n_basis=20)  " in text and "ps(a)" not in text
    )
    assert "2,999 OK, 1 NO_DATA" in batch.summary() and len(repr(batch.summary()).splitlines()) < 12
    assert "NO_DATA" in batch[0].summary()


def test_wrong_requests_raise():
    fit = jb.fit(MODEL, TABLE, Y, weights=WEIGHTS)
    for options, message in [
        ({"level": 95}, "between 0 and 1"),
        ({"kind": "band"}, "kind must"),
        ({"term": "z"}, "term is"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.interval(TABLE, **options)


@slow
def test_an_offset_or_weights_that_were_fitted_cannot_be_forgotten():
    fit = jb.fit(MODEL, TABLE, Y, weights=WEIGHTS, offset=(offset := np.cos(9 * TABLE["a"])))
    assert np.isfinite(fit.loocv(TABLE, Y, weights=WEIGHTS, offset=offset))
    for given in ({"weights": WEIGHTS}, {"offset": offset}):
        with pytest.raises(ValueError, match="not the rows that were fitted"):
            fit.loocv(TABLE, Y, **given)
    with pytest.raises(ValueError, match="has an offset"):
        fit.residuals(TABLE, Y)

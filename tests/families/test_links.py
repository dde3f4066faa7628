"""Families as objects, with each of R's links."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import optimize, stats
from sklearn.base import clone

import jaxbasis as jb
from jaxbasis.cli import main
from jaxbasis.families.links import LINKS
from tests.evaluating import jit
from tests.oracles import central_difference, close, like_bs, pspline, quietly, slow

X = np.linspace(0, 1, 150)
SPLINE, COLUMNS = jb.BSpline(knots=[0.5], boundary=(0, 1)), like_bs(X, [0.5])
TRIALS = np.random.default_rng(8).integers(1, 8, 150).astype(float)
FAMILIES = [
    jb.Binomial("probit"),
    jb.Gaussian("log"),
    jb.Gamma("inverse"),
    jb.Binomial("cloglog"),
    *map(jb.Binomial, ["cauchit", "log", "identity"]),
    jb.Gaussian("inverse"),
    jb.Gamma("identity"),
    *map(jb.Poisson, ["identity", "sqrt"]),
    *(jb.NegativeBinomial(3, link) for link in jb.NegativeBinomial.links),
    jb.QuasiPoisson("sqrt"),
    jb.QuasiBinomial("probit"),
]


def draw(family, count=3):
    """y, and the options of its fit."""
    rng, shape = np.random.default_rng(1), (count, len(X))
    mean = (0.4 if family.weights_are_trials else 6) * np.exp(0.4 * np.sin(5 * X))
    offset = 0.05 * abs(family.link_function(mean)).min() * np.cos(40 * X)
    if family.weights_are_trials:
        return rng.binomial(TRIALS.astype(int), mean, shape) / TRIALS, {"weights": TRIALS, "offset": offset}
    if isinstance(family, jb.Gaussian):
        return rng.normal(mean, 3 / np.sqrt(TRIALS), shape), {"weights": TRIALS, "offset": offset}
    varied = mean * (np.ones(shape) if isinstance(family, jb.Poisson) else rng.gamma(3, 1 / 3, shape))
    return varied if isinstance(family, jb.Gamma) else rng.poisson(varied).astype(float), {"offset": offset}


def oracle(family):
    names = {"cloglog": "CLogLog", "cauchit": "Cauchy", "inverse": "InversePower"}
    link = getattr(sm.families.links, names.get(family.link, family.link.title()))()
    kind = getattr(sm.families, type(family).__name__.removeprefix("Quasi"))
    return kind(link, check_link=False, **{"alpha": 1 / family.theta} if family.theta else {})


def glm(family, y, offset, weights=None):
    used, shares = ~np.isnan(y), family.weights_are_trials
    response = np.c_[y * TRIALS, (1 - y) * TRIALS] if shares else y
    given = None if shares or weights is None else weights[used]
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(response[used], COLUMNS[used], oracle(family), offset=offset[used], var_weights=given)
        found = model.fit(maxiter=500, tol=0, atol=1e-13, tol_criterion="params", scale=1.0)
        return found, found.null_deviance


@slow(after=2)
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_each_link_matches_statsmodels(family):
    y, options = draw(family)
    y[1, ::3] = np.nan
    ours, (theirs, null) = jb.fit(SPLINE, X, y, family=family, **options)[1], glm(family, y[1], **options)
    scale = theirs.pearson_chi2 / theirs.df_resid if family.has_dispersion else 1
    close([ours.coef, ours.coef_se], [theirs.params, theirs.bse * np.sqrt(scale)], 1e-7)
    close([ours.deviance, ours.dispersion], [theirs.deviance, scale], 1e-8)
    close(ours.r_squared, 1 - theirs.deviance / null, 1e-5)
    if isinstance(family, jb.Gaussian):
        sd = np.sqrt(theirs.deviance / ours.n / TRIALS[~np.isnan(y[1])])
        close(ours.aic, 2 * 6 - 2 * stats.norm.logpdf(theirs.model.endog, theirs.mu, sd).sum())
    elif isinstance(family, jb.Gamma):
        close(ours.loglik, theirs.family.loglike(theirs.model.endog, theirs.mu, scale=theirs.deviance / ours.n))
    elif family.has_likelihood:
        close(ours.aic, theirs.aic)
    eta, se = COLUMNS @ theirs.params, np.sqrt(scale * np.einsum("np,pq,nq->n", COLUMNS, theirs.cov_params(), COLUMNS))
    link, reach = theirs.family.link, se * (stats.t(95) if family.has_dispersion else stats.norm).ppf(0.975)
    close([ours.predict(X), ours.predict_se(X)], [link.inverse(eta), se * abs(link.inverse_deriv(eta))], 1e-7)
    close(ours.interval(X), np.sort([link.inverse(eta - reach), link.inverse(eta + reach)], 0), 1e-7)
    close(ours.predict(X, 1), central_difference(ours.predict, X, 1.0), 1e-6)


@slow
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_descent_and_float32_agree(family):
    y, options = draw(family)
    both = jb.cross_check(SPLINE, X, y, family=family, **options)
    assert both.agree.all() and (both.descent.steps > 3).all()
    narrow = jb.fit(SPLINE, X.astype("f4"), y.astype("f4"), family=family, **options)
    close(narrow.predict(X), both.closed_form.predict(X), 1e-3)


@slow
@pytest.mark.parametrize("basis", [SPLINE, jb.PSpline(n_basis=6)], ids=repr)
@pytest.mark.parametrize("family", FAMILIES[:4], ids=str)
def test_gradients_match_differences(x64, family, basis):
    (y, *_), options = draw(family)
    y = np.where(X[7] == X, np.nan, y)

    def loss(x):
        fit = jb.fit(basis, x, y, family=family, **options)
        return fit.aic + fit.predict(0.3)

    direction = np.sin(np.pi * X) * np.random.default_rng(0).normal(size=len(X))
    close(jit(jax.grad(loss))(X) @ direction, central_difference(loss, X, direction, 1e-4), 1e-3)


@slow
@pytest.mark.parametrize("family", FAMILIES[:5], ids=str)
def test_a_smooth_is_at_the_optimum_of_its_penalised_deviance(family):
    (y, *_), options = draw(family)
    fit, theirs = jb.fit(jb.PSpline(n_basis=8), X, y, family=family, **options), oracle(family)
    (columns, root), weights = pspline(X, 8, (0, 1)), options.get("weights", 1.0)

    def residuals(coef):
        deviances = theirs.resid_dev(y, theirs.link.inverse(columns @ coef + options["offset"]), weights)
        return np.r_[deviances, np.sqrt(fit.smoothing) * root @ coef]

    best = optimize.least_squares(residuals, np.full(8, theirs.link(y.mean())), xtol=1e-14, ftol=1e-14, x_scale="jac")
    assert fit.status == jb.Status.OK and 3 < fit.edf < 7
    close(fit.predict(X, scale="link"), columns @ best.x, 1e-5)


# edf, AIC, and the mean and its error at 0.3, from mgcv 1.8: s(x, bs = "ps", k = 10) by REML, with knots (-3:10) / 7.
MGCV = {
    jb.Binomial("probit"): (3.865296, 376.8279, 0.5554317, 0.03585372),
    jb.Binomial("cauchit"): (3.769562, 376.3987, 0.5580809, 0.03591547),
    jb.Gaussian("log"): (4.995911, 558.7497, 8.770698, 0.2509744),
    jb.Gamma("inverse"): (3.753244, 753.1937, 7.850526, 0.6673339),
    jb.Gamma("identity"): (4.251072, 753.2912, 7.800929, 0.6074805),
    jb.Poisson("sqrt"): (4.421691, 705.4919, 8.505706, 0.4488355),
    jb.NegativeBinomial(3): (3.192029, 817.8266, 7.883441, 0.6711481),
}


@slow
@pytest.mark.parametrize("family", MGCV, ids=str)
def test_a_smooth_matches_mgcv(family):
    ((y, *_), options), (edf, aic, mean, se) = draw(family), MGCV[family]
    fit = jb.fit(jb.PSpline(n_basis=10), X, y, family=family, **options)
    np.testing.assert_allclose([fit.edf, fit.predict(0.3), fit.predict_se(0.3)], [edf, mean, se], 1e-4)
    assert abs(fit.aic - aic) < 0.1


@slow
@pytest.mark.parametrize("family", [jb.Gaussian("log"), jb.Gaussian("inverse"), jb.Gamma("inverse")], ids=str)
@pytest.mark.parametrize("basis", [SPLINE, jb.PSpline(n_basis=8)], ids=repr)
def test_the_units_of_y_do_not_matter(family, basis):
    y, units = draw(family)[0][0], np.array([[1e-15], [1], [1e15]])
    fit = jb.fit(basis, X, y * units, family=family)
    close(fit.predict(X) / units, np.tile(fit[1].predict(X), (3, 1)), 1e-5)
    close(fit.aic - 2 * len(X) * np.log(units[:, 0]), np.full(3, fit.aic[1]), 1e-6)


@slow
@pytest.mark.parametrize("link", ["probit", "cloglog", "cauchit"])
def test_separation_is_found_under_any_link_that_allows_it(link):
    y = np.stack([X > 0.4, X < 0, (X > 0.4) != (np.arange(150) % 7 == 0)]).astype(float)
    with quietly():
        fit = jb.fit(jb.Linear(), X, y, family=jb.Binomial(link))
    assert list(fit.status) == [jb.Status.SEPARATED, jb.Status.SEPARATED, jb.Status.OK]
    assert abs(fit.loglik[:2]).max() < 1e-5


@slow
@pytest.mark.parametrize("family", [jb.Poisson("identity"), jb.Poisson("sqrt"), jb.Binomial("log")], ids=str)
def test_an_optimum_on_the_edge_of_the_range_is_not_called_ok(family):
    y = np.maximum(np.round(40 * X**3 - 3), 0) if isinstance(family, jb.Poisson) else (X > 0.5) | (X[9] == X)
    with pytest.warns(jb.FitWarning, match="NOT_CONVERGED"):
        jb.fit(jb.Linear(), X, y, family=family)


@slow
def test_a_start_outside_the_range_and_collinear_columns_are_no_obstacle():
    y = np.random.default_rng(0).gamma(0.7, (0.2 + 5 * X) / 0.7, (40, len(X)))
    fit = jb.fit(jb.Linear(), X, y, family=jb.Gamma("identity"))
    scores = ((y - fit.predict(X)) / fit.predict(X) ** 2) @ np.c_[X**0, X]
    assert abs(scores).max() < 1e-4
    with quietly():
        twice = jb.fit(jb.Linear() + jb.Linear(), X, y, family=jb.Gamma("identity"))
    assert (twice.status == jb.Status.RANK_DEFICIENT).all()
    close(twice.coef[:, :2], fit.coef, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_log_odds_keep_their_digits_in_the_tails(x64, dtype):
    eta = np.array([-200, -29, -12.1, -11.9, -5.1, -4.9, -4.7, -4.5, -0.1, 0.5, 3, 20])
    hazard = np.exp(eta)
    for name, expected in {
        "probit": stats.norm.logcdf(eta) - stats.norm.logsf(eta),
        "cloglog": hazard + np.log(-np.expm1(-hazard)),
        "cauchit": stats.cauchy.logcdf(eta) - stats.cauchy.logsf(eta),
    }.items():
        found = jit(LINKS[name].log_odds)(eta.astype(dtype))
        np.testing.assert_allclose(found, expected, 1e-12 if dtype == "float64" else 1e-5, err_msg=name)


@slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("link", ["probit", "cloglog", "cauchit"])
def test_the_derivatives_that_reml_and_its_gradient_need_are_finite(x64, link, dtype):
    eta = np.arange(-100, 100, 0.25, dtype)

    def derivatives(eta):
        def once(function):
            return lambda eta: jax.jvp(function, (eta,), (eta * 0 + 1,))

        return once(once(lambda eta: jb.Binomial(link).derivatives(np.array([[0], [1]], dtype), eta[None], 1)))(eta)

    assert all(np.isfinite(each).all() for each in jax.tree.leaves(jit(derivatives)(eta)))


@slow
def test_a_narrow_peak_is_reached_on_the_log_scale():
    x = np.linspace(0, 100, 200)
    y = 100 * np.exp(-((x - 40) ** 2) / 2) + abs(np.random.default_rng(0).normal(size=(3, 200)))
    fit = jb.fit(jb.Polynomial(degree=2), x, y, family=jb.Gaussian("log"))
    for own, deviance in zip(y, fit.deviance, strict=True):
        best = optimize.least_squares(lambda p, y=own: p[0] * np.exp(-p[2] * (x - p[1]) ** 2) - y, [100, 40, 0.5])
        close(deviance, 2 * best.cost, 1e-7)


@slow
def test_a_log_link_whose_y_has_a_negative_mean_is_measured_against_zero():
    y = np.exp(8 * X - 5) - 3.5 * (X < 0.8) + np.random.default_rng(0).normal(0, 0.1, 150)
    fit = jb.fit(jb.Linear(), X, y, family=jb.Gaussian("log"))
    assert y.mean() < 0
    close(fit.r_squared, 1 - fit.deviance / (y @ y), 1e-8)


@slow
def test_information_that_is_out_of_range_is_not_called_usable():
    y = (np.array([[1e10], [1e-12], [1]]) / (1 + X)).astype("f4")
    with quietly():
        fit = jb.fit(jb.Linear(), X.astype("f4"), y, family=jb.Gaussian("inverse"))
    assert list(fit.status) == [jb.Status.NOT_CONVERGED, jb.Status.NOT_CONVERGED, jb.Status.OK]


@slow
@pytest.mark.parametrize("link", ["probit", "logit"])
def test_a_constant_explains_nothing_however_wide_the_offset(link):
    offset = np.linspace(-150, 150, 150)
    y = np.random.default_rng(0).normal(0, 4, 150) < offset
    assert abs(jb.fit(jb.Polynomial(degree=0), X, y, offset=offset, family=jb.Binomial(link)).r_squared) < 1e-8


def test_an_interval_that_crosses_the_pole_of_the_inverse_link_is_unbounded():
    lower, upper = LINKS["inverse"].interval(np.array([1.0, -1, -4]), np.array([2.0, 4, 1]))
    close([lower, upper], [[0.5, 0.25, -np.inf], [1, np.inf, -0.25]])


@slow(after=1)
@pytest.mark.parametrize(
    ("family", "norm"), [(jb.Huber(2), sm.robust.norms.HuberT(2)), (jb.Bisquare(3), sm.robust.norms.TukeyBiweight(3))]
)
def test_robust_constants_match_statsmodels(family, norm):
    y = np.sin(5 * X) + 0.2 * np.random.default_rng(0).standard_t(2, len(X))
    ours, theirs = jb.fit(SPLINE, X, y, family=family), sm.RLM(y, COLUMNS, norm).fit(500, 1e-13, conv="coefs")
    close([ours.coef, ours.coef_se], [theirs.params, theirs.bse], 1e-6)
    close(ours.robust_weights(X, y), theirs.weights, 1e-6)


def test_a_short_name_stands_for_the_default_object():
    assert jb.Poisson() == "poisson" == str(jb.Poisson("log")) and {"huber": 1}[jb.Huber()] == 1
    assert jb.Poisson("sqrt") not in ("poisson", jb.Poisson(), jb.QuasiPoisson("sqrt"))
    assert repr(pickle.loads(pickle.dumps(jb.NegativeBinomial(np.int64(3))))) == "NegativeBinomial(theta=3.0)"
    assert jb.fit(SPLINE, X, X**4, family=jb.Gaussian()).aic == jb.fit(SPLINE, X, X**4).aic


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jb.Poisson("probit"), "link of Poisson must be one of .*sqrt"),
        (lambda: jb.NegativeBinomial("log"), "theta must be one positive number"),
        (lambda: jb.NegativeBinomial([1, 2]), "theta must be one positive number"),
        (lambda: jb.Huber(0), "c must be one positive number"),
        (lambda: jb.fit(SPLINE, X, X, family=jb.Poisson), "not the class Poisson. Call it"),
        (lambda: jb.select([SPLINE], X, X, family=jb.Gaussian("log"), criterion="loocv"), "is for least squares"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@slow(after=1)
@pytest.mark.parametrize(
    ("family", "spelled"),
    [
        (jb.Gamma("inverse"), ["gamma", "--link", "inverse"]),
        (jb.NegativeBinomial(3, "sqrt"), ["negative-binomial(theta=3, link=sqrt)"]),
        (jb.Huber(2), ["huber(c=2)"]),
    ],
    ids=str,
)
def test_settings_reach_every_interface_and_the_saved_file(tmp_path, monkeypatch, family, spelled):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": X, "y": draw(jb.Gamma())[0][0]})
    expected = jb.fit(jb.Linear("x"), table, table.y, family=family)
    expected.save("fit.npz")
    table.to_csv("in.csv", index=False)
    assert main(["fit", "in.csv", "y ~ x", "--family", *spelled, "--save", "cli.npz"]) == 0
    for fit in (jb.load("fit.npz"), jb.load("cli.npz"), jb.tables.fit("y ~ x", table, family=family)[()]):
        assert fit.family == family
        close(fit.interval(table), expected.interval(table))
    cube = jb.xarray.fit(jb.Linear(), xr.DataArray(table.y.to_numpy(), {"x": X}), "x", family=family)
    close(cube.coef, expected.coef)
    model = clone(jb.sklearn.BasisRegressor(jb.Linear("x"), family=family))
    close(model.fit(table[["x"]], table.y).predict(table[["x"]]), expected.predict(table))

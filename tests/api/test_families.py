import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import as_users, central_difference, close, like_bs, quietly, slow

X = np.linspace(0, 1, 200)
SPLINE, SMOOTH = jb.BSpline(knots=[0.5], boundary=(0, 1)), jb.PSpline(n_basis=8)
COLUMNS, OFFSET = like_bs(X, [0.5]), np.random.default_rng(9).normal(0, 0.4, 200)
WEIGHTS = np.random.default_rng(8).integers(1, 6, 200).astype(float)
LINKED = ["poisson", "negative_binomial", "binomial", "gamma"]


def draw(family, count=8, seed=0, swing=1):
    rng, eta = np.random.default_rng(seed), np.tile(swing * np.sin(5 * X) + OFFSET, (count, 1))
    if family in ("huber", "bisquare"):
        return eta + 0.2 * rng.standard_t(2, eta.shape)
    if family == "binomial":
        return rng.binomial(WEIGHTS.astype(int), 1 / (1 + np.exp(-eta))) / WEIGHTS
    mean = np.exp(1 + eta) * (1 if family == "poisson" else rng.gamma(3, 1 / 3, eta.shape))
    return mean if family == "gamma" else rng.poisson(mean).astype(float)


def fit(basis, y, family, x=X, **options):
    return jb.fit(
        basis, x, y, family=family, offset=OFFSET, weights=WEIGHTS if family == "binomial" else None, **options
    )


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
def test_a_batch_with_gaps_and_an_offset_matches_statsmodels(family):
    y = draw(family)
    y[1, ::3] = np.nan
    ours, used = fit(SPLINE, y, family)[1], ~np.isnan(y[1])
    kinds = {
        "poisson": sm.families.Poisson(),
        "binomial": sm.families.Binomial(),
        "gamma": sm.families.Gamma(sm.families.links.Log()),
    }
    response = np.c_[y[1] * WEIGHTS, (1 - y[1]) * WEIGHTS] if family == "binomial" else y[1]
    theirs = sm.GLM(response[used], COLUMNS[used], kinds[family], offset=OFFSET[used]).fit(
        tol=0, atol=1e-13, tol_criterion="params"
    )
    close([ours.coef, ours.coef_se], [theirs.params, theirs.bse], 1e-7)
    close([ours.deviance, ours.r_squared], [theirs.deviance, 1 - theirs.deviance / theirs.null_deviance], 1e-8)
    close(
        ours.loglik,
        theirs.llf
        if family != "gamma"
        else kinds[family].loglike(y[1, used], theirs.mu, scale=theirs.deviance / used.sum()),
    )
    predicted = theirs.get_prediction(COLUMNS, offset=OFFSET)
    close(
        [ours.predict(X, offset=OFFSET), ours.predict_se(X, offset=OFFSET)],
        [predicted.predicted_mean, predicted.se_mean],
        1e-7,
    )
    close(ours.predict(X, 1, offset=0.3), central_difference(lambda x: ours.predict(x, offset=0.3), X, 1.0), 1e-7)


def test_the_negative_binomial_matches_statsmodels_from_a_sparse_matrix():
    y = draw("negative_binomial")
    y[2] = np.round(np.exp(2 + OFFSET))
    ours = fit(SPLINE, scipy.sparse.csr_array(y), "negative_binomial")
    theirs = sm.NegativeBinomial(y[0], COLUMNS, offset=OFFSET).fit(
        np.r_[ours.coef[0], 0.3], "newton", disp=0, tol=1e-12
    )
    close(np.r_[ours.coef[0], 1 / ours.theta[0]], theirs.params, 1e-6)
    close(ours.aic[0], theirs.aic)
    known = sm.GLM(y[0], COLUMNS, sm.families.NegativeBinomial(alpha=1 / ours.theta[0]), offset=OFFSET).fit(tol=1e-13)
    close(np.r_[ours.coef_se[0], ours.deviance[0]], np.r_[known.bse, known.deviance], 1e-7)
    assert ours.theta[2] > 1e6 and not ours.status.any()
    close(ours.loglik[2], fit(SPLINE, y, "poisson").loglik[2], 1e-7)


@pytest.mark.parametrize("family", ["huber", "bisquare"])
def test_m_estimates_match_statsmodels(family):
    y = draw(family)
    y[1, 0], y[2] = np.nan, 3 * X + OFFSET + (np.arange(200) == 50)
    ours, norm = (
        fit(SPLINE, y, family),
        sm.robust.norms.HuberT() if family == "huber" else sm.robust.norms.TukeyBiweight(),
    )
    for i in (0, 1):
        theirs = sm.RLM((y[i] - OFFSET)[i:], COLUMNS[i:], norm).fit(maxiter=500, tol=1e-13, conv="coefs")
        close([ours.coef[i], ours.coef_se[i]], [theirs.params, theirs.bse], 1e-7)
        close(ours.sigma[i], theirs.scale, 1e-7)
        close(ours.robust_weights(X, y, offset=OFFSET)[i, i:], theirs.weights, 1e-6)
    close(ours[2].predict(X), 3 * X)
    assert np.isnan(ours.aic).all() and not ours.status.any() and "MAD scale" in ours[0].summary()


def test_a_gaussian_offset_is_taken_from_y():
    y = draw("huber")
    shifted, plain = fit(SPLINE, y, "gaussian"), jb.fit(SPLINE, X, y - OFFSET)
    close(shifted.interval(X, offset=OFFSET), np.array(plain.interval(X)) + OFFSET)
    close(shifted.loocv(X, y, offset=OFFSET), plain.loocv(X, y - OFFSET))


@slow(after=1)
@pytest.mark.parametrize("basis", [SPLINE, SMOOTH])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_a_dataset_with_no_maximum_or_no_answer_says_so_and_alters_no_other(family, basis):
    y = draw(family)
    clean = fit(basis, y, family)
    y[0], y[1], y[2, 5], y[3], y[4] = 0, np.arange(200) == 199, -1, np.nan, np.arange(200) == 120
    y[5] = X > 0.4 if family == "binomial" else y[1, ::-1]
    with pytest.warns(jb.FitWarning):
        found = fit(basis, y, family)
    assert list(found.status[[0, 1, 5]]) == [jb.Status.SEPARATED] * 3 and np.isfinite(found.aic[[0, 1, 4, 5]]).all()
    assert list(found.status[2:4]) == [jb.Status.INVALID, jb.Status.NO_DATA] and np.isinf(found.aic[2:4]).all()
    assert found[0].predict(X).max() < 1e-6
    close(found.coef[6:], clean.coef[6:], 1e-12)


@slow
@pytest.mark.parametrize("family", [*LINKED, "huber"])
def test_descent_agrees(family):
    options = {"weights": WEIGHTS, "offset": OFFSET, "family": family}
    basis = jb.Ridge(jb.Linear()) + SPLINE if family == "poisson" else SPLINE
    both = jb.cross_check(basis, X, draw(family, 1)[0], smoothing=2.0 if basis.is_penalised else "reml", **options)
    assert both.agree and both.descent.steps > 3 and both.descent.status == jb.Status.OK
    close(both.descent.coef_se, both.closed_form.coef_se, 1e-6)


@slow
@pytest.mark.parametrize(("family", "basis"), [("negative_binomial", SMOOTH), ("gamma", SPLINE), ("bisquare", SPLINE)])
def test_gradients_are_those_of_the_solution(x64, family, basis):
    y, direction = draw(family, 2) + 0.5, np.random.default_rng(1).normal(size=(2, 200))
    y[0, 3] = np.nan

    @jit
    def results(y):
        found = fit(basis, y, family)
        return found.predict(0.3).sum() + found.coef_se.sum() + found.edf.sum()

    close((jit(jax.grad(results))(y) * direction).sum(), central_difference(results, y, direction, 1e-6), 1e-4)


@slow
@pytest.mark.parametrize("family", [*LINKED, "huber"])
def test_float32_and_own_x_follow_float64(family):
    y, basis = draw(family) * (1e4 if family in ("poisson", "gamma") else 1), SPLINE if family == "huber" else SMOOTH
    exact, narrow = fit(basis, y, family), fit(basis, jnp.asarray(y), family, np.tile(X, (8, 1)))
    assert narrow.coef.dtype == np.float32 and not narrow.status.any()
    assert abs(narrow.predict(X) - exact.predict(X)).max() < 1e-3 * y.std()
    np.testing.assert_allclose(narrow.aic, exact.aic, 1e-5, 0.1)


@slow
def test_select_scores_each_candidate_as_fit_does():
    y, candidates = draw("poisson"), [jb.Polynomial(degree=0), jb.Polynomial(degree=3), SPLINE]
    y[0], y[1] = draw("poisson", 1, 1, swing=0), 0
    with quietly():
        chosen = jb.select(candidates, X, y, family="poisson", offset=OFFSET, criterion="bic")
        fits = [fit(each, y, "poisson") for each in candidates]
    close(chosen.scores.T, [each.bic for each in fits])
    assert list(chosen.best[:2]) == [0, 0]
    close(chosen.predict(X, offset=OFFSET)[2], fits[chosen.best[2]].predict(X, offset=OFFSET)[2], 1e-7)
    close(chosen[2].fit.coef_se, fits[chosen.best[2]].coef_se[2], 1e-7)


@slow
@as_users
def test_the_genes_example(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--genes", "1000"])
    with quietly():
        result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "genes.py"))
    called, changes = result["called"], result["changes"]
    assert np.mean(~changes[called]) < 0.12 and called[changes].mean() > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: jb.fit(SPLINE, X, y, family="normal"), "must be one of"),
        (lambda y: jb.fit(SPLINE, X, y, family="poisson", offset=OFFSET[1:]), "offset has shape"),
        (lambda y: jb.fit(SMOOTH, X, y, family="poisson", smoothing="gcv"), "Use 'reml'"),
        (lambda y: jb.fit(SMOOTH, X, y, family="huber"), "give λ"),
        (lambda y: jb.select([SPLINE], X, y, family="huber"), "no likelihood"),
        (lambda y: jb.select([SPLINE], X, y, family="poisson", criterion="loocv"), "least squares"),
        (lambda y: fit(SPLINE, y, "poisson").interval(X, kind="prediction"), "Gaussian"),
        (lambda y: jb.compare(fit(SPLINE, y, "poisson"), fit(SPLINE, y, "huber")), "one family"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(draw("poisson"))

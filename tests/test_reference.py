import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import jaxbasis as jb
from tests import reference
from tests.oracles import close, quietly, slow

pytestmark = reference.needed


def check_aic(fit, expected, tolerance):
    """The correction for λ is mgcv's but for a part that depends on how it orders its columns."""
    plain, correction = expected["aic_edf"] or expected["aic"], 2 * (fit.corrected_edf - fit.edf)
    close(fit.aic - correction, plain, tolerance)
    share = 0.25 if " * " in repr(fit.basis) else 0.07
    assert correction == pytest.approx(expected["aic"] - plain, rel=share, abs=1e-9)


def check(fit, expected, fitted, predicted, tolerance=1e-8):
    assert fit.n == expected["n"] and expected["rank"] in (fit.rank, None)
    close(fitted[~np.isnan(fitted)][: len(expected["fitted"])], expected["fitted"], tolerance)
    close(predicted, reference.numbers(expected["predict"]["fit"]), tolerance)
    if expected["aic"] is None:
        assert fit.status == jb.Status.SATURATED and fit.aic == np.inf
        return
    for name in ("edf", "rss", "deviance", "gcv", "sigma", "r_squared", *["loglik", "bic"] * (not expected["smooths"])):
        close(getattr(fit, name), expected[name], tolerance)
    check_aic(fit, expected, tolerance)
    for name, linear in (expected["linear"] or {}).items():
        if linear:
            close(fit.coef[fit.names.index(name)], linear["coef"], tolerance)
    for smooth in expected["smooths"]:
        close(fit.term_edf[smooth["term"]], smooth["edf"], tolerance)


def check_uncertainty(fit, expected, tolerance):
    at = expected["predict"]
    close(fit.predict_se(at["x"]), reference.numbers(at["se"]), tolerance)
    for kind, key in (("confidence", "ci"), ("prediction", "pi")):
        close(fit.interval(at["x"], kind=kind), reference.numbers([at[f"{key}_lower"], at[f"{key}_upper"]]), tolerance)
    for name, linear in (expected["linear"] or {}).items():
        if linear:
            close(fit.coef_se[fit.names.index(name)], linear["se"], tolerance)
            row = next(line for line in fit.summary().splitlines() if line.startswith(f"{name} "))
            assert float(row.split()[-1]) == pytest.approx(linear["p_value"], rel=1e-3, abs=0)


@slow(after=10)
@pytest.mark.parametrize("case", reference.cases(penalised=False) + reference.cases(penalised=True))
def test_fits_match_r(case):
    x, y, weights = reference.problem(case)
    with quietly():
        fits = jb.fit(reference.basis(case["terms"]), x, y, weights=weights, smoothing=case["select"] or "reml")
    fitted = np.where(np.isnan(np.asarray(y, float)), np.nan, fits.predict(x))
    loocv, tolerance = fits.loocv(x, y, weights=weights), 1e-5 if case["select"] else 1e-8
    each = [((), case["expect"])] if case["mode"] == "single" else enumerate(case["expect"]["fits"])
    for i, expected in each:
        fit = fits[i]
        # One station's GCV has two minima, and mgcv stops at the higher.
        if case["id"] == "by_column_pspline_gcv_temperature" and fit.gcv < expected["gcv"] * (1 - 1e-6):
            assert np.sum(fits.gcv < [each["gcv"] * (1 - 1e-6) for each in case["expect"]["fits"]]) == 1
            continue
        check(fit, expected, fitted[i], fit.predict(expected["predict"]["x"]), tolerance)
        check_uncertainty(fit, expected, tolerance)
        close(loocv[i] * fit.n, expected["press"] or np.inf, tolerance)


@slow(after=1)
@pytest.mark.parametrize("case", reference.cases(penalised=True, modes=["single"]))
def test_lambda_means_what_it_does_in_mgcv(case):
    x, y, _ = reference.problem(case)
    lam = [value for smooth in case["expect"]["smooths"] for value in smooth["lambda"]]
    both = jb.cross_check(reference.basis(case["terms"]), x, y, smoothing=lam)
    close(both.closed_form.edf, case["expect"]["edf"], 1e-8)
    close(both.descent.rss, case["expect"]["rss"], 1e-7)
    assert both.agree


@pytest.mark.parametrize("case", reference.cases(penalised=False, modes=["sweep"]))
def test_sweeps_match_r_with_knots_left_to_the_data(case):
    x, y, _ = reference.problem(case)
    kinds = {"natural": jb.NaturalSpline, "bspline": jb.BSpline}
    candidates = [
        kinds[spec["kind"]](spec["x"], df=spec["df"]) if spec["kind"] in kinds else reference.term(spec)
        for (spec,) in case["candidates"]
    ]
    chosen = jb.select(candidates, x, y, criterion="aic")
    close(chosen.scores, case["expect"]["aic"], 1e-8)
    assert chosen.best == case["expect"]["best_aic"]
    expected = case["expect"]["fits"][chosen.best]
    check(chosen.fit, expected, chosen.fit.predict(x), chosen.predict(expected["predict"]["x"]))


@slow
@pytest.mark.parametrize("case", reference.cases(penalised=False, modes=["sweep"]))
def test_every_candidate_of_a_sweep_matches_r(case):
    x, y, _ = reference.problem(case)
    candidates = [reference.basis(specs) for specs in case["candidates"]]
    assert jb.select(candidates, x, y, criterion="bic").best == case["expect"]["best_bic"]
    for candidate, expected in zip(candidates, case["expect"]["fits"], strict=True):
        fit = jb.fit(candidate, x, y)
        check(fit, expected, fit.predict(x), fit.predict(expected["predict"]["x"]))


@slow(after=2)
@pytest.mark.parametrize("case", reference.cases(penalised=False))
def test_descent_agrees_with_the_closed_form(case):
    x, y, weights = reference.problem(case)
    with quietly():
        both = jb.cross_check(reference.basis(case["terms"]), x, y, weights=weights)
    assert np.all(both.gap < 1e-6) and np.all(both.descent.status == both.closed_form.status)


@slow(after=1)
@pytest.mark.parametrize("case", reference.cases(penalised=False))
def test_descent_agrees_in_float32(case):
    x, y, weights = reference.problem(case)
    both = jb.cross_check(reference.basis(case["terms"]), x, jnp.asarray(np.asarray(y)), weights=weights)
    assert np.all(both.gap < 1e-3) and np.all(both.descent.status == both.closed_form.status)


@slow(after=1)
@pytest.mark.parametrize("case", reference.cases(penalised=False, modes=["sweep"]))
def test_descent_scores_a_sweep_as_r_does(case):
    x, y, _ = reference.problem(case)
    chosen = jb.select(map(reference.basis, case["candidates"]), x, y, criterion="aic", solver=jb.Descent())
    close(chosen.scores, case["expect"]["aic"], 1e-10)


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "Filip", "Longley", "Wampler1", "Wampler4"])
def test_nist_digits_are_near_those_of_numpy_qr(name):
    certified = json.loads((reference.FOLDER / "nist" / "certified.json").read_text())[name]
    table = pd.read_csv(reference.FOLDER / "nist" / f"{name}.csv").astype(float)
    y, variables = table.pop("y").to_numpy(), table.to_numpy()
    if certified["degree"]:
        basis, columns = (
            jb.Polynomial("x", degree=certified["degree"]),
            variables ** np.arange(1, certified["degree"] + 1),
        )
    else:
        basis, columns = jb.Linear(list(table)), variables
    q, r = np.linalg.qr(np.c_[np.ones((len(y), int(certified["intercept"]))), columns])
    fit = jb.fit(basis, table, y, intercept=certified["intercept"])

    def digits(coef):
        return -np.log10(max(np.max(abs(coef / certified["coef"] - 1)), 1e-15))

    assert digits(fit.coef) > digits(scipy.linalg.solve_triangular(r, q.T @ y)) - 1.5
    close(fit.r_squared, certified["r_squared"], 1e-12)
    assert fit.sigma == pytest.approx(certified["residual_sd"], rel=1e-9, abs=1e-8 * (name == "Wampler1"))


@slow(after=2)
@pytest.mark.parametrize("case", [each for p in (False, True) for each in reference.cases(penalised=p, gaussian=False)])
def test_families_match_r(case):
    x, y, _ = reference.problem(case)
    fit, expected = jb.fit(reference.basis(case["terms"]), x, y, family=case["family"]), case["expect"]
    at, tolerance = expected["predict"], 1e-5 if case["select"] else 1e-8
    assert (fit.n, fit.status) == (expected["n"], jb.Status.OK)
    for name in ("edf", "deviance", "dispersion", "gcv", *["loglik", "bic"] * (not case["select"])):
        close(getattr(fit, name), expected[name], tolerance)
    check_aic(fit, expected, tolerance)
    close(fit.r_squared, 1 - expected["deviance"] / expected["null_deviance"], tolerance)
    close(fit.predict(x)[expected["fitted_rows"]], expected["fitted"], tolerance)
    close(fit.predict(at["x"], scale="link"), at["link"], tolerance)
    close(fit.predict_se(at["x"], scale="link"), at["se"], tolerance)
    close(fit.interval(at["x"]), [at["ci_lower"], at["ci_upper"]], tolerance)
    for name, linear in expected["linear"].items():
        close(fit.coef_se[fit.names.index(name)], linear["se"], tolerance)
        row = next(line for line in fit.summary().splitlines() if line.startswith(f"{name} "))
        assert float(row.split()[-1]) == pytest.approx(linear["p_value"], rel=1e-3, abs=0)
    for smooth in expected["smooths"]:
        close(fit.term_edf[smooth["term"]], smooth["edf"], tolerance)


@slow(after=2)
@pytest.mark.parametrize("case", reference.models("tests", "meaning"))
def test_formulas_match_mgcv(case):
    table, expected = pd.read_csv(reference.FOLDER / case["data"]), case["expect"]
    fit = jb.tables.fit(case["formula"], table, **case["options"])[()]
    rows, errors = table.iloc[expected["rows"]], np.array(expected["se"])
    assert (fit.n, fit.status) == (expected["n"], jb.Status.OK)
    # mgcv's range of x is 0.2% wider, which is nearly all of the difference.
    assert (abs(fit.predict(rows, scale="link") - expected["link"]) < errors / 20).all()
    np.testing.assert_allclose(fit.predict_se(rows, scale="link"), errors, rtol=0.02)
    close(fit.design_matrix(rows) @ fit.coef, fit.predict(rows, scale="link"))
    assert fit.edf == pytest.approx(expected["edf"], abs=0.05)
    assert fit.aic == pytest.approx(expected["aic"] or np.nan, abs=0.1, nan_ok=True)
    assert fit.dispersion == pytest.approx(expected["dispersion"], rel=1e-3)
    printed = {line.split()[0].replace("[", "").replace("]", ""): line for line in fit.summary().splitlines() if line}
    for term, estimate, error, _ in zip(*expected["coefficients"].values(), strict=True):
        found = [float(cell) for cell in printed[term].split()[1:3]]
        assert found == pytest.approx([estimate, error], abs=error / 50)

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


def check(fit, expected, fitted, predicted, tolerance=1e-8):
    assert (fit.n, fit.rank) == (expected["n"], expected["rank"])
    close(fitted[~np.isnan(fitted)][: len(expected["fitted"])], expected["fitted"], tolerance)
    close(predicted, reference.numbers(expected["predict"]["fit"]), tolerance)
    if expected["aic"] is None:
        assert fit.status == jb.Status.SATURATED and fit.aic == np.inf
        return
    for name in ("edf", "rss", "deviance", "loglik", "aic", "bic", "gcv", "sigma", "r_squared"):
        close(getattr(fit, name), expected[name], tolerance)
    for name, linear in (expected["linear"] or {}).items():
        if linear:
            close(fit.coef[fit.names.index(name)], linear["coef"], tolerance)


@pytest.mark.parametrize("case", reference.cases(penalised=False))
def test_fits_match_r(case):
    x, y, weights = reference.problem(case)
    with quietly():
        fit = jb.fit(reference.basis(case["terms"]), x, y, weights=weights)
    fitted = np.where(np.isnan(np.asarray(y, float)), np.nan, fit.predict(x))
    if case["mode"] == "single":
        check(fit, case["expect"], fitted, fit.predict(case["expect"]["predict"]["x"]))
        return
    for i, expected in enumerate(case["expect"]["fits"]):
        check(fit[i], expected, fitted[i], fit[i].predict(expected["predict"]["x"]))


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


@slow
@pytest.mark.parametrize("case", reference.cases(penalised=False))
def test_descent_agrees_with_the_closed_form(case):
    x, y, weights = reference.problem(case)
    with quietly():
        both = jb.cross_check(reference.basis(case["terms"]), x, y, weights=weights)
    assert np.all(both.gap < 1e-6) and np.all(both.descent.status == both.closed_form.status)


@slow
@pytest.mark.parametrize("case", reference.cases(penalised=False))
def test_descent_agrees_in_float32(case):
    x, y, weights = reference.problem(case)
    both = jb.cross_check(reference.basis(case["terms"]), x, jnp.asarray(np.asarray(y)), weights=weights)
    assert np.all(both.gap < 1e-3) and np.all(both.descent.status == both.closed_form.status)


@slow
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

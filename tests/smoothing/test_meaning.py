"""What the coefficients beside a smooth mean, what its criteria count, and which of two smooths is the larger."""

import functools
import operator

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.shortcuts import long_data
from tests.evaluating import jit
from tests.oracles import central_difference, close, curves, penalised, pspline, quietly, slow

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({name: RNG.random(120) for name in "abcdefijk"} | {"g": RNG.choice(list("pqr"), 120)})
TABLE["y"] = np.sin(6 * TABLE.a) * (1 + (TABLE.g == "q")) + 8 * TABLE.a * TABLE.b + RNG.normal(0, 0.2, 120)
WEIGHTS = RNG.uniform(0.2, 5, 120)
A, B = jb.PSpline("a", 6), jb.PSpline("b", 5)


@slow(after=2)
@pytest.mark.parametrize(
    ("basis", "intercept"),
    [
        (jb.Linear("b") + A, True),
        (A * B, True),
        (jb.Factor("g") + A, False),
        (jb.PSpline("a", 6, boundary=(0, 1), periodic=True), True),
        (jb.Factor("g") * (A + B), True),
        (A * jb.Linear("b"), True),
        ((A * B) * jb.Factor("g"), True),
        (A * jb.Ridge(jb.Linear("b")), True),
        (functools.reduce(operator.add, [jb.PSpline(name, 4) for name in "abcdefijk"]) + jb.Factor("g"), True),
    ],
)
def test_smooths_are_centred_on_the_rows_that_were_fitted(basis, intercept):
    y = np.array([TABLE.y, TABLE.y.where(TABLE.a < 0.8)])
    fit = jb.fit(basis, TABLE, y, weights=WEIGHTS, intercept=intercept, smoothing=1.0)
    columns = fit.design_matrix(TABLE)
    close((columns @ fit.coef[:, :, None])[:, :, 0], fit.predict(TABLE))
    close(np.sqrt(np.einsum("bnp,bpq,bnq->bn", columns, fit.cov, columns)), fit.predict_se(TABLE), 1e-7)
    # A level's own smooth is centred over all levels, so it is the columns that they share that have the mean 0.
    shared = [all(part.startswith("ps(") for part in name.split(":")) for name in fit.names]
    for own, row in zip(columns, y, strict=True):
        assert abs(own[~np.isnan(row)][:, shared].mean(0)).max() < 1e-13


@slow
def test_datasets_with_the_same_rows_share_their_columns():
    x, y = curves(3)
    fit = jb.fit(jb.PSpline(), x, y)
    assert fit.design_matrix(x).shape == (60, 20)
    close(fit.coef[:, 0], y.mean(1))


@slow
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_long_dataset_and_a_stream_are_centred_alike(weights, monkeypatch):
    basis = (jb.Factor("g") * A + B).bind(TABLE)
    whole = jb.fit(basis, TABLE, TABLE.y, weights=weights)
    parts = [
        (TABLE[rows], TABLE.y[rows], None if weights is None else weights[rows])
        for rows in (TABLE.a < 0.3, TABLE.a >= 0.3)
    ]
    monkeypatch.setattr(long_data, "LONG", 10)
    for fit in (jb.fit_stream(basis, parts), jb.fit(basis, TABLE, TABLE.y, weights=weights)):
        close(fit.coef, whole.coef, 1e-5)
        close(fit.aic, whole.aic, 1e-6)


def test_by_a_number_is_that_number_times_a_smooth_alone():
    fit = jb.tables.fit("y ~ s(a, k=6, by=b)", TABLE, smoothing=0.5)[()]
    splines, root = pspline(TABLE.a.to_numpy(), 6, (TABLE.a.min(), TABLE.a.max()))
    columns = np.c_[np.ones(120), splines * TABLE.b.to_numpy()[:, None]]
    expected = penalised(columns, [np.pad(root, [(0, 0), (1, 0)])], [0.5], TABLE.y.to_numpy())
    assert fit.term_names == (repr(A.by("b")),) and fit.smoothing.shape == (1,)
    close([fit.edf, fit.coef[0]], [expected.edf, expected.coef[0]])
    close(fit.predict({"a": TABLE.a, "b": 1.0}, term=0), splines @ expected.coef[1:])
    close(fit.design_matrix(TABLE) @ fit.coef, columns @ expected.coef)


@slow(after=1)
@pytest.mark.parametrize(
    ("formula", "count"),
    [
        ("g + s(a, k=5) + s(a, k=5, by=g)", 4),
        ("s(a, k=5, by=g) + s(a, k=5)", 4),
        ("s(a, k=5) + s(a, k=5, by=b) + s(a, k=5, by=c)", 3),
        ("s(a, k=5, by=g) + s(a, k=5, by=b)", 4),
        ("te(a, c, k=4, by=b) - 1", 2),
    ],
)
def test_no_smooth_is_lost_or_added(formula, count):
    with quietly():
        assert jb.tables.fit(f"y ~ {formula}", TABLE, smoothing=1.0)[()].smoothing.shape == (count,)


def test_a_smooth_with_no_constant_beside_it_is_refused():
    with pytest.raises(ValueError, match="needs its intercept"):
        jb.tables.fit("y ~ b + s(a) - 1", TABLE)


def test_a_period_is_never_taken_from_the_range_of_x():
    with pytest.raises(ValueError, match="needs boundary="):
        jb.PSpline(periodic=True)
    with pytest.raises(ValueError, match="needs boundary="):
        jb.tables.fit("y ~ s(a, bs='cp')", TABLE)
    months = np.arange(1, 13)
    fit = jb.fit(jb.PSpline(n_basis=8, boundary=(0.5, 12.5), periodic=True), months, 10 * np.sin(np.pi * months / 6))
    assert fit.predict([12, 1]) == pytest.approx([0, 5], abs=0.05)


@slow
def test_penalised_models_are_ordered_by_their_edf():
    additive, surface = (jb.tables.fit(f"y ~ {each}", TABLE)[()] for each in ("s(a) + s(b)", "te(a, b)"))
    assert surface.rank < additive.rank and jb.compare(additive, surface).p_value < 1e-10
    with pytest.raises(ValueError, match="fits no better"):
        jb.compare(surface, additive)


@slow(after=1)
@pytest.mark.parametrize("basis", [jb.PSpline(), jb.Ridge(jb.RBF(centers=[1, 3, 5, 7, 9, np.nan]))])
def test_every_route_adds_the_same_for_the_choice_of_lambda(basis):
    x, y = curves()
    shared, each = jb.fit(basis, x, y), jb.fit(basis, x, y[:3])
    added = shared.corrected_edf - shared.edf
    assert (added > 0).all() and added.max() < 1
    close(added[:3], each.corrected_edf - each.edf, 1e-6)
    close(shared.aic, 2 * (shared.corrected_edf + 1 - shared.loglik))
    close(shared.bic, np.log(60) * (shared.corrected_edf + 1) - 2 * shared.loglik)
    for options in ({"smoothing": "gcv"}, {"smoothing": shared.smoothing}):
        assert ((fit := jb.fit(basis, x, y, **options)).corrected_edf == fit.edf).all()


@slow
def test_a_smooth_that_has_shrunk_to_a_line_adds_nothing_for_its_lambda():
    y = np.sin(5 * TABLE.a.to_numpy()) + TABLE.b.to_numpy() + np.random.default_rng(1).normal(0, 0.3, (20, 120))
    line, smooth = (jb.fit(jb.PSpline("a", 10) + each, TABLE, y) for each in (jb.Linear("b"), jb.PSpline("b", 10)))
    straight = smooth.term_edf[:, 1] < 1.0001
    assert straight.sum() > 5 and abs(smooth.aic - line.aic)[straight].max() < 0.01


@slow
def test_the_corrected_aic_has_its_gradient(x64):
    def aic(y):
        return jb.fit(A + B, TABLE, y).aic

    y, direction = TABLE.y.to_numpy(), RNG.normal(size=120)
    close(jit(jax.grad(aic))(y) @ direction, central_difference(aic, y, direction, 1e-4), 1e-4)

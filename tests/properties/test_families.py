"""What must hold of a fit of any other family: it solves its own equations, or its status says that it does not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import jaxbasis as jb
from tests.oracles import as_users, slow
from tests.properties.cases import COLUMNS, PENALTY_ROOTS, cases, clear_datasets, span_of

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")

SPIKE = 1e5
DRAWS = {
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, eta.shape)),
    "binomial": lambda rng, eta: rng.binomial(5, special.expit(eta / 3)) / 5,
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(3, 1 / 3, eta.shape),
}


@st.composite
def linked_cases(draw, family):
    case, rng = draw(cases()), np.random.default_rng(draw(st.integers(0, 2**32)))
    y = DRAWS[family](rng, np.sin(5 * case.x) + np.full(case.y.shape, draw(st.sampled_from([2, -1, 12]))))
    if family != "binomial" and draw(st.booleans()):
        y[:, 0] = SPIKE
    return case._replace(y=y + 0 * case.y, weights=case.weights**0.5, units=(case.units[0], 1, 1))


def slopes(family, y, eta, theta):
    """Each row's score in η, and its expected information."""
    if family == "binomial":
        return y - special.expit(eta), special.expit(eta) * special.expit(-eta)
    mean = np.exp(eta)
    share = theta / (theta + mean) if theta is not None else 1 / mean if family == "gamma" else 1
    return (y - mean) * share, mean * share


def penalty_pull(case, kind, fit, i):
    """Sω. A P-spline's coefficients are reported less the first."""
    root = case.penalty_root(kind, fit.smoothing[i].sum())
    return root.T @ (root[:, 1:] @ fit.coef[i, 1:]) if len(root) else 0


@slow
@as_users
@pytest.mark.parametrize(("family", "kind"), [*((each, "bspline") for each in DRAWS), ("poisson", "pspline")])
@given(data=st.data())
def test_a_newton_step_from_the_answer_gains_nothing(checked, family, kind, data):
    case = data.draw(linked_cases(family))
    fit = case.fit(kind, family=family)
    eta = case.fitted(fit, scale="link")
    assert np.array_equal(fit.n, case.used.sum(1)) and (fit.status != jb.Status.INVALID).all()
    compared = np.zeros(len(eta), bool)
    for i in np.flatnonzero(fit.status <= jb.Status.RANK_DEFICIENT):
        x, y, weights = case.dataset(i)
        score, information = slopes(family, y, eta[i, case.used[i]], None if fit.theta is None else fit.theta[i])
        u, compared[i] = span_of(case, kind, x, weights * information, fit.smoothing[i].sum())
        if compared[i]:
            pull = COLUMNS[kind](x, case.knots).T @ (weights * score) - penalty_pull(case, kind, fit, i)
            rows = u.T @ case.rows(kind, x, weights * information, fit.smoothing[i].sum())
            norms = np.linalg.norm(rows, axis=0) + 1e-300
            step = np.linalg.lstsq((rows / norms).T, pull / norms)[0]
            assert step @ step < 1e-6 * max(1, fit.deviance[i]) and fit.rank[i] == u.shape[1]
    checked(compared, (fit.n > 9) & (fit.status != jb.Status.SEPARATED))
    # With no y at its limit and no spike, the maximum is to be found.
    for i in np.flatnonzero(fit.status >= jb.Status.NOT_CONVERGED):
        x, y, weights = case.dataset(i)
        tame = y.min() > 0 and SPIKE not in y and y.max() < (1 if family == "binomial" else 100 * y.min())
        assert not (tame and span_of(case, kind, x, weights, fit.smoothing[i].sum())[1] and fit.n[i] > 9)


def spline_coefficients(fit):
    """Of all the B-splines, which add up to 1."""
    grid = np.linspace(0, fit.basis.boundary[1], 20)
    return np.linalg.lstsq(COLUMNS["pspline"](grid / grid[-1], None), fit.predict(grid, scale="link"))[0]


def laplace_reml(columns, y, weights, lam, coef):
    """For Poisson counts under a P-spline's penalty, by damped Newton steps from `coef`."""
    root = np.sqrt(lam) * PENALTY_ROOTS["pspline"]

    def loss(coef):
        eta = np.minimum(columns @ coef, 200)
        return weights @ (np.exp(eta) - y - y * (eta - np.log(np.maximum(y, 1)))) + ((root @ coef) ** 2).sum() / 2

    for _ in range(200):
        mean = np.exp(columns @ coef)
        factor = np.linalg.qr(np.r_[columns * np.sqrt(weights * mean)[:, None], root], mode="r")
        half = np.linalg.solve(factor.T, columns.T @ (weights * (y - mean)) - root.T @ (root @ coef))
        if half @ half < 1e-10:
            break
        step = np.linalg.solve(factor, half)
        coef = min((coef + step / 2**k for k in range(20)), key=loss)
    return loss(coef) + np.log(abs(np.diag(factor))).sum() - len(root) * np.log(lam) / 2


@slow
@as_users
@given(case=linked_cases("poisson"))
def test_lambda_is_at_the_least_laplace_score(checked, case):
    fit = case.fit("pspline", family="poisson")
    for i in checked(clear_datasets(case, "pspline", fit) & (fit.status == 0), fit.n > 9)[:3]:
        x, y, weights = case.dataset(i)
        coef, columns = spline_coefficients(fit[i]), COLUMNS["pspline"](x, None)
        tried = *(fit.smoothing[i, 0] * np.exp([0, -0.2, 0.2])), *np.logspace(-3, 5, 5)
        ours, *others = (laplace_reml(columns, y, weights, lam, coef) for lam in tried)
        assert ours - 1e-9 * abs(ours) < min(others) + 1e-3


@slow
@as_users
def test_the_deeper_of_a_stiff_and_a_supple_minimum_is_found():
    rng = np.random.default_rng(0)
    x, weights = rng.random((200, 20)), np.ones(20)
    y = rng.poisson(np.exp(4) * rng.gamma(5, 1 / 5, x.shape))
    fit = jb.fit(jb.PSpline(n_basis=7, boundary=(0, 1)), x, y, family="poisson")
    for i in range(len(y)):
        problem, coef = (COLUMNS["pspline"](x[i], None), y[i], weights), spline_coefficients(fit[i])
        ours, *others = (laplace_reml(*problem, lam, coef) for lam in (fit.smoothing[i, 0], 0.1, 1e5))
        assert ours < min(others) + 1e-3


@slow
@as_users
@pytest.mark.parametrize("family", ["huber", "bisquare"])
@given(case=cases())
def test_a_robust_fit_is_least_squares_under_its_own_weights(checked, family, case):
    case = case._replace(y=case.y + 30 * (np.arange(case.y.shape[1]) % 9 == 0), units=(*case.units[:2], 1))
    fit = case.fit("bspline", family=family)
    residuals, compared = case.y - case.fitted(fit), np.zeros(len(case.y), bool)
    for i in np.flatnonzero(fit.status <= jb.Status.RANK_DEFICIENT):
        x, y, weights = case.dataset(i)
        left = np.sqrt(weights) * residuals[i, case.used[i]]
        scale, rounding = np.median(abs(left)) / special.ndtri(0.75), 1e-9 * np.sqrt(weights @ y**2)
        z = abs(left) / max(scale, rounding)
        kept = 1.345 / np.maximum(z, 1.345) if family == "huber" else (1 - np.minimum(z / 4.685, 1) ** 2) ** 2
        u, clear = span_of(case, "bspline", x, weights * kept, 0)
        compared[i] = clear and scale > rounding
        if compared[i]:
            assert fit.sigma[i] / case.units[1] == pytest.approx(scale, rel=1e-5)
            assert np.linalg.norm(u.T @ (np.sqrt(kept) * left)) < 1e-4 * scale + rounding
    checked(compared, fit.n > 9)

"""`penalty_matrices` and `Penalised`."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, optimize

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import close, slow

ROWS = np.arange(80.0)
X = ROWS / 79
Y = np.sin(7 * X) + 3 * X**2 + 0.3 * np.sin(ROWS**2)
COUNTS = np.floor(np.exp(1 + Y / 2) + 2 * (1 + np.sin(ROWS**3)))
BUMPS = jb.RBF(centers=np.arange(8) / 7, width=0.15)
FIRST, SECOND = (np.diff(np.eye(8), order, 0) for order in (1, 2))
SHARE = np.arange(6)[:, None] / 5
# No one set of columns makes these three diagonal.
OVERLAPPING = [root.T @ root for root in ((1 - SHARE) * SECOND, SHARE * SECOND, FIRST[[0, 1, 6]])]


def by_numpy(columns, matrices, lam, y=Y):
    """The coefficients, the edf, and each criterion."""
    design = np.c_[np.ones(len(y)), columns]
    penalty, n = np.pad(np.tensordot(lam, matrices, 1), (1, 0)), len(y)
    inverse = np.linalg.inv(design.T @ design + penalty)
    coef, edf = inverse @ design.T @ y, np.trace(inverse @ design.T @ design)
    rss, span = ((y - design @ coef) ** 2).sum(), linalg.orth(sum(matrices), 1e-10)
    log_det = -np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(span.T @ penalty[1:, 1:] @ span)[1]
    reml = (n - len(coef) + span.shape[1]) * np.log(rss + coef @ penalty @ coef) + log_det
    return coef, edf, {"reml": reml, "gcv": n * np.log(rss / (n - edf) ** 2), "aic": n * np.log(rss) + 2 * edf}


def smooth(col, **options):
    return jb.PSpline(col, n_basis=5, **options)


@slow(after=1)
@pytest.mark.parametrize(
    "basis",
    [
        smooth("a") + jb.Linear("c") + jb.Ridge(jb.Polynomial("b", degree=3) + jb.Factor("g")),
        smooth("a", boundary=(0, 1), periodic=True) + smooth("b", penalty_order=1).by("c"),
        smooth("a") * jb.PSpline("b", n_basis=4, penalty_order=1) * jb.Ridge(jb.Linear("c")),
        smooth("a") * jb.Factor("g"),
        jb.Factor("g") * (smooth("a") * jb.Ridge(jb.Linear("b"))),
        jb.Linear("c") * (smooth("a") + jb.Ridge(jb.Linear("b"))),
        functools.reduce(operator.add, [smooth(f"v{j}") for j in range(9)], jb.Penalised(jb.Linear("c"), [[2.0]])),
    ],
    ids=range(7),
)
def test_the_matrices_reproduce_the_fit(basis):
    rng = np.random.default_rng(0)
    table = {name: rng.random(200) for name in ["a", "b", "c", *(f"v{j}" for j in range(9))]}
    table["g"], y = rng.integers(0, 3, 200), rng.normal(size=200)
    bound = basis.bind(table)
    lam = rng.uniform(0.1, 3, len(bound.penalty_matrices))
    fit, (coef, edf, _) = jb.fit(basis, table, y, smoothing=lam), by_numpy(bound(table), bound.penalty_matrices, lam, y)
    close(fit.predict(table), coef[0] + bound(table) @ coef[1:])
    close(fit.edf, edf)
    assert (jb.BSpline(df=4) * jb.Factor("g") + jb.Linear(...)).penalty_matrices == ()


@slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_spline_given_its_own_penalty_is_itself(family, x64):
    spline, y = jb.PSpline(n_basis=10), COUNTS + np.arange(9)[:, None] % 3 * ROWS // 20
    expected = jb.fit(spline, X, y, family=family)
    for matrix in (spline.penalty_matrices[0], jnp.asarray(spline.penalty_matrices[0])):
        fit = jb.fit(jb.Penalised(spline, matrix), X, y, family=family)
        close(np.log(fit.smoothing), np.log(expected.smoothing), 1e-5)
        close(fit.aic, expected.aic, 1e-7)
        close(fit.predict_se(X), expected.predict_se(X), 1e-5)


@slow
@pytest.mark.parametrize("criterion", ["reml", "gcv", "aic"])
def test_overlapping_penalties_get_the_best_lambda(criterion):
    fit = jb.fit(jb.Penalised(BUMPS, OVERLAPPING), X, Y, smoothing=criterion)
    coef, edf, scores = by_numpy(BUMPS(X), OVERLAPPING, fit.smoothing)
    close(fit.coef, coef, 1e-7)
    close(fit.edf, edf, 1e-7)

    def score(rho):
        return by_numpy(BUMPS(X), OVERLAPPING, np.exp(rho))[2][criterion]

    least = min(optimize.minimize(score, np.full(3, start), bounds=[(-15, 6)] * 3).fun for start in (-6, -3, 0))
    assert fit.status == jb.Status.OK and scores[criterion] < least + 1e-6


@slow
@pytest.mark.parametrize(
    ("family", "edf", "fitted"),
    [
        ("gaussian", 6.6585365, [0.3517000, 0.3806431, 3.7934811]),
        ("poisson", 4.9602549, [7.0946996, 5.0010182, 19.8180600]),
        ("gamma", 5.3295507, [6.4476520, 4.8678625, 20.3357763]),
    ],
)
def test_overlapping_penalties_agree_with_mgcv(family, edf, fitted):
    """mgcv 1.8-41's `gam(y ~ B, paraPen = list(B = S), method = "REML")`."""
    fit = jb.fit(jb.Penalised(BUMPS, OVERLAPPING), X, Y if family == "gaussian" else COUNTS, family=family)
    close(fit.edf, edf, 1e-5)
    close(fit.predict(X[[0, 39, 79]]), fitted, 1e-5)


@slow
def test_a_free_direction_that_is_the_constant_is_dropped():
    spline = jb.PSpline(n_basis=20, penalty_order=1)
    columns, steps = 1e4 * np.c_[1 - spline(X).sum(1), spline(X)], np.diff(np.eye(20), axis=0)
    for matrices in (steps.T @ steps, [steps.T @ steps] * 2):
        with pytest.warns(jb.FitWarning, match="RANK_DEFICIENT"):
            fit = jb.fit(jb.Penalised(jb.Linear(...), matrices), columns, Y)
        close(fit.edf, jb.fit(spline, X, Y).edf, 1e-6)


@slow
def test_given_lambda_from_nothing_to_infinite():
    basis, lam = jb.Penalised(BUMPS, OVERLAPPING), np.array([[1, 2, 3], [0, 1, 0], [np.inf, 1e-3, 0.1]])
    fit = jb.fit(basis, X, np.array([Y, Y, Y])[:, None], smoothing=lam)[0]
    close(fit.coef[:2], [by_numpy(BUMPS(X), OVERLAPPING, each + 1e-12)[0] for each in lam[:2]], 1e-7)
    free = linalg.null_space(OVERLAPPING[0])
    coef = by_numpy(BUMPS(X) @ free, [free.T @ each @ free for each in OVERLAPPING[1:]], lam[2, 1:])[0]
    close(fit.coef[2, 1:], free @ coef[1:])
    close(jb.fit_stream(basis, [(X[:50], Y[:50]), (X[50:], Y[50:])], smoothing=lam[0]).coef, fit.coef[0])
    robust = jb.fit(basis, X, Y, smoothing=lam[0], family="huber")
    summed = jb.Penalised(BUMPS, np.tensordot(lam[0], OVERLAPPING, 1))
    close(robust.coef, jb.fit(summed, X, Y, smoothing=1.0, family="huber").coef, 1e-7)


@slow
def test_in_a_sum_a_batch_a_selection_and_a_file(tmp_path):
    table, y = {"x": X, "z": np.cos(ROWS)}, np.array([Y, Y + np.cos(ROWS) ** 2])
    bumps, spline = jb.RBF("x", centers=np.arange(8) / 7, width=0.15), jb.PSpline("z", n_basis=6)
    basis = spline + jb.Penalised(bumps, OVERLAPPING[:2])
    fit = jb.fit(basis, table, y)
    whole = jb.fit(jb.Penalised(spline + bumps, basis.penalty_matrices), table, y[1])
    close(fit.predict(table)[1], whole.predict(table), 1e-6)
    close(jb.fit(fit.basis, table, y[1]).aic, fit.aic[1])
    lone = jb.Penalised(bumps, np.eye(8))
    chosen = jb.select([lone, basis], table, y, criterion="aic")
    close(chosen.scores, np.c_[jb.fit(jb.Ridge(bumps), table, y).aic, fit.aic], 1e-7)
    for result in (fit, chosen):
        result.save(tmp_path / "saved.npz")
        close(jb.load(tmp_path / "saved.npz").predict(table), result.predict(table), 0)
    assert "Penalised" in str(fit[0].summary())


@slow
@pytest.mark.parametrize(("family", "smoothing"), [("gaussian", 0.5), ("gaussian", "reml"), ("poisson", "reml")])
def test_gradients_in_the_matrices_and_the_data(family, smoothing, x64):
    def loss(p):
        root = SECOND + p[0] * FIRST[:6]
        basis = jb.Penalised(BUMPS, [root.T @ root, np.diag(np.arange(8) > 3) * (1 + p[1] * np.arange(8.0))[None]])
        fit = jb.fit(basis, X, COUNTS + p[2] * X, family=family, smoothing=smoothing)
        return fit.predict(0.3) + fit.aic / 10

    at = np.array([0.2, 0.3, 1.0])
    close(jit(jax.grad(loss))(at), [(loss(at + step) - loss(at - step)) / 2e-3 for step in 1e-3 * np.eye(3)], 1e-3)


@slow
def test_bad_matrices():
    cases = {
        r"must be \(8, 8\)": np.eye(9),
        "square": np.ones((8, 7)),
        "of one shape": [np.eye(8), np.eye(7)],
        "has none": [],
        "not symmetric": np.triu(np.ones((8, 8))),
        "semi-definite": np.diag(np.arange(8.0) - 1),
        "NaN": np.eye(8) * np.nan,
        "all zeros": np.zeros((8, 8)),
    }
    for message, matrices in cases.items():
        with pytest.raises(ValueError, match=message):
            jb.Penalised(BUMPS, matrices)
    with pytest.raises(ValueError, match=r"must be \(2, 2\)"):
        jb.fit(jb.Penalised(jb.Linear(...), np.eye(3)), np.c_[X, X**2], Y)
    with pytest.raises(ValueError, match="around the whole product"):
        jb.PSpline() * (jb.Linear() + jb.Penalised(BUMPS, np.eye(8)))
    traced = np.array([np.eye(8), *(cases[key] for key in ("not symmetric", "semi-definite", "NaN", "all zeros"))])
    status = jit(jax.vmap(lambda matrix: jb.fit(jb.Penalised(BUMPS, matrix), X, Y, smoothing=1.0).status))(traced)
    assert status.tolist() == [jb.Status.OK] + [jb.Status.INVALID] * 4


def overlapping():
    rng, differences = np.random.default_rng(0), np.diff(np.eye(4), axis=0)
    x = rng.normal(size=(24, 4)) + 2
    basis = jb.Penalised(jb.Linear(...), [differences.T @ differences, np.diag([1.0, 0, 0, 2])])
    return basis, x, x @ [1, -1, 0.5, 0] + rng.normal(size=24)


@slow
def test_descent_agrees_where_overlapping_penalties_choose_their_lambdas():
    check = jb.cross_check(*overlapping())
    assert check.agree
    close(check.descent.coef, check.closed_form.coef, 1e-6)


@slow
def test_the_derivative_in_a_lambda_of_0_is_right_or_nan(x64):
    basis, x, y = overlapping()
    columns, matrices = np.c_[np.ones(24), x], np.pad(basis.penalty_matrices, [(0, 0), (1, 0), (1, 0)])
    gram = columns.T @ columns + 3 * matrices[1]
    expected = -np.linalg.solve(gram, (matrices @ np.linalg.solve(gram, columns.T @ y)).T)[1]
    slopes = jit(jax.grad(lambda lam: jb.fit(basis, x, y, smoothing=lam).coef[1]))
    close(slopes(np.array([0.0, 3])), expected)
    assert np.isnan(slopes(np.zeros(2))).all()

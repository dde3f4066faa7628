import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import central_difference, close, curves, penalised, pspline, quietly, slow

SPLINE = jb.PSpline(n_basis=12, boundary=(-0.1, 10.1))


def oracle(x, y, lam, weights=None):
    columns, root = pspline(x, 12, (-0.1, 10.1))
    return penalised(columns, [root], lam, y, weights)


def check_each(fit, x, y, criterion, weights=None):
    for i, (own_x, own_y) in enumerate(zip(np.broadcast_to(x, y.shape), y, strict=True)):
        expected = oracle(own_x, own_y, fit.smoothing[i], weights)
        close([fit.rss[i], fit.edf[i]], [expected.rss, expected.edf])
        # The smooth is centred, so the constant is the mean of the curve, whatever the weights.
        mean = np.mean((pspline(own_x, 12, (-0.1, 10.1))[0] @ expected.coef)[~np.isnan(own_y)])
        close(fit.coef[i], np.r_[mean, expected.coef[1:] - expected.coef[0]], 1e-8)
        if criterion:
            tried = np.r_[np.logspace(-8, 6, 57), fit.smoothing[i] * [0.999, 1.001]]
            rivals = [getattr(oracle(own_x, own_y, [lam], weights), criterion) for lam in tried]
            assert getattr(expected, criterion) <= min(rivals) + 1e-6


@slow(after=2)
@pytest.mark.parametrize("criterion", ["reml", "gcv", "aic"])
@pytest.mark.parametrize("shape", ["shared", "some gaps", "own"])
def test_each_dataset_gets_its_best_lambda(shape, criterion):
    x, y = curves(own_x=shape == "own")
    weights = np.random.default_rng(1).uniform(0.5, 2, 60)
    y[0] += 1e4
    y[1] = np.broadcast_to(x, y.shape)[1] + np.random.default_rng(5).normal(size=60)
    y[:3, ::7] += np.nan if shape == "some gaps" else 0
    fit = jb.fit(SPLINE, x, y, weights=weights, smoothing=criterion)
    check_each(fit, x, y, criterion, weights)
    columns = pspline(np.array([1.0, 5.0]), 12, (-0.1, 10.1))[0]
    for i in (0, 5):
        cov = oracle(np.broadcast_to(x, y.shape)[i], y[i], fit.smoothing[i], weights).cov
        close(fit.predict_se([1, 5])[i], fit.sigma[i] * np.sqrt(np.diag(columns @ cov @ columns.T)))


@slow
def test_the_deeper_of_two_minima_wins():
    x, y = curves(150, 20, noise=1)
    scores = np.array([[oracle(x, row, [lam]).gcv for lam in np.logspace(-6, 4, 41)] for row in y])
    y = y[((scores[:, 1:-1] < scores[:, :-2]) & (scores[:, 1:-1] < scores[:, 2:])).sum(1) > 1]
    assert len(y) >= 8
    check_each(jb.fit(SPLINE, x, y, smoothing="gcv"), x, y, "gcv")


def test_lambda_may_be_given_for_each_dataset_from_zero_to_infinity():
    x, y = curves()
    lam = np.r_[0, np.logspace(-12, 12, 10), np.inf][:, None]
    fit = jb.fit(SPLINE, x, y, smoothing=lam)
    check_each(fit[1:-2], x, y[1:-2], None)
    close(fit.edf[[0, -1]], [12, 2])
    close(fit[-1].predict(x), np.polyval(np.polyfit(x, y[-1], 1), x))
    path = jb.fit(SPLINE, x, y[0], smoothing=lam)
    assert path.shape == (12,) and (np.diff(path.edf) < 0).all()
    close([path.rss[0], path.loocv(x, y[0])[0]], [fit.rss[0], fit.loocv(x, y)[0]])


@slow(after=1)
@pytest.mark.parametrize("count", [1, 12])
def test_a_penalty_bridges_gaps_and_short_datasets(count):
    x, y = curves(count)
    for keep in ((x < 2) | (x > 8), np.arange(60) < 9):
        fit = jb.fit(SPLINE, x[keep], y[:, keep] + 0.5 * np.cos(40 * x[keep]))
        check_each(fit, x[keep], y[:, keep] + 0.5 * np.cos(40 * x[keep]), "reml")
        assert np.isfinite(fit.predict_se(5.0)).all()


def test_trouble_stays_with_its_dataset():
    x, y = curves()
    clean = jb.fit(SPLINE, x, y)
    y[0], y[1, 0], y[2, 2:], y[3], y[4] = np.nan, np.inf, np.nan, 7.0, 3 * x
    with pytest.warns(jb.FitWarning):
        fit = jb.fit(SPLINE, x, y)
    assert list(fit.status[:5]) == [jb.Status.NO_DATA, jb.Status.INVALID, jb.Status.SATURATED, 0, 0]
    close(fit.edf[3:5], [2, 2], 1e-5)
    assert np.isnan(fit.smoothing[:2]).all() and np.isnan(fit.predict_se(1.0)[:3]).all()
    close(fit[5:].interval(x), clean[5:].interval(x), 1e-12)


@slow
def test_a_variable_beside_its_own_smooth_changes_nothing():
    x, y = curves()
    with quietly():
        both = jb.fit(jb.Linear() + SPLINE, x, y)
    assert (both.status == jb.Status.RANK_DEFICIENT).all()
    alone = jb.fit(SPLINE, x, y)
    close([both.aic, both.edf, both.term_edf.sum(1)], [alone.aic, alone.edf, alone.edf - 1], 1e-7)
    close(both.predict_se(x), alone.predict_se(x), 1e-6)
    close(both.predict(x, term=0) + both.predict(x, term=1), alone.predict(x, term=0), 1e-6)


@slow
@pytest.mark.parametrize("noise", [0.2, 1e-3])
@pytest.mark.parametrize("own_x", [False, True])
def test_float32_follows_float64(own_x, noise):
    x, y = curves(own_x=own_x, noise=noise)
    exact = jb.fit(SPLINE, x, y + 100)
    for narrow in (jb.fit(SPLINE, x.astype("f4"), (y + 100).astype("f4")), jb.fit(SPLINE, x, jnp.asarray(y + 100))):
        assert narrow.coef.dtype == np.float32 and not narrow.status.any()
        assert abs(narrow.predict(x) - exact.predict(x)).max() < 1e-3 * y.std()
        close(narrow.edf, exact.edf, 2e-3)


@slow
@pytest.mark.parametrize(
    ("basis", "criterion", "count"),
    [(jb.PSpline(n_basis=8), "reml", 8), (SPLINE + jb.Ridge(jb.Fourier(harmonics=2, period=1.0)), "gcv", 2)],
)
def test_gradients_pass_through_the_choice_of_lambda(x64, basis, criterion, count):
    x, y = curves(count)
    rng = np.random.default_rng(1)
    at = (jnp.asarray(x), jnp.asarray(y + 0.3 * np.sin(2 * np.pi * x)), jnp.asarray(rng.uniform(0.5, 2, 60)))
    direction = tuple(rng.normal(size=each.shape) for each in at)

    @jit
    def results(data):
        fit = jb.fit(basis, data[0], data[1], weights=data[2], smoothing=criterion)
        return jnp.log(fit.smoothing), fit.aic, fit.coef, fit.interval(np.array([2.0, 5.0]))[1]

    on_host = jb.fit(basis, x, np.asarray(at[1]), weights=np.asarray(at[2]), smoothing=criterion)
    close(results(at)[0], np.log(on_host.smoothing), 1e-7)
    close(results(at)[3], on_host.interval([2.0, 5.0])[1], 1e-7)
    slopes = central_difference(results, at, direction, 1e-6)
    gradient = jit(jax.grad(lambda data: sum(each.sum() for each in results(data))))(at)
    close(sum(np.sum(a * b) for a, b in zip(gradient, direction, strict=True)), sum(map(np.sum, slopes)), 1e-5)


@slow
def test_the_gradient_in_a_given_lambda_and_at_gaps(x64):
    x, y = curves(2, gaps=0.1)
    y[1] = np.nan
    aic = jit(lambda lam, y: jb.fit(SPLINE, x, y, smoothing=lam).aic[0])
    close(jit(jax.grad(aic))(0.3, y), central_difference(lambda lam: aic(lam, y), 0.3, 1.0), 1e-7)
    gradient = jit(jax.grad(lambda y: jb.fit(SPLINE, x, y).predict_se(3.0)[0]))(y)
    assert np.isfinite(gradient).all() and ((gradient == 0) == np.isnan(y)).all()


@slow
@pytest.mark.parametrize("criterion", ["aicc", "loocv"])
def test_select_sets_penalised_candidates_beside_plain_ones(criterion):
    x, y = curves()
    y[0] = x + np.resize([0.1, -0.1], 60)[np.argsort(np.argsort(x))]
    candidates = [jb.Linear(), SPLINE, jb.Ridge(jb.RBF(centers=2)), jb.Ridge(jb.RBF(centers=9))]
    chosen, fits = jb.select(candidates, x, y, criterion=criterion), [jb.fit(each, x, y) for each in candidates]
    close(chosen.scores.T, [fit.loocv(x, y) if criterion == "loocv" else fit.aicc for fit in fits], 1e-7)
    assert chosen.best[0] == 0 and chosen.best[1:].all()
    for i in np.unique(chosen.best, return_index=True)[1]:
        close(chosen[i].fit.interval(x), fits[chosen.best[i]][i].interval(x), 1e-6)
        close(chosen.predict(x)[i], fits[chosen.best[i]][i].predict(x), 1e-6)


@slow
@pytest.mark.parametrize("basis", [SPLINE, SPLINE + jb.PSpline(n_basis=6, boundary=(0, 1), periodic=True)])
def test_a_stream_equals_a_fit(basis):
    x, (y,) = curves(1, 3000)
    x, y = x * 1.02, y + 1e3 + 0.1 * np.sin(2 * np.pi * 1.02 * x)
    streamed, whole = jb.fit_stream(basis, zip(np.split(x, 3), np.split(y, 3), strict=True)), jb.fit(basis, x, y)
    for name in ("aic", "term_edf", "coef", "coef_se", "r_squared"):
        close(getattr(streamed, name), getattr(whole, name), 1e-7)


@slow
def test_descent_agrees_at_the_chosen_lambda():
    x, y = curves(gaps=0.1)
    both = jb.cross_check(SPLINE, x, y + 50)
    assert both.agree.all() and both.descent.steps.min() > 3
    close(both.descent.edf, both.closed_form.edf)


@pytest.mark.parametrize(
    ("basis", "smoothing", "message"),
    [
        (SPLINE, "ml", "one of"),
        (SPLINE, -1.0, "at least 0"),
        (SPLINE, [1.0, 2.0], "has 1 penalty"),
        (SPLINE, np.ones((5, 1)), "do not broadcast"),
        (jb.Linear(), 1.0, "no penalty"),
    ],
)
def test_a_wrong_smoothing_raises(basis, smoothing, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(basis, *curves(), smoothing=smoothing)


@slow
def test_each_of_several_terms_finds_its_own_best_minimum():
    rng = np.random.default_rng(5)
    table = {"a": np.linspace(0, 1, 100), "b": rng.random(100)}
    y = 3 * np.sin(2.5 * table["a"]) + np.linspace(0, 0.5, 32)[:, None] * np.sin(40 * table["a"])
    y += rng.normal(0, 0.3, y.shape)
    fit = jb.fit(jb.PSpline("a") + jb.PSpline("b"), table, y)
    (a, root), (b, _) = (pspline(each, 20, (each.min(), each.max())) for each in table.values())
    columns, roots = np.c_[a, b[:, 1:]], [np.pad(root, [(0, 0), (0, 19)]), np.pad(root[:, 1:], [(0, 0), (20, 0)])]
    for row, (first, second) in zip(y, fit.smoothing, strict=True):
        best, *rivals = (penalised(columns, roots, [lam, second], row).reml for lam in (first, *np.logspace(-4, 4, 17)))
        assert best < min(rivals) + 1e-6
    assert fit.term_edf[0, 0] < 8 < 14 < fit.term_edf[-1, 0]


@pytest.mark.parametrize("criterion", ["reml", "aic"])
def test_a_short_dataset_keeps_a_residual_degree_of_freedom(criterion):
    x, y = curves(n=8, noise=0.02)
    fit = jb.fit(SPLINE, x, y, smoothing=criterion)
    assert 1 < fit.residual_df.min() < 2 and np.isfinite(fit.interval(5.0)).all()

"""What must hold of a Gaussian fit, for any data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbasis as jb
from jaxbasis.shortcuts import knot_sets
from tests.oracles import chunks_of, penalised, slow
from tests.properties.cases import BASES, COLUMNS, PENALTY_ROOTS, N, cases, clear_datasets, span_of

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")


def kinds(*names):
    return pytest.mark.parametrize("kind", names)


def has_curve(fit):
    return fit.status <= jb.Status.SATURATED


def outcome(case, fit):
    return np.asarray(fit.status), np.asarray(fit.n), case.fitted(fit)


def assert_same(checked, case, kind, fit, others):
    clear, (status, n, fitted) = checked(clear_datasets(case, kind, fit) & has_curve(fit), fit.n > 0), others
    assert (status == fit.status)[clear].all() and (n == fit.n).all()
    apart = (abs(case.fitted(fit) - fitted) * np.sqrt(case.weights / case.weights.max())).max(1)
    assert (apart[clear] < 1e-6).all(), (apart, fit.status, fit.n, fit.rank)


@slow
@pytest.mark.parametrize("kind", BASES)
@given(case=cases())
def test_the_answer_is_the_svds_or_the_status_says_that_there_is_none(checked, kind, case):
    fit = case.fit(kind)
    fitted = case.fitted(fit)
    compared = checked(clear_datasets(case, kind, fit), fit.n > 0)
    for i, used in enumerate(case.used):
        assert fit.n[i] == used.sum() and (fit.status[i] == jb.Status.NO_DATA) == (not used.any())
        if not used.any():
            continue
        (x, y, weights), n = case.dataset(i), used.sum()
        level = 0 if kind == "no intercept" else np.average(y, weights=weights)
        assert fit.status[i] <= jb.Status.SATURATED
        # However doubtful the rank, the likelihood is that of the curve, which is no worse than the constant.
        rss, null = (weights @ (y - each) ** 2 for each in (fitted[i, used], level))
        # A slope between two values of x that nearly tie magnifies the rounding of the columns by one over their gap.
        slack = 1e-14 * (weights @ y**2 + np.sqrt(rss * null) / np.diff(np.unique(x)).min(initial=1))
        assert rss <= null * (1 + 1e-6) + slack
        if fit.status[i] != jb.Status.SATURATED:
            log_variance = (np.log(weights).sum() - 2 * fit.loglik[i]) / n - 1 - 2 * np.log(case.units[1])
            assert n * np.exp(log_variance) / (2 * np.pi) == pytest.approx(rss, rel=1e-4, abs=slack)
        if i in compared:
            u = span_of(case, kind, x, weights, fit.smoothing[i].sum())[0]
            apart = np.sqrt(weights) * (fitted[i, used] - level) - u[:n] @ (u[:n].T @ (np.sqrt(weights) * (y - level)))
            assert fit.rank[i] == u.shape[1] and fit.edf[i] == pytest.approx((u[:n] ** 2).sum(), abs=1e-6)
            assert abs(apart).max() < 1e-6 * np.sqrt(weights.max())


@slow
@kinds(*PENALTY_ROOTS)
@given(case=cases())
def test_no_other_lambda_has_a_better_score(checked, kind, case):
    fit = case.fit(kind)
    for i in checked(clear_datasets(case, kind, fit) & (fit.status == 0), fit.n > 9)[:4]:
        x, y, weights = case.dataset(i)
        tried, columns = (fit.smoothing[i, 0] / case.units[2], *np.logspace(-5, 5, 11)), COLUMNS[kind](x, case.knots)
        ours, *others = (penalised(columns, [PENALTY_ROOTS[kind]], [lam], y, weights).reml for lam in tried)
        assert ours < min(others) + 1e-3


@slow
@kinds("bspline", "broken line", "sum", "pspline")
@given(case=cases(), seed=st.integers(0, 99))
def test_order_units_and_the_way_a_row_is_left_out_change_nothing(checked, kind, case, seed):
    fit, order = case.fit(kind), np.random.default_rng(seed).permutation(N)
    shuffled = case._replace(x=case.x[..., order], y=case.y[:, order], weights=case.weights[order])
    assert_same(checked, case, kind, fit, outcome(case, shuffled.fit(kind)))
    plain = case._replace(units=(1, 1, 1))
    assert_same(checked, case, kind, fit, outcome(plain, plain.fit(kind)))
    missing = case._replace(
        y=np.where(case.weights > 0, case.y, np.nan), weights=np.where(case.weights > 0, case.weights, 1)
    )
    assert_same(checked, case, kind, fit, outcome(case, missing.fit(kind)))


@slow
@kinds("bspline", "broken line", "sum", "pspline")
@given(case=cases())
def test_a_batch_equals_a_loop_of_dense_fits_by_qr(checked, kind, case):
    singles = [case._replace(x=x, y=y) for x, y in zip(*np.broadcast_arrays(case.x, case.y), strict=True)]
    alone = [outcome(each, each.fit(kind, solver=jb.QR())) for each in singles]
    assert_same(checked, case, kind, case.fit(kind), [np.stack(each) for each in zip(*alone, strict=True)])


@slow
@kinds("bspline", "pspline")
@given(case=cases())
def test_chunks_and_tracing_change_nothing(checked, kind, case):
    fit = case.fit(kind)
    with chunks_of(1):
        chunked = case.fit(kind)
    assert_same(checked, case, kind, fit, outcome(case, chunked))
    with jax.enable_x64(True):
        traced = jax.device_get(case.fit(kind, jnp.asarray))
    assert_same(checked, case, kind, fit, outcome(case, traced))


@slow
@kinds("bspline", "pspline")
@given(case=cases(), cut=st.sampled_from([0, 2, 9, N - 1]))
def test_a_stream_equals_the_whole(checked, kind, case, cut):
    chunks = [tuple(each[..., part] for each in case.given) for part in (slice(cut), slice(cut, N))]
    assert_same(checked, case, kind, case.fit(kind), outcome(case, jb.fit_stream(case.basis(kind), chunks)))


@slow
@pytest.mark.parametrize("route", ["listed", "tabled"])
@given(case=cases())
def test_each_candidates_score_is_that_of_its_fit(checked, route, both_ways, case):
    rivals, (x, y, weights) = [case, case._replace(knots=1 - case.knots[::-1])], case.given
    candidates = [each.basis("bspline") for each in rivals]
    with pytest.MonkeyPatch.context() as patch:
        if route == "tabled":
            patch.setattr(knot_sets, "_MANY_SETS", 1)
            patch.setattr(knot_sets, "_MANY_ROWS", 1)
            candidates = jb.BSpline(knots=[each.knots for each in candidates], boundary=candidates[0].boundary)
        chosen = jb.select(candidates, x, y, weights=weights, criterion="aic")
    for position, rival in enumerate(rivals):
        fit = rival.fit("bspline")
        clear, won = clear_datasets(rival, "bspline", fit), chosen.best == position
        checked(clear & np.isfinite(fit.aic), fit.n > 9)
        np.testing.assert_allclose(chosen.scores[clear, position], fit.aic[clear], rtol=0, atol=1e-3)
        apart = abs(case.fitted(chosen) - case.fitted(fit)) * np.sqrt(case.weights / case.weights.max())
        assert (apart[clear & won] < 1e-6).all()
        # The first wins a tie. That is wider than 1e-10 n only where the noise is small beside the rounding of y.
        lead = chosen.scores[won, 1 - position] - chosen.scores[won, position]
        size, n = np.where(case.used, abs(y), 0).max(1)[won], fit.n[won]
        rounding = 512 * np.finfo(float).eps * np.exp(np.log(size) + fit.loglik[won] / n) * np.sqrt(n)
        assert (lead > (0 if position else -2e-10 * N - np.fmin(rounding, 1.01))).all()

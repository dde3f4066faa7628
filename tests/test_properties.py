"""What must hold for any data. The shapes are few, since each compiles, and NaN makes the datasets ragged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbasis as jb
from jaxbasis.host import sizes
from tests.oracles import bsplines, penalised, pspline, slow, slowly

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")
COUNT, N = 8, 24


class Case(NamedTuple):
    """In units in which all is of moderate size, and the units that jaxbasis gets it in."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    knots: np.ndarray
    units: tuple

    def fit(self, kind, put=np.asarray, **options):
        x, y, weights = (each * unit for each, unit in zip(self[:3], self.units, strict=True))
        return jb.fit(BASES[kind](self.knots * self.units[0], self.units[0]), x, put(y), weights=weights, **options)

    def fitted(self, fit):
        values = np.asarray(fit.predict(self.x * self.units[0])) / self.units[1]
        return np.where(self.used, values, 0)

    @property
    def used(self):
        return ~np.isnan(self.x + self.y) & (self.weights > 0)


BASES = {
    "bspline": lambda knots, unit: jb.BSpline(knots=knots, boundary=(0, unit)),
    "broken line": lambda knots, unit: jb.TruncatedPower(knots=knots, degree=1),
    "sum": lambda knots, unit: jb.Polynomial(degree=2) + jb.Fourier(harmonics=1, period=0.7 * unit),
    "pspline": lambda knots, unit: jb.PSpline(n_basis=7, boundary=(0, unit)),
}
COLUMNS = {
    "bspline": lambda x, knots: bsplines(x, knots, (0, 1)),
    "broken line": lambda x, knots: np.c_[x**0, x, np.maximum(x[:, None] - knots, 0)],
    "sum": lambda x, _: np.c_[x**0, x, x**2, np.sin(2 * np.pi * x / 0.7), np.cos(2 * np.pi * x / 0.7)],
    "pspline": lambda x, _: pspline(x, 7, (0, 1))[0],
}
KINDS = pytest.mark.parametrize("kind", ["bspline", *map(slowly, list(BASES)[1:])])


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (N,) if draw(st.booleans()) else (COUNT, N)
    x = {
        "even": lambda: rng.random(shape),
        "tied": lambda: rng.integers(0, draw(st.integers(1, 6)), shape) / 5,
        "clustered": lambda: (
            rng.choice(rng.uniform(0, 0.9, 3), shape) + rng.random(shape) / 10 ** draw(st.integers(1, 12))
        ),
    }[draw(st.sampled_from(["even", "tied", "clustered"]))]()
    y = np.sin(5 * x) + draw(st.sampled_from([0, 1e4])) + draw(st.sampled_from([1, 1e-4])) * rng.normal(size=(COUNT, N))
    y[rng.random(y.shape) < draw(st.sampled_from([0, 0.2, 0.85]))] = np.nan
    weights = np.exp(draw(st.sampled_from([0, 1, 4])) * rng.normal(size=N)) * (
        rng.random(N) >= draw(st.sampled_from([0, 0.2]))
    )
    knots = np.sort(rng.uniform(0.05, 0.95, 3))
    knots[1] = draw(st.sampled_from([knots[1], knots[0], knots[0] + 1e-9]))
    # A power of two changes no digit of x, so ties and clusters stay as they are.
    units = tuple(2.0 ** draw(st.sampled_from([0, -333, 333, 20])) for _ in range(2))
    return Case(x, y, weights, knots, (*units, draw(st.sampled_from([1, 1e-50, 1e50]))))


def by_svd(case, kind, i, lam):
    """Fitted values, the rank, and whether the data leave no doubt about the rank."""
    used, x = case.used[i], np.broadcast_to(case.x, case.y.shape)[i]
    columns, root, y = COLUMNS[kind](x[used], case.knots), np.sqrt(case.weights[used]), case.y[i, used]
    rows = columns * root[:, None]
    if kind == "pspline":
        rows = np.r_[rows, np.sqrt(lam / case.units[2]) * pspline(x, 7, (0, 1))[1]]
    norms = np.linalg.norm(rows, axis=0)
    u, values, _ = np.linalg.svd(rows / np.where(norms > 0, norms, 1), full_matrices=False)
    u = u[: len(y), values > 1e-11]
    fitted = y.mean() + u @ (u.T @ (root * (y - y.mean()))) / root
    # Distinct values of x, however close, may or may not be told apart.
    gaps = np.diff(np.sort(np.r_[x[used], case.knots]))
    clear = (
        not ((values > 1e-14) & (values < 1e-4)).any()
        and not ((gaps > 0) & (gaps < 1e-5) & (u.shape[1] < len(norms))).any()
    )
    return fitted, u.shape[1], clear


def clear_datasets(case, kind, fit):
    lam = np.asarray(fit.smoothing)
    return np.array([used.any() and by_svd(case, kind, i, lam[i].sum())[2] for i, used in enumerate(case.used)])


def outcome(case, fit):
    return np.asarray(fit.status), np.asarray(fit.n), case.fitted(fit)


def assert_same(case, kind, fit, others):
    clear, (status, n, fitted) = clear_datasets(case, kind, fit), others
    assert (status == fit.status)[clear].all() and (n == fit.n).all()
    apart = (abs(case.fitted(fit) - fitted) * np.sqrt(case.weights / case.weights.max())).max(1)
    assert (apart[clear] < 1e-6).all(), (apart, fit.status, fit.n, fit.rank)


@KINDS
@given(case=cases())
def test_the_answer_is_the_svds_or_the_status_says_that_there_is_none(kind, case):
    fit = case.fit(kind)
    fitted = case.fitted(fit)
    for i, used in enumerate(case.used):
        assert fit.n[i] == used.sum() and (fit.status[i] == jb.Status.NO_DATA) == (not used.any())
        if not used.any():
            continue
        expected, rank, clear = by_svd(case, kind, i, fit.smoothing[i].sum())
        weights, y = case.weights[used], case.y[i, used]
        assert fit.status[i] <= jb.Status.SATURATED
        # However doubtful the rank, the rss is that of the curve, which is no worse than the constant.
        rss, null = (weights @ (y - each) ** 2 for each in (fitted[i, used], np.average(y, weights=weights)))
        slack = 1e-14 * weights @ y**2
        assert rss <= null * (1 + 1e-6) + slack
        if fit.status[i] != jb.Status.SATURATED:
            assert fit.rss[i] / case.units[1] ** 2 / case.units[2] == pytest.approx(rss, rel=1e-4, abs=slack)
        if clear:
            assert fit.rank[i] == rank
            assert (abs(fitted[i, used] - expected) * np.sqrt(weights / weights.max()) < 1e-6).all()


@slow
@given(case=cases())
def test_no_other_lambda_has_a_better_score(case):
    fit, root = case.fit("pspline"), pspline(np.zeros(1), 7, (0, 1))[1]
    for i in np.flatnonzero(clear_datasets(case, "pspline", fit) & (fit.status == 0) & (fit.n > 9))[:2]:
        columns = COLUMNS["pspline"](np.broadcast_to(case.x, case.y.shape)[i], None)
        tried = fit.smoothing[i, 0] / case.units[2], *np.logspace(-5, 5, 11)
        ours, *others = (penalised(columns, [root], [lam], case.y[i], case.weights).reml for lam in tried)
        assert ours < min(others) + 1e-3


@pytest.mark.parametrize("kind", [*map(slowly, BASES)])
@given(case=cases(), seed=st.integers(0, 99))
def test_order_units_and_the_way_a_row_is_left_out_change_nothing(kind, case, seed):
    fit, order = case.fit(kind), np.random.default_rng(seed).permutation(N)
    shuffled = case._replace(x=case.x[..., order], y=case.y[:, order], weights=case.weights[order])
    assert_same(case, kind, fit, outcome(case, shuffled.fit(kind)))
    plain = case._replace(units=(1, 1, 1))
    assert_same(case, kind, fit, outcome(plain, plain.fit(kind)))
    missing = case._replace(
        y=np.where(case.weights > 0, case.y, np.nan), weights=np.where(case.weights > 0, case.weights, 1)
    )
    assert_same(case, kind, fit, outcome(case, missing.fit(kind)))


@pytest.mark.parametrize("kind", [*map(slowly, BASES)])
@given(case=cases())
def test_a_batch_equals_a_loop_of_dense_fits_by_qr(kind, case):
    singles = [case._replace(x=x, y=y) for x, y in zip(*np.broadcast_arrays(case.x, case.y), strict=True)]
    alone = [outcome(each, each.fit(kind, solver=jb.QR())) for each in singles]
    assert_same(case, kind, case.fit(kind), [np.stack(each) for each in zip(*alone, strict=True)])


@pytest.mark.parametrize("kind", [*map(slowly, ["bspline", "pspline"])])
@given(case=cases())
def test_chunks_and_tracing_change_nothing(kind, case):
    fit = case.fit(kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "CPU_CHUNK_BYTES", 1)
        chunked = case.fit(kind)
    assert_same(case, kind, fit, outcome(case, chunked))
    with jax.enable_x64(True):
        traced = jax.device_get(case.fit(kind, jnp.asarray))
    assert_same(case, kind, fit, outcome(case, traced))

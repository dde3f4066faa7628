"""`fit_stream`, and tall arrays given to `fit`."""

import tracemalloc

import numpy as np
import pytest

import jaxbasis as jb
from tests.oracles import close, curves, least_squares, like_bs, quietly, slow

RNG = np.random.default_rng(0)
SPLINE = jb.BSpline(knots=[3, 5, 7], boundary=(0, 10))
N = 9000
TABLE = {"a": np.sort(RNG.uniform(0, 10, N)), "b": RNG.normal(size=N), "t": 1.8e12 + 6e4 * RNG.permutation(N)}
TABLE["g"] = RNG.choice(["u", "v", "w"], N)
Y = np.sin(TABLE["a"]) + TABLE["b"] ** 2 + RNG.normal(0, 0.3, N)


def in_chunks(*arrays, cuts=(0, 0, 1, 120, 8900, N)):
    for rows in map(slice, cuts, cuts[1:]):
        yield tuple({k: v[rows] for k, v in a.items()} if isinstance(a, dict) else a[..., rows] for a in arrays)


def same(fit, expected, x, tolerance=1e-9):
    for name in ("coef", "rss", "aic", "r_squared", "n", "rank", "status", "dropped"):
        close(getattr(fit, name), getattr(expected, name), tolerance)
    close(fit.predict(x), expected.predict(x), tolerance)


@slow
@pytest.mark.parametrize(
    ("basis", "intercept"),
    [
        (jb.NaturalSpline("b", df=4, boundary=(-2, 2)) + jb.Factor("g") + jb.BSpline("a", df=6, degree=2), True),
        (jb.NaturalSpline("a", df=5), True),
        (jb.TruncatedPower("a", df=6) + jb.BSpline("t", df=4) + jb.BSpline("b", df=5), True),
        (jb.Linear("a") + jb.BSpline("a", df=6), True),
        (jb.Polynomial("a", degree=12), True),
        (jb.Linear(["a", "b"]) * jb.Fourier("t", harmonics=1, period=8.64e7), False),
    ],
    ids=repr,
)
def test_a_stream_equals_one_fit(basis, intercept):
    y, weights = np.where(RNG.random(N) < 0.1, np.nan, Y), RNG.integers(0, 4, N)
    with quietly():
        fit = jb.fit_stream(basis.bind(TABLE), in_chunks(TABLE, y, weights), intercept=intercept)
        same(fit, jb.fit(basis, TABLE, y, weights=weights, intercept=intercept), TABLE)


@pytest.mark.parametrize(("mean", "noise"), [(1e8, 1), (0, 1e-7)])
def test_no_digits_go_to_a_large_mean_or_a_close_fit(mean, noise):
    x, errors = TABLE["a"], noise * RNG.normal(size=N)
    fit = jb.fit_stream(SPLINE, in_chunks(x, mean + x**3 / 100 + errors))
    close(fit.rss, least_squares(like_bs(x, [3, 5, 7], (0, 10)), errors)[1], 1e-7)


def test_a_stream_that_starts_with_a_gap_and_then_a_constant_x():
    years = np.repeat(np.arange(1990.0, 2020), 300)
    years[:300] = np.nan
    y, cuts = np.sin(years / 5) + RNG.normal(0, 0.1, N), range(0, N + 1, 300)
    fit = jb.fit_stream(jb.Polynomial(degree=5), in_chunks(years, y, cuts=cuts))
    close(fit.rss, least_squares(((years[:, None] - 2005) / 15) ** np.arange(6), y)[1])
    with pytest.raises(ValueError, match="spans the same range"):
        jb.fit_stream(jb.Polynomial(degree=5).bind([-1e5, 1e5]), in_chunks(years, y, cuts=cuts))


def test_a_stream_of_a_batch_in_which_some_datasets_fail():
    x, y = curves(4)
    y[1], y[2, 50], y[3, x > 6] = np.nan, np.inf, np.nan
    with quietly():
        fit, expected = jb.fit_stream(SPLINE, in_chunks(x, y, cuts=(0, 25, 26, 60))), jb.fit(SPLINE, x, y)
    assert list(fit.status) == list(expected.status) == [0, jb.Status.NO_DATA, jb.Status.INVALID, 1]
    same(fit[[0, 3]], expected[[0, 3]], x)


@slow
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e6), ("f4", 0)])
def test_a_tall_array_takes_bounded_memory(dtype, offset, tmp_path, monkeypatch):
    # The evaluator has a bound of its own.
    monkeypatch.setenv("JAXBASIS_COMPILE", "always")
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (12_000_000,))
    x[:] = offset + np.resize(np.linspace(0, 10, 1000), len(x))
    y = np.resize(np.sin(np.linspace(0, 10, 1000)), len(x)).astype(dtype)
    basis = jb.BSpline(knots=offset + np.array([3, 5, 7]))
    tracemalloc.start()
    fit = jb.fit(basis, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    coef, rss, _ = least_squares(like_bs(x[:1000].astype(float) - offset, [3, 5, 7]), y[:1000].astype(float))
    assert fit.coef.dtype == dtype and fit.n == len(x) and peak < 8 * len(x) / 2
    close(fit.coef, coef, 1e-10 if dtype == "f8" else 1e-6)
    close(fit.rss, 12_000 * rss, 1e-10 if dtype == "f8" else 1e-6)
    close(fit.predict(x[:300_500])[-1000:], np.roll(fit.predict(x[:1000]), -500), 1e-6)


@slow
def test_tall_arrays_bind_as_short_ones_do():
    x = RNG.gamma(2, size=(2, 140_000))
    x[0, ::7] = np.nan
    y = np.sin(x) + RNG.normal(size=x.shape)
    fit = jb.fit(jb.BSpline(df=6), x, y)
    knots = np.nanquantile(x, [0.25, 0.5, 0.75], axis=1).T
    close(fit.basis.knots, knots, 1e-14)
    close(fit.aic[0], least_squares(like_bs(x[0], knots[0]), y[0])[2])


@pytest.mark.parametrize(
    ("basis", "chunks", "error", "message"),
    [
        (jb.BSpline(df=5), [], ValueError, "is not bound"),
        (SPLINE, iter(()), ValueError, "no observations"),
        (SPLINE, [np.ones((2, 5))], TypeError, "Chunk 0 is not"),
        (SPLINE, [([1, 2], [1, 2]), ([1, 2], np.ones((3, 2)))], ValueError, r"Chunk 1 holds datasets of shape \(3,\)"),
    ],
)
def test_mistakes_raise(basis, chunks, error, message):
    with pytest.raises(error, match=message):
        jb.fit_stream(basis, chunks)


@slow(after=1)
@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_a_long_y_may_be_of_any_size(unit):
    rng = np.random.default_rng(0)
    x = rng.random(140_000)
    y, basis = np.sin(6 * x) + rng.normal(0, 0.1, len(x)), jb.BSpline(knots=[0.3, 0.6], boundary=(0, 1))
    plain, scaled = jb.fit(basis, x, y), jb.fit(basis, x, y * unit)
    close(np.r_[scaled.coef, scaled.sigma] / unit, np.r_[plain.coef, plain.sigma])
    assert scaled.aic - 2 * len(x) * np.log(unit) == pytest.approx(plain.aic, abs=1e-5)

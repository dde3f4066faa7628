"""A batch equals a loop, on every route, on the host and traced, in both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.oracles import close, curves, least_squares, like_bs, quietly, slow

KNOTS = [3, 5, 7]
SPLINE = jb.BSpline(knots=KNOTS)
LAYOUTS = {"shared": {}, "gaps": {"gaps": 0.1}, "own": {"own_x": True, "gaps": 0.1}}


def check_each(fit, x, y, weights=None, tolerance=1e-9, columns=lambda x: like_bs(x, KNOTS)):
    x, weights = (np.broadcast_to(1.0 if array is None else array, y.shape) for array in (x, weights))
    for index in np.ndindex(y.shape[:-1]):
        coef, rss, aic = least_squares(columns(x[index]), y[index], weights[index])
        close(fit.coef[index], coef, tolerance)
        close(fit.rss[index], rss, tolerance)
        assert abs(fit.aic[index] - aic) < 100 * tolerance


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-4)])
def test_host_data(layout, dtype, tolerance):
    x, y = curves(**LAYOUTS[layout])
    fit = jb.fit(SPLINE, x.astype(dtype), y.astype(dtype))
    assert type(fit.coef) is type(fit.aic) is np.ndarray and fit.coef.dtype == fit.aic.dtype == dtype
    assert fit.n.shape == fit.rank.shape == fit.status.shape == (12,) and fit.dropped.shape == (12, 7)
    check_each(fit, x, y, tolerance=tolerance)


@slow(after=3)
@pytest.mark.parametrize("layout", ["shared", "gaps", "own"])
@pytest.mark.parametrize(("wide", "tolerance"), [(False, 1e-4), (True, 1e-10)])
def test_traced_data(layout, wide, tolerance):
    x, y = curves(**LAYOUTS[layout])
    with jax.enable_x64(wide):
        fit = jb.fit(SPLINE, x, jnp.asarray(y))
        assert isinstance(fit.aic, jax.Array) and fit.coef.dtype == (np.float64 if wide else np.float32)
        check_each(jax.device_get(fit), x, y, tolerance=tolerance)


@pytest.mark.parametrize("shape", [(60,), (12, 60)], ids=str)
def test_weights_of_which_some_are_zero_or_missing(shape):
    x, y = curves()
    weights = np.random.default_rng(0).choice([0, np.nan, 0.5, 1, 2, 7], shape)
    check_each(jb.fit(SPLINE, x, y, weights=weights), x, y, weights)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("solver", [jb.Cholesky(), jb.QR()], ids=repr)
def test_a_basis_without_a_fast_design(layout, solver):
    x, y = curves(**LAYOUTS[layout])
    fit = jb.fit(jb.Polynomial(degree=4), x, y, solver=solver)
    check_each(fit, x, y, columns=lambda x: x[:, None] ** np.arange(5))


def test_natural_splines_with_points_outside_the_boundary():
    x, y = curves(own_x=True)
    basis = jb.NaturalSpline(knots=KNOTS, boundary=(1, 9))
    check_each(jb.fit(basis, x, y), x, y, columns=lambda x: np.c_[np.ones(60), basis(x)])


@pytest.mark.parametrize("layout", ["shared", "own"])
@pytest.mark.parametrize("traced", [False, True])
def test_trouble_stays_in_its_own_dataset(layout, traced):
    x, y = curves(**LAYOUTS[layout])
    hidden = np.broadcast_to(x, y.shape) > 6
    y[0], y[1, 5], y[2, 6:], y[3, hidden[3]] = np.nan, np.inf, np.nan, np.nan
    with quietly():
        fit = jax.device_get(jb.fit(SPLINE, x, jnp.asarray(y) if traced else y))
    status = jb.Status
    assert (
        list(fit.status) == [status.NO_DATA, status.INVALID, status.SATURATED, status.RANK_DEFICIENT] + [status.OK] * 8
    )
    for name in ("aic", "aicc", "bic", "gcv"):
        assert np.isposinf(getattr(fit, name)).tolist() == [True] * 3 + [False] * 9
    check_each(fit[4:], x if x.ndim == 1 else x[4:], y[4:], tolerance=1e-4 if traced else 1e-10)


def test_bad_values_are_invalid_only_in_rows_that_are_used():
    x, y = curves(own_x=True)
    weights = np.ones_like(y)
    x[0, 0], weights[1, 0], weights[2, 0] = np.inf, -1, np.inf
    x[3, 0], y[3, 0], y[4, 0], weights[4, 0] = np.inf, np.nan, np.inf, 0
    with quietly():
        fit = jb.fit(jb.Linear(), x, y, weights=weights)
    assert list(fit.status) == [jb.Status.INVALID] * 3 + [jb.Status.OK] * 9
    close(fit.coef[3], np.polyfit(x[3, 1:], y[3, 1:], 1)[::-1])


def test_data_and_knots_broadcast_over_several_axes():
    x, y = curves(6, own_x=True)
    knots = np.array([[3.0, 5], [2, 8], [6, np.nan]])
    fit = jb.fit(jb.BSpline(knots=knots[:, None, None]), x[:2, None], y.reshape(2, 3, 60))
    assert fit.shape == (3, 2, 3) and fit.predict(x[0]).shape == (3, 2, 3, 60) and fit.predict(1.0).shape == (3, 2, 3)
    for k, i, j in np.ndindex(fit.shape):
        close(fit.aic[k, i, j], least_squares(like_bs(x[i], knots[k][~np.isnan(knots[k])]), y[3 * i + j])[2])


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_data_whose_squares_are_out_of_range(scale):
    x, y = curves(gaps=0.1)
    fit = jb.fit(SPLINE, x.astype("f4"), (scale * y).astype("f4"))
    coef, _, aic = least_squares(like_bs(x, KNOTS), scale * y[0])
    close(fit.coef[0], coef, 1e-4)
    close(fit.aic[0], aic, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"basis": jb.Linear}, TypeError, "not the class Linear"),
        ({"basis": [jb.Linear()]}, TypeError, "call select"),
        ({"solver": "qr"}, TypeError, "solver must be a solver"),
        ({"intercept": "no"}, TypeError, "intercept must be True or False"),
        ({"y": None}, TypeError, "y must be an array"),
        ({"y": 3.0}, ValueError, "y is a scalar"),
        ({"y": ["1", "2", "3"]}, TypeError, "y holds the text '1'"),
        ({"y": [1j, 2, 3]}, TypeError, "y has dtype complex"),
        ({"y": [[1, 2, 3], [1, 2]]}, ValueError, "Pad datasets of different lengths with NaN"),
        ({"y": np.ones((0, 3))}, ValueError, "no datasets"),
        ({"weights": [1, 2]}, ValueError, r"weights has shape \(2,\)"),
        ({"x": np.ones((2, 3)), "y": np.ones((4, 3))}, ValueError, r"do not broadcast: x \(2,\), y \(4,\)"),
        ({"x": {"a": [1, 2, 3]}}, TypeError, r"as in Linear\('a'\)"),
        ({"basis": jb.Linear("b"), "x": {"a": [1, 2, 3]}}, ValueError, r"no column 'b'. Its columns are \['a'\]"),
        ({"basis": jb.Linear("b")}, TypeError, "mapping or data frame"),
        ({"basis": jb.Linear(2), "x": np.ones((3, 2))}, ValueError, r"reads x\[..., 2\]"),
    ],
)
def test_mistakes_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        jb.fit(**{"basis": jb.Linear(), "x": [1, 2, 3], "y": [2, 1, 4]} | arguments)


@pytest.mark.parametrize("batch", [slice(None), 0], ids=["batch", "one"])
@pytest.mark.parametrize(("convert", "tolerance"), [(np.asarray, 1e-9), (jnp.asarray, 1e-3)])
def test_rows_that_are_left_out_cost_a_polynomial_no_rank(batch, convert, tolerance):
    x, y = np.arange(1900.0, 2020), curves(9, 120)[1]
    y[0, :-15] = np.nan
    fit = jb.fit(jb.Polynomial(degree=9), x, convert(y[batch]))
    expected = least_squares(np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, 15), 9), y[0, -15:])
    close(np.ravel(fit.rss)[0], expected[1], tolerance)


def test_a_fill_value_in_a_row_that_is_left_out_is_harmless_in_float32():
    x, y = (array.astype("f4") for array in curves(gaps=0.1))
    x[3], y[:, 3] = np.nan, 9.97e36
    check_each(jb.fit(SPLINE, x, y), x.astype(float), y.astype(float), tolerance=1e-4)

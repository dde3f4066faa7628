import pickle

import jax
import numpy as np
import pytest
from scipy.interpolate import make_lsq_spline

import jaxbasis as jb
from tests.oracles import close, curves, quietly

X, Y = curves()
KNOTS = [3, 5, 7]


@pytest.mark.parametrize("order", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("own_x", [False, True])
def test_predictions_and_derivatives_are_scipys(order, own_x):
    rows, new = np.argsort(X), np.linspace(-1, 11, 25)
    spline = make_lsq_spline(X[rows], Y.T[rows], np.r_[[X.min()] * 4, KNOTS, [X.max()] * 4])
    fit = jb.fit(jb.BSpline(knots=KNOTS), np.tile(X, (12, 1)) if own_x else X, Y)
    close(fit.predict(new, derivative=order), spline(new, order).T)


def test_the_shapes_of_predictions():
    fit = jb.fit(jb.BSpline(knots=KNOTS), X, Y)
    whole = fit.predict([1, np.nan, 2, np.inf])
    assert np.isnan(whole).tolist() == [[False, True, False, True]] * 12
    close(fit.predict(2), whole[:, 2])
    close(fit[3].predict(2), whole[3, 2])
    assert isinstance(fit[3].predict(2), float) and fit.predict([]).shape == (12, 0)


def test_indexing_and_pickling():
    fit = jb.fit(jb.BSpline(knots=KNOTS), X, Y)
    for index in (3, slice(2, 9, 3), [5, 1], fit.aic < 0, None):
        part = pickle.loads(pickle.dumps(fit[index]))
        close(part.coef, fit.coef[index])
        close(part.n, fit.n[index])
        assert part.basis.knots.shape == (3,)
    assert len(list(fit)) == 12 and isinstance(fit[0].aic, float)
    assert repr(fit) == "Fit(BSpline(df=6), shape=(12,), 12 OK)"
    with pytest.raises(IndexError):
        fit[12]


def test_a_shared_factor_is_kept_once_and_no_data_at_all():
    fit = jb.fit(jb.BSpline(knots=KNOTS), X, Y)
    held = [[size for size, stride in zip(a.shape, a.strides, strict=True) if stride] for a in jax.tree.leaves(fit)]
    assert [7, 4] in held and max(map(np.prod, held)) == 12 * 7


def test_a_derivative_in_one_of_several_variables():
    table = {"a": X, "b": Y[0]}
    fit = jb.fit(jb.Polynomial("a", degree=2) * jb.Linear("b"), table, X**2 * Y[0] + Y[0])
    close(fit.predict({"a": [1, 2], "b": 3}, derivative=1, wrt="a"), [6, 12])
    with pytest.raises(ValueError, match=r"one of \['a', 'b'\]"):
        fit.predict(table, derivative=1)


def test_a_slope_is_undetermined_where_the_data_hold_only_a_value():
    x = np.repeat([0.0, 1.0], 5)
    with quietly():
        fit = jb.fit(jb.Polynomial(degree=2), x, x)
    close(fit.predict([0, 0.5, 1]), [0, np.nan, 1])
    close(fit.predict([0, 0.5], derivative=1), [np.nan, 1])

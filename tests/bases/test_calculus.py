"""Derivatives of a basis, and integrals of a fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, interpolate

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import close, quietly, slow

pytestmark = slow

RNG = np.random.default_rng(0)
X = np.linspace(0, 4, 60)
Y = 2 + np.sin(2 * X) + RNG.normal(0, 0.1, (2, 60))
LOW, HIGH = np.array([0.3, 3.1, -1, 2]), np.array([2.7, 0.2, 5.5, 2])


def by_fine_rule(fit, low, high, **options):
    """A fine composite rule, with an edge at every knot that these tests use."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    grid = np.arange(-60, 60 * 20) / 60
    edges = np.r_[min(low, high), grid[(grid > min(low, high)) & (grid < max(low, high))], max(low, high)]
    half = np.diff(edges)[:, None] / 2
    values = fit.predict((edges[:-1, None] + half * (nodes + 1)).ravel(), **options)
    return np.sign(high - low) * values @ (half * weights).ravel()


def test_derivatives_are_those_of_scipy_and_by_hand():
    at, knots = np.array([-1, 0, 0.5, 1, 4, 5, np.nan]), [1.0, 2.5]
    splines = interpolate.BSpline(np.r_[[0] * 4, knots, [4] * 4], np.eye(6)[:, 1:], 3)
    for order in range(4):
        close(jb.BSpline(knots=knots, boundary=(0, 4))(at, derivative=order), splines(at, order))
    basis = jb.Polynomial("a", degree=2) * jb.Linear("b") + jb.Fourier("a", harmonics=1, period=2 * np.pi)
    expected = np.c_[1 + 0 * X, 2 * X, 0 * X, Y[0], 2 * X * Y[0], np.cos(X), -np.sin(X)]
    close(basis({"a": X, "b": Y[0]}, 1, wrt="a"), expected)
    with pytest.raises(ValueError, match="must name the variable"):
        basis({"a": X, "b": X}, derivative=1)


@pytest.mark.parametrize(
    "basis",
    [
        jb.BSpline(knots=[1, 1, np.nan, 2.5]),
        jb.NaturalSpline(knots=[1, 2]) + jb.Fourier(harmonics=3, period=0.7),
        jb.TruncatedPower(knots=[1.5], degree=1) * jb.Polynomial(degree=2),
        jb.PSpline(n_basis=13),
        jb.PSpline(n_basis=6, boundary=(0, 1.5), periodic=True) + jb.Linear(),
        jb.RBF(centers=[0.5, 2, 3], width=[0.05, 1, 0.3]),
        jb.Custom(fn=lambda x, _: jnp.stack([abs(x - 1), jnp.exp(-x), 1.0 * (x > 2.5)])),
        jb.Linear() * jb.Fourier(harmonics=2, period=1.3),
    ],
    ids=repr,
)
def test_integrals_inside_outside_and_reversed(basis):
    with quietly():
        fit = jb.fit(basis, X, Y)
    expected = np.stack([by_fine_rule(fit, *pair) for pair in zip(LOW, HIGH, strict=True)], -1)
    close(fit.integrate(LOW, HIGH), expected, 1e-12)


def test_limits_broadcast_as_points_do():
    fit = jb.fit(jb.BSpline(df=6), np.array([X, X + 1]), Y, intercept=False)
    expected = np.array([[fit[i].to_scipy().integrate(1, end) for end in (2, 3)] for i in range(2)])
    close(fit.integrate(1, [2, 3]), expected, 1e-12)
    close(fit.integrate(1, 2), expected[:, 0], 1e-12)
    close(fit.integrate(1, [[2], [3]])[:, 0], np.diag(expected), 1e-12)
    assert np.isnan(fit.integrate([np.nan, 1], 2)).tolist() == [[True, False]] * 2


def test_many_periods_and_dates():
    days = np.arange("2020-01-01", "2020-03-01", dtype="datetime64[D]")
    fit = jb.fit(jb.Linear() + jb.Fourier(harmonics=1, period=7), days, Y[0])
    ends = days[0], days[0] + np.timedelta64(7000, "D")
    close(fit.integrate(*ends), 7000 * (fit.coef[0] + fit.coef[1] * (ends[0].astype(int) + 3500)), 1e-11)


def test_a_link_is_undone_before_the_integral():
    fit = jb.fit(jb.BSpline(knots=[1, 2]), X, RNG.poisson(3 * Y), family="poisson")
    for scale in ("response", "link"):
        close(fit.integrate(0.2, 4.5, scale), by_fine_rule(fit, 0.2, 4.5, scale=scale), 1e-12)


def test_a_selection_integrates_each_winner():
    candidates = [jb.Linear(), jb.BSpline(df=5), jb.BSpline(df=7)]
    chosen = jb.select(candidates, X, np.array([Y[0], X + 0.1 * (-1) ** np.arange(60)]))
    assert chosen.best[0] != chosen.best[1]
    close(chosen.integrate(0, 3), [chosen[i].fit.to_scipy().integrate(0, 3) for i in range(2)], 1e-12)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_gradients_of_an_integral(family, x64):
    def area(p, y=Y[0]):
        basis = jb.BSpline(knots=p[:2], degree=1) + jb.Fourier(harmonics=1, period=p[2])
        return jb.fit(basis, X, y, family=family).integrate(p[3], p[4])

    at = np.array([1.03, 2.51, 1.4, 3.7, 0.4])
    expected = [(area(at + step) - area(at - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    close(jit(jax.grad(area))(at), expected, 1e-7)


def test_what_cannot_be_integrated():
    table = {"a": X, "b": Y[1], "g": np.arange(60) % 2}
    fit = jb.fit(jb.BSpline("a", df=4) + jb.Linear("b"), table, Y[0])
    one = integrate.quad(lambda a: fit.predict({"a": a}, term="a"), 0, 3, points=[2])[0]
    close(fit.integrate(0, 3, term="a"), one)
    with pytest.raises(ValueError, match=r"reads \['a', 'b'\]"):
        fit.integrate(0, 1)
    with pytest.raises(ValueError, match="reads levels"):
        jb.fit(jb.Linear("a") + jb.Factor("g"), table, Y[0]).integrate(0, 1)
    for limits, message in [((0, np.inf), "finite"), (([0, 1], [1, 2, 3]), "must broadcast")]:
        with pytest.raises(ValueError, match=message):
            fit.integrate(*limits, term="a")
    with pytest.warns(jb.FitWarning):
        gap = jb.fit(jb.BSpline(knots=[1, 2, 3], degree=1), X, np.where((X > 1) & (X < 3), np.nan, Y[0]))
    assert np.isnan(gap.integrate(0, [0.9, 4])).tolist() == [False, True]
    rough = jb.fit(jb.Custom(fn=lambda x, _: jnp.sign(jnp.sin(300 * x))), X, Y[0])
    assert np.isnan(rough.integrate(0, 4))

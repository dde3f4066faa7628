import jax
import jax.numpy as jnp
import numpy as np
from scipy import special as exact

from jaxbasis.families import special
from jaxbasis.families.robust import mad_scale


def test_logarithms_keep_every_digit(x64):
    x = np.r_[10.0 ** np.linspace(-300, 300, 999), 1 + np.linspace(-0.5, 1, 999), 0, np.inf, -1]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(special.log)(x), np.log(x), 1e-15)
        np.testing.assert_allclose(jax.jit(special.log1p)(x), np.log1p(x), 1e-15)
    np.testing.assert_allclose(jax.grad(jax.grad(special.log))(jnp.asarray(3.0)), -1 / 9)


def test_the_factorial_gap(x64):
    x = np.r_[0, 1e-9, np.linspace(0.1, 60, 200)]
    expected = exact.gammaln(x + 1) - exact.xlogy(x, x) + x
    np.testing.assert_allclose(jax.jit(special.factorial_gap)(x), expected, atol=2e-13)
    np.testing.assert_allclose(special.factorial_gap(jnp.asarray(1e15)), np.log(2e15 * np.pi) / 2, 1e-14)


def test_the_median_by_bisection_with_ties_and_gaps(x64):
    rng = np.random.default_rng(0)
    residuals = np.r_[rng.standard_cauchy((50, 9)), rng.integers(-2, 3, (50, 9)), np.zeros((1, 9))]
    used = (rng.random(residuals.shape) < 0.6) | (np.arange(9) == 0)
    expected = np.nanmedian(np.where(used, abs(residuals), np.nan), 1) / exact.ndtri(0.75)
    np.testing.assert_allclose(jax.jit(mad_scale)(residuals, used), expected, 1e-15)

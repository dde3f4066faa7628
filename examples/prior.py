"""A spline's penalty as the prior in a log density, such as a sampler takes, timed beside the same in plain JAX.

Counts are Poisson about exp(level + Bω). The prior of ω is Gaussian with the precision λS, and flat along straight
lines. So at a given λ the density peaks at the penalised fit.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import jaxbasis as jb

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 1, 500))
counts = rng.poisson(np.exp(1.5 + np.sin(8 * x))).astype(float)
SPLINES = 20
spline = jb.PSpline(n_basis=SPLINES, boundary=(0, 1))


def with_jaxbasis():
    return spline(x), spline.penalty_matrices[0]


def in_plain_jax():
    """Cubic B-splines on even knots, less the first, and their second differences."""
    distance = abs(jnp.asarray(x)[:, None] * (SPLINES - 3) + 1 - jnp.arange(1.0, SPLINES)[None])
    columns = (jnp.maximum(2 - distance, 0) ** 3 - 4 * jnp.maximum(1 - distance, 0) ** 3) / 6
    differences = jnp.diff(jnp.eye(SPLINES), 2, axis=0)[:, 1:]
    return columns, differences.T @ differences


def log_density_of(columns, penalty):
    rank = np.linalg.matrix_rank(penalty)

    def log_density(parameters):
        log_lambda, level, coef = parameters[0], parameters[1], parameters[2:]
        likelihood = stats.poisson.logpmf(counts, jnp.exp(level + jnp.matmul(columns, coef))).sum()
        prior = (rank * log_lambda - jnp.exp(log_lambda) * coef @ penalty @ coef) / 2
        return likelihood + prior + stats.norm.logpdf(log_lambda, 0, 5)

    return jax.jit(jax.value_and_grad(log_density))


start, answers, densities = jnp.linspace(0, 1, SPLINES + 1), {}, {}
for name, parts in {"jaxbasis": with_jaxbasis, "plain JAX": in_plain_jax}.items():
    began = time.perf_counter()
    densities[name] = density = log_density_of(*parts())
    answers[name] = jax.block_until_ready(density(start))
    ready = time.perf_counter()
    for _ in range(1000):
        jax.block_until_ready(density(start))
    each = (time.perf_counter() - ready) * 1000
    print(f"{name:>9}: log density {answers[name][0]:.2f}, first call {ready - began:.2f} s, then {each:.0f} µs each")

# A sampler can start from the fit. Its coefficients are those of centred columns, so its level is worked out again.
fit = jb.fit(spline, x, counts, family="poisson")
level = fit.predict(x[0], scale="link") - spline(x[0]) @ fit.coef[1:]
peak = jnp.asarray(np.r_[np.log(fit.smoothing), level, fit.coef[1:]])
slope_at_fit = densities["jaxbasis"](peak)[1][1:]
print(
    f"At the fit, λ = {fit.smoothing[0]:.2f} and the steepest slope in a coefficient is {abs(slope_at_fit).max():.0e}"
)

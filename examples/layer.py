"""A fit as a layer, trained end to end in float32.

The layer fits a spline to some points of each curve and predicts the others. Its knots, shared by all curves, are
learned by Adam. They start in a stretch without data, so some intervals are empty, and they are free to cross.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbasis as jb

rng = np.random.default_rng(0)
x = np.r_[np.linspace(0, 0.3, 30), np.linspace(0.55, 1, 60)]
peaks = rng.uniform(0.5, 2, (64, 1)) * np.exp(-(((x - 0.75) / 0.04) ** 2))
y = jnp.asarray(peaks + rng.normal(size=(64, 1)) * x + rng.normal(0, 0.02, peaks.shape), jnp.float32)


def loss(knots, key):
    held_out = jax.random.bernoulli(key, 0.2, y.shape)
    fit = jb.fit(jb.BSpline(knots=knots, boundary=(0, 1)), x, jnp.where(held_out, jnp.nan, y))
    predicted = fit.predict(x)
    # A prediction that the other points do not determine is NaN. Mask it before any arithmetic.
    scored = held_out & jnp.isfinite(predicted)
    errors = jnp.where(scored, predicted, y) - y
    return optax.huber_loss(errors, delta=0.1).sum() / scored.sum(), fit.dropped.any()


optimizer = optax.adam(0.005)


def step(state, key):
    knots, moments = state
    (value, emptied), gradient = jax.value_and_grad(loss, has_aux=True)(knots, key)
    updates, moments = optimizer.update(gradient, moments)
    return (optax.apply_updates(knots, updates), moments), (value, emptied)


start = jnp.array([0.36, 0.39, 0.42, 0.45, 0.48, 0.51, 0.6, 0.8, 0.9], jnp.float32)
keys = jax.random.split(jax.random.key(0), 300)
(knots, _), (losses, emptied) = jax.lax.scan(step, (start, optimizer.init(start)), keys)

print(f"Loss {losses[:10].mean():.5f} at the start, {losses[-10:].mean():.5f} at the end")
print(f"{emptied.sum()} of {len(keys)} steps dropped a column; {jnp.isnan(losses).sum()} were NaN")
print("Knots:", np.sort(knots).round(3))

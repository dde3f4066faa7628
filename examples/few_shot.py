"""Few-shot regression: a network learns features on which a ridge fit to ten points predicts a whole sine wave.

The ridge head has a closed form, so the gradient goes straight through it to the network and to λ. The same training is
then timed with a head in plain JAX, which knows nothing of gaps or rank.
"""

import time

import jax
import jax.numpy as jnp
import optax

import jaxbasis as jb

TASKS, SHOTS, FEATURES, STEPS = 64, 10, 32, 500


def head(support, y, query, lam):
    return jb.fit(jb.Ridge(jb.Linear(...)), support, y, smoothing=lam).predict(query)


def plain_head(support, y, query, lam):
    mean = support.mean(0)
    centred = support - mean
    return y.mean() + (query - mean) @ jnp.linalg.solve(centred.T @ centred + lam * jnp.eye(FEATURES), centred.T @ y)


def waves(key):
    """Each task's x and y: the points to fit, and as many to predict."""
    of_x, of_size, of_phase = jax.random.split(key, 3)
    x = jax.random.uniform(of_x, (2, TASKS, SHOTS), minval=-5, maxval=5)
    size, phase = jax.random.uniform(of_size, (TASKS, 1), minval=0.1, maxval=5), jax.random.normal(of_phase, (TASKS, 1))
    return x, size * jnp.sin(x + phase)


def train(head):
    def loss(parameters, key):
        x, y = waves(key)
        support, query = jnp.tanh(jnp.tanh(x[..., None] * parameters["in"] + parameters["bias"]) @ parameters["out"])
        predicted = jax.vmap(head, (0, 0, 0, None))(support, y[0], query, 0.1 + jnp.exp(parameters["log_lam"]))
        return ((predicted - y[1]) ** 2).mean()

    def step(state, key):
        value, gradient = jax.value_and_grad(loss)(state[0], key)
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    optimizer = optax.adam(0.01)
    drawn = jax.random.normal(jax.random.key(0), (FEATURES + 2, FEATURES))
    parameters = {"in": drawn[0], "bias": drawn[1], "out": drawn[2:] / FEATURES**0.5, "log_lam": jnp.zeros(())}
    arguments = (parameters, optimizer.init(parameters)), jax.random.split(jax.random.key(1), STEPS)

    start = time.perf_counter()
    run = jax.jit(lambda state, keys: jax.lax.scan(step, state, keys)[1]).lower(*arguments).compile()
    ready = time.perf_counter()
    losses = run(*arguments).block_until_ready()
    print(
        f"{head.__name__}: squared error {losses[:5].mean():.3f} at first and {losses[-50:].mean():.3f} at the end; "
        f"{ready - start:.1f} s to compile, {(time.perf_counter() - ready) / STEPS * 1e3:.2f} ms a step"
    )
    return losses


losses, plain_losses = train(head), train(plain_head)

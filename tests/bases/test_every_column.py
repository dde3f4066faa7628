"""`Linear(...)`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from tests.evaluating import jit
from tests.oracles import close, slow


def features(d, batch=()):
    rng = np.random.default_rng(d)
    return rng.normal(size=(*batch, 40, d)), rng.normal(size=(*batch, 40))


def ridge(x, y, lam):
    columns = np.c_[np.ones(len(x)), x]
    return np.linalg.solve(columns.T @ columns + lam * np.diag([0] + [1] * x.shape[1]), columns.T @ y)


def test_it_reads_every_column_of_an_array_or_a_table():
    x, y = features(3)
    table = dict(zip("cab", x.T, strict=True))
    for given, names in [(x, ("x0", "x1", "x2")), (table, tuple("cab")), (pd.DataFrame(table), tuple("cab"))]:
        fit = jb.fit(jb.Linear(...), given, y)
        close(fit.coef, ridge(x, y, 0))
        close(jb.Linear(...)(given), x)
        assert fit.names[1:] == names
    close(jb.fit(jb.Linear(...), x[:, 0], y).coef, ridge(x[:, :1], y, 0))


@slow
@pytest.mark.parametrize("d", [1, 3, 60])
def test_a_ridge_on_it_under_jit_and_vmap(d, x64):
    x, y = features(d, (2,))

    def head(x, y):
        fit = jb.fit(jb.Ridge(jb.Linear(...)), x, y, smoothing=0.7)
        return fit.coef, fit.predict(x[..., :5, :])

    expected = np.array([ridge(*pair, 0.7) for pair in zip(x, y, strict=True)])
    with jax.numpy_rank_promotion("raise"):
        for coef, predicted in (jit(jax.vmap(head))(x, y), jit(head)(x, y)):
            close(coef, expected)
            close(predicted, expected[:, :1] + np.einsum("bnd,bd->bn", x[:, :5], expected[:, 1:]))


@slow
def test_the_trace_does_not_grow_with_the_columns():
    def length(d):
        def loss(x, y):
            return jb.fit(jb.Ridge(jb.Linear(...)), x, y, smoothing=1.0).predict(x).sum()

        return str(jax.make_jaxpr(jax.grad(loss))(jnp.ones((500, d)), jnp.ones(500))).count(" = ")

    assert length(300) == length(100) < 1.1 * length(3)


@slow
def test_in_a_sum_a_selection_and_a_file(tmp_path, x64):
    x, y = features(10, (2,))
    bump = jb.RBF(1, centers=[0.0], width=1.0)
    expected = jb.fit(bump + jb.Linear(range(10)) + jb.Fourier(2, harmonics=1, period=3), x, y)
    basis = bump + jb.Linear(...) + jb.Fourier(2, harmonics=1, period=3)
    traced = jit(lambda x: jb.fit(basis, x, y))(x)
    close(traced.coef, expected.coef)
    close(traced.predict(jnp.asarray(x), 1, wrt=2), expected.predict(x, 1, wrt=2))
    close(jit(lambda x: jb.select([bump, basis], x, y, criterion="aic").scores)(x)[:, 1], expected.aic)
    jb.fit(basis, x, y).save(tmp_path / "fit.npz")
    loaded = jb.load(tmp_path / "fit.npz")
    close(loaded.predict(x), expected.predict(x))
    with pytest.raises(ValueError, match=r"bound to 10 columns, but x has shape \(2, 40, 20\)"):
        loaded.predict(np.tile(x, 2))
    with pytest.raises(ValueError, match="Bind it first"):
        _ = jb.Ridge(jb.Linear(...)).penalty_matrices

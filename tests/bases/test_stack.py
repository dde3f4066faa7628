"""A sum of many like terms is traced as one, and gives what the plain sum does."""

import functools
import operator

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.bases import stack
from jaxbasis.core.variables import FEW
from jaxbasis.host import call
from jaxbasis.host.program import count_equations
from jaxbasis.host.sizes import LONG
from tests.evaluating import jit
from tests.oracles import close, least_squares, programs, quietly, slow

COUNT = FEW + 1
TERMS = {
    "linear": jb.Linear,
    "polynomial": lambda col: jb.Polynomial(col, degree=2),
    "spline": lambda col: jb.BSpline(col, df=4),
    "natural": lambda col: jb.NaturalSpline(col, df=2),
    "smooth": lambda col: jb.PSpline(col, n_basis=5),
    "factor": jb.Factor,
    "fourier": lambda col: jb.Fourier(col, harmonics=1, period=3 + col),
    "rbf": lambda col: jb.RBF(col, centers=2),
}


def total(terms):
    return functools.reduce(operator.add, terms)


def data(kind, count=COUNT, n=120):
    rng = np.random.default_rng(0)
    x = (rng.integers(0, 3, (n, count)) if kind == "factor" else rng.uniform(0, 3, (n, count))) + np.arange(count) % 10
    return x.astype(float), np.sin(2 * x).sum(1) + rng.normal(0, 0.3, n)


def both(compute, monkeypatch):
    """Stacked, and then with each term and variable traced for itself."""
    with programs() as ran:
        stacked = compute()
    monkeypatch.setattr(stack, "FEW", 10**6)
    monkeypatch.setattr(call, "FEW", 10**6)
    with programs() as ran_plain:
        plain = compute()
    assert not set(ran) >= set(ran_plain)
    return zip(stacked, plain, strict=True)


@slow(after=1)
@pytest.mark.parametrize("kind", TERMS)
def test_a_stack_gives_what_the_plain_sum_does(kind, monkeypatch):
    x, y = data(kind, COUNT + 1)
    x[5, 2] = np.nan
    # The odd one out lies among the others, whose columns must keep their order.
    basis = total(
        [jb.TruncatedPower(col, degree=1, df=1) if col == 4 else TERMS[kind](col) for col in range(COUNT + 1)]
    )

    def compute():
        fit = jb.fit(basis, x, y, intercept=kind != "spline")
        slope = fit.predict(x[:4], derivative=1, wrt=4 if kind == "factor" else 6)
        found = fit.coef, fit.aic, fit.term_edf, fit.predict(x), slope, fit.predict_se(x[:4], term=6)
        return repr(fit.basis), fit.names, *found

    pairs = both(compute, monkeypatch)
    assert all(operator.eq(*next(pairs)) for _ in range(2))
    for ours, theirs in pairs:
        close(ours, theirs, 1e-6 if kind == "smooth" else 1e-10)


@slow
def test_stacks_of_a_batch_and_of_candidates(monkeypatch):
    x, y = data("linear")
    variables = {col: x[:, col] * ([[1], [2], [3]] if col % 2 else 1) for col in range(COUNT)}
    candidates = [total(jb.NaturalSpline(col, df=df) for col in range(COUNT)) for df in (1, 3, 2)]

    def compute():
        chosen = jb.select(candidates, variables, y + [[0], [1], [0]] * x[:, 0] ** 2)
        return chosen.scores, chosen.predict(variables), chosen[1].fit.coef

    for ours, theirs in both(compute, monkeypatch):
        close(ours, theirs)


def test_a_stack_on_long_data():
    x, y = data("linear", n=LONG + 10)
    fit = jb.fit(total(jb.Polynomial(col, degree=1) for col in range(COUNT)), x, y)
    close(fit.coef, least_squares(np.c_[np.ones(len(y)), x], y)[0])


def test_a_stack_under_jit_and_its_gradient(x64):
    x, y = data("linear")
    basis, columns = total(jb.Polynomial(col, degree=1) for col in range(COUNT)), np.c_[np.ones(len(y)), x]
    coef = least_squares(columns, y)[0]
    slope = jit(jax.grad(lambda x: jb.fit(basis, x, y).rss))(x)
    close(slope, -2 * np.outer(y - columns @ coef, coef[1:]))


@slow(after=3)
@pytest.mark.parametrize("kind", TERMS)
def test_the_program_does_not_grow_with_the_number_of_like_terms(kind):
    def equations(count):
        with programs() as ran, quietly():
            jb.fit(
                total(map(TERMS[kind], range(count))), *data(kind, count), smoothing=1.0 if kind == "smooth" else "reml"
            )
        return count_equations(ran[0][1].jaxpr.jaxpr)

    # Larger tables go behind barriers, which are a few equations in all.
    assert equations(20) < equations(10) + 10


@pytest.mark.parametrize(
    "term", [functools.partial(jb.RBF, centers=3), functools.partial(jb.Custom, fn=lambda x, _: x[:3])]
)
def test_nor_with_the_number_of_variables_that_one_term_reads(term):
    def equations(count):
        x, y = data("linear", count)
        with programs() as ran:
            jb.fit(jb.Ridge(term(range(count))), x - np.arange(count) % 10, y, smoothing=1.0).predict(x)
        return sum(count_equations(program.jaxpr.jaxpr) for _, program in ran)

    assert equations(20) <= equations(10)


def test_all_the_other_columns_of_a_wide_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(700, 500))).add_prefix("x").assign(y=rng.normal(size=700))
    with programs() as ran:
        fit = jb.tables.fit("y ~ .", table)
    close(fit.at(0).coef, least_squares(np.c_[np.ones(700), table.iloc[:, :-1]], table["y"].to_numpy())[0])
    assert sum(count_equations(program.jaxpr.jaxpr) for _, program in ran) < 1500

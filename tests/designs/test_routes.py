"""Each fast design against the dense one."""

import jax
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis.designs.choice import dense_design, design_for
from jaxbasis.designs.model import Model
from jaxbasis.host.inputs import aligned
from tests.evaluating import jit
from tests.oracles import close, curves

EDGES = {"boundary": (-0.1, 10.1)}


@pytest.mark.parametrize(
    ("route", "basis", "own_x", "n"),
    [
        ("Shared", jb.BSpline(knots=[2, 5, 7], **EDGES), False, 60),
        ("LocalSplines", jb.BSpline(knots=[5, 2, np.nan, 5, 12], boundary=(1, 9)), True, 60),
        ("LocalSplines", jb.NaturalSpline(knots=np.linspace([2, 4, 9], [3, 8, 14], 12), **EDGES), False, 60),
        ("Shared", jb.RBF(centers=[2, 5, 7], width=2), False, 60),
        ("LocalSplines", jb.NaturalSpline(knots=[], **EDGES), True, 60),
        ("LocalSplines", jb.NaturalSpline(knots=[4], **EDGES), True, 60),
        ("LocalSplines", jb.BSpline(knots=np.arange(1, 10), degree=1, **EDGES), True, 2500),
        ("LocalSplines", jb.BSpline(knots=[], degree=5, **EDGES), True, 60),
    ],
    ids=repr,
)
def test_operator_equals_the_dense_one(x64, route, basis, own_x, n):
    x, y = curves(12, n, own_x=own_x)
    rng = np.random.default_rng(0)
    model = Model(aligned(basis, 1), True)
    weights, coef = rng.integers(0, 3, y.shape).astype(float), rng.normal(size=(model.size, 12))

    @jit
    def both(model, x):
        designs = design_for(model, [x], 12), dense_design(model, [x])
        assert type(designs[0]).__name__ == route
        return [(*d.normal(weights, weights * y), d.matvec(coef), d.rmatvec(y), d.dense()) for d in designs]

    jax.tree.map(lambda fast, dense: close(fast, dense, 1e-12), *both(model, np.atleast_2d(x)))


def test_a_spline_that_barely_touches_the_data_keeps_its_digits(x64):
    x = np.tile(np.r_[np.linspace(0, 5, 59), 5.001], (2, 1))
    model = Model(aligned(jb.BSpline(knots=[5], boundary=(0, 10)), 1), True)
    gram = jit(lambda model, x: design_for(model, [x], 2).normal(np.ones((2, 60)), x)[0])(model, x)
    close(gram[-1, 0, 0], (0.001 / 5) ** 6, 1e-9)

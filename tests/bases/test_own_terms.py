"""A user's subclass of Term works with every call, and once it is registered, in formulas and files."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import jaxbasis as jb
from jaxbasis.bases import registry
from jaxbasis.bases.term import Term
from jaxbasis.cli import main
from jaxbasis.host.sizes import LONG
from jaxbasis.saving import archive, bases
from jaxbasis.tables import terms, variables
from tests.evaluating import jit
from tests.oracles import central_difference, close, curves, least_squares, programs, quietly, slow

matplotlib.use("Agg")

X, Y = curves(3)
X = X + 1
Z = np.cos(7 * X)
TABLE = pd.DataFrame({"x": X, "z": Z, "y": Y[0], "g": ["a", "b"] * 30})


class Logarithm(Term):
    """As release 0.1.0 showed it."""

    def __init__(self, col=None):
        self.cols, self.origin = (col,), None

    @property
    def size(self):
        return 1

    @property
    def names(self):
        return (f"log({self.labels[0]})",)

    def row(self, x):
        return jnp.log(x)[None]


class Hinge(jb.Term):
    degree: int = eqx.field(static=True)
    knot: Any

    array_axes: ClassVar = {"knot": 0}

    def __init__(self, col=None, degree=2, knot=None):
        super().__init__(col)
        self.degree, self.knot = degree, knot

    @property
    def size(self):
        return self.degree

    @property
    def names(self):
        return tuple(f"hinge({self.labels[0]}){power}" for power in range(1, self.degree + 1))

    def row(self, x):
        return jnp.stack([jnp.maximum(x - self.knot, 0) ** power for power in range(1, self.degree + 1)])

    def fill(self, variables):
        return self if self.knot is not None else self.replace(knot=jnp.nanmean(variables[0]))


class Decays(jb.Term):
    rates: Any
    boundary: str = eqx.field(static=True)

    array_axes: ClassVar = {"rates": 1}
    movable = ("rates",)

    def __init__(self, col=None, *, rates, boundary="open"):
        super().__init__(col)
        self.rates, self.boundary = rates, boundary

    @property
    def size(self):
        return self.rates.shape[-1]

    @property
    def names(self):
        return tuple(f"decay{j}" for j in range(self.size))

    def row(self, x):
        return jnp.exp(-self.rates * x)


class Cross(jb.Term):
    size, names = 1, ("cross",)

    def row(self, a, b):
        return [a * b]


class Ratio(Cross):
    def __init__(self, top, bottom, /):
        super().__init__([top, bottom])

    def row(self, a, b):
        return [a / b]


def hinges(x, degree=2, knot=None):
    beyond = np.maximum(x - (np.nanmean(x) if knot is None else knot), 0)
    return beyond[:, None] ** np.arange(degree + 1)


def agrees(fit, columns, y):
    coef, _, aic = least_squares(columns, y)
    close(fit.coef, coef)
    close(fit.aic, aic)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(registry, "CLASSES", {})
    monkeypatch.setattr(registry, "NAMES", {})
    for made in (Logarithm, Hinge, Decays, Cross, Ratio):
        assert jb.register_term(made, made.__name__.lower()) is made


# Every call


def test_the_released_example():
    agrees(jb.fit(Logarithm(), X, Y[0]), np.c_[np.ones(60), np.log(X)], Y[0])
    with quietly():
        assert jb.fit(Logarithm(), X - 3, Y[0]).status == jb.Status.INVALID


def test_a_batch_with_its_own_x_and_gaps():
    x, y = curves(3, own_x=True, gaps=0.1)
    x[1, :9] = np.nan
    fit = jb.fit(Hinge(), x, y)
    close(fit.basis.knot, np.nanmean(x, 1))
    for index in range(3):
        agrees(fit[index], hinges(x[index]), y[index])
    close(fit.predict(X)[1], hinges(X, knot=np.nanmean(x[1])) @ fit.coef[1])


def test_uncertainty_derivatives_and_the_summary():
    fit, known = jb.fit(Hinge(knot=0), X, Y[0]), jb.fit(jb.Polynomial(degree=2), X, Y[0])
    close(fit.interval(X), known.interval(X))
    close(fit.predict(X, derivative=1), known.predict(X, derivative=1))
    assert "hinge(x)2" in str(fit.summary()) and repr(fit.basis) == "Hinge(degree=2)"
    close(Hinge()(X), hinges(X)[:, 1:])


def test_a_bound_term_is_not_filled_again():
    class Always(Hinge):
        def fill(self, variables):
            return eqx.tree_at(lambda term: term.knot, self, jnp.nanmean(variables[0]))

    assert not Always(knot=0).is_bound
    bound = Always(knot=0).bind(X[:20])
    agrees(jb.fit(bound, X, Y[0]), hinges(X, knot=X[:20].mean()), Y[0])
    agrees(jb.fit_stream(bound, [(X[:30], Y[0, :30]), (X[30:], Y[0, 30:])]), hinges(X, knot=X[:20].mean()), Y[0])
    with pytest.raises(ValueError, match=r"Hinge\(degree=2\) is not bound"):
        jb.fit_stream(Hinge(), [(X, Y[0])])


def test_long_data_is_bound_to_all_its_rows():
    x, (y,) = curves(1, n=LONG + 10)
    agrees(fit := jb.fit(Hinge(), x, y), hinges(x), y)
    agrees(jb.fit(fit.basis + Logarithm(), x + 1, y), np.c_[hinges(x + 1, knot=x.mean()), np.log(x + 1)], y)


def test_working_columns():
    class Shifted(Logarithm):
        mean: Any = None
        array_axes: ClassVar = {"mean": 0}
        conditions_only = True

        def fill(self, variables):
            return self.replace(mean=jnp.nanmean(jnp.log(variables[0])))

        def working_row(self, x):
            return self.row(x) - self.mean

        def to_textbook(self, coef):
            return coef.at[0].add(-coef[1] * self.mean)

    columns = np.c_[np.ones(60), np.log(X)]
    agrees(jb.fit(Shifted(), X, Y[0]), columns, Y[0])
    agrees(jb.fit_stream(Shifted(), [(X[:30], Y[0, :30]), (X[30:], Y[0, 30:])]), columns, Y[0])


class Trimmed(Hinge):
    @property
    def capacity(self):
        return self.degree

    def trimmed(self, capacity):
        return self.replace(degree=capacity)


class Padded(Trimmed):
    used: Any = None
    array_axes: ClassVar = {"knot": 0, "used": 0}

    def live(self):
        return jnp.arange(self.degree) < (self.degree if self.used is None else self.used)

    def working_row(self, x):
        return jnp.where(self.live(), self.row(x), 0)


@pytest.mark.parametrize("own_x", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize(("made", "groups"), [(Hinge, 3), (Trimmed, 3), (Padded, 1)])
def test_candidates_of_different_sizes(made, groups, own_x):
    x, y = curves(3, own_x=own_x)
    with programs() as ran:
        chosen = jb.select([made(degree=degree) for degree in (1, 3, 2)], x, y, criterion="aic")
    x = np.broadcast_to(x, y.shape)
    close(chosen.scores, [[least_squares(hinges(a, d), b)[2] for d in (1, 3, 2)] for a, b in zip(x, y, strict=True)])
    agrees(chosen[1].fit, hinges(x[1], (1, 3, 2)[chosen.best[1]]), y[1])
    assert len(ran) % groups == 0 and len(chosen._winners) == groups


def test_stacked_and_mixed_candidates():
    expected = [least_squares(hinges(X, knot=knot), Y[0])[2] for knot in (3, 5)]
    close(jb.select(Hinge(knot=[3, 5]), X, Y[0], criterion="aic").scores, expected)
    close(jb.select([Hinge(knot=3), jb.Linear(), Hinge(knot=5)], X, Y[0], criterion="aic").scores[::2], expected)
    close(jb.fit(Hinge(knot=[3, 5]), X, Y[0]).aic, expected)


def test_sums_products_and_a_ridge():
    a, b = hinges(X), (TABLE.g == "b").to_numpy()[:, None]
    fit = jb.fit(Hinge("x") * jb.Factor("g") + Cross(["x", "z"]), TABLE, Y[0])
    agrees(fit, np.c_[a, b, a[:, 1:] * b, X * Z], Y[0])
    ridge = jb.fit(jb.Ridge(Hinge()), X, Y[0], smoothing=3.0)
    close(ridge.coef, np.linalg.solve(a.T @ a + np.diag([0, 3, 3]), a.T @ Y[0]))


@slow
def test_beside_smooths_in_other_families_and_by_descent():
    ours, known = (jb.PSpline("z", 5) * term for term in (Hinge("x", 1, knot=0), jb.Linear("x")))
    close(*(jb.fit(each, TABLE, np.round(Y[0]), family="poisson", smoothing=1.0).coef for each in (ours, known)))
    assert jb.cross_check(Hinge(), X, Y).agree.all()


@slow
def test_parameters_are_optimised():
    fit = jb.optimize_basis(Decays(rates=np.array([1])), X, 1 + 4 * np.exp(-0.3 * X))
    close(fit.basis.rates, [0.3], 1e-6)
    assert fit.edf == 3


@slow
def test_a_location_is_optimised():
    class Moving(Hinge):
        movable = ("knot",)

        def after_step(self, field, step):
            return getattr(self, field) + step

    fit = jb.optimize_basis(Moving(degree=1), X - 5, hinges(X - 5, knot=-1)[:, 1], move="knot")
    close(fit.basis.knot, -1, 1e-6)


def test_a_field_may_be_called_offset():
    class Shifted(Logarithm):
        offset: Any
        array_axes: ClassVar = {"offset": 0}

        def __init__(self, offset):
            self.cols, self.offset = (None,), offset

        def row(self, x):
            return jnp.log(x + self.offset)[None]

    agrees(jb.fit(Shifted(2), X, Y[0]), np.c_[np.ones(60), np.log(X + 2)], Y[0])


def test_collinearity():
    found = jb.collinearity(Hinge("x", 1) + Logarithm("x"), TABLE)
    close(found.vif, np.diag(np.linalg.inv(np.corrcoef(hinges(X)[:, 1], np.log(X)))))


@slow
def test_jit_vmap_and_grad(x64):
    def rss(knot, x):
        return jb.fit(Hinge(knot=knot) + Hinge(degree=1), x, Y[0]).rss

    def expected(at):
        return least_squares(np.c_[hinges(at[1], knot=at[0]), hinges(at[1], 1)[:, 1]], Y[0])[1]

    close(jit(jax.vmap(rss, (0, None)))(np.array([3.0, 4.0]), X), [expected((knot, X)) for knot in (3, 4)])
    by_knot, by_x = jit(jax.grad(rss, (0, 1)))(3.0, X)
    close(by_knot + by_x @ Z, central_difference(expected, (3.0, X), (1.0, Z)), 1e-6)


def test_a_row_takes_the_precision_of_the_fit(x64):
    class Step(Logarithm):
        def row(self, x):
            return (x > 5)[None]

    fit = jb.fit(Step(), jnp.asarray(X, np.float32), jnp.asarray(Y[0], np.float32))
    assert fit.coef.dtype == np.float32
    close(fit.coef, least_squares(np.c_[np.ones(60), X > 5], Y[0])[0], 1e-5)


@slow
def test_cubes_scikit_learn_and_plots():
    fit = jb.fit(Hinge(), X, Y)
    cube = xr.DataArray(Y, {"site": [1, 2, 3], "time": X})
    close(jb.xarray.fit(Hinge(), cube.chunk(site=2), dim="time").coef.compute(), fit.coef)
    regressor = jb.sklearn.BasisRegressor(Hinge()).fit(np.c_[X, Z], Y[0])
    agrees(regressor.fit_, np.c_[hinges(X), hinges(Z)[:, 1:]], Y[0])
    ax = jb.plot.fit(fit[0], X, ax=Figure().subplots())
    close(ax.lines[0].get_ydata(), fit[0].predict(ax.lines[0].get_xdata()))
    assert len(jb.plot.basis(Hinge(), X, ax=Figure().subplots()).lines) == 2
    assert jb.plot.term(regressor.fit_, np.c_[X, Z], 1, ax=Figure().subplots()).lines


# Mistakes in a subclass


def subclass(base=Logarithm, annotations=(), **members):
    return type(base)("Mine", (base,), members | {"__annotations__": dict.fromkeys(annotations, Any)})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"row": lambda self, x: x}, r"Mine.* gives the shape \(\), but its size asks for \(1,\)"),
        ({"working_row": lambda self, x: jnp.stack([x, x])}, r"shape \(2,\)"),
        ({"names": ("a", "b")}, "Mine.names must be a tuple of 1"),
        ({"names": "a"}, "Mine.names must be a tuple of 1"),
        ({"annotations": ["rate"], "rate": 1.0}, "Mine.rate is not declared.*array_axes.*static"),
        ({"array_axes": {"rate": 0}}, "lists 'rate', which is no field"),
        ({"annotations": ["rate"], "rate": 1.0, "array_axes": {"rate": 1}}, "at least 1 axes"),
        ({"annotations": ["noise"]}, "field called noise"),
        ({"base": Hinge, "fill": lambda self, x: None}, "Mine.fill must return the term"),
        ({"base": Hinge, "fill": lambda self, x: self.replace(knots=1)}, "no field knots"),
        ({"base": Hinge, "fill": lambda self, x: self.replace(degree=3)}, "fill sets degree"),
        ({"base": Hinge, "fill": lambda self, x: self.replace(knot=x[0][:2])}, r"gives knot the shape \(2,\)"),
        ({"__init__": lambda self: setattr(self, "cols", "x")}, r"Mine.cols is 'x'. Call super"),
    ],
)
def test_a_mistake_is_named(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.fit(subclass(**members)(), X, Y[0])


@pytest.mark.filterwarnings("ignore:A JAX array is being set as static")
def test_a_static_field_holds_no_array():
    assert type(Hinge(degree=np.int64(2)).degree) is int
    with pytest.raises(TypeError, match=r"Hinge\.degree is static, but holds an array"):
        Hinge(degree=np.ones(2))


# Registering


def test_no_built_in_name_can_be_taken():
    for name in {*bases._TERMS, *bases._COMBINATIONS, *terms.TERMS, *variables.FUNCTIONS, "C", "offset", "c", "range"}:
        with pytest.raises(ValueError, match="already means something"):
            jb.register_term(Hinge, name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Hinge,), "subclass of Term and a name"),
        ((Hinge(), "a"), "subclass of Term and a name"),
        (("a", Hinge), "subclass of Term and a name"),
        ((Hinge, "a b"), "cannot call 'a b'"),
        ((Hinge, "cross"), "is the name of .*Cross"),
    ],
)
def test_a_wrong_registration(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.register_term(*arguments)


def test_a_class_can_be_defined_again(tmp_path):
    old, new = (jb.register_term("mine")(subclass()) for _ in range(2))
    jb.fit(old(), X, Y[0]).save(tmp_path / "a")
    assert type(jb.load(tmp_path / "a").basis) is new
    assert type(jb.tables.fit("y ~ mine(x)", TABLE)[()].basis) is new
    jb.register_term(subclass(Hinge), "mine")
    with pytest.raises(ValueError, match=r"'mine' with the fields \[\], but Mine has \['degree', 'knot'\]"):
        jb.load(tmp_path / "a")


# Files


def test_fits_and_selections_survive(tmp_path):
    x = {"x": X * [[1], [2], [3]], "z": Z}
    fit = jb.fit(Hinge("x") + jb.Ridge(Decays("z", rates=[1, 2], boundary="shut")) + Logarithm("x"), x, Y, smoothing=1)
    for result in (fit, jb.select([Hinge("x", 1), Hinge("x", 2)], x, Y)):
        result.save(tmp_path / "a")
        loaded = jb.load(tmp_path / "a")
        assert jax.tree.structure(loaded) == jax.tree.structure(result)
        jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded, result)
        np.testing.assert_array_equal(loaded.predict(x), result.predict(x))


def test_a_file_holds_the_name_and_the_fields(tmp_path):
    jb.fit(Hinge("x"), TABLE, Y[0]).save(tmp_path / "a")
    with (tmp_path / "a").open("rb") as file:
        record = archive.read(file, 99)[1]["results"][0]["basis"]
    assert record["kind"] == "hinge" and record["fields"] == {"degree": 2, "knot": {"array": 1}} and record["filled"]
    assert "Hinge" not in json.dumps(record)


def test_an_unregistered_term_leaves_the_file_alone(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(TypeError, match=r"register_term\(Trimmed, "):
        jb.fit(Trimmed(), X, Y[0]).save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_the_command_line_and_a_term_that_is_not_registered(tmp_path, capsys):
    TABLE.to_csv(data := tmp_path / "in.csv", index=False)
    saved, output = tmp_path / "fit.npz", tmp_path / "out.csv"
    predict = ["predict", str(saved), str(data), "--output", str(output)]
    assert main(["fit", str(data), "y ~ hinge(x)", "--save", str(saved)]) == 0 and main(predict) == 0
    close(pd.read_csv(output)["prediction"], jb.fit(Hinge(), X, Y[0]).predict(X))
    registry.CLASSES.clear()
    with pytest.raises(ValueError, match=r"'hinge', which is not registered.*register_term\(TheClass, 'hinge'\)"):
        jb.load(saved)
    assert main(predict) == 2 and "'hinge', which is not registered" in capsys.readouterr().err


@slow
def test_another_process_loads_the_file(tmp_path):
    (fit := jb.fit(Hinge(), X, Y[0])).save(tmp_path / "a")
    script = (
        "import sys, jaxbasis as jb; from tests.bases.test_own_terms import Hinge; jb.register_term(Hinge, 'hinge');"
        "print(jb.load(sys.argv[1]).predict(9.0))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a"], cwd=Path(__file__).parents[2])
    close(float(printed), fit.predict(9.0))


# Formulas


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("hinge(x, 3, knot=4.5)", hinges(X, 3, 4.5)[:, 1:]),
        ("hinge(log(x))", hinges(np.log(X))[:, 1:]),
        ("cross(x, z) + ratio(z, x)", np.c_[X * Z, Z / X]),
        ("decays(x, rates=1:2, boundary='shut')", np.exp(-np.outer(X, [1, 2]))),
        ("decays(x, c(1, 2))", np.exp(-np.outer(X, [1, 2]))),
        ("logarithm(x) * z", np.c_[np.log(X), Z, np.log(X) * Z]),
    ],
)
def test_a_formula_passes_its_settings_to_the_constructor(text, columns):
    results, columns = jb.tables.fit(f"y ~ {text}", TABLE), np.c_[np.ones(60), columns]
    agrees(results[()], columns, Y[0])
    close(results.predict(TABLE)["prediction"], columns @ results[()].coef)
    assert results.summary()["status"].tolist() == ["OK"]


def test_groups_get_their_own_knots_or_common_ones():
    for common, knots in ((False, [X[::2].mean(), X[1::2].mean()]), (True, [X.mean()] * 2)):
        results = jb.tables.fit("y ~ hinge(x)", TABLE, by="g", common_knots=common)
        close([results[label].basis.knot for label in "ab"], knots)


def test_a_date_for_an_array_field():
    table = TABLE.assign(t=pd.date_range("2024-01-01", periods=60))
    agrees(jb.tables.fit("y ~ hinge(t, knot='2024-01-21')", table)[()], hinges(np.arange(60.0), knot=20), Y[0])


def test_ranges_make_candidates():
    results = jb.tables.select("y ~ hinge(x, degree=c(1, 2), knot=3:4)", TABLE, criterion="aic")
    pairs = [(1, 3), (1, 4), (2, 3), (2, 4)]
    assert results.candidates == tuple(f"hinge(x, degree={degree}, knot={knot})" for degree, knot in pairs)
    close(results[()].scores, [least_squares(hinges(X, *pair), Y[0])[2] for pair in pairs])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hinge(2)", "first argument is a variable"),
        ("hinge(x, power=2)", "settings are degree, knot"),
        ("hinge(x, knot=print(1))", "is not a number, quoted text"),
        ("hinge(x, z)", r"In hinge\(x, z\)"),
        ("logarithm(x, 2)", "no settings"),
        ("decays(x)", "needs rates= too"),
        ("decays(x, 1:99999999999)", "memory for at most"),
        ("hinge(x, 99999999999)", "memory for at most"),
        ("hinges(x)", "Terms are .*hinge.*register_term"),
    ],
)
def test_a_mistake_in_a_formula(text, message):
    with pytest.raises(ValueError, match=message):
        jb.tables.fit(f"y ~ {text}", TABLE)

"""`BasisRegressor` keeps scikit-learn's contract, and gives what `fit` gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxbasis as jb
from jaxbasis.sklearn import BasisRegressor
from tests.oracles import close, slow

RNG = np.random.default_rng(0)
X = RNG.random((100, 2))
Y = np.sin(6 * X[:, 0]) + X[:, 1] ** 2 + RNG.normal(0, 0.1, 100)
CUBICS = jb.Polynomial(0, degree=3) + jb.Polynomial(1, degree=3)


def test_a_grid_search_over_a_pipeline_finds_the_better_basis():
    grid = {"basisregressor__basis": [jb.Linear(), jb.Polynomial(degree=3)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), BasisRegressor()), grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_index_ == 1
    close(pickle.loads(pickle.dumps(search)).predict(X), jb.fit(CUBICS, X, Y).predict(X))


# One check fits 11 coefficients to 11 rows without noise, which is rightly called saturated.
@slow(after=12)
@pytest.mark.filterwarnings("ignore:.*SATURATED:jaxbasis.FitWarning")
@parametrize_with_checks([BasisRegressor()])
def test_the_contract(estimator, check):
    check(estimator)


def test_the_default_smooths_what_is_continuous_whatever_the_units():
    flag = X[:, 1] > 0.5
    table, y = np.c_[X[:, 0], flag, ~flag, np.full(100, 0.1)], np.sin(6 * X[:, 0]) + flag
    model = BasisRegressor().fit(table, y + Y / 100)
    assert model.fit_.term_names[0] == "PSpline(0, n_basis=10)" and model.score(table, y) > 0.999
    assert np.isfinite(model.predict(table + 1)).all()
    units = np.array([1e3, 1e-4, 1, 7])
    close(BasisRegressor().fit(table * units, y + Y / 100).predict(table * units), model.predict(table), 1e-6)


@slow(after=1)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"basis": jb.NaturalSpline(df=4)},
        {"family": "gamma"},
        {"family": "negative_binomial"},
        {"family": "huber", "basis": jb.NaturalSpline(df=4)},
    ],
)
def test_whole_weights_are_repeats(options):
    x, y, counts = X[:, :1], np.exp(Y) if "family" in options else Y, np.arange(100) % 4
    y = np.random.default_rng(0).poisson(5 * y) if options.get("family") == "negative_binomial" else y
    repeated = BasisRegressor(**options).fit(x.repeat(counts, 0), y.repeat(counts))
    weighted = BasisRegressor(**options).fit(x, y, counts)
    for found, expected in zip(*(each.predict(x, return_std=True) for each in (weighted, repeated)), strict=True):
        close(found, expected, 1e-5)
    close(weighted.fit_.coef, repeated.fit_.coef, 1e-5)


def test_errors_are_continuous_in_the_weights():
    sizes = np.array([0.01, 1, 1.001, 16, 16.5, 17])
    fits = [BasisRegressor(jb.Linear()).fit(X[:, :1], Y, np.full(100, size)) for size in sizes]
    errors = np.array([each.predict(X[:1, :1], return_std=True)[1][0] for each in fits])
    close(errors, errors[1] * np.sqrt(98 / (100 * np.maximum(sizes, 1) - 2)))


def test_a_frame_keeps_its_names_dates_and_categories():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=100), "unread": np.nan})
    frame["soil"] = pd.Categorical(np.where(X[:, 1] > 0.5, "sand", "clay"), ["sand", "clay"])
    basis, both = jb.Linear("day") + jb.Factor("soil"), np.c_[Y, -Y]
    model = BasisRegressor(basis, intercept=False).fit(frame, both, np.ones(100))
    assert model.fit_.names == ("day", "soil[sand]", "soil[clay]")
    close(model.predict(frame), jb.fit(basis, frame, both.T, intercept=False).predict(frame).T)
    with pytest.raises(ValueError, match=r"X\['soil'\] contains NaN"):
        model.predict(frame.assign(soil=frame.soil.shift()))


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="basis must be a basis"):
        BasisRegressor("spline").fit(X, Y)
    with pytest.raises(ValueError, match=r"X\['a'\] contains NaN"):
        BasisRegressor(jb.Linear("a")).fit(pd.DataFrame({"a": [1, np.nan, 3]}), [1, 2, 3])
    with pytest.raises(ValueError, match="Negative values"):
        BasisRegressor().fit(X, Y, -np.ones(100))

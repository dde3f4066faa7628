import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasis as jb
from tests.oracles import close, curves, least_squares, like_bs, programs, quietly, slow

SIZES = range(3, 9)
SPLINES = [jb.BSpline(df=df) for df in SIZES]


def columns(x, df):
    return like_bs(x, np.quantile(x, np.linspace(0, 1, df - 1)[1:-1]))


@slow(after=4)
@pytest.mark.parametrize("layout", [{}, {"gaps": 0.005}, {"gaps": 0.1}, {"own_x": True}], ids=str)
@pytest.mark.parametrize(("convert", "tolerance"), [(np.asarray, 1e-9), (jnp.asarray, 1e-4)])
def test_scores_and_winners_equal_a_loop(layout, convert, tolerance):
    x, y = curves(**layout)
    chosen = jb.select(SPLINES, x, convert(y), criterion="aic")
    predicted = chosen.predict(x)
    for i, own in enumerate(np.broadcast_to(x, y.shape)):
        fits = [least_squares(columns(own, df), y[i]) for df in SIZES]
        close(chosen.scores[i], [aic for _, _, aic in fits], tolerance)
        best = np.argmin([aic for _, _, aic in fits])
        assert (chosen.best[i], chosen.edf[i]) == (best, SIZES[best] + 1)
        close(chosen.rss[i], fits[best][1], tolerance)
        close(predicted[i], columns(own, SIZES[best]) @ fits[best][0], tolerance)
    odds = np.exp(-np.asarray(chosen.scores, float) / 2)
    close(chosen.akaike_weights, odds / odds.sum(1, keepdims=True), tolerance)
    close(chosen[-1].fit.coef, fits[best][0], tolerance)


@slow(after=2)
@pytest.mark.parametrize(
    "family",
    [
        lambda k: jb.Polynomial("x", degree=k),
        lambda k: jb.NaturalSpline("x", df=k),
        lambda k: jb.TruncatedPower("x", knots=np.linspace(1, 9, k)),
        lambda k: jb.Fourier("x", harmonics=k, period=10 + k),
        lambda k: jb.RBF("x", centers=k),
        lambda k: jb.RBF("x", centers=np.linspace(1, 9, k), width=1 + k / 9),
        lambda k: jb.Polynomial("x", degree=k) * jb.Factor("g") + jb.NaturalSpline("z", df=1 + k % 2),
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_padded_candidate_is_the_candidate(family, intercept):
    x, y = curves(9)
    table = {"x": x, "g": np.arange(60) % 2, "z": np.cos(np.arange(60))}
    y = np.random.default_rng(1).normal(family(3)(table).sum(1), 1, y.shape)
    chosen = jb.select([family(3), family(9)], table, y, intercept=intercept, criterion="bic")[0]
    alone = jb.fit(family(3), table, y[0], intercept=intercept)
    assert chosen.best == 0 and chosen.fit.names == alone.names
    close(chosen.scores[0], alone.bic)
    close(chosen.fit.coef, alone.coef, 1e-8)
    close(chosen.fit.predict(table), alone.predict(table))


def test_families_mix_and_are_scored_on_the_same_rows():
    x, y = curves(3)
    z = np.where(np.arange(60) < 9, np.nan, np.cos(np.arange(60)))
    y[1] += 9 * np.nan_to_num(z)
    y[2] = np.nan
    with pytest.warns(jb.FitWarning, match="1 NO_DATA"):
        chosen = jb.select(
            [jb.Polynomial("x", degree=6), jb.Linear("z"), jb.Polynomial("x", degree=1)], {"x": x, "z": z}, y
        )
    assert list(chosen.best) == [0, 1, -1] and list(chosen.n) == [51, 51, 0]
    line = least_squares(np.c_[np.ones(51), x[9:]], y[0, 9:])[2]
    close(chosen.scores[0, 2], line + 2 * 3 * 4 / (51 - 4))
    expected = [np.polyval(np.polyfit(x[9:], y[0, 9:], 6), 2), np.polyval(np.polyfit(z[9:], y[1, 9:], 1), 0.5), np.nan]
    close(chosen.predict({"x": 2.0, "z": 0.5}), expected)


@pytest.mark.parametrize("batch", [slice(None), 0], ids=["batch", "one"])
def test_stacked_knots(batch):
    x, y = curves()
    knots = np.random.default_rng(0).uniform(1, 9, (20, 3))
    knots[::3, 0] = np.nan
    chosen = jb.select(jb.BSpline(knots=knots), x, y[batch], criterion="aic")
    fits = [least_squares(like_bs(x, each[~np.isnan(each)]), y[0]) for each in knots]
    close(np.atleast_2d(chosen.scores)[0], [aic for _, _, aic in fits])
    close(chosen.fit.basis.knots, np.sort(knots[chosen.best]))
    close(chosen.fit.aic, chosen.scores.min(-1))
    close((chosen.fit.design_matrix(x) @ chosen.fit.coef[..., None])[..., 0], chosen.predict(x))


@pytest.mark.parametrize("criterion", ["aicc", "bic", "gcv"])
def test_each_criterion_is_the_fits(criterion):
    x, y = curves()
    weights = np.linspace(1, 3, 60)
    chosen = jb.select(SPLINES, x, y, weights=weights, criterion=criterion)
    close(chosen.scores[:, 2], getattr(jb.fit(SPLINES[2], x, y, weights=weights), criterion))


def test_a_rank_deficient_candidate_in_a_shared_batch():
    x = np.r_[np.linspace(0, 2, 30), np.linspace(8, 10, 30)]
    y = curves()[1] + 5 * np.cos(3 * x)
    with quietly():
        chosen = jb.select([jb.BSpline(knots=[]), jb.BSpline(knots=[1, 3, 4, 5, 6, 7, 9])], x, y, criterion="aic")
    close(chosen.aic[0], least_squares(like_bs(x, [1, 3, 4, 5, 6, 7, 9]), y[0])[2])
    assert np.isnan(chosen.predict([1.0, 5.0])).tolist() == [[False, True]] * 12


@slow
def test_the_program_does_not_grow_with_the_number_of_candidates():
    x, y = curves(2, own_x=True)

    def lines(count):
        candidates = [jb.BSpline(knots=np.linspace(1, 9, 5 - i % 3)) for i in range(count)]
        return jax.jit(lambda y: jb.select(candidates, x, y).best).lower(y).as_text().count("\n")

    assert lines(200) <= lines(70)


def test_the_host_runs_one_kernel_for_a_family():
    x, y = curves(2, 300)
    with programs() as ran:
        jb.select([jb.NaturalSpline(df=df) for df in range(1, 25)], x, y)
    assert len(ran) == 1


@slow
@pytest.mark.parametrize("own_x", [False, True])
def test_memory_does_not_grow_as_datasets_by_candidates_by_observations(own_x):
    x, y = curves(64, 2000, own_x=own_x)
    knots = np.random.default_rng(0).uniform(1, 9, (300, 1))
    scores = jax.jit(jax.grad(lambda y: jb.select(jb.BSpline(knots=knots), x, y).scores.sum()))
    assert scores.lower(y).compile().memory_analysis().temp_size_in_bytes < 64 * 300 * 2000 * 4 / 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"candidates": []}, ValueError, "candidates is empty"),
        ({"candidates": [jb.Linear(), 3]}, TypeError, r"candidates\[1\] must be a basis"),
        ({"candidates": jb.BSpline(knots=[1, 2])}, ValueError, r"stack knot sets as \(C, k\)"),
        ({"criterion": "AIC"}, ValueError, "criterion must be one of"),
    ],
)
def test_mistakes_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        jb.select(**{"candidates": [jb.Linear()], "x": [1, 2, 3], "y": [2, 1, 4]} | arguments)


@slow
@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_gcv_chooses_rightly_where_float32_cannot_hold_its_scores(scale):
    x, y = curves(1)
    chosen = jb.select(
        [jb.Linear(), jb.Polynomial(degree=5)], x.astype("f4"), (scale * y[0]).astype("f4"), criterion="gcv"
    )
    assert chosen.best == 1


@pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")
def test_of_candidates_that_tie_the_first_wins_with_its_own_knots_and_coefficients(both_ways):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 2, (200, 24)) / 5, np.exp(rng.normal(size=24))
    y = rng.normal(size=x.shape)
    tied = [jb.BSpline(knots=knots, boundary=(0, 1)) for knots in ([0.1, 0.15, 0.3], [0.7, 0.8, 0.9])]
    means = np.stack([np.average(y, 1, weights * (x == value)) for value in (0, 0.2)], axis=1)
    chosen = jb.select(tied, x, y, weights=weights, criterion="aic")
    close(chosen.predict([0, 0.2]), means)
    assert not chosen.best.any()


@pytest.mark.parametrize("route", ["shared", "own", "tabled", "mixed"])
def test_of_two_spellings_of_one_model_the_first_wins(route, both_ways):
    x, y = curves(40, 1100 if route == "tabled" else 60, own_x=route == "own")
    if route != "tabled":
        # From noisy to precise, and far from 0.
        y = (
            y * np.logspace(0, -9, 40)[:, None]
            + x**3 / 100
            + 1000 * (np.arange(40) % 2)[:, None] * (np.arange(40) < 25)[:, None]
        )
    candidates = {
        "tabled": jb.BSpline(knots=[[5.0]] * 64 + 1e-14 * np.arange(64)[:, None]),
        "mixed": [jb.BSpline(knots=[]), jb.Polynomial(degree=3)],
    }.get(route, [jb.BSpline(knots=[], boundary=ends) for ends in ((-1, 11), (-2, 13), (-3, 12))])
    assert not jb.select(candidates, x, y[:3] if route == "tabled" else y).best.any()

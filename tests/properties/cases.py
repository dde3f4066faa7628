"""Awkward data for Hypothesis to draw. The shapes are few, since each compiles, and NaN makes the datasets ragged."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy import interpolate, linalg

import jaxbasis as jb
from tests.oracles import bsplines, like_bs, pspline

COUNT, N = 8, 24


def natural_splines(x, knots):
    splines = interpolate.BSpline(np.r_[[0] * 4, knots, [1] * 4], np.eye(len(knots) + 4), 3)
    return splines(x) @ linalg.null_space(splines([0, 1], nu=2))


def waves(x):
    return np.c_[x**0, np.sin(2 * np.pi * x / 0.7), np.cos(2 * np.pi * x / 0.7)]


BASES = {
    "bspline": lambda knots, unit: jb.BSpline(knots=knots, boundary=(0, unit)),
    "broken line": lambda knots, unit: jb.TruncatedPower(knots=knots, degree=1),
    "natural": lambda knots, unit: jb.NaturalSpline(knots=knots, boundary=(0, unit)),
    "sum": lambda knots, unit: jb.Polynomial(degree=2) + jb.Fourier(harmonics=1, period=0.7 * unit),
    "product": lambda knots, unit: jb.Linear() * jb.Fourier(harmonics=1, period=0.7 * unit),
    "rbf": lambda knots, unit: jb.RBF(centers=knots, width=0.3 * unit),
    "no intercept": lambda knots, unit: jb.Polynomial(degree=3),
    "pspline": lambda knots, unit: jb.PSpline(n_basis=7, boundary=(0, unit)),
    "ridge": lambda knots, unit: jb.Ridge(jb.BSpline(knots=knots, boundary=(0, unit))),
}
COLUMNS = {
    "bspline": lambda x, knots: bsplines(x, knots, (0, 1)),
    "broken line": lambda x, knots: np.c_[x**0, x, np.maximum(x[:, None] - knots, 0)],
    "natural": natural_splines,
    "sum": lambda x, _: np.c_[waves(x), x, x**2],
    "product": lambda x, _: np.c_[waves(x), x[:, None] * waves(x)],
    "rbf": lambda x, knots: np.c_[x**0, np.exp(-((x[:, None] - knots) ** 2) / 0.18)],
    "no intercept": lambda x, _: np.c_[x, x**2, x**3],
    "pspline": lambda x, _: pspline(x, 7, (0, 1))[0],
    "ridge": lambda x, knots: like_bs(x, knots, (0, 1)),
}
PENALTY_ROOTS = {"pspline": np.diff(np.eye(7), 2, axis=0), "ridge": np.eye(7)[1:]}


class Case(NamedTuple):
    """In units in which all is of moderate size, and the units that jaxbasis gets it in."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    knots: np.ndarray
    units: tuple

    @property
    def given(self):
        return [each * unit for each, unit in zip(self[:3], self.units, strict=True)]

    def basis(self, kind):
        return BASES[kind](self.knots * self.units[0], self.units[0])

    def fit(self, kind, put=np.asarray, **options):
        x, y, weights = self.given
        return jb.fit(self.basis(kind), x, put(y), weights=weights, intercept=kind != "no intercept", **options)

    def fitted(self, fit, **options):
        values = np.asarray(fit.predict(self.x * self.units[0], **options)) / self.units[1]
        return np.where(self.used, values, 0)

    @property
    def used(self):
        return ~np.isnan(self.x + self.y) & (self.weights > 0)

    def dataset(self, i):
        """x, y and the weights of the rows in use."""
        return [np.broadcast_to(each, self.y.shape)[i, self.used[i]] for each in self[:3]]

    def penalty_root(self, kind, lam):
        return np.sqrt(lam / self.units[2]) * PENALTY_ROOTS[kind] if kind in PENALTY_ROOTS else np.zeros((0, 1))

    def rows(self, kind, x, weights, lam):
        """√W B, above the root of any penalty."""
        rows, root = COLUMNS[kind](x, self.knots) * np.sqrt(weights)[:, None], self.penalty_root(kind, lam)
        return np.r_[rows, root] if len(root) else rows


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def one_of(*values):
        return draw(st.sampled_from(values))

    shape = one_of((N,), (COUNT, N))
    # Ties leave the oracle in doubt of the rank, and most cases must be ones that it can judge.
    x = one_of(
        *[lambda: rng.random(shape)] * 5,
        lambda: rng.integers(0, draw(st.integers(1, 6)), shape) / 5,
        lambda: rng.choice(rng.uniform(0, 0.9, 3), shape) + rng.random(shape) / 10 ** draw(st.integers(1, 12)),
    )()
    y = np.sin(5 * x) + one_of(0, 1e4) + one_of(1, 1e-4) * rng.normal(size=(COUNT, N))
    y[rng.random(y.shape) < one_of(0, 0.2, 0.85)] = np.nan
    weights = np.exp(one_of(0, 1, 4) * rng.normal(size=N)) * (rng.random(N) >= one_of(0, 0.2))
    knots = np.sort(rng.uniform(0.05, 0.95, 3))
    knots[1] = one_of(*[knots[1]] * 6, knots[0], knots[0] + 1e-9)
    # A power of two changes no digit of x, so ties and clusters stay as they are.
    units = 2.0 ** one_of(0, -333, 333, 20), 2.0 ** one_of(0, -333, 333, -900, 900), one_of(1, 1e-100, 1e100)
    return Case(x, y, weights, np.sort(knots), units)


def span_of(case, kind, x, weights, lam):
    """By the SVD: orthonormal columns for `Case.rows`, and whether the data leave no doubt about their number."""
    rows = case.rows(kind, x, weights, lam)
    norms = np.linalg.norm(rows, axis=0)
    u, values, _ = np.linalg.svd(rows / np.where(norms > 0, norms, 1), full_matrices=False)
    u = u[:, values > 1e-11]
    # Distinct values of x, however close, may or may not be told apart.
    gaps = np.diff(np.sort(np.r_[x, case.knots]))
    close_ties = ((gaps > 0) & (gaps < 1e-5)).any() and u.shape[1] < len(norms)
    return u, not (((values > 1e-14) & (values < 1e-4)).any() or close_ties)


def clear_datasets(case, kind, fit):
    lam = np.asarray(fit.smoothing).sum(1)
    return np.array(
        [used.any() and span_of(case, kind, *case.dataset(i)[::2], lam[i])[1] for i, used in enumerate(case.used)]
    )

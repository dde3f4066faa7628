"""Independent answers, made-up data, and ways to compare."""

import contextlib
import dataclasses
import types
import warnings

import jax
import numpy as np
import pytest
from scipy import interpolate

import jaxbasis as jb
from jaxbasis.core.platform import ACCELERATOR, arranged_for, platform
from jaxbasis.host import chunks

slow, as_users = pytest.mark.slow, pytest.mark.usefixtures("as_users")
# An accelerator's arrangement, shrunk so that a dozen datasets go through chunks, blocks and stragglers.
TINY_ACCELERATOR = dataclasses.replace(ACCELERATOR, chunk_bytes=2**14, least_block=2**7, fallback_block=2**12)


def close(actual, expected, tolerance=1e-9):
    """Equal to `tolerance` of the largest value, with NaN and inf in the same places."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    size = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * size)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jb.FitWarning)
        yield


@contextlib.contextmanager
def compilations():
    """Yields a list that gains an entry for each function that XLA compiles."""
    seen = []

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@contextlib.contextmanager
def compiling(mode):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXBASIS_COMPILE", mode)
        yield


@contextlib.contextmanager
def chunks_of(nbytes):
    with arranged_for(dataclasses.replace(platform(), chunk_bytes=nbytes)):
        yield


@contextlib.contextmanager
def programs():
    """Yields a list that gains the kernel's name and the `Program` each time that a host call runs a kernel."""
    seen, find = [], chunks.program_for

    def noting(kernel, *arguments):
        seen.append((kernel.function.__name__, find(kernel, *arguments)))
        return seen[-1][1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "program_for", noting)
        yield seen


def curves(count=12, n=60, *, own_x=False, gaps=0.0, noise=0.2, seed=0):
    """Noisy sines on unsorted points of [0, 10]."""
    rng = np.random.default_rng(seed)
    x = rng.permuted(np.broadcast_to(np.linspace(0, 10, n), (count, n)) + rng.uniform(-0.05, 0.05, (count, n)), axis=1)
    x = x if own_x else x[0]
    y = 2 + np.sin(rng.uniform(0.4, 1.2, (count, 1)) * x) + rng.normal(0, noise, (count, n))
    return x, np.where(rng.random(y.shape) < gaps, np.nan, y)


def bsplines(x, knots, boundary=None, degree=3):
    """All the B-splines, by SciPy."""
    low, high = boundary or (np.nanmin(x), np.nanmax(x))
    t = np.r_[[low] * (degree + 1), np.sort(knots), [high] * (degree + 1)]
    return interpolate.BSpline(t, np.eye(len(t) - degree - 1), degree)(x)


def like_bs(x, knots, boundary=None, degree=3):
    return np.c_[np.ones(len(x)), bsplines(x, knots, boundary, degree)[:, 1:]]


def least_squares(columns, y, weights=None):
    """coef, rss and aic by the SVD, on the complete rows."""
    weights = np.ones(len(y)) if weights is None else weights
    used = ~np.isnan(y) & ~np.isnan(columns).any(1) & (weights > 0)
    root = np.sqrt(weights[used])
    a, b, n = columns[used] * root[:, None], y[used] * root, used.sum()
    coef, _, rank, _ = np.linalg.lstsq(a, b, rcond=1e-11)
    rss = np.sum((b - a @ coef) ** 2)
    return coef, rss, n * np.log(2 * np.pi * rss / n) + n - np.log(weights[used]).sum() + 2 * (rank + 1)


def central_difference(function, at, direction, step=1e-5):
    ahead, behind = (function(jax.tree.map(lambda a, d, s=s: a + s * d, at, direction)) for s in (step, -step))
    return jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def pspline(x, k, boundary, order=2):
    """k evenly spaced cubic B-splines by SciPy, and the root of their penalty."""
    low, high = boundary
    t = low + (high - low) * np.arange(-3, k + 1) / (k - 3)
    return interpolate.BSpline(t, np.eye(k), 3)(x), np.diff(np.eye(k), order, axis=0)


def penalised(columns, roots, lam, y, weights=None):
    """By the SVD, on the complete rows: coef, rss, edf, the unscaled covariance, and what each criterion minimises."""
    weights = np.ones(len(y)) if weights is None else weights
    used = ~np.isnan(y) & (weights > 0)
    root, n = np.sqrt(weights[used]), used.sum()
    a, b = columns[used] * root[:, None], y[used] * root
    extra = np.vstack([np.sqrt(value) * each for value, each in zip(lam, roots, strict=True)])
    u, values, vt = np.linalg.svd(np.vstack([a, extra]), full_matrices=False)
    half, rank = vt.T / values, np.linalg.matrix_rank(np.vstack(roots))
    coef, edf = half @ (u[:n].T @ b), np.sum(u[:n] ** 2)
    rss = np.sum((b - a @ coef) ** 2)
    volume = np.log(values).sum() - np.log(np.linalg.svd(extra, compute_uv=False)[:rank]).sum()
    reml = (n - len(coef) + rank) / 2 * np.log(rss + np.sum((extra @ coef) ** 2)) + volume
    gcv, aic = (n / 2 * np.log(rss) + cost for cost in (-n * np.log(max(n - edf, 1e-300)), edf))
    return types.SimpleNamespace(coef=coef, rss=rss, edf=edf, cov=half @ half.T, reml=reml, gcv=gcv, aic=aic)

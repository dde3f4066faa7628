"""What else fits many curves on a GPU. Both are handed their columns, and know nothing of collinearity."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.million import SPLINE, X


def problem(name, arguments):
    """For a workload of least squares: B, y and the weights, or else None. B may be shared, and the weights None."""
    if name not in ("shared", "gaps", "weights", "own"):
        return None
    x, y, weights = (*arguments, None) if name == "own" else (X, *arguments, None)[:3]
    if name == "gaps":
        y, weights = np.nan_to_num(y), np.isfinite(y).astype(y.dtype)
    columns = SPLINE.bind(x)(x).astype(y.dtype)
    return np.concatenate([np.ones_like(columns[..., :1]), columns], -1), y, weights


def plain_jax(columns, y, weights):
    """A function that gives the coefficients, from data that are on the device already."""

    def solve(columns, y, weights):
        left = columns.T if weights is None else columns.T * weights
        with jax.default_matmul_precision("highest"):
            return jnp.linalg.solve(left @ columns, left @ y)

    solved = jax.jit(jax.vmap(solve, (0 if columns.ndim == 3 else None, 0, 0)))
    there = jax.device_put((columns, y, weights))
    return lambda: solved(*there)


def pytorch(columns, y, weights):
    """The same by `torch.linalg.lstsq`, or None unless PyTorch is installed and can use the same kind of device."""
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    device = {"cpu": "cpu", "gpu": "cuda"}.get(jax.default_backend())
    if device is None or (device == "cuda" and not torch.cuda.is_available()):
        return None
    columns, y = (torch.tensor(each, device=device) for each in (columns, y))
    root = None if weights is None else torch.tensor(weights, device=device).sqrt()

    def solve():
        if root is None and columns.ndim == 2:
            coef = torch.linalg.lstsq(columns, y.T).solution.T
        else:
            a, b = (columns, y) if root is None else (columns * root[..., None], y * root)
            coef = torch.linalg.lstsq(a, b[..., None]).solution[..., 0]
        if device == "cuda":
            torch.cuda.synchronize()
        return coef

    return solve

"""Time a million curves on JAX's default device, from NumPy and under `jit`, beside the same machine's CPU.

Each workload has a process of its own. They prepare together, and take turns at whatever is timed.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import Any

import jax
import numpy as np

import jaxbasis as jb
from benchmarks.workload import FLOAT32_TOLERANCE, REPEATS, curves, duration, even_knots

CURVES, X = 1_000_000, np.linspace(0, 1, 256)
# The CPU fits every so-manyth curve, in float64 for the check of the answers.
STRIDE = 10
# Repeats stop early once they have taken so long.
ENOUGH_SECONDS = 2
HEADER = ["Workload", "Under `jit`", "From NumPy", "First call", "CPU", "Error, `jit`", "Error, NumPy"]

Case = tuple[Callable[[Any, Any], tuple[Any, ...]], np.ndarray, np.ndarray]
"""A function of x and y, whose results have datasets on their first axis, and its arguments."""


def spline(knots: int) -> jb.Basis:
    return jb.BSpline(knots=even_knots(knots), boundary=(0, 1))


def fitting(basis: jb.Basis, **options: Any) -> Callable[[Any, Any], tuple[Any, ...]]:
    def run(x: Any, y: Any) -> tuple[Any, ...]:
        fit = jb.fit(basis, x, y, **options)
        return fit.coef, fit.aic

    return run


def shared(count: int) -> Case:
    return fitting(spline(16)), X, curves(count, X)


def gaps(count: int) -> Case:
    y = curves(count, X)
    y[np.random.default_rng(1).integers(10, size=y.shape, dtype=np.uint8) == 0] = np.nan
    return fitting(spline(16)), X, y


def own(count: int) -> Case:
    x = np.random.default_rng(1).random((count, len(X)))
    x.sort()
    return fitting(spline(8)), x, curves(count, x)


def select(count: int) -> Case:
    candidates = [spline(knots) for knots in range(30)]

    def run(x: Any, y: Any) -> tuple[Any, ...]:
        chosen = jb.select(candidates, x, y)
        # Rounding may decide a near tie, so it is the winners' scores that must agree.
        scores = chosen.scores
        return (scores.__array_namespace__().take_along_axis(scores, chosen.best[:, None], axis=1),)

    return run, X, curves(count, X)


def smooth(count: int) -> Case:
    return fitting(jb.PSpline(n_basis=24, boundary=(0, 1))), X, curves(count, X)


def counts(count: int) -> Case:
    rng, y = np.random.default_rng(0), np.empty((count, len(X)))
    for block in np.array_split(y, -(-count // 1000)):
        level, frequency = rng.uniform([-1, 3], [3, 10], (len(block), 2)).T[:, :, None]
        block[:] = rng.poisson(np.exp(level + np.sin(frequency * X)))
    return fitting(spline(4), family="poisson"), X, y


WORKLOADS = {each.__name__: each for each in (shared, gaps, own, select, smooth, counts)}
TOLERANCES = {"float64": 1e-6, "float32": FLOAT32_TOLERANCE}


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def median_seconds(function: Callable[[], Any]) -> float:
    times = [timed(function)[0] for _ in range(3)]
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        times.append(timed(function)[0])
    return float(np.median(times))


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    """Over the largest value. It is not finite unless the same fits have an answer."""
    finite = np.isfinite(expected)
    if (np.isfinite(found) != finite).any():
        return np.inf
    return abs(found[finite] - expected[finite]).max() / abs(expected[finite]).max()


def wait() -> None:
    """Say that a step is done, and wait for the turn of the next."""
    print(flush=True)
    if not sys.stdin.readline():
        raise SystemExit(1)


def measure(name: str, dtype: str, count: int) -> dict[str, float]:
    jax.config.update("jax_enable_x64", dtype == "float64")
    run, x, y = WORKLOADS[name](count)
    x, y, cpu = x.astype(dtype, copy=False), y.astype(dtype, copy=False), jax.devices("cpu")[0]
    sample = [each[::STRIDE].copy() if each.ndim == 2 else each for each in (x, y)]
    jax.device_put(0).block_until_ready()
    wait()
    first_call, from_numpy = timed(lambda: run(x, y))
    wait()
    compiled = jax.jit(run).lower(x, y).compile()
    with jax.default_device(cpu):
        expected = run(*(each.astype(float) for each in sample))
        run(*sample)
    wait()
    there = jax.device_put((x, y))
    errors = {
        way: float(np.max([difference(np.asarray(a)[::STRIDE], b) for a, b in zip(found, expected, strict=True)]))
        for way, found in (("jit error", compiled(*there)), ("numpy error", from_numpy))
    }
    result = {
        "jit": median_seconds(lambda: compiled(*there)),
        "numpy": median_seconds(lambda: run(x, y)),
        "first_call": first_call,
    }
    with jax.default_device(cpu):
        result["cpu"] = median_seconds(lambda: run(*sample)) * count / len(sample[1])
    return result | errors


def step(processes: list[Any]) -> list[bytes]:
    """Let them all take their next step, and wait for it. One that has failed gives an empty line."""
    for process in processes:
        with suppress(BrokenPipeError):
            process.stdin.write(b"\n")
    return [process.stdout.readline() for process in processes]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--size", type=float, default=1, help="multiplies the number of curves")
    parser.add_argument("--float32", action="store_true", help="give jaxbasis float32 data")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    names, dtype = args.names or list(WORKLOADS), "float32" if args.float32 else "float64"
    if args.worker:
        print(json.dumps(measure(names[0], dtype, int(CURVES * args.size))), flush=True)
        return
    command = [sys.executable, "-m", "benchmarks.device", "--worker", f"--size={args.size}"]
    command += ["--float32"] * args.float32
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAXBASIS_COMPILE": "always"}
    processes: list[Any] = [
        Popen([*command, name], bufsize=0, stdin=PIPE, stdout=PIPE, env=environment) for name in names
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        step([process])
    step(processes)
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|", flush=True)
    failed = []
    for name, process in zip(names, processes, strict=True):
        (line,), errors = step([process]), [np.nan]
        process.wait()
        if line:
            values = list(json.loads(line).values())
            times, errors = values[:-2], values[-2:]
            print(
                "|",
                " | ".join([f"`{name}`", *map(duration, times), *(f"{each:.0e}" for each in errors)]),
                "|",
                flush=True,
            )
        if not np.max(errors) <= TOLERANCES[dtype]:
            failed.append(name)
    if failed:
        raise SystemExit(f"No answers, or not those of the CPU: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

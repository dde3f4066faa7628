"""What a workload is, the data that workloads share, and how one is timed."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

REPEATS = 5
DTYPE = "float64"
# In float32, answers may differ from the float64 peers' by this much.
FLOAT32_TOLERANCE = 2e-3
# Thread pools spin for a while after their work, and would slow whichever contender came next.
REST_SECONDS = 0.15
# A kernel that is still not compiled after so long is a small part of its workload.
WARM_UP_SECONDS = 20


@dataclass
class Peer:
    name: str
    run: Callable
    """Returns what `Workload.ours` returns, for the first `1 / scale` of the datasets."""
    scale: float = 1
    target: float | None = None
    """How many times faster jaxbasis should be."""
    ceiling: float | None = None
    """Or, where it does more work than the peer, how many times as long it may take."""
    tolerance: float | None = None
    """Replaces the workload's, where this peer solves a slightly different problem."""
    lower_is_right: bool = False
    """Whether the answers are losses, which jaxbasis may bring lower than the peer does."""


@dataclass
class Workload:
    ours: Callable
    """Returns a tuple of arrays with datasets on their first axis."""
    peers: list[Peer]
    limit: tuple[str, Callable] | None = None
    """A part of the work that no implementation can skip."""
    tolerance: float = 1e-8
    calls: int = 1
    """How many calls make one timing, where a single call is too short to time."""


def skip(name, needs):
    """No peers, and a notice of why."""
    print(f"Skipping {name}: it needs {needs}.", file=sys.stderr)
    return []


def curves(count, x, seed=0):
    """sin(f x) with f from 3 to 25, plus noise of SD 0.3."""
    rng = np.random.default_rng(seed)
    y = np.empty((count, x.shape[-1]))
    for start in range(0, count, 1000):
        block = y[start : start + 1000]
        own = x if x.ndim == 1 else x[start : start + 1000]
        block[:] = np.sin(rng.uniform(3, 25, (len(block), 1)) * own) + rng.normal(0, 0.3, block.shape)
    return y


def poisson_curves(count, x):
    """Counts whose log mean is a level from 1 to 3 plus sin(f x), with f from 3 to 10."""
    rng, y = np.random.default_rng(0), np.empty((count, len(x)))
    for block in np.array_split(y, -(-count // 1000)):
        level, frequency = rng.uniform([1, 3], [3, 10], (len(block), 2)).T[:, :, None]
        block[:] = rng.poisson(np.exp(level + np.sin(frequency * x)))
    return y


def ours_of(*arrays):
    """Data as jaxbasis gets it in this run."""
    return [array.astype(DTYPE, copy=False) for array in arrays]


def even_knots(count):
    return np.linspace(0, 1, count + 2)[1:-1]


def full_knots(interior):
    return np.r_[[0.0] * 4, interior, [1.0] * 4]


def seconds(function, calls=1):
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_table(header, rows):
    """As Markdown, each row as soon as it is there."""
    print_row(header)
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print_row(row)


def warm_up(function):
    """Repeat a call until all its kernels are compiled. Gives each call's seconds, and the first and last answers."""
    evaluated = []
    jax.monitoring.register_event_listener(lambda event, **_: evaluated.append(event == "/jaxbasis/evaluated"))
    times, answers = [], []
    while not times or (any(evaluated) and sum(times) < WARM_UP_SECONDS):
        evaluated.clear()
        start = time.perf_counter()
        answers[1:] = [function()]
        times.append(time.perf_counter() - start)
    return times, answers


def check(workload, answers):
    for peer in workload.peers:
        tolerance = max(peer.tolerance or workload.tolerance, FLOAT32_TOLERANCE if DTYPE == "float32" else 0)
        expected = peer.run()
        for ours, theirs in (pair for each in answers for pair in zip(each, expected, strict=False)):
            excess = ours[: len(theirs)] - theirs
            error = np.max(excess if peer.lower_is_right else abs(excess)) / np.max(abs(theirs))
            if not error <= tolerance:
                raise SystemExit(f"The answers differ from those of {peer.name} by {error:.1e}.")


def measure(workload):
    """Check that the answers agree, then time every contender in turn and keep each one's best."""
    before = peak_megabytes()
    times, answers = warm_up(workload.ours)
    memory = peak_megabytes() - before
    check(workload, answers)
    contenders = [workload.ours, *(peer.run for peer in workload.peers), *(workload.limit or ())[1:]]
    best = np.min([[seconds(each, workload.calls) for each in contenders] for _ in range(REPEATS)], axis=0)
    return {
        "seconds": best[0],
        "first_call": times[0],
        "calls": len(times),
        "warm_up": sum(times),
        "megabytes": memory,
        "limit": [workload.limit[0], best[-1]] if workload.limit else None,
        "peers": [
            {key: getattr(peer, key) for key in ("name", "scale", "target", "ceiling")}
            | {"seconds": taken * peer.scale}
            for peer, taken in zip(workload.peers, best[1:], strict=False)
        ],
    }

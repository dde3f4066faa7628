"""Test jaxbasis on JAX's default device, and time a million curves there, beside its peers and the machine's CPU.

Each workload has a process of its own. They prepare together, and take turns at whatever is timed.
"""

import argparse
import io
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import jax
import numpy as np

from benchmarks import device_peers
from benchmarks.million import CURVES, WORKLOADS
from benchmarks.workload import FLOAT32_TOLERANCE, REPEATS, duration, print_table

# The CPU and the peers fit every so-manyth curve, the CPU in float64 too for the check of the answers.
STRIDE = 10
# Repeats stop early once they have taken so long.
ENOUGH_SECONDS = 2
TIMES = ["Under `jit`", "From NumPy", "First call", "Plain JAX", "PyTorch", "CPU"]
ERRORS = ["Error, `jit`", "Error, NumPy"]
TOLERANCES = {"float64": 1e-6, "float32": FLOAT32_TOLERANCE}
# The peers refine nothing. This shows only that they solved the same problem.
PEER_TOLERANCE = 0.02
# Every route against the CPU's answers, in both precisions and with gradients, and plain fits against SciPy's.
TESTS = ["tests/test_platforms.py", "tests/test_float32.py", "tests/api/test_fit.py"]
TEST_SECONDS = 600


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
    return float(abs(found[finite] - expected[finite]).max() / abs(expected[finite]).max())


def error_of(found: Any, expected: Any) -> float:
    """Rounding may decide a near tie, so of a selection it is the winners' scores that must agree."""
    pairs = zip(found, expected, strict=True)
    return max(difference(np.asarray(a)[::STRIDE], b) for a, b in pairs if b.dtype.kind == "f")


def wait() -> None:
    """Say that a step is done, and wait for the turn of the next."""
    print(flush=True)
    if not sys.stdin.readline():
        raise SystemExit(1)


def measure(name: str, dtype: str, count: int) -> dict[str, Any]:
    jax.config.update("jax_enable_x64", dtype == "float64")
    run, cpu = WORKLOADS[name].run, jax.devices("cpu")[0]
    arguments = [each.astype(dtype, copy=False) for each in WORKLOADS[name].sample(count)]
    sample = [each[::STRIDE].copy() if each.ndim == 2 else each for each in arguments]
    # On `shared`, a tenth of the curves would cost a peer little but its launches.
    for_peers, checked = (arguments, slice(None, None, STRIDE)) if name == "shared" else (sample, slice(None))
    jax.device_put(0).block_until_ready()
    wait()
    first_call, from_numpy = timed(lambda: run(*arguments))
    wait()
    compiled = jax.jit(run).lower(*arguments).compile()
    with jax.default_device(cpu):
        expected, problem = run(*(each.astype(float) for each in sample)), device_peers.problem(name, for_peers)
        run(*sample)
    wait()
    there = jax.device_put(arguments)
    errors = [error_of(compiled(*there), expected), error_of(from_numpy, expected)]
    times: list[Any] = [median_seconds(lambda: compiled(*there)), median_seconds(lambda: run(*arguments)), first_call]
    for peer in (device_peers.plain_jax, device_peers.pytorch):
        solve = problem and peer(*problem)
        if solve and not difference(np.array(solve()[checked].tolist()), expected[0]) < PEER_TOLERANCE:
            raise SystemExit(f"The answers of {peer.__name__} are not those of `{name}`.")
        times.append(solve and median_seconds(solve) * count / len(for_peers[-1]))
    with jax.default_device(cpu):
        times.append(median_seconds(lambda: run(*sample)) * count / len(sample[-1]))
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores"
    return {"times": times, "errors": errors, "device": device}


def step(processes: list[Any]) -> list[bytes]:
    """Let them all take their next step, and wait for it. One that has failed gives an empty line."""
    for process in processes:
        with suppress(BrokenPipeError):
            process.stdin.write(b"\n")
    return [process.stdout.readline() for process in processes]


def measure_all(names: list[str], options: list[str]) -> dict[str, Any]:
    """Each workload's result, or None if it failed."""
    command = [sys.executable, "-m", "benchmarks.device", "--worker", *options]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAXBASIS_COMPILE": "always"}
    processes: list[Any] = [
        Popen([*command, name], bufsize=0, stdin=PIPE, stdout=PIPE, env=environment) for name in names
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        step([process])
    step(processes)
    results = {}
    for name, process in zip(names, processes, strict=True):
        results[name] = json.loads(step([process])[0] or "null")
        process.wait()
    return results


def run_tests() -> tuple[bool, str]:
    """Whether they passed, and pytest's last line."""
    command = [sys.executable, "-m", "pytest", "--full", "-q", "-n", "auto", "--maxprocesses=8", "--dist=worksteal"]
    with Popen([*command, f"--session-timeout={TEST_SECONDS}", *TESTS], stdout=PIPE, text=True) as process:
        lines = [print(line, end="", file=sys.stderr) or line for line in process.stdout or ()]
    return process.returncode == 0, "".join(lines[-1:]).strip()


def report(results: dict[str, Any], what: str, tests: str | None) -> None:
    found = {name: result for name, result in results.items() if result}
    versions = f"Python {platform.python_version()}, jax {jax.__version__}, NumPy {np.__version__}"
    print(", ".join([*{result["device"] for result in found.values()}, versions]) + f". {what}.")
    print(f"Tests: {tests or 'not run'}.")
    if crashed := [name for name in results if name not in found]:
        print(f"Failed: {', '.join(crashed)}.")
    print()
    rows = (
        [f"`{name}`", *(duration(each) if each else "" for each in own["times"]), *map("{:.0e}".format, own["errors"])]
        for name, own in found.items()
    )
    print_table(["Workload", *TIMES, *ERRORS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--size", type=float, default=1, help="multiplies the number of curves")
    parser.add_argument("--float32", action="store_true", help="give jaxbasis and its peers float32 data")
    parser.add_argument("--tests", action="store_true", help="first run up to ten minutes of the tests")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write the table to this Markdown file")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if not 2 * STRIDE <= CURVES * args.size < np.inf:
        parser.error(f"--size must be finite, and leave at least {2 * STRIDE} curves")
    names, count = args.names or list(WORKLOADS), int(CURVES * args.size)
    dtype = "float32" if args.float32 else "float64"
    if args.output and not args.output.parent.is_dir():
        parser.error(f"there is no folder {args.output.parent}")
    if args.worker:
        print(json.dumps(measure(names[0], dtype, count)), flush=True)
        return
    passed, tests = run_tests() if args.tests else (True, None)
    results = measure_all(names, [f"--size={args.size}"] + ["--float32"] * args.float32)
    with redirect_stdout(io.StringIO()) as text:
        report(results, f"{count:,} curves in {dtype}", tests)
    print(text.getvalue(), end="")
    if args.output:
        args.output.write_text(text.getvalue(), encoding="utf-8")
    failed = [name for name, own in results.items() if not (own and np.max(own["errors"]) <= TOLERANCES[dtype])]
    if failed:
        raise SystemExit(f"No answers, or not those of the CPU: {', '.join(failed)}.")
    if not passed:
        raise SystemExit("The tests failed, or ran out of time.")


if __name__ == "__main__":
    main()

"""Time and memory at each workload's size and at ten times that: `python -m benchmarks.scaling`.

Memory is the process's peak during the first call, compiler included, beyond the inputs and results. It needs Linux.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import jax

from benchmarks import least_squares, tall

WORKLOADS = {each.__name__: each for each in [*least_squares.WORKLOADS, tall.additive]}


def kilobytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name, size):
    run, times = WORKLOADS[name](size).ours, []
    Path("/proc/self/clear_refs").write_text("5")
    before, result = kilobytes("VmRSS"), run(whole=True)
    extra = (kilobytes("VmHWM") - before) / 1e3 - sum(leaf.nbytes for leaf in jax.tree.leaves(result)) / 1e6
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(min(times), extra)


def main():
    print("| Workload | Time at 10× / time at 1× | Memory at 1× | Memory at 10× |\n|---|---|---|---|")
    for name in WORKLOADS:
        commands = ([sys.executable, "-m", "benchmarks.scaling", name, size] for size in ("1", "10"))
        (short, small), (long, large) = (map(float, subprocess.check_output(command).split()) for command in commands)
        print(f"| `{name}` | {long / short:.1f} | {small:.0f} MB | {large:.0f} MB |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], float(sys.argv[2])) if sys.argv[1:] else main()

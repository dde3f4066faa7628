"""Compile each workload for an H100, print what it would cost as Markdown tables, and fail if any is over budget."""

import argparse
import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from benchmarks.h100.measure import measure
from benchmarks.million import WORKLOADS
from benchmarks.workload import print_table


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(WORKLOADS)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if importlib.util.find_spec("jax_cuda12_plugin") is None:
        parser.error("XLA's compiler for a GPU is missing: install the extra h100")
    # The workers need the compiler for a GPU, and no backend for one.
    os.environ["JAX_PLATFORMS"] = "cpu"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        usual, hard, over = zip(*pool.map(measure, names or WORKLOADS), strict=True)
    header = ["Workload", "Launches", "Syncs", "Temporaries", "Moved", "Operations", "Least time", "Compile"]
    print_table(header, usual)
    print()
    header = ["Workload", "Hard datasets", "Launches", "Syncs", "Least time", "Estimate", "Beside none"]
    print_table(header, [row for rows in hard for row in rows])
    if any(over):
        raise SystemExit(f"Over budget, or not counted: {', '.join(each for some in over for each in some)}.")


if __name__ == "__main__":
    main()

"""R's mgcv as a peer. R starts and reads the data once, so that only its fits are timed."""

import atexit
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import Peer, skip

# Says whether it is ready, then answers each line of input with a line of numbers.
SERVER = r"""
if (!requireNamespace("mgcv", quietly = TRUE)) {{ cat("absent\n"); quit() }}
suppressPackageStartupMessages(library(mgcv))
read <- function(name, ...) {{
  values <- readBin(file.path(commandArgs(TRUE), name), "double", prod(...))
  if (...length() > 1) array(values, c(...)) else values
}}
{arrays}
one <- function(i) {{ fit <- {call}; c(deviance(fit), sum(fit$edf)) }}
requests <- file("stdin", "r")
reply <- function(...) {{ cat(..., "\n"); flush(stdout()) }}
reply("ready")
while (length(readLines(requests, 1))) reply(sprintf("%.17g", sapply(seq_len({count}), one)))
"""


def knots(n_basis):
    """All the knots of a cubic `PSpline` on [0, 1]. Left to itself, mgcv widens the range by 0.1% at each end."""
    return np.arange(-3, n_basis + 1) / (n_basis - 3)


def start(call, arrays, count):
    """An R process that holds the arrays, or None where R or mgcv is missing."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        reads = []
        for name, array in arrays.items():
            array.astype(float, copy=False).tofile(Path(folder, name))
            reads.append(f'{name} <- read("{name}", {", ".join(map(str, array.shape[::-1]))})')
        script = Path(folder, "server.R")
        script.write_text(SERVER.format(arrays="\n".join(reads), call=call, count=count))
        process = subprocess.Popen(
            ["Rscript", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        atexit.register(process.communicate)  # Closes R's input, which ends its loop.
        return process if reply(process) == ["ready"] else None


def reply(process):
    if not (line := process.stdout.readline()):
        raise SystemExit("R stopped without an answer.")
    return line.split()


def peers(name, call, arrays, count=1, **options):
    """A list of one `Peer`, or of none where R or mgcv is missing.

    The peer evaluates the R expression `call` for `i` from 1 to `count`, and returns each fit's deviance (a Gaussian
    fit's rss) and edf. R sees `arrays` by name, transposed: `y[i]` becomes `y[, i]`.
    """
    if not (process := start(call, arrays, count)):
        return skip(name, "R with mgcv")

    def run():
        print(file=process.stdin, flush=True)
        return np.array(reply(process), float).reshape(count, 2).T

    return [Peer(name, run, **options)]

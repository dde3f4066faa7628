"""The wait for a first answer, in a new process with no cache on disk: `python -m benchmarks.first_calls`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.workload import REPEATS, duration, print_table, skip

FERTILITY = Path(__file__).parents[1] / "examples" / "fertility.csv"
RATES = f"""
import pandas as pd
rates = pd.read_csv({str(FERTILITY)!r}, index_col="country")
years = rates.columns.astype(float)
"""
THREE = """
x = rng.random((400, 3))
mean = np.sin(6 * x[:, 0]) + x[:, 1] ** 2 + np.cos(4 * x[:, 2])
noisy, counts = rng.normal(mean, 0.3), rng.poisson(np.exp(mean))
spread = rng.negative_binomial(3, 3 / (3 + np.exp(1 + np.sin(6 * x[:, 0]))))
basis = jb.PSpline(0, n_basis=10) + jb.PSpline(1, n_basis=10) + jb.PSpline(2, n_basis=10)
"""
CURVES = """
x = np.linspace(0, 1, 256)
y = np.sin(rng.uniform(3, 25, (20_000, 1)) * x) + rng.normal(0, 0.3, (20_000, 256))
"""
# Each has its data, its call, and how many times `import jax` that may take.
CALLS = {
    "One spline of 133 points, and its interval": (
        "x = np.linspace(0, 1, 133); y = rng.normal(np.sin(9 * x), 0.3)",
        "jb.fit(jb.BSpline(knots=np.linspace(0, 1, 10)[1:-1]), x, y).interval(x)",
        0.3,
    ),
    "The README's `select`": (RATES, "jb.select([jb.NaturalSpline(df=k) for k in range(2, 21)], years, rates).best", 1),
    "The README's `PSpline`, `interval` and `summary`": (
        RATES,
        "fit = jb.fit(jb.PSpline(), years, rates); fit.interval(1990.5); fit[rates.index.get_loc('China')].summary()",
        1,
    ),
    "Three smooths on 400 rows": (THREE, "jb.fit(basis, x, noisy)", 1),
    "The same, Poisson": (THREE, "jb.fit(basis, x, counts, family='poisson')", 1),
    "One negative binomial smooth": (THREE, "jb.fit(jb.PSpline(), x[:, 0], spread, family='negative_binomial')", 1),
    "20,000 splines with gaps": (
        CURVES + "y[rng.random(y.shape) < 0.1] = np.nan",
        "jb.fit(jb.BSpline(knots=np.linspace(0, 1, 18)[1:-1]), x, y)",
        1,
    ),
    "`y ~ .` on 2,000 rows of 500 variables": (
        "import pandas as pd; table = pd.DataFrame(rng.normal(size=(2000, 501))).add_prefix('x')\n"
        "table = table.rename(columns={'x0': 'y'})",
        "jb.tables.fit('y ~ .', table)",
        1,
    ),
    "20,000 smooths": (CURVES, "jb.fit(jb.PSpline(n_basis=24), x, y)", 2),
}
TIMED = """
import time, warnings, numpy as np, jaxbasis as jb
warnings.simplefilter("ignore", jb.FitWarning)
rng = np.random.default_rng(0)
{data}
for _ in range({calls}):
    start = time.perf_counter()
    {call}
    print(time.perf_counter() - start)
"""
COLD = """
import numpy as np, jaxbasis as jb
x = np.linspace(0, 1, 133)
jb.fit(jb.BSpline(knots=np.linspace(0, 1, 10)[1:-1]), x, np.sin(9 * x)).predict(x)
"""
SELECT = [sys.executable, "-m", "jaxbasis.cli", "select", FERTILITY, "rate ~ ns(year, df=2:20)", "--wide"]
PICTURE = ["--plot", "fertility.png", *(f"--show={name}" for name in ("China", "Germany", "Niger", "Greenland"))]
LM_LOOP = """
library(splines)
rates <- as.matrix(read.csv(commandArgs(TRUE), row.names = 1, check.names = FALSE))
aicc <- function(df, year, rate) {
  fit <- lm(rate ~ ns(year, df = df))
  k <- fit$rank + 1
  if (length(rate) > k + 1) AIC(fit) + 2 * k * (k + 1) / (length(rate) - k - 1) else Inf
}
best <- function(rate) {
  seen <- !is.na(rate)
  if (sum(seen) < 6) NA else 1 + which.min(sapply(2:20, aicc, as.numeric(colnames(rates))[seen], rate[seen]))
}
print(apply(rates, 1, best))
"""


def run(command, mode="auto"):
    """The seconds that a process takes, and what it prints."""
    environment = os.environ | {"JAXBASIS_COMPILE": mode, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return time.perf_counter() - start, done.stdout


def python(code):
    return [sys.executable, "-c", code]


def beside_import(measure):
    """The best of a few turns with `import jax`, as two cells."""
    ours, theirs = np.min([[measure(), run(python("import jax"))[0]] for _ in range(REPEATS)], axis=0)
    return duration(ours), f"{ours / theirs:.2f}×"


def call_row(name, data, call, target):
    def times(calls, mode):
        return list(map(float, run(python(TIMED.format(data=data, call=call, calls=calls)), mode)[1].split()))

    compiling, *warm = times(1 + REPEATS, "always")
    return name, *beside_import(lambda: times(1, "auto")[0]), f"{target}×", duration(compiling), duration(min(warm))


def process_rows():
    yield "Importing, one small fit and `predict`", *beside_import(lambda: run(python(COLD))[0]), "1.6×"
    yield "The README's command", *beside_import(lambda: run(SELECT + PICTURE)[0]), "4×"
    yield "The same without the picture", *beside_import(lambda: run(SELECT)[0]), "less than R"
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "loop.R")).write_text(LM_LOOP)
        for rscript in ["Rscript"] if shutil.which("Rscript") else skip("the loop of `lm`", "R"):
            yield (
                "The same by a loop of `lm` in R",
                *beside_import(lambda r=rscript: run([r, script, FERTILITY])[0]),
                "",
            )


def main():
    argparse.ArgumentParser(prog="python -m benchmarks.first_calls", description=__doc__).parse_args()
    header = ["Call", "First call", "Beside `import jax`", "Target", "First call, compiling", "Warm"]
    print_table(header, (call_row(name, *each) for name, each in CALLS.items()))
    print()
    print_table(["Whole process", "Time", "Beside `import jax`", "Target"], process_rows())


if __name__ == "__main__":
    main()

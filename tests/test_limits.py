"""Too much is refused at once, and neither threads nor long use do harm."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbasis as jb
from jaxbasis.core.platform import arranged_for, platform
from jaxbasis.host import compiler, memory
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.table import Table
from tests.oracles import close, compilations, compiling, curves, least_squares, slow

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads or limits memory as Linux does")

TOO_MUCH = """
import functools, json, operator, os, resource
# Threads start for each core, and their stacks count against the limit.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import numpy as np, pandas as pd, jaxbasis as jb
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
x = np.arange(100_000.0)
table = pd.DataFrame({"x": x, "y": x, "id": x.astype(str), "g": x % 60, "h": x % 70, "k": x % 2})
requests = {
    "at most 5,000": lambda: jb.BSpline(df=10**9),
    "at most 1,000": lambda: jb.tables.fit("y ~ s(x, k=1000000000)", table),
    "100,000 levels": lambda: jb.fit(jb.Factor("id"), table, x),
    "This product": lambda: functools.reduce(operator.mul, [jb.Linear("x")] * 1000),
    "8,399 columns": lambda: jb.fit(jb.Factor("g") * jb.Factor("h") * jb.Factor("k"), table, x),
    "4,200 columns to 1 × 100,000": lambda: jb.fit(jb.Factor("g") * jb.Factor("h"), table, x),
    "10,000,000,000 × 3": lambda: jb.fit(jb.Linear(), np.ones((10**5, 1, 3)), np.ones((10**5, 3))),
    "400,000,000 values": lambda: jb.Fourier(harmonics=2000, period=1)(x),
    "2 columns": lambda: jb.fit(jb.Linear(), x, x, solver=jb.Descent(max_steps=10**9, history=True)),
    "a long dataset": lambda: jb.fit(jb.Fourier(harmonics=2000, period=1), *[np.arange(2e5)] * 2),
    "columns for 100,000": lambda: jb.collinearity(jb.Fourier(harmonics=2000, period=1), x),
    "Linear has": lambda: jb.Linear(range(10**9)),
    "Factor has": lambda: jb.Factor(levels=range(10**9)),
    "knots": lambda: jb.tables.fit("y ~ bs(x, knots=range(1000000000))", table),
    "deep": lambda: jb.tables.fit("y ~ " + "(" * 1000 + "x" + ")" * 1000, table),
    "terms deep": lambda: jb.tables.fit("y ~ " + " + ".join(["x"] * 600), table),
    "candidates": lambda: jb.tables.select("y ~ ns(x, df=range(2, 1000000000))", table),
}
def outcome(request):
    try:
        request()
    except ValueError as error:
        return str(error)
print(json.dumps({reason: outcome(request) for reason, request in requests.items()}))
"""


@slow
@linux
def test_what_cannot_fit_in_memory_is_refused_with_the_reason():
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", TOO_MUCH], stdout=subprocess.PIPE, check=True, timeout=120, env=on_cpu)
    messages = json.loads(done.stdout)
    assert (
        len(messages) == 17 and {reason: text for reason, text in messages.items() if reason not in (text or "")} == {}
    )


@linux
def test_a_containers_limit_counts(on_cpu, monkeypatch, tmp_path):
    (limit := tmp_path / "memory.max").write_text("1000000000\n")
    monkeypatch.setattr(memory, "_CONTAINER", [limit])
    with pytest.raises(ValueError, match=r"this process may have 1\.0"):
        jb.Fourier(harmonics=2000, period=1)(np.arange(1e5))


@slow
@linux
@pytest.mark.usefixtures("on_cpu")
def test_our_compiled_code_is_released_before_the_memory_maps_run_out_and_the_users_is_kept(monkeypatch, tmp_path):
    def maps():
        return Path("/proc/self/maps").read_text().count("\n")

    (x, y), users = curves(1), jax.jit(lambda x: x + 1)
    users(x)
    monkeypatch.setattr(compiler, "_MOST_MAPS", tmp_path / "max_map_count")
    compiler._MOST_MAPS.write_text(str(10**9))
    with compiling("always"):
        jb.fit(jb.Linear(), x, y)
        with compilations() as compiled:
            jb.fit(jb.Linear(), x, y)
        assert not compiled
        before = maps()
        jb.Fourier(harmonics=11, period=10)(x)
        compiler._MOST_MAPS.write_text("100")
        compiler._has_compiled.set()
        compiler.release_if_crowded()
        assert maps() < before
        with compilations() as compiled:
            users(x)
            assert not compiled
            jb.fit(jb.Linear(), x, y)
            assert compiled


def test_two_hundred_variables_are_fitted():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 200)), rng.normal(size=500)
    x[3, 150], y[3] = np.nan, 99
    columns = np.c_[np.ones(500), x]
    fit, expected = jb.fit(jb.Linear(range(200)), x, y), least_squares(columns, y)[0]
    close(fit.coef, expected)
    close(fit.predict(x), columns @ expected)


WORDS = [*"xyg~+-*:^/(),=.`'\"[] 012", "ns(", "bs(", "s(", "te(", "poly(", "rbf(", "fourier(", "factor(", "log(", "I("]
WORDS += [
    "offset(",
    "range(",
    "c(",
    "df=",
    "k=",
    "by=",
    "knots=",
    "period=",
    "1e999",
    "None",
    "__import__",
    "lambda",
    "\0",
]
TERMS = st.builds(
    "{}({}, {}{})".format,
    st.sampled_from(["ns", "bs", "s", "te", "poly", "rbf", "fourier", "factor", "offset", "log"]),
    st.sampled_from(["x", "g", "x, x", "log(x)", "1", "'x'"]),
    st.sampled_from(["", "df=", "k=", "by=", "knots=", "degree=", "boundary=", "bs=", "centers=", "width=", "period="]),
    st.sampled_from(
        ["3", "-1", "2.5", "1e999", "x", "g", "'cp'", "c()", "c(1, 2)", "[[1]]", "2:5", "range(0)", "None", "9" * 400]
    ),
)
TABLE = pd.DataFrame({"x": np.arange(1.0, 13), "y": np.arange(12.0), "g": list("abc") * 4})


@slow
@given(
    st.lists(
        st.one_of(TERMS, st.lists(st.sampled_from(WORDS), max_size=12).map("".join), st.text(max_size=9)),
        min_size=20,
        max_size=20,
    )
)
def test_any_formula_is_read_or_refused_clearly(right_sides):
    for text in right_sides:
        try:
            problem = Problem("y ~ " + text, Table(TABLE))
        except (ValueError, TypeError) as error:
            assert "jaxbasis" in str(pytest.ExceptionInfo.from_exception(error).traceback[-1].path), text
            assert len(str(error)) > 15
        else:
            assert problem.candidates and all(isinstance(each, jb.Basis) for each in problem.candidates.values())


@slow
def test_calls_from_several_threads_agree_with_calls_from_one(both_ways):
    chosen = platform()
    jobs = [(*curves(seed=seed, gaps=0.05), dtype) for seed in range(12) for dtype in ("f4", "f8")]

    def run(job):
        x, y, dtype = job
        with arranged_for(chosen):
            fit = jb.fit(jb.NaturalSpline(df=4), x.astype(dtype), y.astype(dtype))
            return fit.coef, fit.predict_se(x)

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(run, jobs))
    for job, results in zip(jobs, together, strict=True):
        for ours, alone in zip(results, run(job), strict=True):
            np.testing.assert_array_equal(ours, alone, strict=True)
    assert not jax.config.jax_enable_x64


A_THOUSAND_CALLS = """
import gc, os, jax, jaxbasis as jb
from tests.oracles import curves
for calls in (200, 1000):
    for seed in range(calls):
        x, y = curves(100, seed=seed)
        jb.fit(jb.BSpline(knots=x[:3]), x, y).interval(x)
    gc.collect()
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(resident, len(gc.get_objects()), len(jax.live_arrays()))
"""


@slow
@linux
def test_a_thousand_calls_leak_no_memory(both_ways):
    printed = subprocess.check_output([sys.executable, "-c", A_THOUSAND_CALLS], cwd=Path(__file__).parents[1])
    resident, objects, arrays = np.diff(np.array(printed.split(), int).reshape(2, 3), axis=0)[0]
    # Each call's y alone is 48 kB.
    assert resident < 10e6 and objects < 500 and arrays == 0

"""When a kernel is evaluated and when it is compiled, and what a first call has to wait for."""

import functools
import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import digamma

import jaxbasis as jb
from jaxbasis.core.pytree import Data
from jaxbasis.core.tracing import as_written
from jaxbasis.evaluator import meter
from jaxbasis.host import program
from jaxbasis.host.call import widest
from jaxbasis.host.kernel import Kernel
from tests.oracles import chunks_of, close, compilations, compiling, curves, least_squares, programs, slow

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator always compiles")
X, Y = curves()
LINE = np.c_[np.ones(60), X]


@pytest.fixture
def anew(as_users, monkeypatch):
    """Gives the settings and the empty cache of a new process, and a function that does so again."""

    def forget():
        monkeypatch.setattr(program, "_cached", functools.cache(program.Program))

    forget()
    return forget


@slow
def test_repeated_work_compiles_once_and_at_the_same_call_in_every_run(anew, monkeypatch):
    monkeypatch.setattr(program, "_FOR_EACH", 1e4)

    def run():
        with compilations() as compiled:
            return [(jb.fit(jb.Linear(), X, Y[0]).coef.tobytes(), len(compiled)) for _ in range(500)]

    first = run()
    anew()
    assert run() == first and first[10][1] == 0 and first[-1][1] == 1


@slow
def test_a_large_call_compiles_at_once(anew):
    y = np.broadcast_to(np.sin(np.arange(1000)), (50_000, 1000))
    with compilations() as compiled:
        fit = jb.fit(jb.Linear(), y, y)
    assert compiled and np.allclose(fit.coef, [0, 1])


def test_the_setting_overrides_the_count(anew, monkeypatch):
    monkeypatch.setattr(program, "_TO_START", 0)
    monkeypatch.setattr(program, "_FOR_EACH", 0)
    with compiling("never"), compilations() as compiled:
        jb.fit(jb.Linear(), X, Y[0])
    assert not compiled
    with compiling("sometimes"), pytest.raises(ValueError, match=r"JAXBASIS_COMPILE must be one of .* not 'sometimes'"):
        jb.fit(jb.Linear(), X, Y[0])


def test_a_function_that_has_no_rule_is_compiled(anew):
    with compilations() as compiled:
        columns = jb.Custom(fn=lambda x, _: jax.lax.digamma(x))(X)
    assert compiled
    close(columns[:, 0], digamma(X))


def test_a_users_loop_stays_a_loop(anew):
    def halved(x, _):
        return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, jax.lax.fori_loop(0, 2, lambda _, x: x + 1, x))

    close(jb.Custom(fn=halved)(np.array([1.0, 3, 9]))[:, 0], [3 / 4, 5 / 8, 11 / 16])


def test_work_that_would_hold_too_much_memory_is_compiled(anew, monkeypatch):
    monkeypatch.setattr(meter, "MOST_BYTES", 100)
    with compilations() as compiled:
        fit = jb.fit(jb.Linear(), X, Y[0])
    assert compiled
    close(fit.coef, least_squares(LINE, Y[0])[0])


@chunks_of(1)
def test_a_later_chunk_may_need_the_compiler(anew):
    """Only the last dataset takes the branch that has no rule."""

    def kernel(_, data):
        return jax.lax.cond((data.y > 100).any(), jax.lax.digamma, jnp.negative, data.y[:, 0] * (data.y[:, 0] > 100))

    found = widest((9,), 1).map(Kernel(kernel), (), Data((), np.r_[np.ones(8), 200][:, None]), cost=1)
    close(found, [0] * 8 + [digamma(200)])


@chunks_of(1)
def test_an_easy_first_chunk_does_not_commit_the_others_to_being_evaluated(anew):
    def count_up(_, data):
        return jax.lax.while_loop(lambda done: (done < data.y[:, 0]).any(), lambda done: done + 1, 0 * data.y[:, 0])

    steps = np.r_[0, 0, np.full(6, 1e5)]
    with compilations() as compiled:
        close(widest((8,), 1).map(Kernel(as_written(count_up)), (), Data((), steps[:, None]), cost=1), steps)
    assert compiled


def test_results_are_the_users_to_change_and_share_nothing(both_ways):
    x = X.copy()
    columns, again = jb.Linear()(x), jb.Linear()(x)
    columns[:] = 0
    close(x, X)
    close(again[:, 0], X)


def test_the_settings_of_the_process_are_left_as_they_were(anew):
    jb.fit(jb.Linear(), X, Y)
    with pytest.raises(ZeroDivisionError):
        jb.fit(jb.Custom(fn=lambda x, _: 1 / 0), X, Y)
    assert gc.isenabled() and not jax.config.jax_disable_jit and np.geterr()["under"] == "ignore"


def test_a_small_batch_with_gaps_runs_one_kernel(anew, on_cpu):
    x, y = curves(100)
    y[0, 2:], y[1, x > 3] = np.nan, np.nan
    with programs() as ran, pytest.warns(jb.FitWarning):
        jb.fit(jb.BSpline(df=6), x, y)
    assert len(ran) == 1


FIRST_CALLS = """
import sys, jax, numpy as np, jaxbasis as jb
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: "backend_compile" in name and print(name))
x = np.linspace(0, 1, 133)
fit = jb.fit(jb.PSpline(), x, np.sin(9 * x) + np.cos(999 * x))
fit.interval(x), str(fit.summary())
print(*{"scipy.special", "scipy.sparse", "scipy.linalg", "optax", "pandas", "matplotlib", "tqdm"} & set(sys.modules))
"""


@slow
def test_a_first_fit_with_its_interval_and_summary_compiles_nothing_and_imports_nothing_heavy(as_users):
    done = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("\n", "")


def test_threads_take_turns_at_an_accelerator():
    inside, seen = [], []

    def kernel(value):
        inside.append(value)
        time.sleep(0.001)
        seen.append(len(inside))
        return inside.pop()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda value: program._run(kernel, [value], "gpu"), range(20))) == list(range(20))
    assert set(seen) == {1}

import collections
import contextlib
import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, Phase, settings

from jaxbasis.core.platform import CPU, arranged_for
from jaxbasis.host import traced
from tests.evaluating import evaluating
from tests.oracles import TINY_ACCELERATOR

# Seeded, so that a run is the same every time. `--hypothesis-profile=long` draws many more, and afresh.
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
    report_multiple_bugs=False,
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked slow")
    parser.addoption("--as-accelerator", action="store_true", help="arrange all work as for a very small accelerator")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow(after=0): runs only with --full, but for the first so many of its cases")
    config.addinivalue_line(
        "markers", "compiled: checks the code that XLA makes, so CI runs it on every release of JAX"
    )
    # Under "auto", the way that a test's kernels ran would depend on the tests before it.
    os.environ.setdefault("JAXBASIS_COMPILE", "never")
    # Each worker has a core, and threads of BLAS that spin would take the other's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Workers, and the processes that tests start, share a GPU. JAX would give the first of them most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    traced._run, traced._scan_chunks = evaluating(traced._run, 1), evaluating(traced._scan_chunks, 2)
    traced._scan_slices = evaluating(traced._scan_slices, 2)
    # Traces are many small objects that live long, and the collector would go over them again and again.
    gc.set_threshold(200_000, 50, 100)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        return
    seen, quick, slow = collections.Counter(), [], []
    for item in items:
        seen[test := (item.path, item.originalname)] += 1
        is_slow = any(seen[test] > mark.kwargs.get("after", 0) for mark in item.iter_markers("slow"))
        (slow if is_slow else quick).append(item)
    config.hook.pytest_deselected(items=slow)
    items[:] = quick


@pytest.fixture(autouse=True)
def _as_accelerator(request):
    with arranged_for(TINY_ACCELERATOR) if request.config.getoption("--as-accelerator") else contextlib.nullcontext():
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_cpu():
    """For what only a CPU does."""
    with jax.default_device("cpu"), arranged_for(CPU):
        yield


@pytest.fixture
def as_users(monkeypatch):
    """For work that is quicker compiled, and for the processes that a test starts."""
    monkeypatch.delenv("JAXBASIS_COMPILE")


@pytest.fixture(params=["never", pytest.param("always", marks=[pytest.mark.slow, pytest.mark.compiled])])
def both_ways(request, monkeypatch):
    """Runs a test with its kernels evaluated, and again with them compiled."""
    monkeypatch.setenv("JAXBASIS_COMPILE", request.param)


@pytest.fixture(autouse=True)
def _release_compiled_code():
    """Each compiled function holds memory maps, of which a process may have only so many."""
    yield
    if os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps") as maps:
            if sum(1 for _ in maps) > 30_000:
                jax.clear_caches()

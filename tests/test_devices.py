import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.oracles import as_users, slow

ROOT = Path(__file__).parents[1]


def run(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@slow
@as_users
@pytest.mark.parametrize("check", ["auto", "explicit", "gradient", "host", "accelerators", "one_on_each_accelerator"])
def test_four_devices(check):
    run("-m", "tests.sharded", check)


@slow
@as_users
def test_two_processes():
    printed = run("examples/cluster.py")
    assert "Process 0: 1024 of 2048 fits, sigma 0.10 here and 0.15 overall" in printed
    assert "Process 1: 1024 of 2048 fits, sigma 0.20 here and 0.15 overall" in printed

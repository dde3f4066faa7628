"""The README, the pages of the manual and the examples all run."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from tests.oracles import as_users, quietly, slow

ROOT = Path(__file__).parents[1]
matplotlib.use("Agg")


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@slow
@as_users
def test_the_main_job(monkeypatch, tmp_path, capsys):
    run_example("fertility.py", monkeypatch, "--output", tmp_path / "out.png")
    printed = capsys.readouterr().out
    assert re.search(r"^China +52 +OK +NaturalSpline\(df=20\)", printed, re.MULTILINE)
    assert "Not fitted, 12 countries" in printed and "SATURATED, 3 points: Isle of Man" in printed
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@slow
def test_descent_converges_on_the_closed_form(monkeypatch, tmp_path):
    checks = run_example("descent.py", monkeypatch, "--output", tmp_path / "out.png")["checks"]
    assert [bool(check.agree) for check in checks.values()] == [True] * 3 and (tmp_path / "out.png").exists()


@slow
def test_a_layer_learns_its_knots_through_empty_intervals(monkeypatch):
    result = run_example("layer.py", monkeypatch)
    losses = result["losses"]
    assert losses.dtype == np.float32 and np.isfinite(losses).all() and np.isfinite(result["knots"]).all()
    assert result["emptied"].any() and losses[-10:].mean() < losses[:10].mean() / 5


@slow
def test_a_penalty_as_a_prior_is_the_plain_density_and_peaks_at_the_fit(monkeypatch):
    result = run_example("prior.py", monkeypatch)
    for ours, plain in zip(*result["answers"].values(), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-3)
    assert abs(result["slope_at_fit"]).max() < 1e-4 * abs(result["answers"]["jaxbasis"][1]).max()


@slow
def test_a_ridge_head_trains_as_one_in_plain_jax_does(monkeypatch):
    result = run_example("few_shot.py", monkeypatch)
    losses, plain = np.asarray(result["losses"]), np.asarray(result["plain_losses"])
    assert np.allclose(losses[:20], plain[:20], rtol=1e-2) and losses[-50:].mean() < losses[:5].mean() / 5


@slow
@as_users
@pytest.mark.parametrize("page", [pytest.param(page, id=page.name) for page in PAGES])
def test_the_code_on_a_page_runs_and_its_assertions_hold(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    with quietly():
        exec(compile(code_of(page), page.name, "exec"), {"__name__": page.stem})

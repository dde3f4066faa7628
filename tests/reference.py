"""R's and NIST's results, from the folder that JAXBASIS_REFERENCE names or from ../shared/reference."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb

FOLDER = Path(os.environ.get("JAXBASIS_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))
needed = pytest.mark.skipif(not FOLDER.is_dir(), reason="the reference results are absent")
CASES = json.loads((FOLDER / "cases.json").read_text()) if FOLDER.is_dir() else []


def named(chosen):
    """As parameters of a test. If there are none, older pytests would call a function for `ids` on a placeholder."""
    return [pytest.param(case, id=case["id"]) for case in chosen]


def cases(*, penalised, gaussian=True, modes=("single", "by_group", "by_column")):
    chosen = [
        c
        for c in CASES
        if (c["family"] == "gaussian") == gaussian and bool(c["select"]) == penalised and c["mode"] in modes
    ]
    return named(chosen)


def models(*topics):
    listed = json.loads((FOLDER / "models.json").read_text()) if FOLDER.is_dir() else []
    return named(case for case in listed if case["topic"] in topics)


def term(spec):
    kind, col = spec["kind"], spec["x"]
    if kind == "tensor":
        return term(spec["margins"][0]) * term(spec["margins"][1])
    if kind == "linear":
        return jb.Linear(col)
    if kind == "factor":
        return jb.Factor(col, levels=spec["levels"])
    if kind == "polynomial":
        return jb.Polynomial(col, degree=spec["degree"])
    if kind == "gaussian_rbf":
        return jb.RBF(col, centers=spec["centres"], width=spec["width"])
    if kind in ("pspline", "cyclic"):
        return jb.PSpline(
            col, spec["n_basis"], spec["degree"], spec["penalty_order"], spec["boundary"], periodic=kind == "cyclic"
        )
    if kind == "natural":
        return jb.NaturalSpline(col, knots=spec["interior_knots"], boundary=spec["boundary"])
    return jb.BSpline(col, knots=spec["interior_knots"], degree=spec["degree"], boundary=spec["boundary"])


def basis(specs):
    return sum(map(term, specs[1:]), term(specs[0]))


def problem(case):
    """x, y and weights, batched where the case has several datasets."""
    table = pd.read_csv(FOLDER / case["data"])
    if case["mode"] == "by_column":
        return table, table[case["y"]].to_numpy().T, None
    if case["mode"] == "by_group":
        table["place"] = table.groupby(case["group"]).cumcount()
        wide = table.pivot(index=case["group"], columns="place").loc[case["groups"]]
        return (
            {name: wide[name].to_numpy(float) for name in wide.columns.levels[0]},
            wide[case["y"]].to_numpy(float),
            None,
        )
    return table, table[case["y"]], table[case["weights"]] if case["weights"] else None


def numbers(values):
    return np.array(values, float)

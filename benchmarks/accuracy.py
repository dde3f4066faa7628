"""How many digits the answers have, in both precisions, against NIST's and R's. It needs the reference results."""

import json
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm

import jaxbasis as jb
from tests import reference


def nist():
    print("| NIST set | jaxbasis | NumPy `lstsq` | statsmodels | jaxbasis, float32 |\n|---|---|---|---|---|")
    for name, certified in json.loads((reference.FOLDER / "nist" / "certified.json").read_text()).items():
        table = pd.read_csv(reference.FOLDER / "nist" / f"{name}.csv").astype(float)
        y, degree, intercept = table.pop("y").to_numpy(), certified["degree"], certified["intercept"]
        basis = jb.Polynomial("x", degree=degree) if degree else jb.Linear(list(table))
        columns = np.c_[np.ones((len(y), int(intercept))), table.to_numpy() ** np.arange(1, (degree or 1) + 1)]
        wide, narrow = (jb.fit(basis, table.astype(t), y.astype(t), intercept=intercept).coef for t in ("f8", "f4"))
        found = wide, np.linalg.lstsq(columns, y)[0], sm.OLS(y, columns).fit().params, narrow
        errors = [np.clip(np.max(abs(each / np.array(certified["coef"]) - 1)), 1e-15, 1) for each in found]
        print(f"| {name} |", " | ".join(f"{abs(np.log10(error)):.1f}" for error in errors), "|", flush=True)


def against_r():
    worst = {}
    for case in (case for case in reference.CASES if case["mode"] == "single"):
        (x, y, weights), expected = reference.problem(case), case["expect"]
        options = {"weights": weights, "family": case["family"], "smoothing": case["select"] or "reml"}
        fits = (
            jb.fit(reference.basis(case["terms"]), x, put(y.to_numpy()), **options) for put in (np.array, jnp.array)
        )
        errors = [abs(np.asarray(fit.predict(x))[expected["fitted_rows"]] - expected["fitted"]).max() for fit in fits]
        kind = ("Gaussian" if case["family"] == "gaussian" else "Other families") + ", λ chosen" * bool(case["select"])
        worst.setdefault(kind, []).append(np.array(errors) / y.std())
    print("| Fits | Cases | float64 | float32 |\n|---|---|---|---|")
    for kind, errors in worst.items():
        print(f"| {kind} | {len(errors)} |", " | ".join(f"{each:.0e}" for each in np.max(errors, 0)), "|")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    nist()
    print()
    against_r()

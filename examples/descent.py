"""Three optax optimisers converging on the closed form."""

import argparse
import warnings

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxbasis as jb

OPTIMISERS = {"L-BFGS (default)": None, "Adam": optax.adam(0.05), "SGD": optax.sgd(0.3)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="descent.png", help="where to save the picture")
output = parser.parse_args().output

x = np.linspace(0, 10, 120)
y = np.sin(x) + 0.1 * x + np.random.default_rng(0).normal(0, 0.2, len(x))
basis = jb.BSpline(df=9)
exact = jb.fit(basis, x, y)

figure, (curves, losses) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
curves.plot(x, y, ".", color="0.7", markersize=4)
curves.plot(x, exact.predict(x), color="black", linewidth=3, label="Closed form")
for steps, shade in ((1, 0.4), (4, 0.7)):
    with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
        early = jb.fit(basis, x, y, solver=jb.Descent(OPTIMISERS["SGD"], max_steps=steps))
    curves.plot(x, early.predict(x), color="C2", alpha=shade, label=f"SGD, step {steps}")
curves.set(xlabel="x", ylabel="y")
curves.legend(frameon=False)

checks = {}
for name, optimizer in OPTIMISERS.items():
    check = checks[name] = jb.cross_check(basis, x, y, solver=jb.Descent(optimizer, history=True))
    print(f"{name}: {check.descent.steps} steps, gap {check.gap:.1e}, agree: {check.agree}")
    losses.semilogy(np.maximum(check.descent.loss_history / exact.rss - 1, 1e-15), label=name)
losses.set(xlabel="Step", ylabel="S / closed form's S − 1")
losses.legend(frameon=False)
figure.savefig(output, dpi=110)

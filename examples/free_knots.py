"""Free knots beside as many even ones, on a curve with a sharp peak."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import jaxbasis as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="knots.png")

x = np.linspace(0, 1, 400)
truth = np.sin(4 * x) + 2 * np.exp(-(((x - 0.6) / 0.02) ** 2))
y = truth + np.random.default_rng(0).normal(0, 0.15, len(x))

free = jb.search_knots(x, y)
count = len(free.basis.knots)
fits = {"free": free, "even": jb.fit(jb.BSpline(knots=np.linspace(0, 1, count + 2)[1:-1]), x, y)}
errors = {name: np.sqrt(np.mean((fit.predict(x) - truth) ** 2)) for name, fit in fits.items()}

figure = Figure(figsize=(9, 3.2), layout="constrained")
for axes, (name, fit) in zip(figure.subplots(1, 2, sharey=True), fits.items(), strict=True):
    jb.plot.fit(fit, x, y, ax=axes).set_title(f"{count} {name} knots: RMS error {errors[name]:.3f}")
    print(axes.get_title())
figure.savefig(parser.parse_args().output, dpi=100)

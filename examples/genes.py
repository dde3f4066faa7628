"""Which genes change along a trajectory? A negative binomial smooth for each, from a sparse matrix of counts."""

import argparse
import time

import numpy as np
import scipy.sparse
from scipy.stats import false_discovery_control

import jaxbasis as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--genes", type=int, default=20_000)
genes, cells = parser.parse_args().genes, 1000

rng = np.random.default_rng(0)
pseudotime, library_size = rng.random(cells), rng.lognormal(np.log(5000), 0.4, cells)
changes = rng.random(genes) < 0.1
bumps = changes[:, None] * np.exp(-(((pseudotime - rng.random((genes, 1))) / 0.2) ** 2))
means = library_size * rng.lognormal(-9.5, 1.3, (genes, 1)) * np.exp(1.5 * bumps)
theta = rng.uniform(1, 10, (genes, 1))
counts = scipy.sparse.csr_array(rng.negative_binomial(theta, theta / (theta + means)))
print(f"{genes:,} genes in {cells:,} cells; {1 - counts.nnz / (genes * cells):.0%} of the counts are 0.")

start = time.perf_counter()
options = {"family": "negative_binomial", "offset": np.log(library_size)}
flat = jb.fit(jb.Polynomial(degree=0), pseudotime, counts, **options)
smooth = jb.fit(jb.PSpline(n_basis=8), pseudotime, counts, **options)
p = jb.compare(flat, smooth).p_value
print(f"Fitted and tested in {time.perf_counter() - start:.0f} s.\n\n{smooth.summary()}\n")

called = false_discovery_control(p) < 0.05
print(f"At a false discovery rate of 5%, {called.sum():,} genes are called.")
print(
    f"{np.mean(~changes[called]):.1%} of those are flat, and {called[changes].mean():.0%} of changing genes are found."
)
grid, top = np.linspace(0, 1, 101), np.argsort(p)[:5]
for gene, curve in zip(top, smooth[top].predict(grid, offset=np.log(10_000)), strict=True):
    print(f"Gene {gene} peaks at {grid[curve.argmax()]:.2f}, with {curve.max():.0f} counts in 10,000.")

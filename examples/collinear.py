"""Find the variables that make a regression unstable, drop them, and refit with the rest."""

import numpy as np

import jaxbasis as jb

rng = np.random.default_rng(0)
n = 200
living, cellar, age = rng.normal(120, 30, n), rng.normal(40, 15, n), rng.uniform(0, 80, n)
houses = {
    "living": living,
    "cellar": cellar,
    "age": age,
    "total": living + cellar,
    "heated": 0.9 * living + rng.normal(0, 1, n),
}
price = 50 + 2 * living + 0.5 * cellar - 0.8 * age + rng.normal(0, 20, n)

everything = jb.Linear(list(houses))
before = jb.collinearity(everything, houses)
print(before)
print(f"\n{'':8}{'VIF':>8}  cosines")
for name, vif, cosines in zip(before.names, before.vif, before.cosines, strict=True):
    print(f"{name:8}{vif:8.1f} ", *(f"{cosine:6.3f}" for cosine in cosines))

rest = jb.drop_collinear(everything, houses, max_vif=10)
print(f"\nKept {rest}\n{jb.collinearity(rest, houses)}\n")

fit = jb.fit(rest, houses, price)
for name, coef in zip(fit.names, fit.coef, strict=True):
    print(f"{name:12}{coef:8.2f}")

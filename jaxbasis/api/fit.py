"""`fit`."""

from typing import Any

from jaxbasis.arguments import checks
from jaxbasis.arguments.options import read_options
from jaxbasis.bases.basis import Basis
from jaxbasis.families.family import Family
from jaxbasis.fitting.estimate import never_deferred
from jaxbasis.results.fit import Fit
from jaxbasis.routes.fit import run_fit
from jaxbasis.routes.traced_fit import origin_of
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.solver import Solver


def fit(
    basis: Basis,
    x: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    solver: Solver = Cholesky(),
    smoothing: Any = "reml",
    family: Family | str = "gaussian",
    offset: Any = None,
) -> Fit:
    """Fit y = Bω + ε by least squares, or by the likelihood of another family, to one dataset or to a batch.

    Args:
        basis: what B is made of. It is bound to `x` first.
        x: `(..., n)`, or the table or `(..., n, d)` array whose columns the basis names.
        y: `(..., n)`. NaN marks a missing value, here as in `x` and `weights`.
        weights: `(..., n)` precisions: row i has variance σ² / wᵢ.
        intercept: whether B has a constant column.
        solver: how to minimise the sum of squares, the deviance or the loss.
        smoothing: for a basis with penalties, what chooses each dataset's λ: "reml", "gcv" or "aic". Or λ itself, from
            0 to inf: a scalar, or `(..., penalties)`.
        family: the noise, as an object such as `Binomial(link="probit")`, or by a short name: "gaussian", "poisson",
            "negative_binomial", "gamma", "binomial", "quasipoisson", "quasibinomial", "huber" or "bisquare". Or
            `Loss(fn)`, for a convex loss of your own.
        offset: `(..., n)`, added to Bω. For counts it is the log of the exposure.
    """
    checks.check_basis("basis", basis)
    checks.check_options(y, solver)
    options = read_options([basis], intercept, smoothing, family, offset)
    call, model, data = options.problem(basis, x, y, weights, offset, solver)
    reported = run_fit(call, model, data, solver)
    # Kernels see a flat list of datasets. `restore` gives their results the shape of the user's batch.
    result = Fit(call.restore(never_deferred(reported) if call.traced else reported))
    if call.traced:
        result._origin = origin_of(call, model, data, solver, reported)
    checks.warn_of_trouble(call, result.status)
    return result

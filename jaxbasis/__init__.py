"""Regression by basis expansion, y = Bω + ε, for a batch of datasets at once, on JAX."""

import importlib
from typing import Any

from jaxbasis.api.collinearity import collinearity, drop_collinear
from jaxbasis.api.compare import compare
from jaxbasis.api.cross_check import cross_check
from jaxbasis.api.fit import fit
from jaxbasis.api.load import load
from jaxbasis.api.optimize import optimize_basis
from jaxbasis.api.search_knots import search_knots
from jaxbasis.api.select import select
from jaxbasis.api.stream import fit_stream
from jaxbasis.arguments.checks import FitWarning
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.bspline import BSpline
from jaxbasis.bases.custom import Custom
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.fourier import Fourier
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.natural_spline import NaturalSpline
from jaxbasis.bases.penalised import Penalised
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.registry import register_term
from jaxbasis.bases.ridge import Ridge
from jaxbasis.bases.term import Term
from jaxbasis.bases.truncated_power import TruncatedPower
from jaxbasis.families.binomial import Binomial
from jaxbasis.families.family import Family
from jaxbasis.families.gamma import Gamma
from jaxbasis.families.gaussian import Gaussian
from jaxbasis.families.loss import Loss
from jaxbasis.families.negative_binomial import NegativeBinomial
from jaxbasis.families.poisson import Poisson
from jaxbasis.families.quasi import QuasiBinomial, QuasiPoisson
from jaxbasis.families.robust import Bisquare, Huber
from jaxbasis.fitting.status import Status
from jaxbasis.results.collinearity import Collinearity
from jaxbasis.results.comparison import Comparison
from jaxbasis.results.cross_check import CrossCheck
from jaxbasis.results.fit import Fit
from jaxbasis.results.selection import Selection
from jaxbasis.solvers.cholesky import Cholesky
from jaxbasis.solvers.descent import Descent
from jaxbasis.solvers.qr import QR


def __getattr__(name: str) -> Any:
    """The optional edges are imported only on use."""
    if name in ("plot", "sklearn", "tables", "xarray"):
        return importlib.import_module(f"jaxbasis.{name}")
    raise AttributeError(f"module 'jaxbasis' has no attribute {name!r}")


__all__ = [
    "QR",
    "RBF",
    "BSpline",
    "Basis",
    "Binomial",
    "Bisquare",
    "Cholesky",
    "Collinearity",
    "Comparison",
    "CrossCheck",
    "Custom",
    "Descent",
    "Factor",
    "Family",
    "Fit",
    "FitWarning",
    "Fourier",
    "Gamma",
    "Gaussian",
    "Huber",
    "Linear",
    "Loss",
    "NaturalSpline",
    "NegativeBinomial",
    "PSpline",
    "Penalised",
    "Poisson",
    "Polynomial",
    "QuasiBinomial",
    "QuasiPoisson",
    "Ridge",
    "Selection",
    "Status",
    "Term",
    "TruncatedPower",
    "collinearity",
    "compare",
    "cross_check",
    "drop_collinear",
    "fit",
    "fit_stream",
    "load",
    "optimize_basis",
    "register_term",
    "search_knots",
    "select",
]

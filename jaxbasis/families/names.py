"""The families by name. "gaussian" is plain least squares, and needs no entry."""

from jaxbasis.families import robust
from jaxbasis.families.binomial import Binomial
from jaxbasis.families.family import Family
from jaxbasis.families.gamma import Gamma
from jaxbasis.families.negative_binomial import NegativeBinomial
from jaxbasis.families.poisson import Poisson
from jaxbasis.families.quasi import QuasiBinomial, QuasiPoisson

LINKED: dict[str, Family] = {
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "binomial": Binomial(),
    "gamma": Gamma(),
    "quasipoisson": QuasiPoisson(),
    "quasibinomial": QuasiBinomial(),
}
ROBUST = {"huber": robust.huber, "bisquare": robust.bisquare}
FAMILIES = ("gaussian", *LINKED, *ROBUST)


def estimates_scale(family: str) -> bool:
    """Whether the size of the noise comes from the residuals: as σ, θ or a dispersion."""
    return family not in LINKED or LINKED[family].has_theta or LINKED[family].has_dispersion


def has_likelihood(family: str) -> bool:
    return LINKED[family].has_likelihood if family in LINKED else family not in ROBUST


def spread_names(family: str) -> list[str]:
    """The attributes of a fit that give the size of the noise, beside any θ."""
    return ["dispersion"] * LINKED[family].has_dispersion if family in LINKED else ["sigma"]


def misfit_names(family: str) -> list[str]:
    """The attributes of a result that say how far y lies from its curve, unless it is an M-estimate."""
    return ["deviance"] + ["theta"] * LINKED[family].has_theta if family in LINKED else ["rss"]

"""The families by name. "gaussian" is plain least squares, and needs no entry."""

from jaxbasis.likelihood import robust
from jaxbasis.likelihood.binomial import Binomial
from jaxbasis.likelihood.family import Family
from jaxbasis.likelihood.gamma import Gamma
from jaxbasis.likelihood.negative_binomial import NegativeBinomial
from jaxbasis.likelihood.poisson import Poisson

LINKED: dict[str, Family] = {
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "binomial": Binomial(),
    "gamma": Gamma(),
}
ROBUST = {"huber": robust.huber, "bisquare": robust.bisquare}
FAMILIES = ("gaussian", *LINKED, *ROBUST)


def misfit_names(family: str) -> list[str]:
    """The attributes of a result that say how far y lies from its curve, for a family with a likelihood."""
    return ["deviance"] + ["theta"] * LINKED[family].has_theta if family in LINKED else ["rss"]

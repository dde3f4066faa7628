"""The families by their short names."""

from typing import Any

from jaxbasis.families.binomial import Binomial
from jaxbasis.families.family import Family
from jaxbasis.families.gamma import Gamma
from jaxbasis.families.gaussian import Gaussian
from jaxbasis.families.loss import Loss
from jaxbasis.families.negative_binomial import NegativeBinomial
from jaxbasis.families.poisson import Poisson
from jaxbasis.families.quasi import QuasiBinomial, QuasiPoisson
from jaxbasis.families.robust import Bisquare, Huber

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (Gaussian, Poisson, NegativeBinomial, Binomial, Gamma, QuasiPoisson, QuasiBinomial, Huber, Bisquare)
}
_DEFAULTS = {name: kind() for name, kind in FAMILIES.items()}


def as_family(family: Any) -> Family:
    """From what a user passes as `family=`."""
    if isinstance(family, str) and family in _DEFAULTS:
        return _DEFAULTS[family]
    if isinstance(family, Family) and type(family) in (*FAMILIES.values(), Loss):
        return family
    given = f"the class {family.__name__}. Call it" if isinstance(family, type) else repr(family)
    raise ValueError(f"family must be one of {tuple(FAMILIES)}, or an object such as Binomial('probit'), not {given}.")

"""The result of fitting twice."""

from typing import Any

from jaxtyping import Bool, Float

from jaxbasis.core.pytree import Module
from jaxbasis.results.fit import Fit


class CrossCheck(Module):
    """One problem solved by the closed form and by descent."""

    closed_form: Fit
    descent: Fit
    gap: Float[Any, "*batch"]
    """The RMS difference of their fitted values over the SD of y, both weighted. NaN where there is no fit."""
    agree: Bool[Any, "*batch"]
    """Whether `gap` is within the tolerance."""

    def __repr__(self) -> str:
        return f"CrossCheck(agree={self.agree}, gap={self.gap})"

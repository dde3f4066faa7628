"""The result of testing one fit against a larger one."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasis.core.arrays import is_readable
from jaxbasis.core.pytree import Module


class Comparison(Module):
    """The test of a smaller model against a larger one that holds it. NaN where either fit is not usable."""

    statistic: Float[Any, "*batch"]
    """χ² for "poisson" and "binomial", and otherwise F."""
    df: Float[Any, "*batch"]
    """The degrees of freedom that the larger model adds."""
    residual_df: Float[Any, "*batch"]
    """Those of the larger model's residuals."""
    p_value: Float[Any, "*batch"]

    def __repr__(self) -> str:
        if not is_readable(self.p_value):
            return f"Comparison(shape={self.p_value.shape})"
        if not self.p_value.shape:
            return f"Comparison(statistic={self.statistic:.6g}, df={self.df:.4g}, p_value={self.p_value:.4g})"
        p = np.asarray(self.p_value)
        return f"Comparison(shape={p.shape}, {(p < 0.05).sum():,} with p < 0.05, {np.isnan(p).sum():,} untested)"

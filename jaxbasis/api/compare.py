"""`compare`."""

from typing import Any

import numpy as np

from jaxbasis.core.arrays import is_readable, namespace
from jaxbasis.engine.uncertainty import reference_df
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import common_batch
from jaxbasis.likelihood.families import ROBUST
from jaxbasis.likelihood.status import is_usable
from jaxbasis.likelihood.tails import f_tail
from jaxbasis.results.comparison import Comparison
from jaxbasis.results.fit import Fit


def compare(smaller: Fit, larger: Fit) -> Comparison:
    """Whether `larger` fits each dataset better than chance would, as R's `anova` gives it.

    It is the F test for Gaussian noise, and otherwise the likelihood-ratio test.

    Both must be fitted to the same rows and weights, and `larger` must be able to give every curve that `smaller` can.
    With penalties the test is approximate: it counts 2 tr F − tr F² degrees of freedom, as mgcv does, and up to 1
    more for the choice of λ.
    """
    for name, fit in (("smaller", smaller), ("larger", larger)):
        if not isinstance(fit, Fit):
            raise TypeError(f"{name} must be a Fit, not a {type(fit).__name__}.")
    if smaller.family != larger.family or larger.family in ROBUST:
        raise ValueError(f"A test needs one family with a likelihood, not {smaller.family!r} and {larger.family!r}.")
    common_batch([("smaller", smaller.shape), ("larger", larger.shape)])
    xp, usable = namespace(smaller, larger), is_usable(smaller.status) & is_usable(larger.status)
    fewer, more = _test_df(smaller), _test_df(larger)
    df, residual_df = more - fewer, larger.n.astype(more.dtype) - more
    if larger._model.basis.is_penalised or smaller._model.basis.is_penalised:
        grows = (larger.rank > smaller.rank) | ((larger.rank == smaller.rank) & (df > 0))
        # Choosing λ costs up to a degree of freedom. The floor of 1 pays for that only if nothing else is added.
        chosen = xp.clip(2 * (df - (larger.edf - smaller.edf)), 0, 1)
        df = xp.maximum(df + xp.where(_unpenalised(larger) > _unpenalised(smaller), chosen, 0), 1)
    else:
        grows = df > 0
    same_rows = (smaller.n == larger.n) & ~_weights_differ(smaller, larger)
    _refuse(
        usable, same_rows, "The two fits use different rows or weights. Leave out of both the rows that either lacks."
    )
    _refuse(usable, grows, "larger has no more columns than smaller. Pass the smaller model first.")
    tested = usable & same_rows & grows & (residual_df > 0)
    df, residual_df, n = (xp.where(tested, each, 1) for each in (df, residual_df, larger.n.astype(df.dtype)))
    gain = 2 * xp.maximum(xp.where(tested, larger.loglik, 0) - xp.where(tested, smaller.loglik, 0), 0)
    if larger.family == "gamma":
        gain = xp.where(tested, smaller.deviance - larger.deviance, 0) / xp.where(tested, larger.dispersion, 1)
    if larger.family == "gaussian":
        # The likelihoods hold the ratio of the two rss, and in them fits that are exact but for rounding tie.
        statistic = xp.expm1(gain / n) * residual_df / df
        found = statistic, df, residual_df, f_tail(statistic, df, residual_df)
    else:
        found = gain, df, residual_df, f_tail(xp.maximum(gain, 0) / df, df, xp.full_like(df, np.inf))
    return Comparison(*(xp.where(tested, each, np.nan)[()] for each in found))


def _test_df(fit: Fit) -> Any:
    if not fit._model.basis.is_penalised:
        return fit.edf
    return fit.edf + fit._run(Kernel(reference_df), fit._frame, 4 * len(fit.names) ** 2)


def _weights_differ(a: Fit, b: Fit) -> Any:
    """A Gaussian log-likelihood holds the mean of log w, unless the fit is exact."""
    xp = namespace(a, b)

    def mean_log_weight(fit: Fit) -> Any:
        known = is_usable(fit.status) & (fit.r_squared < 0.9999) & (fit.rss > 1e-30) & (fit.family == "gaussian")
        n, rss = xp.maximum(fit.n, 1).astype(fit.rss.dtype), xp.where(known & xp.isfinite(fit.rss), fit.rss, np.nan)
        return 2 * fit.loglik / n + xp.log(rss) - xp.log(n)

    return abs(mean_log_weight(a) - mean_log_weight(b)) > 1e-4


def _unpenalised(fit: Fit) -> Any:
    return fit.rank - int(np.count_nonzero(fit._model.penalised.sum(0)))


def _refuse(usable: Any, holds: Any, message: str) -> None:
    """What holds for no dataset is a mistake. What fails for only some is their own trouble."""
    if is_readable(usable) and is_readable(holds) and usable.any() and not (usable & holds).any():
        raise ValueError(message)

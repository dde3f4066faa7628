"""`compare`."""

from typing import Any

import numpy as np

from jaxbasis.core.arrays import is_readable, namespace
from jaxbasis.fitting.status import is_usable
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import common_batch
from jaxbasis.inference.covariance import reference_df
from jaxbasis.inference.tails import f_tail
from jaxbasis.results.comparison import Comparison
from jaxbasis.results.fit import Fit

# Two fits whose edf, or scaled deviances, differ by less than this are the same but for where a search for λ stopped.
_SAME = 0.01


def compare(smaller: Fit, larger: Fit) -> Comparison:
    """Whether `larger` fits each dataset better than chance would, as R's `anova` gives it.

    It is the likelihood-ratio test for "poisson" and "binomial", and an F test wherever a scale is estimated.
    Both must be fitted to the same rows and weights, and `larger` must be able to give every curve of `smaller`.
    With penalties the test is approximate: it counts 2 tr F − tr F² degrees of freedom, as mgcv does, and up to 1.5
    more for the choice of λ.
    """
    for name, fit in (("smaller", smaller), ("larger", larger)):
        if not isinstance(fit, Fit):
            raise TypeError(f"{name} must be a Fit, not a {type(fit).__name__}.")
    if smaller.family != larger.family or larger.family.is_robust or larger.family.is_users_loss:
        raise ValueError(f"A test needs one family with a deviance, not {smaller.family} and {larger.family}.")
    common_batch([("smaller", smaller.shape), ("larger", larger.shape)], empty=True)
    xp, usable = namespace(smaller._held, larger._held), is_usable(smaller.status) & is_usable(larger.status)
    # A fit that a constraint has moved has no known degrees of freedom.
    usable = usable & ~xp.isnan(smaller.edf + larger.edf)
    fewer, more, scaled = _test_df(smaller), _test_df(larger), larger.family.estimates_scale
    df, n = more - fewer, larger.n.astype(more.dtype)
    residual_df, gain = larger.residual_df - (more - larger.edf), _gain(smaller, larger, usable)
    if larger._model.basis.is_penalised or smaller._model.basis.is_penalised:
        # A penalised fit may use few of its columns, so their number only settles a tie.
        grown = larger.edf - smaller.edf
        grows = (grown > _SAME) | (gain > _SAME) | ((grown > -_SAME) & (larger.rank > smaller.rank))
        # Choosing λ costs about this much, by simulation. The floor of 1 pays for that only if nothing else is added.
        chosen = xp.clip(3 * (df - grown), 0, 1.5)
        df = xp.maximum(df + xp.where(_unpenalised(larger) > _unpenalised(smaller), chosen, 0), 1)
        mistake = "larger has no more edf than smaller, and fits no better. Pass the smaller model first."
    else:
        grows, mistake = df > 0, "larger has no more columns than smaller. Pass the smaller model first."
    same_rows = (smaller.n == larger.n) & ~_weights_differ(smaller, larger)
    _refuse(
        usable, same_rows, "The two fits use different rows or weights. Leave out of both the rows that either lacks."
    )
    _refuse(usable, grows, mistake)
    # Where nothing is gained, p is 1 whatever the scale.
    tested = usable & same_rows & grows & ~xp.isnan(gain) & ((residual_df > 0) | (gain == 0) | (not scaled))
    df, n, gain = (xp.where(tested, each, 1) for each in (df, n, xp.maximum(gain, 0)))
    error_df = xp.where(tested & (residual_df > 0), residual_df, 1) if scaled else xp.full_like(df, np.inf)
    # For Gaussian noise the likelihoods hold the ratio of the two rss. The same F serves for an estimated θ.
    ratio = (xp.expm1(gain / n) * error_df if scaled and not _has_dispersion(larger) else gain) / df
    found = ratio if scaled else gain, df, residual_df, f_tail(ratio, df, error_df)
    return Comparison(*(xp.where(tested, each, np.nan)[()] for each in found))


def _has_dispersion(fit: Fit) -> bool:
    return fit.family.is_glm and fit.family.has_dispersion


def _gain(smaller: Fit, larger: Fit, usable: Any) -> Any:
    """The fall in deviance, in units of the noise. In likelihoods, fits that are exact but for rounding tie."""
    xp = namespace(smaller._held, larger._held)
    if not _has_dispersion(larger):
        return 2 * (xp.where(usable, larger.loglik, 0) - xp.where(usable, smaller.loglik, 0))
    fall = xp.where(usable, smaller.deviance, 0) - xp.where(usable, larger.deviance, 0)
    return fall / xp.maximum(xp.where(usable & (fall != 0), larger.dispersion, 1), np.finfo(fall.dtype).tiny ** 0.5)


def _test_df(fit: Fit) -> Any:
    if not fit._model.basis.is_penalised:
        return fit.edf
    return fit.edf + fit._run(Kernel(reference_df), fit._factorisation, 4 * len(fit.names) ** 2)


def _weights_differ(a: Fit, b: Fit) -> Any:
    """A Gaussian log-likelihood holds the mean of log w, unless the fit is exact."""
    xp = namespace(a, b)

    def mean_log_weight(fit: Fit) -> Any:
        known = is_usable(fit.status) & (fit.r_squared < 0.9999) & (fit.rss > 1e-30) & fit.family.is_least_squares
        n, rss = xp.maximum(fit.n, 1).astype(fit.rss.dtype), xp.where(known & xp.isfinite(fit.rss), fit.rss, np.nan)
        return 2 * fit.loglik / n + xp.log(rss) - xp.log(n)

    return abs(mean_log_weight(a) - mean_log_weight(b)) > 1e-4


def _unpenalised(fit: Fit) -> Any:
    return fit.rank - int(np.count_nonzero(fit._model.penalised.sum(0)))


def _refuse(usable: Any, holds: Any, message: str) -> None:
    """What holds for no dataset is a mistake. What fails for only some is their own trouble."""
    if is_readable(usable) and is_readable(holds) and usable.any() and not (usable & holds).any():
        raise ValueError(message)

"""A `Fit` as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbasis.bases.penalised_products import Varying
from jaxbasis.fitting.status import Status, has_answer, is_usable
from jaxbasis.inference.tails import t_tail
from jaxbasis.results.batched import Batched, count_statuses
from jaxbasis.results.columns import statistic_names


class Summary(str):
    """Text that a notebook or a prompt shows as it would be printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise(fit: Any) -> Summary:
    return Summary("\n\n".join(_of_batch(fit) if fit.shape else _of_one(fit)))


def _of_one(fit: Any) -> list[str]:
    heading = f"{_title(fit)}\nn = {fit.n}, {Status(int(fit.status)).name}"
    if not has_answer(fit.status):
        return [heading]
    names, members, parts = np.array(fit.names), fit._model.membership(textbook=True), fit._model.basis.summands
    shown, first_level = ~fit.dropped, np.flatnonzero(fit._model.textbook_constant)[:1]
    for part, own in zip(parts, members, strict=True):
        # As in mgcv, a smooth's coefficients are not tested one by one. The levels beside it in a product are.
        smooth = part.blocks.any(0) if isinstance(part, Varying) else np.full(part.size, part.is_penalised)
        shown[np.setdiff1d(np.flatnonzero(own), first_level)[smooth]] = False
    ratio = (
        np.divide(
            fit.coef, errors := fit.coef_se, out=np.full(len(names), np.nan), where=(errors > 0) & (errors < np.inf)
        )
        / fit._inflation
    )
    columns = [names, fit.coef, errors, ratio, t_tail(ratio, fit._error_df)]
    letter = "z" if np.isinf(fit._error_df) else "t"
    coefficients = _table(
        ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"], [each[shown] for each in columns]
    )
    lam = np.split(fit.smoothing, np.cumsum([len(part.penalised) for part in parts])[:-1])
    columns = [fit.term_names, fit.term_edf, [", ".join(f"{value:.3g}" for value in each) for each in lam]]
    terms = _table(["Term", "edf", "lambda"][: 3 if fit.smoothing.size else 2], columns)
    dropped = [f"Dropped: {', '.join(names[fit.dropped])}"] * bool(fit.dropped.any())
    if fit.status == Status.SEPARATED:
        dropped.append(
            "Some rows are fitted exactly only in a limit. To test an effect whose error is inf, use compare."
        )
    return [heading, *[coefficients] * bool(shown.any()), terms, *dropped, _quality(fit)]


def _title(fit: Any) -> str:
    return repr(fit._model.basis) + ("" if fit.family.is_least_squares else f", family {fit.family}")


def _quality(fit: Any) -> str:
    if fit.family.is_users_loss:
        return f"Loss: {fit.deviance:.5g}. It has no likelihood, so there are no errors or criteria."
    on = f"on {round(fit.residual_df, 2):.10g} degrees of freedom"
    if fit.family.is_robust:
        return f"MAD scale: {fit.sigma:.4g} {on}"
    criteria = f"AIC: {fit.aic:.2f}, AICc: {fit.aicc:.2f}, BIC: {fit.bic:.2f}, GCV: {fit.gcv:.5g}"
    if fit.family.is_glm:
        spread = f"Dispersion: {fit.dispersion:.4g}" if fit.theta is None else f"Theta: {fit.theta:.4g}"
        if (pearson := fit.pearson_dispersion) is not None and not np.isnan(pearson):
            spread = f"Pearson's dispersion: {pearson:.4g}, where the family takes it to be 1"
        lines = [f"Deviance: {fit.deviance:.5g} {on}, {fit.r_squared:.1%} explained", spread, *overdispersion([fit])]
        return "\n".join([*lines, criteria if fit.family.has_likelihood else f"GCV: {fit.gcv:.5g}"])
    adjusted = 1 - (1 - fit.r_squared) * (fit.n - fit._model.intercept) / max(fit.residual_df, 1e-9)
    explained = f"R-squared: {fit.r_squared:.4g}, adjusted: {adjusted if is_usable(fit.status) else np.nan:.4g}"
    return f"Residual standard error: {fit.sigma:.4g} {on}\n{explained}\n{criteria}"


def _of_batch(fit: Any) -> list[str]:
    heading = f"{_title(fit)}\n{fit.status.size:,} fits of shape {fit.shape}: {count_statuses(fit.status)}"
    usable = is_usable(fit.status)
    names = ["n", *(name for name in statistic_names(fit.family) if name not in ("rss", "aicc", "bic"))]
    if fit.pearson_dispersion is not None:
        names.insert(names.index("r_squared"), "pearson_dispersion")
    if not usable.any():
        return [heading]
    values = [each[~np.isnan(each)] for name in names for each in [getattr(fit, name)[usable]]]
    spreads = np.array([np.quantile(each if len(each) else np.nan, [0, 0.25, 0.5, 0.75, 1]) for each in values])
    counts = fit.dropped[usable].sum(0)
    worst = [f"{fit.names[j]} ({counts[j]:,})" for j in np.argsort(-counts, kind="stable")[:5] if counts[j]]
    dropped = [f"Dropped most often: {', '.join(worst)}"] * bool(worst)
    table = _table(["Usable fits", "Min", "1Q", "Median", "3Q", "Max"], [names, *spreads.T])
    return [heading, table, *dropped, *overdispersion([fit])]


def overdispersion(results: Sequence[Batched]) -> list[str]:
    """A line on the fits, if they are more than chance would give, that vary far more than their family allows."""
    if (first := results[0])._statistics.pearson is None:
        return []
    pearson = np.concatenate([np.ravel(each._each(each._statistics.pearson)) for each in results])
    df = np.concatenate([np.ravel(each.n - each.edf) for each in results])
    # Wilson and Hilferty's cube root makes χ² normal, and 1 in 1,000 lies above 3.09.
    variance = 2 / (9 * np.maximum(df, 1))
    if (count := np.sum(np.cbrt(pearson) > 1 - variance + 3.09 * np.sqrt(variance))) <= 0.01 * len(df):
        return []
    which = "The data are" if len(df) == 1 else f"{count:,} of {len(df):,} datasets are"
    return [
        f"{which} overdispersed, so errors and p-values are too small. Use the family {first.family.overdispersed}."
    ]


def _table(header: Sequence[str], columns: Sequence[Any]) -> str:
    cells = [
        [title, *(cell if isinstance(cell, str) else f"{cell:.5g}" for cell in column)]
        for title, column in zip(header, columns, strict=False)
    ]
    aligned = [
        [f"{cell:{'>' if j else '<'}{max(map(len, column))}}" for cell in column] for j, column in enumerate(cells)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*aligned, strict=True))

"""The public calls, for a formula and a table."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx

from jaxbasis.api.cross_check import cross_check as cross_check_batch
from jaxbasis.api.fit import fit as fit_batch
from jaxbasis.api.search_knots import search_knots as search_batch
from jaxbasis.api.select import select as select_batch
from jaxbasis.arguments.descent import check_shared_start
from jaxbasis.bases.linear import Linear
from jaxbasis.families.family import Family
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.results import Results
from jaxbasis.tables.table import Table

Names = str | Sequence[str]
_ONE_START = "the datasets of a table share one vector of coefficients as their start"


def fit(
    formula: str,
    table: Any,
    *,
    by: Names | None = None,
    weights: Any = None,
    family: Family | str = "gaussian",
    offset: Any = None,
    wide: bool = False,
    common_knots: bool = False,
    **options: Any,
) -> Results:
    """Fit a formula to a table, or to each dataset in it.

    Args:
        formula: as in R, such as `"wage ~ year + education + ns(age, df=5)"`.
        table: a pandas, Polars or Arrow table.
        by: the column or columns whose labels tell datasets apart.
        weights: a column's name, or a precision for each row.
        family: as for `jaxbasis.fit`.
        offset: a column's name, arithmetic such as `"log(exposure)"`, or a number for each row. It is added to any
            `offset()` in the formula.
        wide: whether the table has a dataset in each column. If the formula's variable is not a column, the table has
            a dataset in each row, and that variable's values as headers.
        common_knots: whether to place knots, boundaries and centres once, from all rows, so that coefficients compare.
        options: as for `jaxbasis.fit`, such as `smoothing`.
    """
    check_shared_start(options.get("solver"), _ONE_START)
    problem = Problem(formula, Table(table), by, weights, wide, offset)
    return problem.run(fit_batch, several=False, common_knots=common_knots, family=family, **options)


def select(
    formula: Names,
    table: Any,
    *,
    by: Names | None = None,
    weights: Any = None,
    family: Family | str = "gaussian",
    offset: Any = None,
    wide: bool = False,
    common_knots: bool = False,
    **options: Any,
) -> Results:
    """Choose a candidate for each dataset in a table.

    Args:
        formula: one or a list, in which a range makes candidates: `"y ~ ns(x, df=range(2, 20))"`.
        options: as for `jaxbasis.select`, such as `criterion`.

    The other arguments are those of `fit`.
    """
    problem = Problem(formula, Table(table), by, weights, wide, offset)
    return problem.run(select_batch, several=True, common_knots=common_knots, family=family, **options)


def cross_check(
    formula: str,
    table: Any,
    *,
    by: Names | None = None,
    weights: Any = None,
    family: Family | str = "gaussian",
    offset: Any = None,
    wide: bool = False,
    common_knots: bool = False,
    **options: Any,
) -> Results:
    """As `fit`, and again by descent. The summary gains `gap` and `agree`, and `options` may hold `tol`."""
    check_shared_start(options.get("solver"), _ONE_START)
    problem = Problem(formula, Table(table), by, weights, wide, offset)
    return problem.run(cross_check_batch, several=False, common_knots=common_knots, family=family, **options)


def search_knots(
    formula: str, table: Any, *, by: Names | None = None, weights: Any = None, wide: bool = False, **options: Any
) -> Results:
    """Choose the number and the places of the knots for each dataset in a table.

    Args:
        formula: a response and one variable, as in `"y ~ x"`.
        options: as for `jaxbasis.search_knots`, such as `degree`.

    The other arguments are those of `fit`.
    """
    return Problem(formula, Table(table), by, weights, wide).run(search_along, several=False, **options)


def search_along(basis: Any, x: Any, y: Any, *, intercept: bool, **options: Any) -> Any:
    if not (isinstance(basis, Linear) and basis.size == 1 and intercept):
        raise ValueError("To search for knots, give a response and one numeric variable alone, as in 'y ~ x'.")
    if "offset" in options:
        raise ValueError("A search for knots takes no offset. Subtract it, as in 'I(y - z) ~ x'.")
    found = search_batch(x, y, col=basis.cols[0], **options)
    # A table passes its dates as days, and only `basis` knows of their zone.
    zoned = found._model.basis.with_zones(basis.zoned)
    return type(found)(eqx.tree_at(lambda each: each.estimate.factorisation.model.basis, found._contents, zoned))

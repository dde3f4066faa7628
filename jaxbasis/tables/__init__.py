"""Formulas in R's notation, fitted to pandas, Polars or Arrow tables."""

from jaxbasis.core.extras import needs

with needs("tables"):
    from jaxbasis.tables.calls import cross_check, fit, search_knots, select
    from jaxbasis.tables.results import Results

__all__ = ["Results", "cross_check", "fit", "search_knots", "select"]

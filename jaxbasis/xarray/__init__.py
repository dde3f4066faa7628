"""Fits along a named dimension of an xarray cube. A cube in Dask stays lazy, and is fitted block by block."""

from jaxbasis.core.extras import needs

with needs("xarray"):
    from jaxbasis.xarray.calls import fit, select

__all__ = ["fit", "select"]

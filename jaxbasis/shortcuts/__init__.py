"""Which kernels a call runs: the driver, and the short cuts for many knot sets and for long data."""

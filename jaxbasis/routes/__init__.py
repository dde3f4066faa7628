"""Which kernels `fit` and `select` run, and in what order."""

"""The arguments of the public calls, checked and turned into the models that kernels take."""

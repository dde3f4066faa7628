"""The general path: from a model and data to coefficients, criteria and predictions."""

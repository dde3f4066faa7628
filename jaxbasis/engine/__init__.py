"""Pure functions from a model and data to estimates, for a flat batch of datasets."""

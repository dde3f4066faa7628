"""What users get back: `Fit` and `Selection`."""

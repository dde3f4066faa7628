"""What follows from a fit: covariances, tail probabilities and checks."""

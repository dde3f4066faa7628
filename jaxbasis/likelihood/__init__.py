"""From a sum of squares to a likelihood, criteria and a status."""

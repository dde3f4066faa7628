"""λ: the criteria that choose it, the search for it, and the derivative of the choice."""

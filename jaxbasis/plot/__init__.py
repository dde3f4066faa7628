"""Pictures, by matplotlib. Each function draws on the axes that it is given, or on a new figure, and returns them."""

from jaxbasis.core.extras import needs

with needs("plot"):
    from jaxbasis.plot.curves import basis, batch, fit
    from jaxbasis.plot.effects import term, terms
    from jaxbasis.plot.scores import criterion

__all__ = ["basis", "batch", "criterion", "fit", "term", "terms"]

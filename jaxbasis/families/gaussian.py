"""Normal noise."""

from typing import ClassVar

from jaxbasis.families.family import Family


class Gaussian(Family):
    name: ClassVar[str] = "gaussian"
    is_least_squares: ClassVar[bool] = True

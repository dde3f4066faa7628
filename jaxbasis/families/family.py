"""What every family of noise says of itself. The rest of the library asks it, and never tests its name."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

from jaxbasis.families.links import LINKS, Link


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """How y varies about its mean, and how that mean follows from η = Bω + offset.

    With its default settings, a family prints as its short name and is equal to that.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("identity",)
    """The first is the default."""
    has_likelihood: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False
    """Whether the variance has an unknown factor."""
    is_robust: ClassVar[bool] = False
    is_users_loss: ClassVar[bool] = False
    """Whether all that is known of it is a convex function to minimise."""
    is_skewed: ClassVar[bool] = False
    """Whether a short sample often shows far too little of its dispersion."""
    weights_are_trials: ClassVar[bool] = False
    takes_any_y: ClassVar[bool] = False
    overdispersed: ClassVar[str | None] = None
    """The name of the family for data that vary more than this one allows."""

    @property
    def link_function(self) -> Link:
        return LINKS[self.settings.get("link", "identity")]

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def is_least_squares(self) -> bool:
        return False

    @property
    def is_glm(self) -> bool:
        """Whether it is fitted by IRLS on a deviance."""
        return not (self.is_location or self.is_users_loss)

    @property
    def is_location(self) -> bool:
        """Whether only y − η matters, in any units, so that an offset can be taken from y."""
        return self.is_least_squares or self.is_robust

    @property
    def estimates_theta(self) -> bool:
        return False

    @property
    def estimates_scale(self) -> bool:
        """Whether the size of the noise comes from the residuals: as σ, θ or a dispersion."""
        return self.has_dispersion or self.estimates_theta

    def __post_init__(self) -> None:
        if (link := self.settings.get("link", "identity")) not in self.links:
            raise ValueError(f"The link of {type(self).__name__} must be one of {self.links}, not {link!r}.")

    def _changed(self) -> list[str]:
        fields = dataclasses.fields(self)
        return [f"{each.name}={value!r}" for each in fields if (value := getattr(self, each.name)) != each.default]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._changed())})"

    def __str__(self) -> str:
        return f"{self.name}({', '.join(changed)})" if (changed := self._changed()) else self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == self.name and not self._changed()
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)


def set_positive(family: Family, name: str) -> None:
    """Check a setting, and make it a plain number."""
    value = getattr(family, name)
    try:
        number = float(value) if getattr(value, "ndim", 0) == 0 and not isinstance(value, str | bool) else None
    except TypeError:
        number = None
    if number is None or not 0 < number < float("inf"):
        raise ValueError(f"{name} must be one positive number, for all datasets and not traced. It was {value!r}.")
    object.__setattr__(family, name, number)

"""What a solver is, and what it gives."""

from typing import ClassVar, NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbasis.designs.design import Design
from jaxbasis.designs.model import Model
from jaxbasis.solvers.inverse import SharedInverse
from jaxbasis.solvers.projection import Projector, Squares
from jaxbasis.solvers.triangular import Triangular


class Held(NamedTuple):
    """The coefficients that users read, as an optimiser that constrains or regularises them left them."""

    coef: Float[Array, "batch p"]
    binds: Bool[Array, " batch"]
    """Whether they differ from the plain optimum."""


class Progress(NamedTuple):
    """What an iterative solver did."""

    steps: Int[Array, " batch"]
    losses: Float[Array, "batch steps"] | None
    held: Held | None = None


class Solution(NamedTuple):
    coef: Float[Array, "batch p"]
    squares: Squares
    factor: Triangular
    null_tolerance: Float[Array, " batch"]
    settled: Bool[Array, " batch"]
    """False where the answer cannot be trusted without the fallback."""
    converged: Bool[Array, " batch"]
    progress: Progress | None = None
    inverse: SharedInverse | None = None


class Solver:
    """Minimises Σ w (y − Bω)² for a batch. It is hashable, and never differentiated."""

    closed_form: ClassVar[bool] = True
    """Whether a design that a whole batch shares may be factored once instead."""

    has_fallback: ClassVar[bool] = False
    """Whether it can leave hard datasets to a fallback. While it runs without that, y may hold NaN, and weights may be
    boolean."""

    @property
    def recorded(self) -> int:
        """How many numbers it was asked to keep of each dataset's progress."""
        return 0

    def solves_directly(self, model: Model) -> bool:
        """Whether one factorisation fits the model, as shared designs and the short cuts need."""
        return self.closed_form and model.family.is_least_squares

    def factorise(self, design: Design, weights: Array) -> Projector:
        """For a closed form: all the work that y has no part in."""
        raise NotImplementedError

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        """For a closed form. Weights and y are finite, with a row for every dataset.

        Without `fallback`, some may be left unsettled.
        """
        raise NotImplementedError

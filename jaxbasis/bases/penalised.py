"""Any basis under the user's own penalties."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.bases.basis import Basis, SideBySide, Variables
from jaxbasis.bases.fixed import fixed_values
from jaxbasis.bases.has_arrays import HasArrays
from jaxbasis.bases.penalty_arguments import read_matrices, spectrum
from jaxbasis.bases.ranges import without_gaps
from jaxbasis.bases.reparametrised import Textbook
from jaxbasis.core.arrays import divide, eps, is_readable, matmul
from jaxbasis.core.congruence import Rotation, cleared, diagonalise, mixture_error, root_of
from jaxbasis.core.pytree import per_dataset


class Penalised(HasArrays, SideBySide):
    """The columns of `basis` under the penalties λₖ ωᵀSₖω, as mgcv's `paraPen` makes them. The constant is free.

    Args:
        basis: any basis. Any penalties of its own give way to these.
        matrices: S, on the m columns of `basis(x)`, or a sequence of such matrices, each with its own λ. Each is
            `(m, m)`, symmetric and positive semi-definite. They may overlap.
    """

    matrices: Float[Any, "penalties m m"]
    roots: Float[Any, "penalties m m"] | None
    """For several matrices that were known in advance: E, with EᵀE = S."""
    mixture: Any
    """Each working column's textbook coefficients, `(m, m)`. For dense penalties it is None outside a fit."""
    diagonals: Float[Any, "penalties m"] | None
    scale: Any
    """In a fit: the largest value of each textbook column."""
    rank: int | None = eqx.field(static=True)
    """Of a lone matrix that was known in advance. Its eigenvectors are the working columns, the free ones first."""
    rounding: float = eqx.field(static=True)
    """The eps of the matrices as they were given."""
    capacities: tuple[int, ...] = eqx.field(static=True)
    """Of the terms. They keep `select` from padding one candidate to another's size."""

    array_axes: ClassVar[dict[str, int]] = {"matrices": 3, "roots": 3, "mixture": 2, "diagonals": 2, "scale": 1}
    fixed_fields: ClassVar[tuple[str, ...]] = tuple(array_axes)
    has_given_penalty: ClassVar[bool] = True

    def __init__(self, basis: Basis, matrices: Any) -> None:
        if not isinstance(basis, Basis):
            raise TypeError(f"Penalised takes a basis, such as BSpline(df=10), and then its penalties, not {basis!r}.")
        self.parts, self.capacities = (Textbook((basis,)),), tuple(term.capacity for term in basis.terms)
        self.matrices, self.rounding = matrices, rounding = read_matrices(matrices)
        self.roots = self.mixture = self.diagonals = self.scale = self.rank = None
        if basis.has_size:
            self._check_size(basis.size)
        spectra = [spectrum(np.asarray(each, float), rounding) for each in matrices] if is_readable(matrices) else []
        if isinstance(matrices, np.ndarray) and len(matrices) > 1:
            self.roots = np.stack([each.root for each in spectra])
        elif isinstance(matrices, np.ndarray):
            self.mixture, self.diagonals = spectra[0].vectors, spectra[0].values[None]
            self.rank = int(np.count_nonzero(self.diagonals))

    def __check_init__(self) -> None:
        vars(self).update(fixed_values(self, given=self))

    def _check_size(self, size: int) -> None:
        if (shape := self.matrices.shape[-2:]) != (size, size):
            raise ValueError(
                f"The penalty has shape {shape}, but {self.parts[0]!r} has {size} columns, so it must be "
                f"({size}, {size}). The columns are those of basis(x), without the constant."
            )

    @property
    def size(self) -> int:
        self._check_size(size := super().size)
        return size

    def map_owners(self, function: Any) -> Self:
        return function(SideBySide.map_owners(self, function))

    def in_users_terms(self) -> Self:
        own = self._replace(scale=None)
        return own._replace(mixture=None, diagonals=None) if self.has_dense_penalty else own

    def product_of(self, a: Basis, b: Basis) -> Basis:
        raise ValueError(f"{self!r} cannot be part of a product. Put Penalised around the whole product.")

    # The penalties

    @property
    def is_penalised(self) -> bool:
        return True

    @property
    def has_smooth(self) -> bool:
        return False

    @property
    def has_dense_penalty(self) -> bool:
        return self.rank is None

    @property
    def penalty_matrices(self) -> tuple[Any, ...]:
        return tuple(self.matrices[..., k, :, :] for k in range(self.matrices.shape[-3]))

    @property
    def blocks(self) -> np.ndarray:
        return np.ones(self.matrices.shape[-3:-1], bool)

    @property
    def penalised(self) -> np.ndarray:
        return self.blocks if self.rank is None else np.arange(self.size)[None] >= self.size - self.rank

    def penalty(self) -> Any:
        return self.diagonals

    def _textbook_roots(self) -> tuple[Array, Any]:
        """Also whether the matrices are valid."""
        if self.roots is not None:
            return self.roots, True
        roots, valid = jax.vmap(lambda matrix: root_of(matrix, self.rounding))(self.matrices)
        return roots, valid.all()

    def penalty_roots(self) -> Array:
        assert self.diagonals is not None
        return cleared(matmul(self._textbook_roots()[0], jnp.nan_to_num(self.mixture)), self.diagonals == 0)

    def with_mixtures(self, x: Sequence[Array]) -> Self:
        """Dense penalties get a working column for each direction that none of them bears on."""

        def largest(basis: Basis, x: Variables) -> Array:
            values = abs(basis.columns(without_gaps(x)[0]))
            return jnp.where(jnp.isfinite(values), values, 0).max(1)

        def split(own: Penalised) -> dict[str, Array]:
            roots, valid = own._textbook_roots()
            found = diagonalise(roots, lax.stop_gradient(divide(1, (roots**2).sum((1, 2)))), own.rounding)
            # Columns that are not finite make a fit INVALID.
            return {"mixture": jnp.where(valid, found.mixture, jnp.nan), "diagonals": found.diagonals}

        bound = self._replace(scale=per_dataset(largest, *lax.stop_gradient((self.parts[0], x[: self.arity]))))
        matrices = self._replace(parts=(), mixture=None, diagonals=None, scale=None)
        return bound._replace(**per_dataset(split, matrices)) if self.has_dense_penalty else bound

    def rotated(self, rotation: Rotation) -> Self:
        return self._replace(mixture=matmul(self.mixture, rotation.mixture), diagonals=rotation.diagonals)

    # The columns

    def working_columns(self, x: Variables) -> Array:
        return matmul(self.mixture.T, super().working_columns(x))

    def to_textbook(self, coef: Array) -> Array:
        return jnp.concatenate([coef[:1], matmul(self.mixture, coef[1:])])

    def live(self) -> Array:
        return jnp.ones(self.size, bool)

    def noise(self) -> Array:
        # A free column may be constant, or 0, but for the error of the mixture.
        mixture = lax.stop_gradient(jnp.nan_to_num(self.mixture))
        sizes = abs(self.scale[:, None] * mixture).max(0) * mixture_error(mixture, self.rounding) / eps(mixture)
        return jnp.where(self.has_dense_penalty | ((mixture != 0).sum(0) > 1), sizes, 0)

    def uncentred(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Penalised({super().__repr__()})"

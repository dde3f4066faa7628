"""A basis with or without the constant: the whole of B, for one dataset."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.bases.basis import Basis, Variables, bind_datasets, summaries_of
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.spline import Spline
from jaxbasis.core.arrays import matmul, opaque
from jaxbasis.core.congruence import Rotation
from jaxbasis.core.pytree import Module
from jaxbasis.families.family import Family
from jaxbasis.families.gaussian import Gaussian


class Tuning(NamedTuple):
    """How a basis's own parameters were fitted to the data, which its fit must answer for."""

    parameters: Array
    steps: Array
    converged: Array


class Model(Module):
    """The textbook columns of a fit, and the working columns of the same span, which take one of three forms.

    - One spline and the constant: all its B-splines, which sum to 1 and have a banded Gram matrix.
    - Otherwise, where the span holds the constant: that, then the basis's working columns.
    - Otherwise: the mixtures of those whose textbook constant is 0.
    """

    basis: Basis
    intercept: bool = eqx.field(static=True)
    tuning: Tuning | None = None
    smoothing: Float[Any, " penalties"] | None = None
    """The λ that the user gave. B owes them nothing, so a batch may share it though they differ."""
    criterion: str | None = eqx.field(static=True, default=None)
    """Or else what chooses them."""
    family: Family = eqx.field(static=True, default=Gaussian())
    has_offset: bool = eqx.field(static=True, default=False)

    def bound(self, summaries: Sequence[Any]) -> Self:
        """Unlike the other methods, for a kernel's whole batch."""
        return self._replace(basis=bind_datasets(self.basis, summaries))

    def bound_to(self, x: Variables, used: Array | None = None) -> Self:
        return self.bound(summaries_of(self.basis, x, used))

    @property
    def follows_responses(self) -> bool:
        """Whether the working columns may differ between responses: by their gaps, or by the λ that each chooses."""
        return any(term.follows_rows for term in self.basis.terms) or (
            self.basis.has_dense_penalty and self.smoothing is None
        )

    def valid(self) -> Array:
        return self.basis.valid()

    @property
    def _working(self) -> Basis:
        return self.basis if self.spans_constant else self.basis.uncentred()

    @property
    def penalised(self) -> Bool[np.ndarray, "penalties p"]:
        return np.pad(self.basis.penalised, [(0, 0), (int(self.spans_constant), 0)])

    @property
    def blocks(self) -> Bool[np.ndarray, "penalties p"]:
        return np.pad(self.basis.blocks, [(0, 0), (int(self.spans_constant), 0)])

    @property
    def has_centred_smooth(self) -> bool:
        return self.spans_constant and self.basis.has_smooth

    def penalty(self, dtype: Any) -> Float[Array, "penalties p"]:
        return jnp.pad(opaque(jnp.asarray(self._working.penalty(), dtype)), [(0, 0), (int(self.spans_constant), 0)])

    def penalty_roots(self) -> Float[Array, "penalties p p"]:
        return jnp.pad(self._working.penalty_roots(), [(0, 0), *[(int(self.spans_constant), 0)] * 2])

    def rotated(self, rotation: Rotation) -> Self:
        """For a kernel's whole batch."""
        start = int(self.spans_constant)
        return self._replace(basis=self.basis.rotated(jax.tree.map(lambda a: a[..., start:, start:], rotation)))

    def membership(self, textbook: bool = False) -> Bool[np.ndarray, "summands p"]:
        """Which working, or textbook, columns belong to each summand of the basis. The constant belongs to none."""
        sizes = self.basis.summand_sizes
        owners = np.repeat(np.arange(len(sizes)), sizes)
        if textbook and (full := self._full_factor):
            owners = np.insert(owners, full[0], np.r_[owners, len(sizes) - 1][full[0]])
        elif self.spans_constant:
            owners = np.r_[-1, owners]
        return owners == np.arange(len(sizes))[:, None]

    @property
    def spline(self) -> Spline | None:
        return self.basis if self.intercept and isinstance(self.basis, Spline) else None

    @property
    def _full_factor(self) -> tuple[int, Factor] | None:
        """Without an intercept the first factor keeps every level. Where its columns start, and the factor."""
        factors = (pair for pair in self.basis.located_terms() if isinstance(pair[1], Factor))
        return None if self.intercept else next(factors, None)  # pyright: ignore[reportReturnType]

    @property
    def spans_constant(self) -> bool:
        return self.intercept or self._full_factor is not None

    @property
    def constant_first(self) -> bool:
        """Whether the first working column is the constant."""
        return self.spans_constant and self.spline is None

    @property
    def constant(self) -> Bool[np.ndarray, " p"]:
        """The working columns that add up to 1: none, unless the span holds the constant."""
        return (np.arange(self.size) == 0) & self.constant_first | (self.spline is not None)

    @property
    def textbook_constant(self) -> Bool[np.ndarray, " p"]:
        """The same of the textbook columns."""
        start, count = (full[0], full[1].size + 1) if (full := self._full_factor) else (0, int(self.intercept))
        return np.isin(np.arange(self.size), range(start, start + count))

    @property
    def size(self) -> int:
        return self.basis.size + self.spans_constant

    @property
    def bandwidth(self) -> int:
        """How many diagonals of the working Gram matrix, from the main one up, can be other than zero."""
        return self.size if self.spline is None else min(self.spline.degree + 1, self.size)

    @property
    def names(self) -> tuple[str, ...]:
        names = self.basis.names
        if full := self._full_factor:
            return (*names[: full[0]], full[1].level_names[0], *names[full[0] :])
        return ("(Intercept)", *names) if self.intercept else names

    def _with_constant(self, values: Array, constant: Any) -> Array:
        """Put the entry of the constant, or of the factor's first level, among those of the textbook columns."""
        if not self.spans_constant:
            return values
        start = full[0] if (full := self._full_factor) else 0
        constant = jnp.broadcast_to(jnp.asarray(constant, values.dtype), (1, *values.shape[1:]))
        return jnp.concatenate([values[:start], constant, values[start:]])

    def columns(self, x: Variables, means: Array | None = None) -> Float[Array, "p n"]:
        """With the `means` of the working columns, smooths are centred, here and in `to_textbook`."""
        columns = (self.basis if means is None else self.basis.with_means(means[1:])).columns(x)
        others = columns[full[0] : full[0] + full[1].size].sum(0) if (full := self._full_factor) else 0
        return self._with_constant(columns, 1 - others)

    def textbook_live(self) -> Bool[Array, " p"]:
        return self._with_constant(self.basis.live(), True)

    def working_columns(self, x: Variables) -> Float[Array, "p n"]:
        if self.spline is not None:
            return jax.vmap(self.spline.splines, out_axes=1)(*x)
        columns = jnp.concatenate([jnp.ones_like(x[0])[None], self._working.working_columns(x)])
        return columns if self.spans_constant else self._mixed(columns)

    def summand_columns(self, index: int, x: Variables) -> Float[Array, "p n"]:
        """What the working coefficients multiply to give one summand's curve, from its own variables alone."""
        if self.spline is not None:
            return self.working_columns(x)
        start, own = 1 + sum(self.basis.summand_sizes[:index]), self._working.summand(index).working_columns(x)
        if not self.spans_constant:
            own = own - self._constants(own.dtype)[start : start + len(own), None]
        columns = jnp.pad(own, [(start, self.basis.size + 1 - start - len(own)), (0, 0)])
        return columns if self.spans_constant else self._mixed(columns)

    def _mixed(self, columns: Float[Array, "m+1 n"]) -> Float[Array, "m n"]:
        normal = self._reflector(columns.dtype)
        return (columns - normal[:, None] * (matmul(normal, columns) / normal[0])[None])[1:]

    def live(self) -> Bool[Array, " p"]:
        return jnp.concatenate([jnp.ones(int(self.spans_constant), bool), self.basis.live()])

    def noise(self, dtype: Any) -> Float[Array, " p"]:
        noise = jnp.concatenate([jnp.zeros(1, dtype), self._working.noise().astype(dtype)])
        if self.spans_constant:
            return noise
        normal = abs(self._reflector(dtype))
        return (noise + normal * matmul(normal, noise + 1) / normal[0])[1:]

    def to_textbook(self, coef: Float[Array, " p"], means: Array | None = None) -> Float[Array, " p"]:
        if self.spline is not None:
            coef = jnp.concatenate([coef[:1], jnp.where(self.spline.live(), coef[1:] - coef[0], 0)])
        elif not self.spans_constant:
            normal = self._reflector(coef.dtype)
            coef = jnp.concatenate([jnp.zeros_like(coef[:1]), coef]) - normal * matmul(normal[1:], coef) / normal[0]
        coef = (self._working if means is None else self.basis.with_means(means[1:])).to_textbook(coef)
        constant, rest = coef[0], coef[1:]
        if full := self._full_factor:
            rest = rest.at[full[0] : full[0] + full[1].size].add(constant)
        return self._with_constant(rest, constant)

    def _constants(self, dtype: Any) -> Float[Array, " m+1"]:
        """The textbook constant in 1 and in each of the basis's working columns."""
        return jax.grad(lambda coef: self._working.to_textbook(coef)[0])(jnp.zeros(self.basis.size + 1, dtype))

    def _reflector(self, dtype: Any) -> Float[Array, " m+1"]:
        """The Householder vector v for which all columns of I − vvᵀ/v₀ but the first have no textbook constant."""
        constant = self._constants(dtype)
        constant = constant / abs(constant).max()
        return (constant / jnp.sqrt((constant**2).sum())).at[0].add(1)

    def positions_in(self, padded: "Model") -> np.ndarray:
        """Where this model's working columns lie among those of its padded form."""
        positions = self.basis.positions_in(padded.basis)
        return np.concatenate([[0], positions + 1]) if self.spans_constant else positions

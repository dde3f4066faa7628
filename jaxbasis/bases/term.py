"""One term of a basis: a function of one observation. A new family of basis functions subclasses `Term`."""

import dataclasses
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxbasis.bases import arguments
from jaxbasis.bases.basis import Basis, Variables
from jaxbasis.bases.fields import filled_fields, settle_fields
from jaxbasis.bases.fixed import fixed_values
from jaxbasis.bases.has_arrays import HasArrays
from jaxbasis.core.arrays import eps, is_traced, namespace
from jaxbasis.core.pytree import per_dataset
from jaxbasis.core.variables import masked
from jaxbasis.host.inputs import check_columns
from jaxbasis.host.labels import check_zones
from jaxbasis.host.values import Column

# Only the subclasses that want these methods call them, so others may have fields of the same names.
_MAY_BE_HIDDEN = "offset", "magnitude"


class Term(HasArrays):
    """The base class of a family of basis functions. A subclass must give `size`, `names` and `row`.

    Each field of a subclass is static, or is listed in `array_axes`. `register_term` makes the class known to formulas
    and files.

    Args:
        cols: the variable to read, or a sequence of them.
    """

    cols: tuple[Column, ...] = eqx.field(static=True)
    origin: tuple[Any, ...] | None = eqx.field(default=None, kw_only=True)
    """Where x is far from 0: per variable, what was subtracted from it and from the term's own locations."""

    zoned: tuple[bool | None, ...] = eqx.field(static=True, default=(), kw_only=True)
    """If the term has met dates, in x or as its own locations: per variable, whether they had a time zone."""

    was_filled: bool = eqx.field(static=True, default=False, kw_only=True)
    """For a term that cannot tell by its other fields whether it is bound."""

    categorical: ClassVar[bool] = False
    """Whether the term reads labels, not numbers."""
    conditions_only: ClassVar[bool] = False
    """Whether `fill` only conditions the working columns. It then runs at every fit, and the term is always bound."""
    follows_rows: ClassVar[bool] = False
    """Whether such a `fill` should see just the rows that a fit uses."""
    takes_origin: ClassVar[bool] = False
    """Whether the term implements `moved`, and adds `offset` back where it needs the true x."""

    def __init__(self, cols: Column | Sequence[Column] = None) -> None:
        self.cols = arguments.several_columns(type(self).__name__, cols)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        taken = {*vars(Term), *vars(HasArrays), *vars(Basis)} - {*Term.__dataclass_fields__, *_MAY_BE_HIDDEN}
        for name, kind in inspect.get_annotations(cls).items():
            if name in taken and "ClassVar" not in str(kind):
                raise TypeError(
                    f"{cls.__name__} cannot have a field called {name}, which Term uses. "
                    "Rename it, or to override Term's, leave out the annotation."
                )

    def __check_init__(self) -> None:
        settle_fields(self)
        vars(self).update(fixed_values(self, given=self))
        owner = type(self).__name__
        named = isinstance(self.cols, tuple) and self.cols and all(isinstance(col, Column) for col in self.cols)
        if not (named or self.cols == (...,)):
            raise TypeError(f"{owner}.cols is {self.cols!r}. Call super().__init__(col) with the variables to read.")
        # A categorical term has no size yet, and `select` may make thousands of the built-in ones.
        if self.categorical or type(self).__module__.startswith("jaxbasis."):
            return
        check_columns(owner, self.size)
        if isinstance(names := self.names, str) or len(names) != self.size:
            raise ValueError(f"{owner}.names must be a tuple of {self.size}, a name for each column, not {names!r}.")

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed. The constructor does not run."""
        if unknown := fields.keys() - vars(self).keys():
            raise TypeError(
                f"{type(self).__name__} has no field {min(unknown)}. Declare it, and list it in array_axes."
            )
        return self._replace(**fields)

    @abstractmethod
    def row(self, *x: Float[Array, ""]) -> Float[Array, " m"]:
        """The textbook columns at one observation."""

    def working_row(self, *x: Float[Array, ""]) -> Float[Array, " m"]:
        """Better conditioned columns for the fit, which beside a constant have the same span. See `to_textbook`."""
        return self.row(*x)

    def to_textbook(self, coef: Array) -> Array:
        return coef

    def live(self) -> Array:
        return jnp.ones(self.size, bool)

    def noise(self) -> Array:
        return jnp.zeros(self.size)

    def valid(self) -> Bool[Array, ""]:
        return jnp.asarray(True)

    def wholly_penalised(self) -> Self:
        """A term with the same penalties but that none leaves a column free."""
        return self

    # Binding

    @property
    def is_bound(self) -> bool:
        """Whether `row` has all that it needs."""
        return self.was_filled or self.conditions_only or self.follows_rows or type(self).fill is Term.fill

    @property
    def has_size(self) -> bool:
        return self.is_bound or not self.categorical

    def summarise(self, *x: Float[Array, " n"]) -> Any:
        """What `fill` needs to know of x, which has NaN where it is missing."""
        return x

    def summarise_all(self, x: Variables) -> Any:
        """For a term that reads many variables, and would rather not take them apart."""
        return self.summarise(*x)

    def fill(self, summary: Any) -> Self:
        """This term with what was left to the data filled in. By default `summary` holds each variable, `(n,)`."""
        return self

    def summaries(self, x: Variables, used: Array | None) -> Any:
        """For a kernel's whole batch: each dataset's `summarise_all`."""
        x = masked(x, used) if self.follows_rows and used is not None else x
        return per_dataset(type(self).summarise_all, self, x)

    def bound_to(self, summaries: Any) -> Self:
        """For a kernel's whole batch: filled in for each dataset."""
        if self.was_filled:
            return self
        term = self.updated(filled_fields, summaries)
        return term if term.is_bound else term._replace(was_filled=True)

    def updated(self, changes: Callable[[Any, Any], dict[str, Any]], given: Any) -> Self:
        """For a kernel's whole batch: with the fields `changes(term, given)` of each dataset. Others stay shared."""
        return self._replace(**per_dataset(changes, self, given))

    def placed(self, read: Callable[[], list[np.ndarray]]) -> Self | None:
        """For a dataset too long for a kernel: this term, with whatever needs more of x than its range.

        `read` gives a copy of its variables. None means that the term cannot be bound in this way.
        """
        return self if self.is_bound else None

    # Reading users' data

    def reading(self, x: Any) -> Self:
        """This term with its `cols` settled, now that it has met the user's x."""
        return self

    def encode(self, *values: Any) -> tuple[Self, list[Any]]:
        """For a categorical term: the term with its levels settled, and its variables as codes."""
        return self, list(values)

    def with_zones(self, zoned: Sequence[bool | None]) -> Self:
        """This term once it has met variables with such zones, which must be like those that it knows."""
        if all(each is None for each in zoned):
            return self
        pairs = list(zip(self.zoned or [None] * len(zoned), zoned, strict=True))
        for col, (known, given) in zip(self.cols, pairs, strict=True):
            check_zones(self.describe(col), given, known)
        return self._replace(zoned=tuple(known if given is None else given for known, given in pairs))

    @staticmethod
    def describe(col: Column) -> str:
        return "x" if col is None else f"x[{col!r}]" if isinstance(col, str) else f"x[..., {col}]"

    @property
    def labels(self) -> list[str]:
        """The variables' names, as the columns' names spell them."""
        return ["x" if col is None else col if isinstance(col, str) else f"x{col}" for col in self.cols]

    # An x far from 0

    def moved(self, by: Sequence[Any]) -> Self:
        """This term with an amount per variable added to its locations."""
        return self

    def offset(self, variable: int | None = 0) -> Any:
        """The origin of one variable, or with None of each."""
        return 0 if self.origin is None else jnp.stack(self.origin) if variable is None else self.origin[variable]

    def with_origin(self, origin: Sequence[Any]) -> Self:
        return self.moved([-each for each in origin])._replace(origin=tuple(origin))

    def in_users_terms(self) -> Self:
        if self.origin is None:
            return self
        # Outside a trace, NumPy's float64 holds the sums even if JAX has no such type.
        term = self if any(map(is_traced, jax.tree.leaves(self))) else jax.tree.map(np.asarray, self)
        by = [each.astype(float) if isinstance(each, np.ndarray) else each for each in term.origin or ()]
        return term.moved(by)._replace(origin=None)

    def magnitude(self, local: Array, variable: int | None = 0) -> Array:
        """The size, to which its rounding error is in proportion, of an x that is `local` from the origin."""
        return abs(local) + abs(self.offset(variable)) * (float(np.finfo(float).eps) / eps(local))

    # For integrals

    @property
    def piece_degree(self) -> int | None:
        """The degree of the columns between their `break_points`, if they are polynomials there."""
        return None

    @property
    def smooth_between_breaks(self) -> bool:
        """Whether a polynomial of degree 31 matches the columns to rounding between any two `break_points`."""
        return self.piece_degree is not None

    def break_points(self) -> Float[Array, " k"] | None:
        """Where an integral is best cut into pieces, in any order, NaN among them. If periodic, within one period."""
        return None

    @property
    def is_periodic(self) -> bool:
        """If so, the term gives its period as `repeats_after()`."""
        return False

    # What `optimize_basis` can move

    @property
    def movable(self) -> tuple[str, ...]:
        """The fields that hold parameters."""
        return ()

    @property
    def has_kinks(self) -> bool:
        """Whether the rss has corners as a function of the movable fields."""
        return False

    def free(self, field: str) -> Any:
        """In the shape of a movable field: 1 for each parameter that has an effect, and 0 for padding."""
        return jnp.ones_like(getattr(self, field))

    def parameter_masks(self, fields: Sequence[str]) -> dict[str, Any]:
        return {field: self.free(field) for field in self.movable if field in fields}

    def after_step(self, field: str, step: Any) -> Any:
        """A movable field after a step of any size, where 1 is a large one. By default it is a positive scale."""
        return getattr(self, field) * jnp.exp(step)

    # Candidates of one group are padded to one size and stacked, so that they compile once.

    @property
    def capacity(self) -> int:
        return 0

    def trimmed(self, capacity: int) -> Self:
        """This term with exactly `capacity` knots, centres or powers: arrays are cut, or padded with NaN."""
        return self

    def padded(self, capacity: int) -> Self:
        """The same functions in a term of that capacity. Its field `used`, if any, counts those that are real."""
        if type(self).live is Term.live:
            # It could not tell padding from real columns, so every candidate would be fitted as the largest.
            return self
        term = self.trimmed(capacity)
        return term._replace(used=np.array(self.capacity, np.int32)) if hasattr(self, "used") else term

    def positions_in(self, padded: Any) -> np.ndarray:
        return np.arange(self.size)

    # The term as a basis

    @property
    def terms(self) -> tuple["Term", ...]:
        return (self,)

    def terms_with(self, x: Variables) -> Iterator[tuple["Term", Variables]]:
        yield self, x[: self.arity]

    def map_terms(self, function: Callable[[Any], Any]) -> Self:
        return function(self)

    def located_terms(self) -> Iterator[tuple[int, "Term"]]:
        yield 0, self

    def columns(self, x: Variables) -> Array:
        return self._at_each_point(self.row, x)

    def working_columns(self, x: Variables) -> Array:
        return self._at_each_point(self.row if type(self).working_row is Term.working_row else self.working_row, x)

    def _at_each_point(self, row: Callable[..., Any], x: Variables) -> Array:
        def checked(*point: Array) -> Array:
            if (values := jnp.asarray(row(*point), point[0].dtype)).shape != (self.size,):
                name = f"{type(self).__name__}.{row.__name__}"
                raise ValueError(f"{name} gives the shape {values.shape}, but its size asks for ({self.size},).")
            return values

        return jax.vmap(checked, out_axes=1)(*x)

    def settings(self) -> dict[str, Any]:
        """The keyword arguments that `repr` shows. By default, those of the constructor that are static fields."""
        static = {field.name for field in dataclasses.fields(self) if field.metadata.get("static")} - {"cols"}
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters if name in static}

    def __repr__(self) -> str:
        read = [] if self.cols == (None,) else [repr(self.cols[0] if len(self.cols) == 1 else list(self.cols))]
        return f"{type(self).__name__}({', '.join(read + [f'{k}={v!r}' for k, v in self.settings().items()])})"


def resize(array: Any, length: int, axis: int = -1) -> Any:
    """`array` cut to `length` along `axis`, or padded to it with NaN."""
    if array is None:
        return None
    xp = namespace(array)
    array = xp.moveaxis(array, axis, -1)[..., :length]
    padding = xp.full((*array.shape[:-1], length - array.shape[-1]), np.nan, array.dtype)
    return xp.moveaxis(xp.concatenate([array, padding], axis=-1), -1, axis)


def in_use(used: Any, capacity: int) -> Bool[Array, " capacity"]:
    """Which of `capacity` places are among the first `used`: all of them if that is None."""
    return jnp.ones(capacity, bool) if used is None else jnp.arange(capacity, dtype=used.dtype) < used

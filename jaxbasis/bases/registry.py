"""The names under which formulas and files know users' terms."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from jaxbasis.bases.term import Term

Subclass = TypeVar("Subclass", bound=type[Term])

# fmt: off
RESERVED = {
    # What a formula may call
    "poly", "bs", "ns", "rbf", "fourier", "s", "te", "factor", "C", "offset", "c", "range",
    "I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos",
    # The kinds of basis in a file
    "linear", "ridge_linear", "polynomial", "b_spline", "natural_spline", "truncated_power", "p_spline", "radial",
    "custom", "sum", "product", "ridge", "unconditioned", "tensor", "smooth_times_plain", "smooth_by_variable",
    "penalised",
}
# fmt: on

CLASSES: dict[str, type[Term]] = {}
NAMES: dict[type, str] = {}
"""With the classes that were since defined again, whose fits can still be saved."""


@overload
def register_term(term: Subclass, name: str, /) -> Subclass: ...
@overload
def register_term(name: str, /) -> Callable[[Subclass], Subclass]: ...
def register_term(term: Any, name: Any = None, /) -> Any:
    """Name a subclass of `Term`, so that formulas can call it and results that hold it can be saved and loaded.

    Write `register_term(Hinge, "hinge")`, or put `@register_term("hinge")` above the class.

    Args:
        term: the class, which is also returned. If it is defined again, as in a notebook, it can be registered again.
        name: an identifier that no built-in term, function of formulas or other class has.
    """
    if isinstance(term, str) and name is None:
        return functools.partial(_register, name=term)
    return _register(term, name)


def _register(term: Any, name: Any) -> Any:
    if not (isinstance(term, type) and issubclass(term, Term) and isinstance(name, str)):
        raise TypeError(
            f"register_term takes a subclass of Term and a name, not {term!r} and {name!r}. "
            "Write register_term(Hinge, 'hinge'), or put @register_term('hinge') above the class."
        )
    if not name.isidentifier():
        raise ValueError(f"A formula cannot call {name!r}. Use letters, digits and underscores, as in 'hinge'.")
    if name in RESERVED:
        raise ValueError(f"{name!r} already means something in formulas or files. Choose another name.")
    earlier = CLASSES.get(name, term)
    if (earlier.__module__, earlier.__qualname__) != (term.__module__, term.__qualname__):
        raise ValueError(f"{name!r} is the name of {earlier.__module__}.{earlier.__qualname__}. Choose another name.")
    CLASSES[name], NAMES[term] = term, name
    return term

"""The functions that a formula may call, as bases."""

import ast
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.bases import registry
from jaxbasis.bases.basis import Basis
from jaxbasis.bases.bspline import BSpline
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.fourier import Fourier
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.natural_spline import NaturalSpline
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.term import Term
from jaxbasis.host.inputs import check_columns
from jaxbasis.tables.syntax import called, literal, spell
from jaxbasis.tables.variables import FUNCTIONS, Variable, factor_column

# More than this is a slip of the keyboard, and would take memory before it took time.
MOST_CANDIDATES = 10_000
SMOOTHS = ("s", "te")
_COUNTS = ("df", "degree", "k", "harmonics")
_PLACES = ("knots", "boundary", "centers")
_ALIASES = {"Boundary.knots": "boundary", "centres": "centers"}


def _poly(x: str, degree: int = 1, raw: bool = True) -> Basis:
    if not raw:
        raise ValueError("Coefficients are those of raw powers, and the curve is the same. Leave out raw=.")
    return Polynomial(x, degree=degree)


def _bs(x: str, df: Any = None, knots: Any = None, degree: int = 3, boundary: Any = None) -> Basis:
    return BSpline(x, df=degree if df is None and knots is None else df, knots=knots, degree=degree, boundary=boundary)


def _s(x: str, k: int = 20, bs: str = "ps", **settings: Any) -> Basis:
    if bs not in ("ps", "cp", "cc"):
        raise ValueError(f"bs must be 'ps' for a P-spline, or 'cp' or 'cc' for a periodic one, not {bs!r}.")
    return PSpline(x, k, periodic=bs != "ps", **settings)


def _te(xs: list[str], k: Any = 5) -> Basis:
    sizes = k if isinstance(k, list) else [k] * len(xs)
    if len(sizes) != len(xs):
        raise ValueError(f"k must be one size, or {len(xs)} of them.")
    margins: list[Any] = list(map(PSpline, xs, sizes))
    return functools.reduce(operator.mul, margins)


class _Function(NamedTuple):
    build: Callable[..., Basis]
    settings: tuple[str, ...]
    """In the order in which they may come without their names."""
    several: bool = False
    """Whether it reads several variables."""
    registered: type[Term] | None = None


TERMS = {
    "poly": _Function(_poly, ("degree", "raw")),
    "bs": _Function(_bs, ("df", "knots", "degree", "boundary")),
    "ns": _Function(NaturalSpline, ("df", "knots", "boundary")),
    "rbf": _Function(RBF, ("centers", "width"), several=True),
    "fourier": _Function(Fourier, ("harmonics", "period")),
    "s": _Function(_s, ("k", "bs", "degree", "penalty_order", "boundary")),
    "te": _Function(_te, ("k",), several=True),
}


def _registered(made: type[Term], variables: int) -> _Function:
    """A user's constructor takes the variables first: one each, or all as a list if that parameter is `cols`."""
    parameters = list(inspect.signature(made).parameters.values())
    by_position = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    listed = by_position[:1] == ["cols"]
    taken = by_position[: 1 if listed else variables]
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]

    @functools.wraps(made, updated=())
    def build(names: list[str], /, **settings: Any) -> Basis:
        term = made(names, **settings) if listed else made(*names, **settings)
        if set(term.cols) != set(names):
            raise ValueError(f"It reads {list(term.cols)}, but was given the variables {names}.")
        return term

    return _Function(build, tuple(name for name in named if name not in taken), True, made)


def _is_term(name: str | None) -> bool:
    return name in TERMS or name in registry.CLASSES


class Choices(NamedTuple):
    """One term of a formula."""

    variables: list[Variable]
    bases: dict[str, Basis]
    """A basis for each combination of the settings that are ranges, by its spelling."""


def read_term(node: ast.expr, source: Any) -> Choices:
    """`source` has a `Table`'s `is_text` and `levels`."""
    text = spell(node)
    if isinstance(node, ast.Call) and (name := called(node)) and _is_term(name):
        try:
            return _call(name, node)
        except (TypeError, ValueError) as error:
            raise ValueError(f"In {text}: {error}") from None
    if (column := factor_column(node)) is not None:
        variable = Variable(text, spell(column), categorical=True)
    elif isinstance(column := node, ast.Name) and source.is_text(column.id):
        variable = Variable(column.id, text, categorical=True)
    else:
        variable = Variable.of(node)
        return Choices([variable], {text: Linear(variable.name)})
    levels = tuple(source.levels(column.id))
    return Choices([variable._replace(levels=levels)], {text: Factor(variable.name, levels=levels or None)})


def variable_nodes(node: ast.expr) -> list[ast.expr]:
    """The arguments of a term that are variables, not settings."""
    if not isinstance(node, ast.Call) or not _is_term(called(node)):
        return [node]
    return _leading(node) + [each.value for each in node.keywords if each.arg == "by"]


def _leading(node: ast.Call) -> list[ast.expr]:
    return list(itertools.takewhile(lambda each: isinstance(each, ast.Name) or _is_arithmetic(each), node.args))


def _is_arithmetic(node: ast.expr) -> bool:
    return called(node) in FUNCTIONS or (isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult))


def _call(name: str, node: ast.Call) -> Choices:
    """A `by` that is still in the call is a number."""
    read = _leading(node)
    function = TERMS.get(name) or _registered(registry.CLASSES[name], len(read))
    by = [Variable.of(each.value) for each in node.keywords if each.arg == "by" and name in SMOOTHS][:1]
    if not read and function.several:
        raise ValueError("Its first argument is a variable.")
    if not read or (len(read) > 1 and not function.several):
        raise ValueError("Its first argument, and no other, is a variable. For a surface use te(a, b) or rbf(a, b).")
    given = list(zip([*function.settings, None], node.args[len(read) :], strict=False))
    aliases = {} if function.registered else _ALIASES
    given += [
        (aliases.get(each.arg or "", each.arg), each.value) for each in node.keywords if not (by and each.arg == "by")
    ]
    settings = {str(key): literal(value) for key, value in given}
    if len(settings) < len(given) or settings.keys() - set(function.settings):
        known = ", ".join(function.settings)
        raise ValueError(f"Its settings are {known}, each given once." if known else "It has no settings.")
    for key, parameter in inspect.signature(function.build).parameters.items():
        if key in function.settings and key not in settings and parameter.default is parameter.empty:
            raise ValueError(f"It needs {key}= too.")
    swept = {key: value for key, value in settings.items() if _is_swept(name, function, key, value)}
    if not 0 < math.prod(map(len, swept.values())) <= MOST_CANDIDATES:
        raise ValueError(f"Ranges must make from 1 to {MOST_CANDIDATES:,} candidates.")
    variables, bases = [Variable.of(each) for each in read], {}
    names = [each.name for each in variables] if function.several else variables[0].name
    for values in itertools.product(*swept.values()):
        chosen = settings | dict(zip(swept, values, strict=True))
        spelled = [*map(spell, read), *(f"{key}={value!r}" for key, value in chosen.items())]
        places = function.registered.array_axes if function.registered else _PLACES
        chosen |= {key: _places(chosen[key]) for key in places if key in chosen}
        if function.registered:
            chosen = {key: _as_tuples(value) for key, value in chosen.items()}
        basis, spelled = function.build(names, **chosen), spelled + [f"by={each.code}" for each in by]
        bases[f"{name}({', '.join(spelled)})"] = basis.by(by[0].name) if by else basis
    return Choices(variables + by, bases)


def _is_swept(name: str, function: _Function, key: str, value: Any) -> bool:
    if function.registered and function.registered.array_axes.get(key):
        return False
    if isinstance(value, range):
        return bool(function.registered) or key in (*_COUNTS, "centers")
    return isinstance(value, list) and key in _COUNTS and name != "te"


def _as_tuples(value: Any) -> Any:
    """A tuple will do for an array field, and for a static one, which must not change."""
    if isinstance(value, range):
        check_columns("A term with so long a range", len(value[: 2**62]))
    return tuple(map(_as_tuples, value)) if isinstance(value, list | range) else value


def _places(value: Any) -> Any:
    if isinstance(value, range):
        check_columns("A term with so many knots", len(value[: 2**62]))
    if isinstance(value, list | range | str) and (array := np.array(value)).dtype.kind == "U":
        # Only a time of day can have a zone. NumPy reads more forms of plain dates, such as 2024-06.
        return (
            np.vectorize(datetime.fromisoformat, [object])(array)
            if any(":" in each for each in array.flat)
            else array.astype("datetime64[us]")
        )
    return value

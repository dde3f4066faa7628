"""What a formula reads of a table: a column, or arithmetic on columns."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.bases import registry
from jaxbasis.host.values import as_numbers
from jaxbasis.tables.syntax import called, parse, spell
from jaxbasis.tables.table import listing

FUNCTIONS: dict[str, Any] = {"I": np.positive} | {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}


class Variable(NamedTuple):
    name: str
    """As the basis knows it."""
    code: str
    """As a formula spells it."""
    categorical: bool = False
    levels: tuple[Any, ...] = ()
    zoned: bool | None = None
    """Whether the dates that it was fitted on had a time zone."""

    @classmethod
    def of(cls, node: ast.expr) -> "Variable":
        _compute(node, lambda _: np.ones(1))
        return cls(node.id if isinstance(node, ast.Name) else spell(node), spell(node))

    @classmethod
    def written(cls, text: str, table: Any) -> "Variable":
        """From a column's name, or else arithmetic."""
        return cls.of(ast.Name(text) if table.find(text) else parse(text))

    @property
    def columns(self) -> list[str]:
        return columns_in(parse(self.code))

    def with_zone(self, source: Any) -> "Variable":
        """With `zoned` as it is in a `Table` or a layout."""
        dated = [name for name in self.columns if not self.categorical and source.numbers(name).dtype.kind == "M"]
        found = set(map(source.is_zoned, dated))
        if len(found) > 1:
            raise ValueError(f"{self.code} reads times with a time zone and times with none. Give all a zone, or none.")
        return self._replace(zoned=found.pop() if found else None)

    def read(self, source: Any, unused: Any = False) -> np.ndarray:
        """From anything with a `Table`'s `labels`, `numbers` and `place`. In `unused` rows, arithmetic may fail."""
        node = parse(self.code)
        if isinstance(node, ast.Name):
            return source.labels(node.id, self.levels) if self.categorical else source.numbers(node.id)
        columns = {name: as_numbers(name, source.numbers(name)) for name in columns_in(node)}
        if not columns:
            raise ValueError(f"{self.code} reads no column. Put back-quotes around a name that is a number.")
        values = _compute(node, columns.__getitem__)
        values = np.where(unused & ~np.isfinite(values), np.nan, values)
        # Otherwise the logarithm of a negative number would pass for a gap.
        if (bad := ~(np.isfinite(values) | unused) & np.isfinite(list(columns.values())).all(0)).any():
            raise ValueError(f"{source.place(next(iter(columns)), bad.argmax())} gives {self.code} no finite value.")
        return values


def factor_column(node: ast.expr) -> ast.Name | None:
    """The x of `factor(x)`."""
    match node:
        case ast.Call(func=ast.Name(id="factor" | "as.factor" | "C"), args=[ast.Name() as column], keywords=[]):
            return column
    return None


def read_response(variable: Variable, source: Any, unused: Any) -> np.ndarray:
    """As in R, `factor(y)` is 0 at its first level and 1 at the other."""
    if not variable.categorical:
        return variable.read(source, unused)
    if len(levels := source.levels(variable.columns[0])) != 2:
        raise ValueError(
            f"{variable.name} needs two levels as a response, for failure and success. It has {listing(levels)}."
        )
    return np.array([np.nan if label is None else levels.index(label) for label in variable.read(source)], float)


def in_days(x: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A table's dates have lost their zone, which was checked as they were read."""
    return {name: as_numbers(name, values) if values.dtype.kind == "M" else values for name, values in x.items()}


def columns_in(node: ast.AST) -> list[str]:
    functions = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    return list(dict.fromkeys(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n not in functions))


@np.errstate(all="ignore")
def _compute(node: ast.expr, column: Callable[[str], np.ndarray]) -> Any:
    match node:
        case ast.Name(id=name):
            return column(name)
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_compute(operand, column)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_compute(left, column), _compute(right, column))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](_compute(argument, column))
    terms = ", ".join(["poly, bs, ns, rbf, fourier, s, te, factor, offset", *registry.CLASSES])
    known = f" Terms are {terms}, and any that register_term adds." if called(node) else ""
    raise ValueError(f"A formula cannot hold {spell(node)}.{known} Columns take + - * / ^ and {', '.join(FUNCTIONS)}.")

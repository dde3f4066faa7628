"""What a formula reads of a table: a column, or arithmetic on columns."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbasis.host.values import as_numbers
from jaxbasis.tables.syntax import called, parse, spell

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

    def read(self, source: Any) -> np.ndarray:
        """From anything with a `Table`'s `labels`, `numbers` and `place`."""
        node = parse(self.code)
        if isinstance(node, ast.Name):
            return source.labels(node.id, self.levels) if self.categorical else source.numbers(node.id)
        columns = {name: as_numbers(name, source.numbers(name)) for name in columns_in(node)}
        if not columns:
            raise ValueError(f"{self.code} reads no column. Put back-quotes around a name that is a number.")
        values = _compute(node, columns.__getitem__)
        # Otherwise the logarithm of a negative number would pass for a gap.
        if (bad := ~np.isfinite(values) & np.isfinite(list(columns.values())).all(0)).any():
            raise ValueError(f"{source.place(next(iter(columns)), bad.argmax())} gives {self.code} no finite value.")
        return values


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
    known = " Terms are poly, bs, ns, rbf, fourier, s, te, factor and offset." if called(node) else ""
    raise ValueError(f"A formula cannot hold {spell(node)}.{known} Columns take + - * / ^ and {', '.join(FUNCTIONS)}.")

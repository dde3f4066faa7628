"""Formulas: a response, and sums and products of terms."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jaxbasis.bases.basis import Basis
from jaxbasis.bases.penalised_products import ByVariable
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.tables.syntax import called, parse, spell
from jaxbasis.tables.table import Table
from jaxbasis.tables.terms import MOST_CANDIDATES, SMOOTHS, read_term, variable_nodes
from jaxbasis.tables.variables import Variable, columns_in, factor_column

Effects = set[frozenset[str]]
"""Each is a term or an interaction of terms, as spelled."""


class Formula:
    """A formula as far as a table's headers tell. A dot stands for no column that is `taken`."""

    def __init__(self, text: str, table: Table, taken: Sequence[str] = ()) -> None:
        if not isinstance(text, str):
            raise TypeError(f"formula must be text, such as 'y ~ ns(x, df=5)', not a {type(text).__name__}.")
        tree = parse(text)
        if not (isinstance(tree, ast.Compare) and len(tree.ops) == 1 and "~" in text):
            raise ValueError(f"The formula {text!r} must have a response, one ~ and terms, as in 'y ~ ns(x, df=5)'.")
        self.text, self.intercept, outcome = text, True, factor_column(tree.left)
        self.response = Variable.of(tree.left) if outcome is None else Variable(spell(tree.left), spell(outcome), True)
        self.response_columns = columns_in(tree.left)
        offsets = [name for each in ast.walk(tree) if called(each) == "offset" for name in columns_in(each)]
        used = set(map(table.find, [*taken, *self.response_columns, *offsets]))
        self._table, self._others = table, [name for name in table.names if name not in used]
        self.offsets: list[Variable] = []
        self._nodes: dict[str, ast.expr] = {}
        self._effects = self._expand(tree.comparators[0])
        self._partners: dict[str, set[str]] = {}
        """The terms with which each one interacts."""
        for effect in self._effects:
            for term in effect:
                self._partners.setdefault(term, set()).update(effect)
        self._terms = [term for term in self._nodes if term in self._partners]
        read = [each for term in self._terms for each in variable_nodes(self._nodes[term])]
        self.columns = list(dict.fromkeys(name for each in read for name in columns_in(each)))

    def _expand(self, node: ast.expr, removed: bool = False) -> Effects:
        match node:
            case ast.Constant(value=0 | 1 as value):
                self.intercept = bool(value) != removed
                return set()
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=0 | 1) as constant):
                return self._expand(constant, not removed)
            case ast.BinOp(left=left, op=ast.Sub(), right=right):
                a, b = self._expand(left, removed), self._expand(right, not removed)
                # A misspelt name would remove nothing, and leave its column in the model.
                for term in sorted(set().union(*b) - set().union(*a)):
                    for name in itertools.chain(*map(columns_in, variable_nodes(self._nodes[term]))):
                        self._table.column(name)
                return a - b
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._expand(left, removed) | self._expand(right, removed)
            case ast.BinOp(left=left, op=ast.Mult() | ast.MatMult() as op, right=right):
                if isinstance(op, ast.MatMult) and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult):
                    raise ValueError(f"Write the product {spell(node)} with * alone.")
                a, b = self._expand(left), self._expand(right)
                if not (a and b):
                    raise ValueError(f"{spell(node)} is not a product of terms. For arithmetic write I(...).")
                return _crossed(a, b) if isinstance(op, ast.Mult) else {i | j for i in a for j in b}
            case ast.BinOp() | ast.UnaryOp() | ast.Constant():
                raise ValueError(f"{spell(node)} is not a term. Use poly(x, 2) or I(x^2), or back-quotes for a name.")
            case ast.Call(func=ast.Name(id="offset"), args=[argument], keywords=[]):
                if removed:
                    raise ValueError(f"An offset is added. To subtract it, write + offset(-({spell(argument)})).")
                # As in R, a term that is written twice counts once.
                self.offsets = list(dict.fromkeys([*self.offsets, Variable.of(argument)]))
                return set()
            case ast.Name(id="."):
                return {effect for name in self._others for effect in self._expand(ast.Name(name))}
            case ast.Call(func=func, args=args, keywords=keywords) if called(node) in SMOOTHS:
                for by in (each.value for each in keywords if each.arg == "by" and self._has_levels(each.value)):
                    # It is spelled with its `by`, since it is not the term that the smooth is alone.
                    self._nodes.setdefault(spell(node), ast.Call(func, args, [k for k in keywords if k.arg != "by"]))
                    return _crossed({frozenset([spell(node)])}, self._expand(by))
        term = spell(ast.Name(self._table.find(node.id) or node.id) if isinstance(node, ast.Name) else node)
        self._nodes.setdefault(term, node)
        return {frozenset([term])}

    def _has_levels(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            return bool(self._table.find(node.id)) and self._table.is_text(node.id)
        return factor_column(node) is not None

    def candidates(self, source: Any) -> tuple[list[Variable], dict[str, Basis]]:
        """The variables, and by its spelling each basis that the formula stands for."""
        if not self._terms:
            # The constant alone needs a variable to count the rows.
            return [], {"1": Polynomial(ROWS, degree=0)}
        join, effects = self._arrange(self._terms)
        if extra := effects - self._effects:
            lacking = ":".join(sorted(min(extra, key=lambda each: (len(each), sorted(each))), key=self._terms.index))
            raise ValueError(f"{self.text!r} lacks {lacking}. Interactions come in whole products, as in a * (b + c).")
        terms = {term: read_term(self._nodes[term], source) for term in self._terms}
        if math.prod(len(each.bases) for each in terms.values()) > MOST_CANDIDATES:
            raise ValueError(f"{self.text!r} makes more than {MOST_CANDIDATES:,} candidates.")
        combinations = itertools.product(*(each.bases.items() for each in terms.values()))
        bases = dict(join(dict(zip(terms, each, strict=True))) for each in combinations)
        if not self.intercept and any(map(_needs_constant, bases.values())):
            raise ValueError(f"{self.text!r} needs its intercept: a smooth has the mean 0, so cannot stand alone.")
        return [variable for each in terms.values() for variable in each.variables], bases

    def _arrange(self, terms: list[str]) -> tuple[Callable[[dict[str, Any]], tuple[str, Basis]], Effects]:
        """Nested sums and products that hold each term once, so that `a + a * b` has no column twice."""
        if len(terms) == 1:
            return operator.itemgetter(terms[0]), {frozenset(terms)}

        summed = len(groups := _components(terms, lambda term, others: others & self._partners[term])) > 1
        if not summed and len(groups := _components(terms, lambda term, others: others - self._partners[term])) == 1:
            groups = [terms[:1], terms[1:]]
        joins, effects = zip(*map(self._arrange, groups), strict=True)

        def join(chosen: dict[str, Any]) -> tuple[str, Basis]:
            names, bases = zip(*(each(chosen) for each in joins), strict=True)
            if summed:
                return " + ".join(names), functools.reduce(operator.add, bases)
            names = [f"({name})" if len(basis.summands) > 1 else name for name, basis in zip(names, bases, strict=True)]
            return " * ".join(names), functools.reduce(operator.mul, bases)

        return join, set().union(*effects) if summed else functools.reduce(_crossed, effects)


ROWS = "(row)"
"""The variable that `y ~ 1` reads."""


def _needs_constant(basis: Basis) -> bool:
    """The levels of a factor add up to one, and z f(x) has none to lose."""
    smooths = [part for part in basis.summands if part.has_smooth and not isinstance(part, ByVariable)]
    return bool(smooths) and not any(term.categorical for term in basis.terms)


def _crossed(a: Effects, b: Effects) -> Effects:
    return a | b | {i | j for i in a for j in b}


def _components(terms: list[str], linked: Callable[[str, set[str]], set[str]]) -> list[list[str]]:
    """`linked(term, others)` gives those of the others that are linked to the term."""
    positions, left, groups = {term: i for i, term in enumerate(terms)}, set(terms), []
    for first in terms:
        if first in left:
            left.remove(first)
            group = [first]
            for term in group:
                group += (near := linked(term, left))
                left -= near
            groups.append(sorted(group, key=positions.__getitem__))
    return groups

"""Giving a value that was found some other way the derivative of what it stands for.

`jax.custom_jvp` would do, but jax 0.10 drops its rule when it differentiates a `scan`, after which second derivatives
are silently wrong. A primitive keeps its rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxbasis import evaluator
from jaxbasis.core.pytree import Tree
from jaxbasis.core.tracing import standard_promotion

_KEPT = "jaxbasis_kept"

Push = Callable[[Callable[..., Any]], Any]
"""Gives the tangent of any function of the arguments, at no cost for the arguments that do not move."""


def with_derivative(rule: Callable[..., Any], value: Tree, *arguments: Any) -> Tree:
    """`value`, with the tangent `rule(push, value, *arguments)`, which must be linear in what `push` gives.

    The rule sees a `value` that has this derivative too, so it holds at every order.
    """

    def both(jvp: Callable[..., Any], value: Tree, *arguments: Any) -> tuple[Tree, Any]:
        return value, rule(lambda function: jvp(function)[1], value, *arguments)

    return _bind(both, value, arguments)


def differentiated_as(function: Callable[..., Tree], value: Tree, *arguments: Any) -> Tree:
    """`value`, unless something differentiates it. Then `function(*arguments)` takes its place."""
    return _bind(lambda jvp, *_: jvp(function), value, arguments)


def _bind(rule: Callable[..., Any], value: Tree, arguments: Any) -> Tree:
    """`rule(jvp, value, *arguments)` gives a value and its tangent, as `jvp` does of a function of the arguments."""
    values, value_structure = jax.tree.flatten(value)
    others, structure = jax.tree.flatten(arguments)

    @standard_promotion
    def flat_rule(primals: Sequence[Any], moving: dict[int, Any]) -> list[list[Any]]:
        def arguments_at(changed: dict[int, Any]) -> Any:
            return structure.unflatten([changed.get(i, primals[i]) for i in range(len(values), len(primals))])

        def jvp(function: Callable[..., Any]) -> Any:
            return jax.jvp(lambda at: function(*arguments_at(at)), ({i: primals[i] for i in moving},), (moving,))

        given = value_structure.unflatten(primals[: len(values)])
        return [jax.tree.leaves(each) for each in rule(jvp, given, *arguments_at({}))]

    return value_structure.unflatten(_primitive.bind(*values, *others, rule=flat_rule, count=len(values)))


def worth_keeping(tree: Tree) -> Tree:
    """Mark small results that took long to find, which `rematerialised` keeps for the backward pass."""
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, _KEPT), tree)


def rematerialised(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose backward pass works its large arrays out again, which is quicker than storing them."""
    return jax.checkpoint(function, policy=jax.checkpoint_policies.save_only_these_names(_KEPT), prevent_cse=False)


def _first(*operands: Any, rule: Any, count: int) -> list[Any]:
    return list(operands[:count])


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, rule: Any, count: int) -> tuple[Any, Any]:
    values = _primitive.bind(*primals, rule=rule, count=count)
    moving = {i: tangent for i, tangent in enumerate(tangents) if i >= count and not isinstance(tangent, ad.Zero)}
    if not moving:
        return values, [ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values]
    return tuple(rule([*values, *primals[count:]], moving))


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, rule: Any, count: int) -> tuple[Any, Any]:
    if all(dim is None for dim in dims):
        return _primitive.bind(*operands, rule=rule, count=count), [None] * count
    values = [
        jnp.broadcast_to(value, (axis.size, *value.shape)) if dim is None else jnp.moveaxis(value, dim, 0)
        for value, dim in zip(operands[:count], dims, strict=False)
    ]
    axes = [0] * count + list(dims[count:])

    def mapped(primals: Sequence[Any], moving: dict[int, Any]) -> list[Any]:
        return jax.vmap(rule, (axes, {i: axes[i] for i in moving}))(list(primals), moving)

    return _primitive.bind(*values, *operands[count:], rule=mapped, count=count), [0] * count


_primitive = Primitive("jaxbasis_with_derivative")
_primitive.multiple_results = True
_primitive.def_impl(_first)
_primitive.def_abstract_eval(_first)
mlir.register_lowering(_primitive, lambda _context, *operands, **options: _first(*operands, **options))
evaluator.rule(_primitive.name)(lambda _equation, rule, count: None)
ad.primitive_jvps[_primitive] = _jvp
batching.fancy_primitive_batchers[_primitive] = _batch

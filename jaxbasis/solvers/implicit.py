"""The derivative of a point that a search found. No search is differentiated.

At its end some equations g(x, θ) = 0 hold, such as a gradient in x. They go on holding as θ moves, so dx = −J⁻¹ dg,
where J is their Jacobian in x, and x is held fixed in dg.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core.rules import Push, with_derivative
from jaxbasis.solvers.elimination import solve_definite


def as_root(
    equations: Callable[..., Float[Array, "k batch"]],
    root: Float[Array, "k batch"],
    free: Bool[Array, "k batch"],
    *arguments: Any,
    jacobian: Callable[..., Float[Array, "k k batch"]] | None = None,
    solve: Callable[[Array, Array, Array], Array] = solve_definite,
) -> Array:
    """`root`, with the derivative of the root of `equations(root, *arguments)`. Entries that are not `free` stay."""

    def differentiated(root: Array, *arguments: Any) -> Array:
        units = jnp.broadcast_to(jnp.eye(len(root), dtype=root.dtype)[:, :, None], (len(root), *root.shape))
        return jax.vmap(lambda unit: jax.jvp(lambda at: equations(at, *arguments), (root,), (unit,))[1], 0, 1)(units)

    def rule(push: Push, root: Array, free: Array, *arguments: Any) -> Array:
        matrix = (jacobian or differentiated)(root, *arguments)
        moved = push(lambda _, *arguments: equations(root, *arguments))
        return -solve(matrix, moved, free & jnp.isfinite(matrix).all((0, 1))[None])

    return with_derivative(rule, root, free, *arguments)


def undefined_where(mask: Bool[Array, " batch"], values: Float[Array, "batch k"]) -> Array:
    """`values`, with the derivative NaN for the datasets of the mask, unless their results are left unused.

    A product with NaN would turn the cotangent 0 of an unused result into NaN too. So this poses as a linear solve,
    which may say for itself what its transpose is.
    """

    def rule(push: Push, _values: Array, mask: Array, _moving: Array) -> Array:
        return lax.custom_linear_solve(
            lambda tangent: tangent,
            push(lambda _, moving: moving),
            lambda _, tangent: jnp.where(mask[:, None], jnp.nan, tangent),
            lambda _, cotangent: jnp.where(mask[:, None] & (cotangent != 0), jnp.nan, cotangent),
        )

    return with_derivative(rule, values, mask, values)

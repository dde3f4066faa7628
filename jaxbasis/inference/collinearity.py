"""How nearly the textbook columns of a basis depend on one another.

The factorisation is of the working columns W. The textbook ones T, with TM = W, can be far too ill-conditioned for it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbasis.bases.basis import Basis, Sum, Variables
from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, matmul
from jaxbasis.core.pytree import Data, datasets, per_dataset
from jaxbasis.core.rules import Push, with_derivative
from jaxbasis.designs.choice import dense_design
from jaxbasis.designs.model import Model
from jaxbasis.fitting.sample import sample_of
from jaxbasis.fitting.status import Status
from jaxbasis.solvers.qr import orthonormalise
from jaxbasis.solvers.rounding import least_norms
from jaxbasis.solvers.triangular import Triangular

# A column is part of a dependency if it accounts for this many times what the dependency leaves unexplained.
_SIGNIFICANT = 10


class Diagnosis(NamedTuple):
    cosines: Float[Array, "batch m m"]
    vif: Float[Array, "batch m"]
    condition: Float[Array, " batch"]
    n: Int[Array, " batch"]
    status: Int[Array, " batch"]


class _Working(NamedTuple):
    """One dataset's working columns, without the constant."""

    columns: Float[Array, "m n"]
    floor: Float[Array, " m"]
    inverse: Float[Array, "m m"]
    """R⁻¹, which is 0 in the rows and columns that QR dropped."""
    null: Float[Array, "m m"]


def diagnose(basis: Basis, data: Data) -> Diagnosis:
    sample = sample_of(data, basis.arity)
    # As a sum, even a lone spline has the constant for its first working column.
    model = Model(Sum((basis,)), True).bound_to(data.x, sample.conditioning_rows)
    design, count = dense_design(model, sample.x), datasets((model, sample))
    weights = divide(sample.weights, sample.weights.sum(1, keepdims=True))
    weights = jnp.broadcast_to(weights, (count, weights.shape[1]))
    factor = orthonormalise(*lax.stop_gradient((design, weights)))[1]
    working = _Working(
        design.dense()[:, 1:],
        least_norms(design, jnp.ones(1, weights.dtype))[:, 1:],
        jnp.moveaxis(factor.inverse()[1:, 1:], -1, 0),
        factor.null_vectors()[:, 1:, 1:],
    )
    cosines, vif, condition = per_dataset(_diagnose_one, model.basis, sample.x, weights, working)
    n, invalid = jnp.broadcast_to(sample.n, (count,)), sample.invalid_for(design)
    status = jnp.where(jnp.isinf(vif).any(1), Status.RANK_DEFICIENT.value, Status.OK.value)
    status = jnp.where(invalid, Status.INVALID.value, jnp.where(n == 0, Status.NO_DATA.value, status))
    blank = invalid | (n == 0)
    return Diagnosis(
        jnp.where(blank[:, None, None], jnp.nan, cosines),
        jnp.where(blank[:, None], jnp.nan, vif),
        jnp.where(blank, jnp.nan, condition),
        n,
        status.astype(jnp.int32),
    )


def _diagnose_one(basis: Basis, x: Variables, weights: Array, working: _Working) -> tuple[Array, Array, Array]:
    live = basis.live()
    mixing = jax.vmap(basis.to_textbook, 1, 1)(jnp.eye(basis.size + 1, dtype=weights.dtype))[1:, 1:]
    columns, floor = _centre(working.columns, weights)
    working = working._replace(columns=columns, floor=floor + working.floor)
    textbook, lengths = _unit_columns(basis.columns(x), weights, working, mixing, live)
    varies, mixing = lengths > 0, lengths[:, None] * mixing
    cosines = _gram(textbook, weights)

    # The inverse of the cosines is M (WᵀW)⁻¹ Mᵀ. QR is not differentiated: WR⁻¹ is orthonormal here, but not nearby.
    root, identity = matmul(mixing, working.inverse), jnp.eye(basis.size, dtype=weights.dtype)
    middle = with_derivative(_inverse_rule, identity, _gram(matmul(working.inverse.T, columns), weights))
    inverse = matmul(matmul(root, middle), root.T)

    # An error of e in a dependency moves its coefficient of a column by at most e times the root of that column's VIF.
    null = jnp.where(live[None], working.null, 0)
    error = _SIGNIFICANT * _length(matmul(null.T, columns), weights) + matmul(working.floor, abs(null))
    involved = (abs(matmul(mixing, null)) > jnp.sqrt(jnp.diag(inverse))[:, None] * error[None]).any(1)
    singular = live & (involved | ~varies)

    largest = _largest_eigenvalue(cosines) * _largest_eigenvalue(inverse)
    return (
        jnp.where(varies[:, None] & varies[None], jnp.where(identity > 0, 1, jnp.clip(cosines, -1, 1)), jnp.nan),
        jnp.where(singular, jnp.inf, jnp.where(live, jnp.diag(inverse), jnp.nan)),
        jnp.where(singular.any() | ~jnp.isfinite(largest), jnp.inf, jnp.sqrt(largest)),
    )


def _unit_columns(
    plain: Float[Array, "m n"], weights: Array, working: _Working, mixing: Array, live: Bool[Array, " m"]
) -> tuple[Float[Array, "m n"], Float[Array, " m"]]:
    """The centred textbook columns at unit length, and their lengths. Both are 0 for a constant column.

    Centring `plain` cancels where x is far from 0. So wherever M is triangular, they come from TM = W instead.
    """
    solvable = (jnp.diag(mixing) > 0) & (jnp.tril(mixing, -1) == 0).all(0)
    upper = jnp.where(solvable[None], mixing, jnp.eye(len(mixing), dtype=mixing.dtype))
    unmixing = Triangular.of_square(upper[:, :, None]).inverse()[:, :, 0].T
    plain, floor = _centre(jnp.where(solvable[:, None], 0, plain), weights)
    columns = matmul(unmixing, jnp.where(solvable[:, None], working.columns, plain))
    floor = matmul(abs(unmixing), jnp.where(solvable, working.floor, floor))
    lengths = _length(columns, weights)
    lengths = jnp.where(live & (lengths > floor), lengths, 0)
    return divide(columns, lengths[:, None]), lengths


def _centre(columns: Float[Array, "m n"], weights: Array) -> tuple[Float[Array, "m n"], Float[Array, " m"]]:
    """The centred columns, and the length below which one is rounding error. The weights add up to 1."""
    used = weights[None] > 0
    columns = jnp.where(used, columns, 0)
    floor = ROUNDING * eps(columns) * _length(columns, weights)
    # The second pass removes the rounding error of the first mean.
    for _ in range(2):
        columns = jnp.where(used, columns - matmul(columns, weights)[:, None], 0)
    return columns, floor


def _length(columns: Float[Array, "m n"], weights: Array) -> Float[Array, " m"]:
    # In the user's units, squares could be out of range.
    unit = lax.stop_gradient(abs(columns).max(1))
    squares = matmul(divide(columns, unit[:, None]) ** 2, weights)
    return unit * jnp.sqrt(jnp.where(squares > 0, squares, 1))


def _gram(columns: Float[Array, "m n"], weights: Array) -> Float[Array, "m m"]:
    gram = matmul(columns * weights[None], columns.T)
    return (gram + gram.T) / 2


def _inverse_rule(push: Push, inverse: Array, _matrix: Array) -> Array:
    return -matmul(matmul(inverse, push(lambda matrix: matrix)), inverse)


def _largest_eigenvalue(matrix: Float[Array, "m m"]) -> Float[Array, ""]:
    """Of a positive semidefinite matrix A, by squaring: the k-th root of tr Aᵏ is within a factor m^(1/k) of it."""

    def square(power: Array, _: None) -> tuple[Array, Array]:
        trace = jnp.trace(power)
        trace = jnp.where(trace == 0, 1, trace)
        return matmul(power / trace, power.T / trace), trace

    steps = jnp.finfo(matrix.dtype).nmant
    traces = loops.scan(square, matrix, length=steps)[1]
    return traces[0] * jnp.exp(matmul(jnp.log(traces[1:]), 0.5 ** jnp.arange(1, steps, dtype=matrix.dtype)))

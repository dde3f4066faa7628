"""Least squares by orthogonalising the columns in order, which is where collinear ones are dropped."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.bases.ranges import ROUNDING
from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, eps
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.design import Design
from jaxbasis.solvers.projection import Projector, project
from jaxbasis.solvers.rounding import least_norms
from jaxbasis.solvers.solver import Solution, Solver
from jaxbasis.solvers.triangular import Triangular

# A column is dropped when less than this share of its centred norm is left. The first is R's.
_COLLINEAR = {"float64": 1e-7, "float32": 1e-4}


@dataclass(frozen=True)
class QR(Solver):
    """Least squares by QR. Slower than `Cholesky`, which calls on it wherever it is needed."""

    def factorise(self, design: Design, weights: Array) -> Projector:
        q, factor, null_tolerance = orthonormalise(design, weights)
        return Projector(factor, null_tolerance, q * jnp.sqrt(weights)[:, None])

    def minimise(self, design: Design, weights: Array, y: Array, fallback: bool) -> Solution:
        projector, done = self.factorise(design, weights), jnp.ones(len(y), bool)
        coef, squares = project(design, weights, y, projector, refine=True)
        return Solution(coef, squares, projector.factor, projector.null_tolerance, done, done)


def orthonormalise(
    design: Design, weights: Array, penalised: np.ndarray | None = None
) -> tuple[Float[Array, "batch p n"], Triangular, Float[Array, " batch"]]:
    """Q and R with √W B = QR, where a dropped column of Q is 0, and a `Projector`'s null tolerance.

    Columns marked `penalised` go last, and are dropped only when nothing but rounding is left of them.
    """
    dense, root, live = design.dense(), jnp.sqrt(weights)[:, None], design.info.live
    floor, share = least_norms(design, design.total_weight(weights)), _COLLINEAR[weights.dtype.name]
    if penalised is not None:
        order = np.argsort(penalised, kind="stable")
        dense, live, floor = dense[:, order], live[:, order], floor[:, order]
        share = np.where(penalised[order], 0, share).astype(weights.dtype)[None]
    columns = dense * root
    norms = centred = _norm(columns)
    if design.constant == "first":
        constant = divide(columns[:, :1], norms[:, :1, None])
        means = (columns * constant).sum(2).at[:, 0].set(0)
        centred = _norm(columns - means[:, :, None] * constant)
    least = jnp.where(live, jnp.maximum(share * centred, floor + ROUNDING * eps(norms) * norms), jnp.inf)
    q, r = _gram_schmidt(columns, least)
    factor = Triangular.of_square(r, design.bandwidth)
    along_null = einsum("bpk,bpn->bkn", factor.null_vectors(), jnp.where(root > 0, dense, 0))
    return q, factor, abs(along_null).max((1, 2))


def _norm(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(-1))


@traced_once
@functools.partial(jax.vmap, out_axes=(0, 2))
def _gram_schmidt(columns: Float[Array, "p n"], least: Float[Array, " p"]) -> tuple[Array, Array]:
    """Projecting twice leaves Q orthogonal to rounding error, as a Householder QR would."""

    def step(q: Array, j: Array) -> tuple[Array, Array]:
        left, parts = columns[j], jnp.zeros_like(least)
        for _ in range(2):
            part = einsum("pn,n->p", q, left)
            left, parts = left - einsum("p,pn->n", part, q), parts + part
        norm = _norm(left)
        norm = jnp.where(norm > least[j], norm, 0)
        q = lax.dynamic_update_index_in_dim(q, divide(left, norm), j, 0)
        return q, jnp.where(jnp.arange(len(least)) == j, norm, parts)

    q, r_transposed = loops.scan(step, jnp.zeros_like(columns), jnp.arange(len(columns)))
    return q, r_transposed.T

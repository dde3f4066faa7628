"""Penalties that no one set of columns makes diagonal. Each λ that is tried gets columns in which their sum is."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxbasis.core.arrays import divide, einsum, root
from jaxbasis.core.congruence import Rotation, diagonalise
from jaxbasis.core.pytree import per_dataset
from jaxbasis.designs.design import Design
from jaxbasis.designs.mixed import mixed
from jaxbasis.designs.model import Model
from jaxbasis.solvers.implicit import undefined_where

Roots = Float[Array, "batch penalties r p"]
"""E for each penalty, with EᵀE = S."""


def roots_of(model: Model) -> Roots | None:
    """None if each penalty is diagonal already."""
    return per_dataset(Model.penalty_roots, model._replace(smoothing=None)) if model.basis.has_dense_penalty else None


def rotation_at(roots: Roots, lam: Float[Array, "batch penalties"]) -> Rotation:
    """The columns go by the ratios of the λ, so where two are 0 they have no derivative in them."""
    lam = undefined_where((lam == 0).sum(1) > 1, lam)
    return per_dataset(diagonalise, roots, jnp.where(lam >= 0, lam, 1))


def at_given_smoothing(model: Model, design: Design) -> tuple[Model, Design]:
    """Both, in columns in which the penalty is diagonal at the model's λ, if it has them."""
    if model.smoothing is None or (roots := roots_of(model)) is None:
        return model, design
    rotation = rotation_at(roots, model.smoothing)
    return model.rotated(rotation), mixed(design, rotation.mixture)


def shares_of(roots: Roots, lam: Float[Array, "batch penalties"]) -> Float[Array, "penalties p p batch"]:
    """Each λS, where their sum is diagonal, in units of that sum."""
    scaled = root(lam)[:, :, None, None] * roots
    scaled = divide(scaled, root((scaled**2).sum((1, 2), keepdims=True)))
    return einsum("bkri,bkrj->kijb", scaled, scaled)

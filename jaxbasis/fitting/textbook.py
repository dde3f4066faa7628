"""From the coefficients of the working columns to those that users read."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, eps, if_any, matmul
from jaxbasis.core.pytree import Data, datasets, per_dataset, replace_where, spread
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Estimate, Factorisation, Reported, split_blanks


def report(estimate: Estimate, _data: Data | None = None, full_rank: bool = False) -> Reported:
    """`full_rank` promises that no live column was dropped, which spares compiling for the case."""
    factorisation, (coef, answered) = estimate.factorisation, split_blanks(estimate.coef)

    def converted(factorisation: Factorisation, coef: Array, full_rank: bool) -> tuple[Array, Array]:
        textbook, dropped = convert(factorisation, coef[:, :, None], full_rank)
        return textbook[:, :, 0], dropped

    plain = converted(factorisation, coef, True)
    if not full_rank:
        mended = functools.partial(jax.checkpoint(converted, static_argnums=2), factorisation, coef, False)
        plain = replace_where(is_deficient(factorisation), mended, spread(plain, datasets((factorisation, coef))))
    return Reported(estimate, jnp.where(answered, plain[0], jnp.nan), plain[1])


def is_deficient(factorisation: Factorisation) -> Bool[Array, " batch"]:
    """Whether some live columns were dropped, and not all."""
    kept = factorisation.factor.kept
    return (per_dataset(Model.live, factorisation.model) & ~kept).any(1) & kept.any(1)


def constant_among_kept(factorisation: Factorisation, dropped: Bool[Array, "batch p"]) -> Float[Array, "batch p"]:
    """The textbook coefficients of the function 1, with 0 for the dropped columns."""
    model, dtype = factorisation.model, factorisation.factor.band.dtype
    working, plain = (jnp.asarray(each, dtype)[None] for each in (model.constant, model.textbook_constant))
    usual = spread(plain, datasets(factorisation))
    return if_any(dropped, lambda: convert(factorisation, working[:, :, None])[0][:, :, 0], lambda: usual)


def convert(
    factorisation: Factorisation, coef: Float[Array, "batch p k"], full_rank: bool = False
) -> tuple[Float[Array, "batch p k"], Bool[Array, "batch p"]]:
    """Textbook coefficients in which the dropped columns read 0, and which those are."""
    if full_rank:
        model, each = factorisation.model, jax.vmap(Model.to_textbook, (None, 1, None), 1)
        return per_dataset(each, model, coef, factorisation.means), ~per_dataset(Model.textbook_live, model)
    null = factorisation.factor.null_vectors()
    return per_dataset(_clear_dropped, factorisation.model, factorisation.means, null, coef)


def _clear_dropped(
    model: Model, means: Array | None, null: Float[Array, "p p"], coef: Float[Array, "p k"]
) -> tuple[Array, Array]:
    """A textbook column is dropped if earlier ones determine it: if it is the last entry of some null vector.

    Eliminating among the null vectors from the last row up finds those columns, and clears them from the coefficients.
    """
    p = len(coef)
    to_textbook = jax.vmap(lambda coef: model.to_textbook(coef, means), 1, 1)
    null = jnp.where(model.live()[None], null, 0)
    # A null vector's entries, up to its own column, are uncertain by a share of its length.
    uncertain = lax.stop_gradient(abs(to_textbook(jnp.eye(p, dtype=coef.dtype))))
    uncertain = matmul(uncertain, jnp.triu(jnp.ones_like(uncertain))) * eps(coef) ** 0.5

    def step(state: tuple[Array, Array, Array], row: Array) -> tuple[tuple[Array, Array, Array], Array]:
        vectors, bounds, coef = state
        sizes = jnp.where(abs(vectors[row]) > bounds[row], abs(vectors[row]), 0)
        which, found = sizes.argmax(), sizes.max() > 0
        pivot = divide(vectors[:, which] * jnp.sign(vectors[row, which]), sizes[which])[:, None]
        bounds = bounds + lax.stop_gradient(divide(bounds[:, which], sizes[which])[:, None] * abs(vectors[row])[None])
        spent = found & (jnp.arange(p) == which)[None]
        return (
            jnp.where(spent, 0, vectors - pivot * vectors[row][None]),
            bounds,
            coef - pivot * coef[row][None],
        ), found

    (_, _, coef), dropped = loops.scan(
        step, (to_textbook(null), uncertain, to_textbook(coef)), jnp.arange(p), reverse=True
    )
    dropped = dropped | ~model.textbook_live()
    return jnp.where(dropped[:, None], 0, coef), dropped

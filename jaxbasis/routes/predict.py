"""A traced call's predictions, in a program that does little more than Bω where every fit has full rank."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbasis.core import loops
from jaxbasis.core.arrays import anywhere, if_any
from jaxbasis.core.pytree import Data, datasets, per_dataset, spread
from jaxbasis.core.rules import with_derivative
from jaxbasis.core.tracing import standard_promotion
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Factorisation
from jaxbasis.fitting.predict import Curve, determined, unmasked
from jaxbasis.host.call import Call
from jaxbasis.host.grouping import map_each_design
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.shapes import Shape, with_more_axes


class Origin(NamedTuple):
    """What a fit knows only while it comes straight from a traced call. It saves time, and changes no answer."""

    design_batch: Shape | None = None
    """The fit's batch shape, with 1 along the axes on which its basis does not vary."""
    rank: Array | None = None
    refit: Callable[[], Factorisation] | None = None
    """Finds every dataset's factor again, for the rare batch that needs them. The usual one then stores none."""


@standard_promotion
def run_predict(
    call: Call, factorisation: Factorisation, coef: Array, data: Data, curve: Curve, origin: Origin
) -> Array:
    """The arguments but `data` have the fit's batch shape. Each design's columns are built once for its responses."""
    batch = coef.shape[:-1]
    call = dataclasses.replace(call, design_batch=np.broadcast_shapes(call.design_batch, origin.design_batch or batch))

    def flat(tree: Any) -> Any:
        return call.flatten(with_more_axes(tree, len(call.batch) - len(batch)))

    model, responses = flat(factorisation.model), data._replace(y=flat(coef))
    kernel = Kernel(unmasked, (curve,))
    if call.designs > 1 and call.responses > 1:
        found = map_each_design(call, kernel, model, responses, cost=1 + model.size / call.responses)
    else:
        found = call.map(kernel, model, responses, cost=model.size if datasets((model, data)) > 1 else 0)
    values, answered, sound = spread(found[0], call.count), *found[1:]
    lacking = jnp.zeros(1, bool)
    if not curve.full_rank:
        rank = factorisation.factor.kept.sum(-1) if origin.rank is None else origin.rank
        lacking = call.map(Kernel(_lacks_rank), (model, flat(rank)), Data(()), cost=0)

    # A loop cannot be differentiated in reverse, so nothing that it reads may have a derivative.
    factorisation, data = lax.stop_gradient((factorisation, data))

    def where_determined() -> Array:
        given = flat(origin.refit() if origin.refit else factorisation), data
        return spread(call.map(Kernel(determined, (curve,)), *given, cost=model.size), call.count)

    def mask(state: tuple[Array, Array]) -> tuple[Array, Array]:
        known = curve.full_rank or if_any(lacking, where_determined, lambda: jnp.ones_like(values, bool))
        return jnp.array(False), jnp.where(answered & sound & known, state[1], jnp.nan)

    # A loop of one step or none masks in place, so the usual batch has no pass over its values.
    needed = anywhere(~answered | ~sound.all(1, keepdims=True) | lacking[:, None])
    _, masked = loops.while_loop(lambda state: state[0], mask, (needed, lax.stop_gradient(values)))
    return with_derivative(lambda push, masked, _: jnp.where(jnp.isnan(masked), 0, push(lambda v: v)), masked, values)


def _lacks_rank(parameters: tuple[Model, Array], _data: Data) -> Array:
    model, rank = parameters
    return (rank < per_dataset(Model.live, model).sum(1)) | (rank == 0)

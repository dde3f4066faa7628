"""λ and a family's θ or precision, by the Laplace approximation to REML (Wood, 2011), or unpenalised by likelihood.

With h the half deviance and a the precision, the score is

    a(Σwh + ωᵀSω / 2) − saturated + log_det / 2 + (free / 2) log a.

Its gradient is exact. The search's Hessian leaves out how the weights move, which usually costs a step or two.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxbasis.core import loops
from jaxbasis.core.arrays import divide, einsum, root
from jaxbasis.core.congruence import Rotation
from jaxbasis.core.pytree import choose_last, take_datasets
from jaxbasis.core.tracing import traced_once
from jaxbasis.designs.mixed import mixed
from jaxbasis.designs.penalised import with_penalty
from jaxbasis.families.exponential import ExponentialFamily
from jaxbasis.smoothing import newton
from jaxbasis.smoothing.criteria import loss_and_log_det_derivatives, traces
from jaxbasis.smoothing.dense import Roots, rotation_at
from jaxbasis.smoothing.ridge_form import Balance
from jaxbasis.smoothing.solve import Problem, search_smoothing, standardised, strength
from jaxbasis.solvers import implicit, irls
from jaxbasis.solvers.cholesky import Unrefined
from jaxbasis.solvers.irls import Observations, Working
from jaxbasis.solvers.solve import solve
from jaxbasis.solvers.triangular import times_transpose

# Each evaluation runs IRLS, so the search ends sooner than that for least squares. That leaves about 1e-6 in log λ.
_LAST_GAIN = 1e-8
# A search gives up where IRLS has failed three times.
_FAILURE_COST = 34
# Two values of log λ that are farther apart than this may belong to different minima.
_APART = 1.0
# A later start's minimum must be lower by this much to count as another.
_ANOTHER = 1e-3


class Options(NamedTuple):
    """What is sought. ρ holds log λ for each penalty if `smoothing`, and then any `nuisance` parameter's log."""

    family: ExponentialFamily
    penalised: np.ndarray
    smoothing: bool
    nuisance: bool

    def linearise(self, data: Observations, eta: Array) -> Working:
        return _linearise(self.family, data, eta)

    def loss(self, data: Observations, eta: Array) -> Array:
        return _loss(self.family, data, eta)

    def iterate(self, data: Observations, coef: Array, skip: Array, fallback: bool) -> tuple[Array, Array]:
        return _iterate(self.family, data, coef, skip, fallback)


def summed(saturated: Callable[..., Array], data: Observations, nuisance: Array) -> Float[Array, " batch"]:
    """A family's saturated log-likelihood, over the rows in use."""
    used = data.weights > 0
    if data.counts is not None:
        return (data.counts * saturated(data.y, jnp.ones_like(data.y), nuisance)).sum(1)
    return jnp.where(used, saturated(data.y, jnp.where(used, data.weights, 1), nuisance), 0).sum(1)


def _linearise(family: ExponentialFamily, data: Observations, eta: Array) -> Working:
    score, observed = (data.weights * each for each in family.derivatives(data.y, eta, data.nuisance))
    if family.has_default_link:
        return Working(score, observed)
    return Working(score, data.weights * family.information(eta, data.nuisance), family.step_unit(eta), observed)


def _loss(family: ExponentialFamily, data: Observations, eta: Array) -> Array:
    return (data.weights * family.half_deviance(data.y, eta, data.nuisance)).sum(1)


@partial(traced_once, static=(0, 4))
def _iterate(
    family: ExponentialFamily, data: Observations, coef: Array, skip: Array, fallback: bool
) -> tuple[Array, Array]:
    return irls.iterate(
        partial(_linearise, family), data, coef, skip, fallback, partial(_loss, family), family.has_default_link
    )


class Setting(NamedTuple):
    data: Observations
    penalty: Float[Array, "batch penalties p"]
    smoothing: Float[Array, "batch penalties"]
    roots: Roots | None = None
    """Of dense penalties whose λ are sought. `at` then changes to columns in which their sum is diagonal."""
    rotation: Rotation | None = None

    def at(self, options: Options, rho: newton.Rho) -> "Setting":
        lam = jnp.exp(rho[: self.penalty.shape[1]]).T if options.smoothing else self.smoothing
        data, penalty, roots, rotation = self.data, self.penalty, self.roots, None
        if roots is not None:
            rotation = rotation_at(roots, lam)
            data = data._replace(design=mixed(data.design, rotation.mixture))
            penalty, roots = rotation.diagonals, rotation.roots
        data = data._replace(penalty=strength(lam, penalty).sum(1) if lam.shape[1] else None)
        data = data._replace(nuisance=jnp.exp(rho[-1:]).T) if options.nuisance else data
        return Setting(data, penalty, lam, roots, rotation)

    def own(self, coef: Float[Array, "batch p"]) -> Float[Array, "batch p"]:
        """Coefficients of the model's columns, as those of this setting's. They only start or end a search."""
        return coef if self.rotation is None else lax.stop_gradient((self.rotation.inverse * coef[:, None]).sum(2))

    def common(self, coef: Float[Array, "batch p"]) -> Float[Array, "batch p"]:
        """The inverse of `own`."""
        return coef if self.rotation is None else (self.rotation.mixture * coef[:, None]).sum(2)


def search(
    options: Options, setting: Setting, start: newton.Rho, bounds: Any, coef: Array, skip: Array, fallback: bool
) -> newton.Minimum:
    """Its `carry` holds the coefficients, transposed.

    The score can have more than one minimum. So the search restarts once, if least squares with the converged weights
    favours another λ.
    """

    def evaluate(rho: newton.Rho, coef: Array, index: Any) -> newton.Evaluation:
        own = take_datasets(setting, index).at(options, rho)
        coef, arrived = options.iterate(own.data, own.own(coef.T), skip[index], fallback)
        value, gradient, hessian = _score(options, own, coef, fallback)
        return newton.Evaluation(jnp.where(arrived, value, jnp.inf), gradient, hessian, own.common(coef).T)

    # A saturated log-likelihood is a sum of terms of about this size.
    size, block = 10 * setting.data.weights.sum(1), irls.block_size(coef, setting.data.y.shape[1] * 2)

    def descend(start: newton.Rho, skip: Array, carry: Array) -> newton.Minimum:
        return newton.minimise(
            evaluate,
            start,
            bounds,
            size,
            skip,
            carry,
            block=block,
            last_gain=_LAST_GAIN,
            failure_cost=_FAILURE_COST,
            approximate=True,
        )

    if not options.smoothing:
        return descend(start, skip, coef.T)

    def second_start(best: newton.Minimum) -> tuple[newton.Rho, Array]:
        data = setting.at(options, best.rho).data._replace(design=setting.data.design)
        eta = data.eta(best.carry.T)
        score, weights, *_ = options.linearise(data, eta)
        y = data.design.matvec(best.carry) + divide(score, weights)
        problem = Problem(data.design, weights, y, (data.weights > 0).sum(1), setting.penalty, setting.roots)
        rho, balance = starting_point(problem, options, fallback, unit_noise=not options.nuisance)
        apart = (abs(rho - balance.near(best.rho[: len(rho)])) > _APART).any(0)
        return jnp.clip(best.rho.at[: len(rho)].set(rho), *bounds), skip | ~apart

    def round_of(index: Array, best: newton.Minimum) -> newton.Minimum:
        rho, idle = lax.cond(index == 0, lambda _: (start, skip), second_start, best)
        found = descend(rho, idle, best.carry)
        return choose_last((index == 0) | (found.done & (found.value < best.value - _ANOTHER)), found, best)

    # A loop compiles the descent once.
    return loops.fori_loop(0, 2, round_of, newton.Minimum(start, jnp.full_like(start[0], jnp.inf), skip, coef.T))


def starting_point(working: Problem, options: Options, fallback: bool, unit_noise: bool) -> tuple[newton.Rho, Balance]:
    """Where to start, by least squares on a working problem."""
    found, balance, _ = search_smoothing(working, options.penalised, "reml", fallback, unit_noise)
    return balance.near(jnp.where(jnp.isfinite(found.rho), found.rho, balance.mean)), balance


def as_optimum(options: Options, setting: Setting, rho: newton.Rho, inside: Array, coef: Array, kept: Array) -> Array:
    """ρ, with the derivative that follows from the score's gradient staying 0."""

    def gradient(rho: Array, setting: Setting, coef: Array, kept: Array) -> Array:
        own = setting.at(options, rho)
        return _score(options, own, irls.as_root(options.linearise, own.data, own.own(coef), kept), True)[1]

    return implicit.as_root(gradient, rho, inside, setting, lax.stop_gradient(coef), kept)


def _score(options: Options, setting: Setting, coef: Array, fallback: bool) -> tuple[Array, newton.Rho, Array]:
    """At the coefficients that are best for the setting: the value, the gradient, and about the Hessian."""
    family, data = options.family, setting.data
    eta, zero = data.eta(coef), jnp.zeros_like(coef[:, 0])
    roughness = zero if data.penalty is None else (data.penalty * coef**2).sum(1) / 2
    log_det, free, gradients, curvatures = zero, zero, [], jnp.zeros((0, 0, len(coef)), coef.dtype)
    through_weights, fading = zero, zero

    if data.penalty is not None:
        (_, weights), (_, steeper) = jax.jvp(
            lambda eta: family.derivatives(data.y, eta, data.nuisance), (eta,), (1 + 0 * eta,)
        )
        problem = with_penalty(data.design, data.weights * weights, jnp.zeros_like(eta), data.penalty)
        solution = solve(*problem, Unrefined(), fallback)._replace(coef=coef)
        pivots, smoothed = solution.factor.pivots, data.penalty > 0
        log_det = (jnp.log(jnp.where(pivots > 0, pivots, 1)) - jnp.log(jnp.where(smoothed, data.penalty, 1)) / 2).sum(1)
        free = ((pivots > 0) & ~smoothed).sum(1).astype(coef.dtype)
        # A row's weight moves log_det by bᵀ(G + S)⁻¹b / 2. `pull` is what that makes of a change in the score.
        half = solution.factor.inverse()
        reach = data.weights * data.design.quadratic(times_transpose(half)) / 2
        pull = einsum("ikb,kb->ib", half, (half * data.design.rmatvec(reach * steeper)[:, None]).sum(0))
        if family.estimates_theta:
            moved = jax.jvp(
                lambda nuisance: family.derivatives(data.y, eta, nuisance), (data.nuisance,), (data.nuisance,)
            )[1]
            through_weights = (pull * data.design.rmatvec(data.weights * moved[0])).sum(0) + (reach * moved[1]).sum(1)
            # That fades as 1 / θ where θ is above the means, and stays where the weights are in proportion to θ.
            fading = 1 - jnp.minimum(divide((reach * abs(moved[1])).sum(1), (reach * weights).sum(1)), 1)
        if options.smoothing:
            fit = standardised(solution, setting.smoothing, setting.penalty, options.penalised, setting.roots)
            fit = fit._replace(coef=fit.coef * jnp.sqrt(data.nuisance.T) if family.has_dispersion else fit.coef)
            gradient, curvatures = jax.tree.map(lambda a, b: (a + b) / 2, *loss_and_log_det_derivatives(fit))
            if setting.roots is None:
                moving = (strength(setting.smoothing, setting.penalty) * (pull.T * coef)[:, None]).sum(2).T
            else:
                left, right = (
                    (root(data.penalty.T) * each)[np.flatnonzero(options.penalised)] for each in (pull, coef.T)
                )
                moving = traces(fit.shares, left[:, None] * right[None])
            gradients = [gradient - moving]

    def given_coef(log_nuisance: Array) -> Array:
        nuisance = jnp.exp(log_nuisance)[:, None]
        loss = options.loss(data._replace(nuisance=nuisance), eta) + roughness
        loss = nuisance[:, 0] * loss + free * log_nuisance / 2 if family.has_dispersion else loss
        if not options.nuisance:
            return loss
        return loss - summed(family.saturated, data, nuisance)

    log_nuisance = jnp.log(data.nuisance[:, 0]) + zero
    if not options.nuisance:
        return given_coef(log_nuisance) + log_det, gradients[0], curvatures
    (value, first), (_, second) = newton.with_gradient(newton.with_gradient(given_coef))(log_nuisance)
    hessian = jnp.pad(curvatures, [(0, 1), (0, 1), (0, 0)]).at[-1, -1].set(second - fading * through_weights)
    return value + log_det, jnp.concatenate([*gradients, (first + through_weights)[None]]), hessian

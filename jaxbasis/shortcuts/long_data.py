"""Fitting host datasets that are too long to hold: their rows are folded, part by part, into a triangular factor."""

import numpy as np

from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Reported
from jaxbasis.host.call import Call
from jaxbasis.host.sizes import LONG
from jaxbasis.shortcuts.fold import Fold, finish
from jaxbasis.shortcuts.sketch import bind_long, dataset
from jaxbasis.solvers.solver import Solver


def applies(call: Call, model: Model, solver: Solver) -> bool:
    if call.traced or call.n <= LONG or not solver.solves_directly(model):
        return False
    return all(term.placed(lambda: [np.zeros(0)]) is not None for term in model.basis.terms)


def run(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    """It settles every dataset."""
    folds = []
    for index in range(call.count):
        folds.append(Fold(bind_long(dataset(model, index), data, index), by_gram=solver.has_fallback))
        folds[-1].add(data, index)
    return call.narrowed(finish(folds))

"""Fitting host datasets that are too long to hold: their rows are folded, part by part, into a triangular factor."""

import numpy as np

from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.estimate import Reported
from jaxbasis.host.call import Call
from jaxbasis.host.sizes import LONG
from jaxbasis.shortcuts.fold import Fold, finish
from jaxbasis.shortcuts.long_rows import bind_long, dataset
from jaxbasis.solvers.solver import Solver


def is_tall(call: Call, model: Model) -> bool:
    if call.traced or call.n <= LONG:
        return False
    return all(term.placed(lambda: [np.zeros(0)]) is not None for term in model.basis.terms)


def fit_tall(call: Call, model: Model, data: Data, solver: Solver) -> Reported:
    folds = []
    for index in range(call.count):
        own = dataset(model, index)
        fold = Fold(bind_long(own, data, index), by_gram=solver.hasty)
        fold.add(data, index)
        folds.append(fold)
    return call.narrowed(finish(folds))

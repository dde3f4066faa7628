"""`search_knots`."""

from typing import Any

from jaxbasis.arguments import checks
from jaxbasis.bases import arguments
from jaxbasis.bases.bspline import BSpline
from jaxbasis.bases.term import resize
from jaxbasis.core.pytree import Data
from jaxbasis.designs.model import Model
from jaxbasis.fitting.criteria import CRITERIA
from jaxbasis.host.call import Call, widest
from jaxbasis.host.inputs import prepare
from jaxbasis.host.kernel import Kernel
from jaxbasis.host.values import Column, column_names
from jaxbasis.results.fit import Fit
from jaxbasis.routes.fit import run_fit
from jaxbasis.selection.knot_refinement import refine_knots
from jaxbasis.selection.knot_search import KnotOptions, KnotPath, search_path
from jaxbasis.shortcuts.driver import drive
from jaxbasis.shortcuts.route import Route
from jaxbasis.solvers.cholesky import Cholesky

_USUAL_MOST, _MOST_KNOTS = 40, 1000
# A trial costs as much as the knots that it has room for, so on the host a search starts with room for these.
_FIRST_ROOM = 8


def search_knots(
    x: Any,
    y: Any,
    *,
    degree: int = 3,
    max_knots: int | None = None,
    criterion: str = "bic",
    min_knots: int = 0,
    min_points: int | None = None,
    weights: Any = None,
    col: Column = None,
) -> Fit:
    """Fit a `BSpline` with the number and the places of its knots chosen for each dataset.

    The knots are in `fit.basis.knots`, padded with NaN in a batch or under `jit`. Each counts as a parameter in `edf`.

    Args:
        degree: of the pieces. With 1 this is breakpoint regression.
        max_knots: the most knots. By default 40.
        criterion: what chooses their number: "bic", "aicc", "aic" or "gcv". All but BIC find knots in noise.
        min_knots: the fewest. A dataset with no room for so many is `NOT_CONVERGED`.
        min_points: the fewest distinct values of x in a piece: at least `degree + 1`. By default a piece needs
            that many, and `degree + 3` observations.
        col: the variable to read, if `x` is a table.

    The other arguments are those of `fit`.
    """
    checks.check_options(y, Cholesky())
    checks.check_choice("criterion", criterion, CRITERIA)
    spline, fewest = BSpline(col, knots=[], degree=degree), arguments.count("min_knots", min_knots, 0, _MOST_KNOTS)
    most = (
        max(_USUAL_MOST, fewest) if max_knots is None else arguments.count("max_knots", max_knots, fewest, _MOST_KNOTS)
    )
    points = degree + 1 if min_points is None else arguments.count("min_points", min_points, degree + 1)
    rows = degree + 3 if min_points is None else points
    if col is None and (names := column_names(x)) is not None:
        raise TypeError(f"x has the columns {names}: say which to read, as in col={names[0]!r}.")
    (spline,), data, call = prepare([spline], x, y, weights)
    if fewest and (fewest + 1) * rows > call.n:
        raise ValueError(f"min_knots is {fewest}, but {call.n} points cannot give each piece min_points={rows}.")
    options = KnotOptions(fewest, min(most, max(call.length // rows - 1, 0)), points, rows, criterion)

    def with_room(count: int) -> Model:
        return call.flatten(Model(spline.trimmed(count), True))

    if call.traced:
        model = with_room(options.most + 2)
        path = call.map(Kernel(search_path, (options,)), model, data, cost=_cost(call, model))[0]
        model = call.map(Kernel(refine_knots, (options, True)), (model, path), data, cost=2 * model.size)
        model = model._replace(basis=model.basis.trimmed(options.most))
    else:
        model = _on_host(widest(call.batch, call.n), with_room, data, options)
    result = Fit(call.restore(run_fit(call, model, data, Cholesky())))
    checks.warn_of_trouble(call, result.status)
    return result


def _on_host(call: Call, with_room: Any, data: Data, options: KnotOptions) -> Model:
    """Each stage has room for no more knots than it needs."""
    kernel, full = Kernel(search_path, (options,)), options.most + 2
    small = with_room(min(max(_FIRST_ROOM, options.fewest + 2), full))

    def enlarged(path: KnotPath, _: Model) -> tuple[KnotPath, Model]:
        return _resized(path, full), with_room(full)

    first = Route(kernel, _cost(call, small), hand_over=enlarged)
    path = drive(call, [first, Route(kernel, _cost(call, with_room(full)), resumes=True)], small, data)
    room = max(-(-int(path.best.max()) // 4) * 4, 4)
    parameters = with_room(room), _resized(path, room)
    model = call.map(Kernel(refine_knots, (options, False)), parameters, data, cost=2 * parameters[0].size)
    return model._replace(basis=model.basis.trimmed(int(model.tuning.parameters.max())))


def _resized(path: KnotPath, room: int) -> KnotPath:
    return path._replace(knots=resize(resize(path.knots, room), room + 1, axis=1))


def _cost(call: Call, model: Model) -> int:
    return 32 + 4096 * model.size // call.length

"""Fits and selections in a file. Each table gives, for a key of the file, the attribute that holds that quantity."""

from typing import Any

from jaxbasis.designs.model import Model, Tuning
from jaxbasis.families.loss import Loss
from jaxbasis.families.names import FAMILIES
from jaxbasis.fitting.criteria import Statistics
from jaxbasis.fitting.estimate import Estimate, Factorisation, Reported, Smoothing
from jaxbasis.saving import bases
from jaxbasis.saving.values import Reader, Writer, unknown
from jaxbasis.selection.choice import Choice, Members, Selected
from jaxbasis.selection.select import Winners
from jaxbasis.solvers.solver import Progress
from jaxbasis.solvers.triangular import Triangular

Record = dict[str, Any]
Contents = Reported | Selected
"""Of a `Fit` or a `Selection`."""

_FAMILIES = FAMILIES | {Loss.name: Loss}
_PLAIN = "n", "rank", "edf", "status", "rss", "r_squared", "loglik", "aic", "aicc", "bic", "gcv", "deviance", "theta"
_RENAMED = {"root_dispersion": "error_scale", "mad_scale": "sigma", "pearson_dispersion": "pearson"}
_GROUPS: dict[str, tuple[Any, dict[str, str]]] = {
    "statistics": (Statistics, {name: name for name in (*_PLAIN, "residual_df")} | _RENAMED),
    "smoothing": (
        Smoothing,
        {"lambda": "values", "edf_lost": "edf_lost", "edf_added": "edf_added", "is_gram": "deferred"},
    ),
    "basis_search": (Tuning, {"parameters": "parameters", "steps": "steps", "converged": "converged"}),
    "descent": (Progress, {"steps": "steps", "losses": "losses"}),
}
_DESIGN = {"null_tolerance": "null_tolerance", "column_means": "means", "recession": "recession"}
_MODEL = {"intercept": "intercept", "has_offset": "has_offset", "smoothing_criterion": "criterion"}
_CHOICE = {"scores": "scores", "best": "best"}


def write(result: Contents, writer: Writer) -> Record:
    if isinstance(result, Selected):
        return _write_selection(result, writer)
    estimate = result.estimate
    return (
        {"kind": "fit"}
        | _write_factorisation(estimate.factorisation, writer)
        | writer.fields(estimate, {"working_coefficients": "coef"})
        | writer.fields(result, {"coefficients": "coef", "dropped": "dropped"})
        | _write_groups(writer, statistics=estimate.statistics, descent=estimate.progress)
    )


def read(record: Record, reader: Reader) -> Contents:
    if record["kind"] == "selection":
        return _read_selection(record, reader)
    if record["kind"] != "fit":
        raise unknown("result", record["kind"])
    working, coef, dropped = (reader.value(record[key]) for key in ("working_coefficients", "coefficients", "dropped"))
    statistics, progress = (_read_group(record, key, reader) for key in ("statistics", "descent"))
    return Reported(Estimate(_read_factorisation(record, reader), working, statistics, progress), coef, dropped)


def _write_selection(selection: Selected, writer: Writer) -> Record:
    def group(winners: Winners, members: Members) -> Record:
        listed = {} if members.capacities is None else {"positions": "positions", "sizes": "capacities"}
        return (
            writer.fields(members, listed)
            | _write_factorisation(winners.factorisations, writer)
            | writer.fields(winners, _CHOICE | {"working_coefficients": "coef"})
            | _write_groups(writer, statistics=winners.statistics)
        )

    return (
        {"kind": "selection", "criterion": selection.criterion}
        | writer.fields(selection.choice, _CHOICE | {"best_group": "group"})
        | _write_groups(writer, statistics=selection.choice.statistics)
        | {"groups": list(map(group, selection.winners, selection.members))}
    )


def _read_selection(record: Record, reader: Reader) -> Selected:
    arrays = reader.fields(record, _CHOICE | {"best_group": "group"})
    choice, winners, members = Choice(**arrays, statistics=_read_group(record, "statistics", reader)), [], []
    for group in record["groups"]:
        own = reader.fields(group, _CHOICE | {"working_coefficients": "coef"})
        factorisations, statistics = _read_factorisation(group, reader), _read_group(group, "statistics", reader)
        winners.append(Winners(**own, factorisations=factorisations, statistics=statistics))
        positions = reader.value(group.get("positions")) or range(choice.scores.shape[-1])
        members.append(Members(positions, reader.value(group.get("sizes"))))
    return Selected(record["criterion"], choice, tuple(winners), tuple(members))


def _write_factorisation(factorisation: Factorisation, writer: Writer) -> Record:
    model = factorisation.model
    settings = {name: writer.value(value) for name, value in model.family.settings.items()}
    return (
        {"basis": bases.write(model.basis, writer), "family": {"kind": model.family.name, **settings}}
        | writer.fields(model, _MODEL)
        | writer.fields(factorisation.factor, {"factor": "band"})
        | writer.fields(factorisation, _DESIGN)
        | _write_groups(writer, smoothing=factorisation.smoothing, basis_search=model.tuning)
    )


def _read_factorisation(record: Record, reader: Reader) -> Factorisation:
    settings = dict(record["family"])
    if (kind := settings.pop("kind")) not in _FAMILIES:
        raise unknown("family", kind)
    family = _FAMILIES[kind](**{name: reader.value(value) for name, value in settings.items()})
    basis, tuning = bases.read(record["basis"], reader), _read_group(record, "basis_search", reader)
    model = Model(basis, tuning=tuning, family=family, **reader.fields(record, _MODEL))
    return Factorisation(
        model,
        Triangular(reader.value(record["factor"])),
        smoothing=_read_group(record, "smoothing", reader),
        **reader.fields(record, _DESIGN),
    )


def _write_groups(writer: Writer, **groups: Any) -> Record:
    return {key: writer.fields(group, _GROUPS[key][1]) for key, group in groups.items() if group is not None}


def _read_group(record: Record, key: str, reader: Reader) -> Any:
    made, names = _GROUPS[key]
    return made(**reader.fields(record[key], names)) if key in record else None

"""Bases in a file. Each table gives, for a key of the file, the attribute that holds that quantity."""

import dataclasses
from typing import Any

from jaxbasis.bases import registry
from jaxbasis.bases.basis import Basis, Composite, Product, Sum
from jaxbasis.bases.bspline import BSpline
from jaxbasis.bases.custom import Custom
from jaxbasis.bases.factor import Factor
from jaxbasis.bases.fourier import Fourier
from jaxbasis.bases.linear import Linear
from jaxbasis.bases.natural_spline import NaturalSpline
from jaxbasis.bases.penalised import Penalised
from jaxbasis.bases.penalised_products import ByVariable, Tensor, Varying
from jaxbasis.bases.polynomial import Polynomial
from jaxbasis.bases.pspline import PSpline
from jaxbasis.bases.rbf import RBF
from jaxbasis.bases.reparametrised import Textbook
from jaxbasis.bases.ridge import Ridge, ShrunkLinear
from jaxbasis.bases.term import Term
from jaxbasis.bases.truncated_power import TruncatedPower
from jaxbasis.saving.values import Reader, Refusal, Writer, unknown


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_EVERY_TERM = {"variables": "cols", "origin": "origin", "time_zone": "zoned"}
_REGISTERED = _EVERY_TERM | {"filled": "was_filled"}
_LINEAR = _same("shift", "scale") | {"every_column": "every"}
_PENALISED = _same("matrices", "roots", "mixture", "diagonals", "scale", "rank", "rounding") | {"sizes": "capacities"}
_SPLINE = _same("degree", "knots", "boundary") | {"knot_count": "count", "in_use": "used"}
_TERMS: dict[str, tuple[Any, dict[str, str]]] = {
    "linear": (Linear, _LINEAR),
    "ridge_linear": (ShrunkLinear, _LINEAR),
    "polynomial": (Polynomial, _same("degree", "middle", "radius") | {"in_use": "used"}),
    "b_spline": (BSpline, _SPLINE),
    "natural_spline": (NaturalSpline, _SPLINE),
    "truncated_power": (TruncatedPower, _SPLINE),
    "p_spline": (PSpline, _same("n_basis", "degree", "penalty_order", "periodic", "boundary")),
    "radial": (RBF, _same("centers", "width", "width_axes", "scale") | {"center_count": "count", "in_use": "used"}),
    "fourier": (Fourier, _same("harmonics", "period") | {"largest_x": "reach", "in_use": "used"}),
    "factor": (Factor, {"levels": "levels", "level_names": "spellings"}),
    "custom": (Custom, _same("params", "param_axes", "reads_vector", "scale") | {"function": "fn", "columns": "width"}),
}
_COMBINATIONS: dict[str, Any] = {
    "sum": Sum,
    "product": Product,
    "ridge": Ridge,
    "penalised": Penalised,
    "unconditioned": Textbook,
    "tensor": Tensor,
    "smooth_times_plain": Varying,
    "smooth_by_variable": ByVariable,
}
_KINDS = {made: kind for kind, made in _COMBINATIONS.items()} | {made: kind for kind, (made, _) in _TERMS.items()}


def write(basis: Basis, writer: Writer) -> dict[str, Any]:
    if (kind := _KINDS.get(type(basis))) is None:
        return _write_registered(basis, writer)
    if isinstance(basis, Composite):
        own = writer.fields(basis, _PENALISED) if isinstance(basis, Penalised) else {}
        return {"kind": kind, "parts": [write(part, writer) for part in basis.parts]} | own
    return {"kind": kind} | writer.fields(basis, _EVERY_TERM | _TERMS[kind][1])


def read(record: dict[str, Any], reader: Reader) -> Basis:
    if "fields" in record:
        return _read_registered(record, reader)
    if (kind := record["kind"]) in _COMBINATIONS:
        own = reader.fields(record, _PENALISED) if kind == "penalised" else {}
        return _COMBINATIONS[kind]._of(parts=tuple(read(part, reader) for part in record["parts"]), **own)
    if kind not in _TERMS:
        raise unknown("basis", kind)
    made, names = _TERMS[kind]
    implied = {"was_filled": False} | ({"centred": True} if made is PSpline else {})
    implied |= {"every": bool(record.get("every_column"))} if issubclass(made, Linear) else {}
    return made._of(**reader.fields(record, _EVERY_TERM | names) | implied)


def _own_fields(made: type[Term]) -> list[str]:
    return [field.name for field in dataclasses.fields(made) if field.name not in Term.__dataclass_fields__]


def _write_registered(basis: Any, writer: Writer) -> dict[str, Any]:
    if (kind := registry.NAMES.get(made := type(basis))) is None:
        raise TypeError(
            f"{basis!r} cannot be saved until its class has a name. "
            f"Call jaxbasis.register_term({made.__name__}, 'a_name'), here and wherever the file is loaded."
        )
    fields = {name: writer.value(getattr(basis, name)) for name in _own_fields(made)}
    return {"kind": kind, "fields": fields} | writer.fields(basis, _REGISTERED)


def _read_registered(record: dict[str, Any], reader: Reader) -> Basis:
    if (made := registry.CLASSES.get(kind := record["kind"])) is None:
        raise Refusal(
            f"holds the term {kind!r}, which is not registered, and a file holds no code. Define its class and call "
            f"jaxbasis.register_term(TheClass, {kind!r}) first. For the command line, do that in a script that then "
            "calls jaxbasis.cli.main()."
        )
    if (saved := sorted(record["fields"])) != (own := sorted(_own_fields(made))):
        raise Refusal(
            f"holds the term {kind!r} with the fields {saved}, but {made.__name__} has {own}. "
            "Register the class as it was when the file was saved."
        )
    fields = {name: reader.value(value) for name, value in record["fields"].items()}
    return made._of(**reader.fields(record, _REGISTERED), **fields)

"""A document of format 1 as one of format 2. The arrays stay as they are.

Format 1 wrote each object as `[class, fields]`, in the names that the code then had. Its fits have no `column_means`
or `edf_added`, so they keep the coefficients and criteria that they were saved with.
"""

from typing import Any

Record = dict[str, Any]

_KINDS = {
    "Linear": "linear",
    "Polynomial": "polynomial",
    "BSpline": "b_spline",
    "NaturalSpline": "natural_spline",
    "TruncatedPower": "truncated_power",
    "PSpline": "p_spline",
    "RBF": "radial",
    "Fourier": "fourier",
    "Factor": "factor",
    "Custom": "custom",
    "Sum": "sum",
    "Product": "product",
    "Ridge": "ridge",
    "Textbook": "unconditioned",
    "Tensor": "tensor",
    "Varying": "smooth_times_plain",
}
# The fields that have another name now: those of any class, and those of one.
_RENAMED = {"cols": "variables", "used": "in_use", "count": "knot_count"}
_RENAMED_IN = {
    "RBF": {"count": "center_count"},
    "Fourier": {"reach": "largest_x"},
    "Factor": {"spellings": "level_names"},
    "Custom": {"width": "columns"},
    "Statistics": {"error_scale": "root_dispersion", "sigma": "mad_scale"},
    "Smoothing": {"values": "lambda", "lost": "edf_lost", "deferred": "is_gram"},
    "Members": {"capacities": "sizes"},
}


def migrate(document: Record) -> Record:
    results, notes = document["results"], document["notes"]
    if "table" in (notes or {}):
        table, keys = notes["table"], ("name", "code", "categorical", "levels")
        named = {
            key: [dict(zip(keys, each, strict=True)) for each in table.get(key, ())] for key in ("variables", "offsets")
        }
        notes = notes | {"table": table | named}
    return {"results": list(map(_result, results[1] if results[0] == "tuple" else [results])), "notes": notes}


def _result(result: Any) -> Record:
    if result[0] == "Selection":
        return _selection(result[1])
    reported = result[1]["_reported"][1]
    estimate = reported["estimate"][1]
    arrays = {
        "working_coefficients": estimate["coef"],
        "coefficients": reported["coef"],
        "dropped": reported["dropped"],
    }
    groups = _groups(statistics=estimate["statistics"], descent=estimate.get("progress"))
    return {"kind": "fit"} | _frame(estimate["frame"][1]) | _values(arrays) | groups


def _selection(selection: Record) -> Record:
    def choice(own: Record, **more: Any) -> Record:
        return _values({"scores": own["scores"], "best": own["best"], **more}) | _groups(statistics=own["statistics"])

    verdict, groups = selection["_verdict"][1], []
    for (_, winners), members in zip(selection["_winners"][1], selection["_members"][1], strict=True):
        listed = {} if members[1]["capacities"] is None else _fields(members)
        groups.append(listed | _frame(winners["frames"][1]) | choice(winners, working_coefficients=winners["coef"]))
    heading = {"kind": "selection", "criterion": selection["criterion"], "groups": groups}
    return heading | choice(verdict, best_group=verdict["family"])


def _frame(frame: Record) -> Record:
    model = frame["model"][1]
    return (
        {"basis": _basis(model["basis"]), "family": {"kind": model["family"]}}
        | {"intercept": model["intercept"], "has_offset": False, "smoothing_criterion": model["criterion"]}
        | _values({"factor": frame["factor"], "null_tolerance": frame["slack"]})
        | _groups(smoothing=frame["smoothing"], basis_search=model["tuning"])
    )


def _basis(basis: Any, in_ridge: bool = False) -> Record:
    made, fields = basis
    kind = "ridge_linear" if in_ridge and made == "Linear" else _KINDS[made]
    if "parts" in fields:
        return {"kind": kind, "parts": [_basis(part, made == "Ridge") for part in fields["parts"][1]]}
    function = {"function": {"function": fields["fn"]}} if made == "Custom" else {}
    return {"kind": kind, "time_zone": []} | _fields(basis) | function


def _groups(**groups: Any) -> Record:
    return {key: _fields(group) for key, group in groups.items() if group is not None}


def _fields(written: Any) -> Record:
    names, fields = _RENAMED | _RENAMED_IN.get(written[0], {}), written[1]
    return _values({names.get(name) or name: fields[name] for name in fields})


def _values(fields: Record) -> Record:
    return {key: _value(value) for key, value in fields.items()}


def _value(written: Any) -> Any:
    match written:
        case ["numpy", index]:
            return {"array": index + 1}
        case ["jax", index]:
            return {"jax_array": index + 1}
        case ["tuple", items]:
            return list(map(_value, items))
        case ["list", items]:
            return {"list": list(map(_value, items))}
        case ["dict", fields]:
            return {"dict": _values(fields)}
        case [label, content]:
            return {label: content}
    return written

"""The options that commands share."""

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxbasis.cli import durations, reading, zones
from jaxbasis.cli.cells import Spelling
from jaxbasis.cli.rows import Format
from jaxbasis.cli.sheet import Sheet
from jaxbasis.families.family import Family
from jaxbasis.families.names import FAMILIES, as_family
from jaxbasis.tables.problem import Problem
from jaxbasis.tables.syntax import literal, parse

Output = Annotated[Path | None, Option("--output", "-o", help="Write the rows to .csv, .tsv, .parquet or .xlsx.")]


@dataclass
class Datasets:
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Fit each group apart. May be repeated.")] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Each row's precision, or trials.")] = None
    wide: Annotated[
        bool, Option("--wide", help="A dataset in each column, or in each row if the headers are the values of x.")
    ] = False

    def problem(self, formulas: list[str], sheet: Sheet) -> Problem:
        return Problem(formulas, sheet, self.by, self.weights, self.wide)

    def fit_options(self) -> dict[str, Any]:
        return {}


@dataclass
class Model(Datasets):
    common_knots: Annotated[bool, Option("--common-knots", help="Place knots once, for all datasets.")] = False
    smoothing: Annotated[str, Option(help="For s() and te(): reml, gcv, aic, or the penalty's weight.")] = "reml"
    family: Annotated[str, Option(help=f"{', '.join(FAMILIES)}; or with settings: huber(c=2).")] = "gaussian"
    link: Annotated[str | None, Option(help="In place of the family's own, such as probit or log.")] = None
    offset: Annotated[str | None, Option(help="A column, or arithmetic such as log(exposure).")] = None

    def problem(self, formulas: list[str], sheet: Sheet) -> Problem:
        return Problem(formulas, sheet, self.by, self.weights, self.wide, self.offset)

    def fit_options(self) -> dict[str, Any]:
        try:
            smoothing = float(self.smoothing)
        except ValueError:
            smoothing = self.smoothing
        return {"common_knots": self.common_knots, "smoothing": smoothing, "family": self._family()}

    def _family(self) -> Family:
        name, bracket, rest = self.family.lower().partition("(")
        family, settings = as_family(name.strip().replace("-", "_")), {}
        if bracket:
            if not isinstance(call := parse(f"family({rest}"), ast.Call) or call.args:
                raise ValueError(f"--family {self.family} must name each setting, as in negative_binomial(theta=5).")
            settings = {str(each.arg): getattr(each.value, "id", None) or literal(each.value) for each in call.keywords}
        settings |= {} if self.link is None else {"link": self.link.lower()}
        if unknown := settings.keys() - family.settings.keys():
            raise ValueError(f"The family {family} has no {unknown.pop()}. It takes {' and '.join(family.settings)}.")
        link = settings.get("link")
        if link not in family.links and (others := [name for name, kind in FAMILIES.items() if link in kind.links]):
            raise ValueError(f"The family {family} has no link {link}. It goes with --family {' or '.join(others)}.")
        return type(family)(**settings)


@dataclass
class Targets:
    output: Output = None
    plot: Annotated[Path | None, Option(help="Draw the first datasets to .png, .svg or .pdf.")] = None
    show: Annotated[list[str] | None, Option(metavar="LABEL", help="A dataset to draw. May be repeated.")] = None
    save: Annotated[Path | None, Option(help="Keep the fits in .npz, for predict.")] = None


@dataclass
class Reader:
    skip: Annotated[int, Option(min=0, help="How many rows lie above the header.")] = 0
    footer: Annotated[int, Option(min=0, help="How many rows of totals or notes end the table.")] = 0
    keep_totals: Annotated[bool | None, Option("--keep-totals/--drop-totals", help="For rows named Total.")] = None
    quotes: Annotated[bool | None, Option(help="Whether quotes enclose cells, or are text like ditto marks.")] = None
    sheet: Annotated[str | None, Option(help="Which sheet of a workbook to read.")] = None
    delimiter: Annotated[str | None, Option(help="By default the header's comma, semicolon, tab, bar or space.")] = None
    encoding: Annotated[str, Option(help="Of a text file, such as cp1252 or utf-16.")] = "utf-8-sig"
    decimal: Annotated[str | None, Option(help="The decimal mark. A dot, or a comma with --thousands .")] = None
    thousands: Annotated[str | None, Option(help="The mark between thousands.")] = None
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="The order in 01/02/2024.")] = None
    date_format: Annotated[str | None, Option(help="As for strptime, such as %b-%y.")] = None
    years_from: Annotated[int | None, Option(min=1000, max=9900, help="The first year for two digits.")] = None
    zone: Annotated[list[str] | None, Option(help="An abbreviation's offset: IST=+05:30. May be repeated.")] = None
    elapsed: Annotated[str | None, Option(help="Whether the duration 1:30 is h:mm or m:ss.")] = None
    text: Annotated[list[str] | None, Option(metavar="COLUMN", help="Keep its labels as they are written.")] = None
    missing: Annotated[list[str] | None, Option(help="More text that marks a gap. May be repeated.")] = None

    @property
    def spelling(self) -> Spelling:
        decimal = self.decimal or ("," if self.thousands == "." else ".")
        if decimal not in (".", ",") or self.thousands == decimal:
            raise ValueError("--decimal must be . or , and must differ from --thousands.")
        if self.elapsed not in (None, *durations.UNITS):
            raise ValueError(f"--elapsed must be {' or '.join(durations.UNITS)}.")
        return Spelling(
            decimal=decimal,
            thousands=self.thousands,
            day_first=self.day_first,
            missing=tuple(self.missing or ()),
            date_format=self.date_format,
            years_from=self.years_from,
            text=tuple(self.text or ()),
            marks_given=bool(self.decimal or self.thousands),
            elapsed=self.elapsed,
            zones=zones.declared(self.zone or ()),
        )

    def read(self, path: Path) -> Sheet:
        form = Format(self.encoding, self.delimiter, self.skip, self.sheet, self.footer, self.keep_totals, self.quotes)
        return reading.read(path, form, self.spelling)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, as options of their own."""
    own = inspect.signature(command).parameters
    groups = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # pyright: ignore

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        built = {name: own[name].annotation(**{key: given.pop(key) for key in fields[name]}) for name in groups}
        command(**built, **given)

    listed = [field for name in own for field in (fields[name].values() if name in groups else [own[name]])]
    vars(flat)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in listed])
    flat.__annotations__ = {each.name: each.annotation for each in listed}
    return flat

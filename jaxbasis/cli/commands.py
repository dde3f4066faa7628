"""The commands."""

import itertools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

import jaxbasis as jb
from jaxbasis.cli import picture, report, stored
from jaxbasis.cli.options import Datasets, Model, Output, Reader, Targets, grouped
from jaxbasis.cli.rows import tabulate
from jaxbasis.cli.writing import check_targets, write_table
from jaxbasis.fitting.status import has_answer
from jaxbasis.tables.calls import search_along
from jaxbasis.tables.results import Results

app = Typer(
    help="Fit curves to the datasets in a CSV, TSV, Parquet or xlsx file.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

File = Annotated[Path, Argument(help="A CSV, TSV, Parquet or xlsx file.")]
Formula = Annotated[str, Argument(help='As in R, such as "y ~ ns(x, df=5)".')]


@app.command()
@grouped
def fit(
    file: File,
    formula: Formula,
    *,
    robust_weights: Annotated[Path | None, Option(help="Write what weight huber or bisquare left each row.")] = None,
    model: Model,
    targets: Targets,
    reader: Reader,
) -> None:
    """Fit a formula to each dataset."""
    check_targets([file], {"--output": targets.output, "--robust-weights": robust_weights})
    if robust_weights and not model.fit_options()["family"].is_robust:
        raise ValueError("--robust-weights needs --family huber or --family bisquare.")
    results = _analyse(jb.fit, file, [formula], model, targets, reader)
    _write(robust_weights, lambda path: write_table(results.robust_weights(), path))


@app.command()
@grouped
def select(
    file: File,
    formulas: Annotated[list[str], Argument(help='A range makes candidates: "y ~ ns(x, df=2:20)".')],
    *,
    criterion: Annotated[str, Option(help="aicc, aic, bic, gcv or loocv.")] = "aicc",
    model: Model,
    targets: Targets,
    reader: Reader,
) -> None:
    """Choose the best of several candidates for each dataset."""
    _analyse(jb.select, file, formulas, model, targets, reader, several=True, criterion=criterion.lower())


@app.command()
@grouped
def knots(
    file: File,
    formula: Annotated[str, Argument(help='A response and one variable: "y ~ x".')],
    *,
    degree: Annotated[int, Option(help="Of the pieces. 1 finds the breaks of a line.")] = 3,
    min_knots: int = 0,
    max_knots: Annotated[int | None, Option(help="By default 40.")] = None,
    min_points: Annotated[int | None, Option(help="Distinct values of x in a piece. By default degree + 3.")] = None,
    criterion: Annotated[str, Option(help="bic, aicc, aic or gcv.")] = "bic",
    datasets: Datasets,
    targets: Targets,
    reader: Reader,
) -> None:
    """Choose the number and the places of each dataset's knots."""
    limits: dict[str, Any] = {
        "degree": degree,
        "min_knots": min_knots,
        "max_knots": max_knots,
        "min_points": min_points,
    }
    _analyse(search_along, file, [formula], datasets, targets, reader, criterion=criterion.lower(), **limits)


@app.command()
@grouped
def check(
    file: File,
    formula: Formula,
    *,
    tol: Annotated[float, Option(help="The largest gap that counts as agreement.")] = 1e-6,
    model: Model,
    targets: Targets,
    reader: Reader,
) -> None:
    """Fit by the closed form and by descent, and exit with 1 if they disagree."""
    results = _analyse(jb.cross_check, file, [formula], model, targets, reader, tol=tol)
    agree = results.summary()["agree"][has_answer(results.status)]
    echo(f"The two solvers agree on {agree.sum():,} of {len(agree):,} fits.")
    raise Exit(0 if len(agree) and agree.all() else 1)


@app.command()
@grouped
def predict(
    saved: Annotated[Path, Argument(help="A file written by --save.")],
    file: Annotated[Path | None, Argument(help="A table of the points to predict at.")] = None,
    *,
    at: Annotated[list[str] | None, Option(help="Instead of a file: year=2010,2020. One for each variable.")] = None,
    interval: Annotated[str | None, Option(help="confidence or prediction.")] = None,
    level: Annotated[float, Option(help="The chance that the interval covers.")] = 0.95,
    scale: Annotated[str, Option(help="response or link.")] = "response",
    output: Output = None,
    reader: Reader,
) -> None:
    """Predict each row by its own dataset, or by every dataset if the rows have no labels."""
    check_targets([saved, file], {"--output": output})
    if (file is None) == (at is None):
        raise ValueError("Give either a file of points, or --at, as in --at year=2010,2020.")
    table = reader.read(file) if file else tabulate("--at", _grid(at or []), reader.spelling)
    frame = stored.load(saved).predict(table, interval=interval, level=level, scale=scale.lower())
    _write(output, lambda path: write_table(frame, path))
    echo(report.show(frame))


def _grid(settings: list[str]) -> list[tuple[int, list[str]]]:
    """A header, and a row for each combination of values."""
    names, _, values = zip(*(setting.partition("=") for setting in settings), strict=True)
    if not all(names + values):
        raise ValueError("--at takes a variable and its values, as in --at year=2010,2020.")
    return list(enumerate(map(list, [names, *itertools.product(*(each.split(",") for each in values))])))


def _analyse(
    call: Callable[..., Any],
    file: Path,
    formulas: list[str],
    model: Datasets,
    targets: Targets,
    reader: Reader,
    several: bool = False,
    **options: Any,
) -> Results:
    check_targets([file], {"--output": targets.output, "--plot": targets.plot, "--save": targets.save})
    if targets.show and not targets.plot:
        raise ValueError("--show picks the datasets to draw, so it needs --plot.")
    problem = model.problem(formulas, reader.read(file))
    shown = picture.find_shown(problem, targets.show or []) if targets.plot else []
    if sys.stderr.isatty():
        echo(f"Fitting {len(problem.y):,} observations.", err=True)
    # The report says what the warning would.
    with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
        results = problem.run(call, several=several, **model.fit_options(), **options)
    summary, fits = results.summary(coefficients=True), results.without_checks()
    _write(targets.output, lambda path: write_table(summary, path))
    _write(targets.save, lambda path: stored.save(fits, path))
    echo(report.describe(problem, results, summary))
    _write(targets.plot, lambda path: picture.draw(problem, fits, shown, path))
    return results


def _write(path: Path | None, write: Callable[[Path], None]) -> None:
    if path is not None:
        write(path)
        echo(f"Wrote {path}", err=True)

"""The command line. Each command imports what it needs, so that none pays for another's libraries."""

import functools
import io
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import kerndsl
from kerndsl.app import cache, console
from kerndsl.app.paths import IMAGES, local, writable
from kerndsl.errors import DataError

app = typer.Typer(
    help="Write a kernel as a formula; get it proved, planned and fitted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _reading(name: str, metavar: str | None, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, rich_help_panel="Reading the table")


Spec = Annotated[str, typer.Argument(metavar="SPEC", help="A TOML or YAML spec.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A CSV, TSV or Parquet table.")]
Data = Annotated[str | None, typer.Option("--data", metavar="FILE", help="A table in place of the spec's.")]
Plot = Annotated[str | None, typer.Option("--plot", metavar="FILE", help="Draw the fit as PNG, SVG or PDF.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Decimal = Annotated[str | None, _reading("--decimal", ".|,", "The decimal mark.")]
DateOrder = Annotated[str | None, _reading("--date-order", "dmy|mdy", "How to read 01/02/2024.")]
DateFormat = Annotated[str | None, _reading("--date-format", "FORMAT", "A strptime format, as in %d.%m.%y.")]
Encoding = Annotated[str | None, _reading("--encoding", "NAME", "The text encoding, if it is not UTF-8.")]
LabelCase = Annotated[
    str | None, _reading("--label-case", "ignore|match", "Whether case tells labels apart.")
]
Skip = Annotated[bool, _reading("--skip-incomplete", None, "Pass over rows with an empty input.")]
_READING = ("decimal", "date_order", "date_format", "encoding", "label_case", "skip_incomplete")


def command(**settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command, whose user's mistakes end in a message and status 1."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def guarded(**arguments: Any) -> None:
            try:
                with console.plain_warnings():
                    function(**arguments)
            except BrokenPipeError:
                raise
            except console.MISTAKES as error:
                console.complain(error)
                if arguments.get("as_json"):
                    console.say_json({"error": console.message_of(error)})
                raise typer.Exit(1) from None

        return app.command(context_settings=settings)(guarded)

    return register


def _reading_options(context: typer.Context) -> dict[str, Any]:
    return {key: value for key in _READING if (value := context.params[key])}


def _load(context: typer.Context, spec: str, data: str | None, holdout: str | None = None) -> Any:
    from kerndsl.app.spec import load_spec

    given = {key: value for key, value in (("path", data), ("holdout", holdout)) if value is not None}
    return load_spec(spec, _reading_options(context) | given)


def _print_version(wanted: bool) -> None:
    if wanted:
        console.say(f"kerndsl {kerndsl.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    no_cache: Annotated[
        bool,
        typer.Option("--no-cache", envvar="KERNDSL_NO_CACHE", help="Keep no compiled code between runs."),
    ] = False,
) -> None:
    if not no_cache:
        cache.enable()


# An expression may start with a minus sign, and is no option for that.
@command(ignore_unknown_options=True, help_option_names=["--help"])
def check(
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="A kernel, such as 'RBF() + Linear()'.")],
    as_json: Json = False,
) -> None:
    """Prove a kernel positive semidefinite. The status is 0 only if it is proved."""
    verdict = kerndsl.check(expression)
    if as_json:
        console.say_json(verdict.to_dict())
    else:
        console.show_verdict(verdict)
    raise typer.Exit(int(verdict.status != "proved"))


@command()
def explain(
    context: typer.Context,
    spec: Spec,
    data: Data = None,
    as_json: Json = False,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    label_case: LabelCase = None,
    skip_incomplete: Skip = False,
) -> None:
    """Show the algorithm that each term would get, without fitting."""
    from kerndsl.app import fitting

    loaded = _load(context, spec, data)
    training, held = fitting.prepare(loaded)
    result = fitting.explain(loaded, training)
    if as_json:
        console.say_json(result)
    else:
        fitting.show_data(training, held)
        fitting.show_plan(result["plan"])


@command()
def fit(
    context: typer.Context,
    spec: Spec,
    data: Data = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model.")
    ] = None,
    holdout: Annotated[
        str | None, typer.Option(metavar="ROWS", help="Rows to score and not fit: last:24, random:20%.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    label_case: LabelCase = None,
    skip_incomplete: Skip = False,
) -> None:
    """Fit a spec's model, and print the plan, the fitted kernel and the likelihood."""
    from kerndsl.app import fitting

    loaded = _load(context, spec, data, holdout)
    model_path, plot_path = _outputs([spec, loaded.data.path or spec], output, plot)
    training, held = fitting.prepare(loaded)
    if not as_json:
        fitting.show_data(training, held)
    result = fitting.fit(loaded, training, held)
    if model_path:
        result.save(model_path)
    if not as_json:
        result.show()
        _wrote(model_path)
    _draw(plot_path, result.model, loaded.data.target, held)
    if as_json:
        console.say_json(result.to_dict())


@command()
def predict(
    context: typer.Context,
    model: Model,
    file: File,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="OUT", help="Write CSV, TSV or Parquet here.")
    ] = None,
    components: Annotated[
        bool, typer.Option("--components", help="Add a column for each component.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy another column too. Can be repeated.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    label_case: LabelCase = None,
    skip_incomplete: Skip = False,
) -> None:
    """Predict each row of a table, with a 95% interval for a new observation."""
    from kerndsl.app import predicting
    from kerndsl.app.dataset import target_of
    from kerndsl.app.tables import write

    table_path, plot_path = _outputs([model, file], output, plot, write.SUFFIXES)
    fitted = predicting.load_model(model)
    dataset = predicting.read_for(fitted, file, _reading_options(context))
    table = predicting.predict(fitted, dataset, components, keep or [])
    if dataset.incomplete:
        console.warn(f"no prediction for {console.counted(dataset.incomplete, 'row')} with an empty input")
    if table_path:
        write.write_table(table, table_path)
        _wrote(table_path)
    elif not as_json:
        console.say_table(write.as_text(table))
    _draw(plot_path, fitted, target_of(fitted), dataset)
    if as_json:
        columns = None if table_path else {name: write.plain_values(values) for name, values in table.items()}
        console.say_json({"rows": len(table), "output": output, "predictions": columns})


@command()
def score(
    context: typer.Context,
    model: Model,
    file: File,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The observed values, if not the fit's target.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    date_format: DateFormat = None,
    encoding: Encoding = None,
    label_case: LabelCase = None,
    skip_incomplete: Skip = False,
) -> None:
    """Compare a model's predictions with a table's targets: RMSE, CRPS and coverage."""
    from kerndsl.app import fitting, predicting
    from kerndsl.app.dataset import target_of

    _, plot_path = _outputs([model, file], None, plot)
    fitted = predicting.load_model(model)
    if not (target := target or target_of(fitted)):
        raise DataError("this model does not know the name of its target", "Pass --target.")
    dataset = predicting.read_for(fitted, file, _reading_options(context), target)
    scores = predicting.score(fitted, dataset)
    if not as_json:
        fitting.show_scores(str(dataset), scores)
    _draw(plot_path, fitted, target, dataset)
    if as_json:
        console.say_json({"rows": len(dataset.X), **scores, **dataset.to_dict()})


@command()
def repl() -> None:
    """Define, check, fit and plot kernels interactively, or from a script on standard input."""
    from kerndsl.app.repl import run

    raise typer.Exit(run())


def _outputs(
    inputs: list[str], output: str | None, plot: str | None, suffixes: tuple[str, ...] = ()
) -> tuple[Path | None, Path | None]:
    taken = list(map(local, inputs))
    first = None if output is None else writable(output, taken, suffixes)
    return first, None if plot is None else writable(plot, [*taken, first], IMAGES)


def _wrote(path: Path | None) -> None:
    if path:
        console.say(f"Wrote {path}", stderr=True)


def _draw(path: Path | None, model: Any, target: str | None, other: Any) -> None:
    if path:
        from kerndsl.app.plots.fit import plot_fit

        plot_fit(path, model, target or "y", other)
        _wrote(path)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # Unwinding, unlike the default, removes any file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="kerndsl")

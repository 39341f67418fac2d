"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from osdsc.io.spec import DataSpec, Format
from osdsc.settings import PRESETS
from osdsc_cli.config.yaml_tree import Node, parse_option, validate

Command = TypeVar("Command", bound=Callable[..., Any])

# The fields of DataSpec that are options, and how each is typed. Their help is the field's description.
_DATA_OPTIONS: dict[str, dict[str, Any]] = {
    "--truth": {"metavar": "COLUMN|FILE"},
    "--id": {"metavar": "COLUMN"},
    "--text": {"metavar": "COLUMN"},
    "--columns": {"metavar": "A,B", "multiple": True},
    "--exclude": {"metavar": "A,B", "multiple": True},
    "--categories": {"metavar": "A,B", "multiple": True},
    "--keep-columns": {"is_flag": True},
    "--rows": {"metavar": "N"},
    "--bipartite": {"is_flag": True},
    "--affinities": {"is_flag": True},
    "--missing": {"metavar": "VALUE", "multiple": True},
    "--impute": {"type": click.Choice(["none", "median"])},
    "--format": {"type": click.Choice(get_args(Format))},
    "--delimiter": {"metavar": "CHAR"},
    "--decimal": {"metavar": "CHAR"},
    "--header/--no-header": {},
    "--skip-rows": {"metavar": "N"},
    "--quotes/--no-quotes": {},
    "--sheet": {"metavar": "NAME"},
    "--encoding": {"metavar": "NAME"},
}


class _NotEmpty(click.ParamType):
    """An unset shell variable must not pass for an option that was left out."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value or self.fail("it is empty", param, ctx)


NOT_EMPTY = _NotEmpty()


def data_options(command: Command) -> Command:
    for flag, kind in reversed(_DATA_OPTIONS.items()):
        field = DataSpec.model_fields[flag.partition("/")[0].removeprefix("--").replace("-", "_")]
        command = click.option(flag, default=None, help=field.description, **kind)(command)
    return command


def data_spec(path: str, options: dict[str, Any]) -> DataSpec:
    """The input that a command's argument and data options describe."""
    given = {name: value for name, value in options.items() if value not in (None, ())}
    texts = {name: ",".join(value) if isinstance(value, tuple) else str(value) for name, value in given.items()}
    # Only counts are read as YAML reads them: a column may be called null.
    nodes = {name: Node(text, "", quoted=name not in ("rows", "skip_rows")) for name, text in texts.items()}
    return validate(DataSpec, Node({"path": Node(path, "", quoted=True), **nodes}, ""))


def _parse_settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Node]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        settings[key.strip()] = parse_option(value.strip(), "--set")
    return settings


def set_option(help: str) -> Callable[[Command], Command]:
    return click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help=help)


labels_option = click.option(
    "-o",
    "--output",
    "labels",
    type=NOT_EMPTY,
    required=True,
    metavar="LABELS",
    help="Where the labels go: .npy, .csv or .parquet.",
)
master_option = click.option(
    "--master",
    type=NOT_EMPTY,
    metavar="URL",
    help="Run on Spark: local[4], spark://HOST:PORT or yarn. none stays in this process.",
)
preset_option = click.option(
    "--preset", type=click.Choice(list(PRESETS), case_sensitive=False), help="A paper's method, as published."
)
confidence_option = click.option(
    "--confidence", is_flag=True, help="Add the columns confidence, runner_up and outlier to the labels."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
profile_option = click.option("--profile", metavar="NAME", help="AWS profile. [default: the config's, or the usual]")

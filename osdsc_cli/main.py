"""The `osdsc` command. A subcommand's module is imported only when it runs, so that --help is instant."""

import signal
from importlib import import_module
from typing import Any

import click

from osdsc import __version__
from osdsc.errors import InputError, OsdscError
from osdsc_cli.console import complain
from osdsc_cli.exit_codes import BAD_INPUT, FAILED, INTERRUPTED
from osdsc_cli.process import exit_now, start_lean

# The line in --help of each command, which the module of its name in `commands` defines.
COMMANDS = {
    "fit": "Cluster the rows of a file.",
    "predict": "Label new rows with a saved model.",
    "score": "Score any labels against their data.",
    "init": "Write a starter config.",
    "run": "Run a config: in this process, on Spark or on EMR.",
    "report": "Write a run's report again.",
    "status": "Show how far a run has got.",
    "logs": "Print the logs of a run.",
    "cancel": "Stop a run on EMR.",
    "collect": "Fetch the results of a run from S3.",
    "cluster": "Check an AWS account; start, list and end EMR clusters.",
}


class Commands(click.Group):
    """Loads commands on demand, and is the one place where errors become exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"osdsc_cli.commands.{name}"), name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OsdscError, OSError) as error:
            complain(str(error))
            ctx.exit(getattr(error, "exit_code", BAD_INPUT if isinstance(error, InputError) else FAILED))
        except KeyboardInterrupt:
            complain("interrupted")
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="osdsc")
def cli() -> None:
    """Spectral clustering with no tuning: in one process, on Spark or on AWS EMR.

    \b
      osdsc fit points.csv -k 10 -o labels.csv
      osdsc init && osdsc run osdsc.yaml
    """


def main() -> None:
    start_lean()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up as Ctrl-C does.
    try:
        cli()
    except SystemExit as done:
        if done.code:
            raise
        exit_now()

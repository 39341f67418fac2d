"""The `osdsc` command. A subcommand's module is imported only when it runs, so that --help is instant."""

import gc
import os
import signal
import sys
import time
from importlib import import_module
from typing import Any

import click

from osdsc import __version__
from osdsc.errors import InputError, OsdscError
from osdsc_cli.console import complain

LAUNCHED = time.time()

# name: (module that defines a click command of that name, line in --help)
COMMANDS = {
    "fit": ("osdsc_cli.commands.fit", "Cluster the rows of a file."),
    "predict": ("osdsc_cli.commands.predict", "Label new rows with a saved model."),
    "score": ("osdsc_cli.commands.score", "Score any labels against their data."),
    "init": ("osdsc_cli.commands.init", "Write a starter config."),
    "run": ("osdsc_cli.commands.run", "Run a config: in this process, on Spark or on EMR."),
    "report": ("osdsc_cli.commands.report", "Write a run's report again."),
    "status": ("osdsc_cli.emr.commands", "Show how far a run has got."),
    "logs": ("osdsc_cli.emr.commands", "Print the logs of a run."),
    "cancel": ("osdsc_cli.emr.commands", "Stop a run on EMR."),
    "collect": ("osdsc_cli.emr.commands", "Fetch the results of a run from S3."),
    "cluster": ("osdsc_cli.commands.cluster", "Start, list and end long-lived EMR clusters."),
}

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    """Loads commands on demand, and is the one place where errors become exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(COMMANDS[name][0]), name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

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


def start_lean() -> None:
    """Spare the process what only slows its start. To be called before numpy is imported."""
    # Imports make a few hundred thousand objects that live for ever, and the default collects after every 700.
    gc.set_threshold(200_000)
    # The stages run their own threads, so those that OpenBLAS starts as it loads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.


def main() -> None:
    start_lean()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up as Ctrl-C does.
    try:
        cli()
    except SystemExit as done:
        if done.code:
            raise
        exit_now()


def exit_now() -> None:
    """Skip the interpreter's teardown, which takes longer than clustering a small file. Outputs are closed by now."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)

import click

from osdsc_cli.commands.options import json_option, profile_option
from osdsc_cli.console import print_json
from osdsc_cli.emr.run.launch import cancel_run, run_fields
from osdsc_cli.emr.run.locate import RunReference
from osdsc_cli.emr.run.watch import Watcher


@click.command()
@click.argument("run")
@profile_option
@json_option
def cancel(run: str, profile: str | None, as_json: bool) -> None:
    """Stop RUN, a run's folder, id or s3:// address. Trials that have finished can still be collected.

    A cluster that was started for the run is terminated. On a long-lived one, the run's steps are cancelled.

    \b
      osdsc cancel runs/nightly
    """
    watcher = Watcher(RunReference.of(run, profile).ledger)
    stopped = cancel_run(watcher)
    if as_json:
        print_json(run_fields(watcher) | {"stopped": stopped})

import click

from osdsc_cli.commands.consent import confirm, not_yours, yes_option
from osdsc_cli.commands.options import json_option, profile_option
from osdsc_cli.console import print_json
from osdsc_cli.emr.run.launch import cancel_run, run_fields
from osdsc_cli.emr.run.locate import RunReference
from osdsc_cli.emr.run.watch import Watcher


@click.command()
@click.argument("run")
@yes_option
@profile_option
@json_option
def cancel(run: str, yes: bool, profile: str | None, as_json: bool) -> None:
    """Stop RUN, a run's folder, id or s3:// address. Trials that have finished can still be collected.

    A cluster that was started for the run is terminated. On a long-lived one, the run's steps are cancelled.
    It asks first if the run was started elsewhere and its cluster may be someone else's.

    \b
      osdsc cancel runs/nightly
    """
    reference = RunReference.of(run, profile)
    watcher = Watcher(reference.ledger)
    if reference.pointer.away and not yes:  # The folder that started a run is proof enough.
        for state in watcher.look():
            if state.billing and state.cluster and not reference.ledger.account.owner.owns(state.cluster.tags):
                confirm(f"{not_yours(state.cluster)}. End it?", "nothing was cancelled")
    stopped = cancel_run(watcher)
    if as_json:
        print_json(run_fields(watcher) | {"stopped": stopped})

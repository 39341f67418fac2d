from collections import Counter

import click

from osdsc_cli.commands.options import json_option, profile_option
from osdsc_cli.console import print_json, print_table
from osdsc_cli.exit_codes import AWS_FAILED, FAILED, STILL_RUNNING
from osdsc_cli.runs.state import local_run, local_state


@click.command()
@click.argument("run")
@profile_option
@json_option
@click.pass_context
def status(context: click.Context, run: str, profile: str | None, as_json: bool) -> None:
    """Show the state of each trial of RUN, a run's folder, id or s3:// address.

    The exit code is 4 while it runs, and then that of `osdsc run`.

    \b
      osdsc status nightly
      osdsc status s3://bucket/osdsc/runs/nightly --json
    """
    if folder := local_run(run):
        state = local_state(folder)
    else:
        from osdsc_cli.emr.run.state import emr_state

        state = emr_state(run, profile)

    counts = Counter(trial.status for trial in state.trials)
    overall = "running" if state.running else "ok" if set(counts) == {"ok"} else "failed"
    if as_json:
        trials = [trial._asdict() for trial in state.trials]
        print_json({"name": state.name, "status": overall, **state.fields, "trials": trials})
    else:
        print_table([(each.trial, each.status, (each.error or "").partition("\n")[0]) for each in state.trials])
        click.echo()
        tally = ", ".join(f"{count} {name}" for name, count in counts.items())
        print_table([("run", f"{overall}: {tally}"), *state.lines])
    failure = AWS_FAILED if any(trial.blame == "aws" for trial in state.trials) else FAILED
    context.exit({"running": STILL_RUNNING, "ok": 0, "failed": failure}[overall])

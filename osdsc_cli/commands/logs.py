import click

from osdsc_cli.commands.options import profile_option
from osdsc_cli.console import say
from osdsc_cli.runs.state import local_logs, local_run


@click.command()
@click.argument("run")
@click.option("--trial", type=click.IntRange(min=1), metavar="N", help="Only this trial.")
@profile_option
def logs(run: str, trial: int | None, profile: str | None) -> None:
    """Print the logs of RUN, a run's folder, id or s3:// address. EMR delivers them up to five minutes late.

    \b
      osdsc logs runs/nightly --trial 2
    """
    if folder := local_run(run):
        found = local_logs(folder, trial)
    else:
        from osdsc_cli.emr.run.state import emr_logs

        found = emr_logs(run, profile, trial)
    for log in found:
        if log.text is None:
            say(f"{log.title} {log.absence}")
        else:
            click.secho(f"==> {log.title} <==", bold=True)
            click.echo(log.text.rstrip())

from pathlib import Path

import click

from osdsc_cli.commands.options import json_option, profile_option
from osdsc_cli.console import say
from osdsc_cli.emr.run.collect import collecting
from osdsc_cli.emr.run.launch import explaining_interruption, finish


@click.command()
@click.argument("run")
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="[default: RUN, or runs/<run id>]")
@profile_option
@json_option
@click.pass_context
def collect(context: click.Context, run: str, out: Path | None, profile: str | None, as_json: bool) -> None:
    """Wait for RUN, a run's folder, id or s3:// address, and fetch its results. This starts nothing.

    \b
      osdsc collect s3://bucket/osdsc/runs/nightly --out runs/nightly
    """
    with collecting(run, profile, out) as collector:
        with explaining_interruption(collector):
            collector.follow()
        if unsent := [each for each in collector.folder.pending() if each.id not in collector.watcher.latest()]:
            say(f"{len(unsent)} trials were never started: repeat `osdsc run` with --out {collector.folder.path}")
        code = finish(collector, as_json)
    context.exit(code)

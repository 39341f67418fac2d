from pathlib import Path

import click

from osdsc.io import storage
from osdsc_cli.runs.folder import RunFolder


@click.command()
@click.argument("run")
def report(run: str) -> None:
    """Write report.html, results.csv and summary.csv from the trials of RUN that have ended.

    RUN is a run folder, or the s3:// address of a run on EMR.

    \b
      osdsc report runs/sweep
    """
    if storage.is_remote(run):
        from osdsc_cli.emr.run.collect import collecting

        with collecting(run) as collector:
            collector.gather()
        folder = collector.folder
    else:
        folder = RunFolder.load(Path(run))
    folder.write_tables()
    click.echo(folder.write_report())

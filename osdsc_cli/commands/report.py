import click

from osdsc_cli.runs.folder import RunFolder, folder_of


@click.command()
@click.argument("run")
def report(run: str) -> None:
    """Write report.html, results.csv and summary.csv from the trials of RUN that have ended.

    RUN is a run's folder, id or s3:// address.

    \b
      osdsc report runs/sweep
    """
    if path := folder_of(run):
        folder = RunFolder.load(path)
    else:
        from osdsc_cli.emr.run.collect import collecting

        with collecting(run) as collector:
            collector.gather()
        folder = collector.folder
    folder.write_tables()
    click.echo(folder.write_report())

import re
from pathlib import Path

import click

from osdsc.errors import InputError
from osdsc_cli.commands import options
from osdsc_cli.config.experiment import EMR, load_experiment
from osdsc_cli.config.yaml_tree import Node
from osdsc_cli.runs.folder import RUN_ID, default_path
from osdsc_cli.runs.local import print_plan, run_locally
from osdsc_cli.runs.series import in_series


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@options.master_option
@options.preset_option
@options.set_option("Any key of the config, such as clustering.seed=1. May be repeated.")
@click.option("--out", type=options.NOT_EMPTY, metavar="DIR", help="The run's folder.  [default: runs/<name>-<time>]")
@options.json_option
@click.option("--dry-run", is_flag=True, help="Check everything and print the plan, but change nothing.")
@click.option("--detach", is_flag=True, help="EMR: return once the run has started.")
@click.option(
    "--cluster", "cluster_id", type=options.NOT_EMPTY, metavar="ID", help="EMR: use a cluster from `osdsc cluster up`."
)
@click.option("--run-id", metavar="ID", help="Name the run, so that the same command again carries on with it.")
@click.pass_context
def run(
    context: click.Context,
    config: Path,
    master: str | None,
    preset: str | None,
    settings: dict[str, Node],
    out: str | None,
    as_json: bool,
    dry_run: bool,
    detach: bool,
    cluster_id: str | None,
    run_id: str | None,
) -> None:
    """Run the trials of CONFIG, and write results.csv and report.html.

    They run on Spark with --master, else on EMR if the config has an emr section, else on this machine without Java.
    Running again into the same folder does only the trials that are missing or failed.

    \b
      osdsc run sweep.yaml --out runs/sweep
      osdsc run sweep.yaml --master 'local[4]' --preset thesis --set repeats=1
    """
    if run_id is not None and not re.fullmatch(RUN_ID, run_id, re.ASCII):
        raise InputError(f"--run-id {run_id!r} may hold up to 128 letters, digits, dots, dashes and underscores")
    if out and "://" in out:
        raise InputError(f"--out {out}: a run folder is local; output.labels can put the labels on S3")
    folder = Path(out) if out else None
    if preset:
        settings = {"clustering.preset": Node(preset, "--preset")} | settings
    experiment = load_experiment(config, settings, master)
    if experiment.target == EMR:
        from osdsc_cli.emr.run.launch import run_on_emr

        context.exit(
            run_on_emr(
                experiment,
                out=folder,
                dry_run=dry_run,
                detach=detach,
                cluster_id=cluster_id,
                run_id=run_id,
                as_json=as_json,
            )
        )
    if detach or cluster_id:
        raise InputError(f"{'--detach' if detach else '--cluster'} is for EMR: it needs an emr section and no --master")
    folder = folder or default_path(experiment.name, run_id)
    experiment = in_series(experiment, run_id or folder.resolve().name)
    if dry_run:
        print_plan(experiment, folder, as_json)
    else:
        context.exit(run_locally(experiment, folder, as_json))

from typing import Any

import click

from osdsc.describe import EXAMPLES
from osdsc.errors import InputError
from osdsc.io.spec import DataSpec
from osdsc.settings import Clustering
from osdsc.trials.trial import Output, Trial
from osdsc_cli.commands import options
from osdsc_cli.config.yaml_tree import Node, validate
from osdsc_cli.runs.single import run_once
from osdsc_cli.runs.summary import print_result


@click.command()
@click.argument("path", metavar="INPUT")
@click.option(
    "-k",
    "n_clusters",
    metavar="K",
    help="Number of clusters: 40, a range 20-100, nested levels 25,1000, or auto.  [default: auto]",
)
@click.option("--levels", is_flag=True, help="With -k auto: add the coarser and finer levels that the data supports.")
@options.labels_option
@click.option("--graph", is_flag=True, help=DataSpec.model_fields["graph"].description)
@click.option("--seed", metavar="N", help=Clustering.model_fields["seed"].description)
@options.preset_option
@options.set_option("Any clustering setting, such as n_neighbors=15. May be repeated.")
@click.option("--model", type=options.NOT_EMPTY, metavar="FILE", help="Save a model, for osdsc predict.")
@click.option(
    "--embedding", type=options.NOT_EMPTY, metavar="FILE", help="Save the embedding and its eigenvalues, as .npz."
)
@click.option("--report", type=options.NOT_EMPTY, metavar="FILE", help="Write an HTML report.")
@click.option("--clusters", type=options.NOT_EMPTY, metavar="FILE", help=Output.model_fields["clusters"].description)
@click.option(
    "--examples",
    type=click.IntRange(0, 1000),
    default=EXAMPLES,
    metavar="N",
    show_default=True,
    help="Typical rows of each cluster to show. 0 keeps every row's text and id out of the report.",
)
@options.confidence_option
@click.option(
    "--previous",
    type=options.NOT_EMPTY,
    metavar="MODEL",
    help="Carry on from this model, and keep its cluster numbers.",
)
@options.json_option
@options.master_option
@options.data_options
def fit(
    path: str,
    n_clusters: str | None,
    levels: bool,
    labels: str,
    seed: str | None,
    preset: str | None,
    settings: dict[str, Node],
    model: str | None,
    embedding: str | None,
    report: str | None,
    clusters: str | None,
    examples: int,
    confidence: bool,
    previous: str | None,
    as_json: bool,
    master: str | None,
    **data: Any,
) -> None:
    """Cluster the rows of INPUT: a file, folder or glob, local or s3://.

    Clusters are numbered from 0, largest first, unless they keep the numbers of a --previous model.
    A row that cannot be clustered gets -1.

    \b
      osdsc fit vectors.npy -k 10 -o labels.npy
      osdsc fit penguins.csv -k auto --exclude year -o labels.csv --report r.html
      osdsc fit tickets.parquet --id id --text body -o labels.csv --clusters topics.csv
    """
    given = {"n_clusters": n_clusters, "levels": "true" if levels else None, "seed": seed, "preset": preset}
    for key, text in given.items():
        option = "-k" if key == "n_clusters" else f"--{key}"
        if text is not None and key in settings:
            raise InputError(f"{option} and --set {key} are the same setting: give one")
        if text is not None:
            settings[key] = Node(text, option)
    trial = Trial(
        data=options.data_spec(path, data),
        clustering=validate(Clustering, Node(settings, "")),
        output=Output(labels=labels, model=model, embedding=embedding, clusters=clusters),
        previous=previous,
        confidence=confidence,
        examples=examples,
        overview=report is not None,
    )
    result = run_once(trial, master, report)
    print_result(result, trial.output, report, as_json=as_json)

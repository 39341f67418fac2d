from dataclasses import asdict
from typing import Any

import click

from osdsc.io.spec import DataSpec
from osdsc.scores import Scores
from osdsc.settings import Clustering
from osdsc.trials.trial import Trial
from osdsc_cli.commands import options
from osdsc_cli.config.yaml_tree import Node, validate
from osdsc_cli.console import print_json, say
from osdsc_cli.runs.single import run_once
from osdsc_cli.runs.summary import print_scores


@click.command()
@click.argument("labels", type=options.NOT_EMPTY)
@click.argument("path", metavar="INPUT")
@click.option("--graph", is_flag=True, help=DataSpec.model_fields["graph"].description)
@options.set_option("The metric or scale that fit was given, such as metric=cosine. May be repeated.")
@options.json_option
@options.master_option
@options.data_options
def score(labels: str, path: str, settings: dict[str, Node], as_json: bool, master: str | None, **data: Any) -> None:
    """Score LABELS, from osdsc or any other tool, against the rows of INPUT.

    Rows are joined by id when there is one, and those labelled -1 are left out. The silhouette sees the features
    as fit does, standardised if their units differ; the other scores need --truth. A graph gets modularity and
    conductance.

    \b
      osdsc score labels.csv penguins.csv --truth species --exclude year --json
    """
    clustering = validate(Clustering, Node(settings, ""))
    trial = Trial(task="score", data=options.data_spec(path, data), clustering=clustering, labels=labels)
    result = run_once(trial, master)
    for note in result.notes:
        say(note)
    scores = result.scores or Scores()
    if as_json:
        print_json(asdict(scores))
    else:
        print_scores(scores)

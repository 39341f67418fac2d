from typing import Any

import click

from osdsc.trials.trial import Output, Trial
from osdsc_cli.commands import options
from osdsc_cli.runs.single import run_once
from osdsc_cli.runs.summary import print_result


@click.command()
@click.argument("model", type=options.NOT_EMPTY)
@click.argument("path", metavar="INPUT")
@options.labels_option
@options.confidence_option
@options.json_option
@options.master_option
@options.data_options
def predict(
    model: str, path: str, labels: str, confidence: bool, as_json: bool, master: str | None, **data: Any
) -> None:
    """Label the rows of INPUT with a MODEL that `osdsc fit --model` saved.

    A row's label does not depend on the other rows.

    \b
      osdsc predict model.npz new.csv --id customer -o labels.csv
    """
    trial = Trial(
        task="predict",
        data=options.data_spec(path, data),
        model=model,
        output=Output(labels=labels),
        confidence=confidence,
    )
    print_result(run_once(trial, master), trial.output, as_json=as_json)

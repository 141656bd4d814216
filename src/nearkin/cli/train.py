from pathlib import Path
from typing import Annotated

from typer import Option

from nearkin.cli import printing, summaries
from nearkin.cli.options import (
    JsonFlag,
    Learning,
    Listing,
    Reading,
    Report,
    Roles,
    TableArgument,
    with_groups,
)

EXAMPLE = "nearkin train examples/penguins.csv --target species -o penguins.model"


@with_groups
def run(
    table: TableArgument,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    learning: Learning,
    roles: Roles,
    reading: Reading,
    predictions: Listing = None,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn to predict a column, and save the model. The file contains the training rows."""
    with printing.progress(f"Reading {table}") as show:
        from nearkin.workflows import training

        outputs = training.Outputs(output, predictions, report)
        summary = training.run(
            learning.as_task(table, roles, reading), outputs, show, printing.notice
        )
    if as_json:
        printing.show_json(summary)
        return
    summaries.show_test(summary)
    summaries.show_settings(summary)
    printing.say(f"Saved {output}, which holds {summary['rows_kept']:,} training rows.")

from pathlib import Path
from typing import Annotated

from typer import Option

from nearkin.cli import printing, summaries
from nearkin.cli.evaluate import run_trial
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
    from nearkin.files.safe_output import check_output

    check_output(output, [table, predictions, report])
    with printing.progress(f"Reading {table}") as show:
        from nearkin.files.models import save
        from nearkin.workflows import evaluation, reports

        result = run_trial(
            table, learning, roles, reading, predictions, report, show, is_training=True
        )
        show("Learning from all the rows")
        model = evaluation.train(result.dataset, learning.model_options())
        save(model, output)
        summary = {
            **result.dataset.describe(),
            **evaluation.choices_of(model),
            **result.scores(),
            "model": str(output),
        }
        if report:
            show("Drawing the report")
            reports.write_evaluation(report, result, summary, model)
    if as_json:
        printing.show_json(summary)
        return
    summaries.show_task(summary)
    summaries.show_choices(summary)
    summaries.show_scores(summary, "Expected error")
    printing.say(f"Saved {output}, which holds {summary['rows_kept']:,} training rows.")

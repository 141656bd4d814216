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

EXAMPLE = "nearkin evaluate examples/penguins.csv --target species"


@with_groups
def run(
    table: TableArgument,
    learning: Learning,
    roles: Roles,
    reading: Reading,
    predictions: Listing = None,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Test how well kNN predicts a column, on rows that it has not seen."""
    with printing.progress(f"Reading {table}") as show:
        from nearkin.workflows import training

        outputs = training.Outputs(None, predictions, report)
        summary = training.run(
            learning.as_task(table, roles, reading), outputs, show, printing.notice
        )
    if as_json:
        printing.show_json(summary)
        return
    summaries.show_test(summary)
    summaries.show_confusion(summary)
    summaries.show_settings(summary)

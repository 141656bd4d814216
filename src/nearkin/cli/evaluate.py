from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from nearkin.workflows.evaluation import Evaluation

EXAMPLE = "nearkin evaluate examples/penguins.csv --target species"


def run_trial(
    table: Path,
    learning: Learning,
    roles: Roles,
    reading: Reading,
    predictions: Path | None,
    report: Path | None,
    show: Callable[[str], None],
    is_training: bool = False,
) -> "Evaluation":
    from nearkin.files.writing import check_table_output, write_table
    from nearkin.workflows.datasets import load_dataset
    from nearkin.workflows.evaluation import evaluate
    from nearkin.workflows.reports import check_report

    check_table_output(predictions, [table])
    check_report(report, [table, predictions])
    options, split = learning.model_options(), learning.split_options()
    dataset = load_dataset(table, reading.options(), roles.options(), learning.target_options())
    printing.notice(*dataset.notices)
    split = split.for_training(len(dataset.y)) if is_training else split
    result = evaluate(
        dataset, options, split, lambda done, total: show(f"Testing, round {done + 1} of {total}")
    )
    if predictions:
        piece = [dataset.row_numbers[result.tested], result.predicted, result.actual]
        write_table(predictions, ["row", "predicted", "actual"], [piece])
    return result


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
        from nearkin.workflows.reports import write_evaluation

        result = run_trial(table, learning, roles, reading, predictions, report, show)
        summary = result.summary()
        if report:
            show("Drawing the report")
            write_evaluation(report, result, summary, result.first_round.model)
    if as_json:
        printing.show_json(summary)
        return
    summaries.show_task(summary)
    summaries.show_choices(summary)
    summaries.show_scores(summary, "Tested")
    summaries.show_confusion(summary)

from typing import Annotated

from typer import Option

from nearkin.cli import printing
from nearkin.cli.options import ModelArgument, Reading, RowsOutput, TableArgument, with_groups

EXAMPLE = "nearkin predict penguins.model new.csv -o answers.csv"


@with_groups
def run(
    model: ModelArgument,
    table: TableArgument,
    reading: Reading,
    output: RowsOutput = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's share of the vote.")] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add the neighbours behind each answer.")
    ] = False,
) -> None:
    """Add a prediction to each row. Columns match by name, or without a header by position."""
    with printing.progress(
        f"Loading {model}", not printing.prints_rows_to_terminal(output)
    ) as show:
        from nearkin.files.models import load
        from nearkin.files.writing import check_table_output, write_table
        from nearkin.workflows.prediction import Predictions

        check_table_output(output, [model, table])
        answers = Predictions(load(model), table, reading.options(), proba, explain)
        write_table(
            output,
            answers.names,
            printing.reporting(answers, lambda: show(f"Answered {answers.rows:,} rows")),
        )
    printing.notice(*answers.notices)

from typing import Annotated, Any

from typer import Option

from nearkin.cli import printing, summaries
from nearkin.cli.options import (
    JsonFlag,
    Reading,
    Roles,
    RowsOutput,
    Scale,
    TableArgument,
    with_groups,
)

EXAMPLE = "nearkin outliers examples/penguins.csv -o scored.csv"
_MAX_CELL = 60


def _show(summary: dict[str, Any]) -> None:
    summaries.show_columns(summary)
    printing.say(
        f"A row's score is its distance from its {summary['k']} nearest (scale "
        f"{summary['scale']}), where 1 is usual. "
        + ("The oddest:" if summary["oddest"] else "No row stands out.")
    )
    for row in summary["oddest"]:
        causes = (
            f"{one['column']} is {one['value'][:_MAX_CELL]}"
            + f" (like rows: {one['neighbors']})" * (one["neighbors"] not in (None, one["value"]))
            for one in row["causes"]
        )
        printing.say(f"  {row['score']:5.1f}  {row['label']}: {'; '.join(causes)}")


@with_groups
def run(
    table: TableArgument,
    roles: Roles,
    reading: Reading,
    k: Annotated[
        int | None,
        Option("--k", "-k", min=1, metavar="N", help="How many neighbours. Default: 10."),
    ] = None,
    scale: Annotated[Scale, Option(help="How to put the columns on one scale.")] = "zscore",
    output: RowsOutput = None,
    as_json: JsonFlag = False,
) -> None:
    """Add outlier_score, higher for odder rows, and the columns that make each odd."""
    with printing.progress(f"Reading {table}") as show:
        from nearkin.files.writing import check_table_output
        from nearkin.workflows.outliers import outliers

        check_table_output(output, [table])
        result = outliers(table, reading.options(), roles.options(), k, scale, show)
    printing.show_result(result, output, as_json, _show)

from typing import Annotated, Any

from typer import Option

from nearkin.cli import printing, summaries
from nearkin.cli.options import (
    JsonFlag,
    Reading,
    Roles,
    RowsOutput,
    TableArgument,
    with_groups,
)
from nearkin.columns.notes import counted

EXAMPLE = "nearkin duplicates customers.csv -o marked.csv"
_MAX_DIFFERENCES, _MAX_CELL = 4, 60


def _show_pairs(title: str, pairs: list[dict[str, Any]]) -> None:
    if pairs:
        printing.say(title)
    for pair in pairs:
        differences = [
            f"{name} {one[:_MAX_CELL]!r} / {other[:_MAX_CELL]!r}"
            for name, (one, other) in pair["differences"].items()
        ]
        if len(differences) > _MAX_DIFFERENCES:
            differences[_MAX_DIFFERENCES:] = [f"{len(differences) - _MAX_DIFFERENCES} more"]
        printing.say(f"  {pair['distance']:.3f}  {pair['label']}: {'; '.join(differences)}")


def _show(summary: dict[str, Any]) -> None:
    summaries.show_columns(summary)
    printing.say(
        f"{summary['grouped_rows']:,} rows are in {counted(summary['groups'], 'group')} of "
        f"duplicates; {summary['same_rows']:,} repeat another but for case, spacing or punctuation."
    )
    chosen = ", chosen from the data" * summary["is_threshold_chosen"]
    printing.say(
        f"Threshold {summary['threshold']:g}{chosen}: "
        "a slip counts as a fraction, and a different value as 1. --threshold changes it."
    )
    _show_pairs("The least alike pairs within it:", summary["joined"])
    _show_pairs("The most alike pairs beyond it:", summary["apart"])


@with_groups
def run(
    table: TableArgument,
    roles: Roles,
    reading: Reading,
    threshold: Annotated[
        float | None,
        Option(
            metavar="T", help="0 joins only equal rows; 1 lets a value differ. Default: chosen."
        ),
    ] = None,
    output: RowsOutput = None,
    as_json: JsonFlag = False,
) -> None:
    """Add duplicate_group to the rows that are the same but for slips."""
    with printing.progress(f"Reading {table}") as show:
        from nearkin.files.writing import check_table_output
        from nearkin.workflows.duplicates import duplicates

        check_table_output(output, [table])
        result = duplicates(table, reading.options(), roles.options(), threshold, show)
    printing.show_result(result, output, as_json, _show)

from typing import Any

from nearkin.cli import printing, summaries
from nearkin.cli.options import (
    JsonFlag,
    Reading,
    Roles,
    RowsOutput,
    Seed,
    TableArgument,
    with_groups,
)
from nearkin.columns.notes import listed
from nearkin.workflows.wording import number

EXAMPLE = "nearkin fill examples/penguins.csv -o filled.csv"
_LITTLE_GAIN = 0.95


def _show(summary: dict[str, Any]) -> None:
    summaries.show_columns(summary)
    if not summary["filled"]:
        printing.say("No cell was filled.")
        return
    printing.say("Filled, and how far off the same method was on known cells that it hid:")
    rows = [["column", "filled", "hidden", "from neighbours", "from the median or commonest"]]
    for one in summary["filled"]:
        errors = [
            f"off by {number(error)}" if one["is_number"] else f"{error:.0%} wrong"
            for error in (one["error"], one["baseline_error"])
        ]
        rows.append([one["column"], f"{one['filled']:,}", f"{one['hidden']:,}", *errors])
    printing.show_table(rows)
    if poor := [
        repr(one["column"])
        for one in summary["filled"]
        if one["error"] >= _LITTLE_GAIN * one["baseline_error"] > 0
    ]:
        printing.say(f"The other columns say little about {listed(poor)}.")


@with_groups
def run(
    table: TableArgument,
    roles: Roles,
    reading: Reading,
    output: RowsOutput = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Fill blank numbers and categories from like rows, and change no other cell."""
    with printing.progress(f"Reading {table}") as show:
        from nearkin.files.writing import check_table_output
        from nearkin.workflows.filling import fill

        check_table_output(output, [table])
        result = fill(table, reading.options(), roles.options(), seed, show)
    printing.show_result(result, output, as_json, _show)

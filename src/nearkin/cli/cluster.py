import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Option

from nearkin.cli import printing, summaries
from nearkin.cli.options import (
    JsonFlag,
    Reading,
    Report,
    Roles,
    RowsOutput,
    Scale,
    Seed,
    TableArgument,
    with_groups,
)
from nearkin.workflows.wording import cluster_tables

EXAMPLE = "nearkin cluster examples/penguins.csv --k 3 -o groups.csv"


def _show(summary: dict[str, Any]) -> None:
    summaries.show_columns(summary)
    scores, centres = cluster_tables(summary)
    if "scores" in summary:
        printing.say("Scores for each number of clusters:")
        printing.show_table(scores)
        printing.say(
            "Each method's choice: "
            + ", ".join(f"{name} {k}" for name, k in summary["picks"].items())
        )
    count = f"{summary['k']} cluster{'s' * (summary['k'] > 1)}"
    printing.say(f"{count} (scale {summary['scale']}), as means and commonest values:")
    printing.show_table(centres)


@with_groups
def run(
    table: TableArgument,
    roles: Roles,
    reading: Reading,
    k: Annotated[
        int | None,
        Option(
            "--k", "-k", min=1, metavar="N", help="How many clusters. Default: chosen, up to 10."
        ),
    ] = None,
    scale: Annotated[Scale, Option(help="How to put the columns on one scale.")] = "zscore",
    output: RowsOutput = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Group similar rows by k-means, and add each row's cluster.

    When the rows go to standard output the summary goes to standard error. With --json and no -o,
    only the summary is printed.
    """
    with printing.progress(f"Reading {table}") as show:
        from nearkin.files.writing import check_table_output, write_table
        from nearkin.workflows import clustering, reports

        check_table_output(output, [table])
        reports.check_report(report, [table, output])
        result = clustering.cluster(table, reading.options(), roles.options(), k, scale, seed, show)
        summary = result.summary()
        if report:
            show("Drawing the report")
            reports.write_clustering(report, result, summary)
    printing.notice(*result.notices)
    if output or not as_json:
        write_table(output, *result.rows())
    has_rows = str(output) == "-" or (output is None and not as_json)
    with redirect_stdout(sys.stderr if has_rows else sys.stdout):
        (printing.show_json if as_json else _show)(summary)

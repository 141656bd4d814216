from pathlib import Path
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
from nearkin.columns.notes import counted
from nearkin.workflows.wording import cluster_tables, cluster_traits, structure_words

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
    count = counted(summary["k"], "cluster")
    printing.say(f"{count} (scale {summary['scale']}), as means and commonest values:")
    printing.show_table(centres)
    for title, traits in cluster_traits(summary).items():
        printing.say(f"{title}:")
        for trait in traits:
            printing.say(f"  {trait}")
    printing.say(structure_words(summary))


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
    describe: Annotated[
        list[str] | None,
        Option(metavar="A,B,...", help="Profile these columns, without clustering on them."),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="MODEL", help="Save the clusters, for predict to add new rows.")
    ] = None,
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
        from nearkin.files import models
        from nearkin.files.safe_output import check_output
        from nearkin.files.writing import check_table_output
        from nearkin.workflows import clustering, reports

        check_table_output(output, [table])
        reports.check_report(report, [table, output])
        if save:
            check_output(save, [table, output, report])
        options = clustering.ClusterOptions(k, scale, describe or [], seed)
        clusters = clustering.cluster(table, reading.options(), roles.options(), options, show)
        if save:
            models.save(clusters.model, save)
        if report:
            show("Drawing the report")
            reports.write_clustering(report, clusters)
    printing.show_result(clusters.result, output, as_json, _show)

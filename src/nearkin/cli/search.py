from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli import printing
from nearkin.cli.options import Reading, RowsOutput, Scale, with_groups

EXAMPLE = "nearkin search shops.csv customers.csv --k 3 --latlon lat,lon --id name"


@with_groups
def run(
    base: Annotated[Path, Argument(metavar="BASE", help="The table to search in.")],
    reading: Reading,
    queries: Annotated[
        Path | None,
        Argument(metavar="[QUERIES]", help="By default each row of BASE, without itself."),
    ] = None,
    k: Annotated[
        int | None, Option("--k", "-k", min=1, metavar="N", help="Find the N nearest rows.")
    ] = None,
    radius: Annotated[float | None, Option(metavar="R", help="Find all the rows within R.")] = None,
    metric: Annotated[str | None, Option(metavar="M", help="Default: euclidean.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="Default: the columns of numbers.")
    ] = None,
    scale: Annotated[Scale, Option(help="Learned from BASE.")] = "none",
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COL", help="Name rows by this column, not by number from 0."),
    ] = None,
    latlon: Annotated[
        str | None,
        Option(metavar="LAT,LON", help="Two columns of degrees; distances are in kilometres."),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS|local", help="Search Parquet folders on a Dask cluster."),
    ] = None,
    output: RowsOutput = None,
) -> None:
    """List each query's nearest rows, a line per pair: query, rank, neighbor, distance."""
    with printing.progress(f"Reading {base}", not printing.prints_rows_to_terminal(output)) as show:
        from nearkin.files.writing import check_table_output, write_table
        from nearkin.workflows.searching import NAMES, Search, SearchOptions

        check_table_output(output, [base, queries])
        options = SearchOptions(k, radius, metric, scale, columns or [], id_column, latlon)
        if scheduler:
            from nearkin.workflows.cluster_search import pairs_from_cluster

            with pairs_from_cluster(scheduler, base, queries, options, printing.notice) as pieces:
                show("Searching")
                write_table(output, NAMES, pieces)
            return
        search = Search(base, queries, reading.options(), options)
        printing.notice(*search.notices)
        write_table(
            output,
            NAMES,
            printing.reporting(
                search, lambda: show(f"Searched {search.done:,} of {search.count:,}")
            ),
        )

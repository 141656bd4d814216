from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nearkin.cli import printing
from nearkin.cli.options import Reading, Roles, RowsOutput, Scale, with_groups

EXAMPLE = "nearkin search shops.csv customers.csv --k 3 --latlon lat,lon --id name --show town"


@with_groups
def run(
    base: Annotated[
        Path, Argument(metavar="BASE", help="The table, or saved index, to search in.")
    ],
    roles: Roles,
    reading: Reading,
    queries: Annotated[
        Path | None,
        Argument(metavar="[QUERIES]", help="By default each row of BASE, without itself."),
    ] = None,
    k: Annotated[
        int | None, Option("--k", "-k", min=1, metavar="N", help="Find the N nearest rows.")
    ] = None,
    radius: Annotated[
        float | None,
        Option(metavar="R", help="Find all the rows within R or, with --k, the nearest of those."),
    ] = None,
    metric: Annotated[str | None, Option(metavar="M", help="Default: euclidean.")] = None,
    scale: Annotated[
        Scale | None,
        Option(help="Learned from BASE. Default: none for only numbers, and otherwise zscore."),
    ] = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Compare rows as this model does.")
    ] = None,
    id_columns: Annotated[
        list[str] | None,
        Option(
            "--id",
            metavar="COL",
            help="Name rows by this column, not by number from 0. Repeat it if QUERIES differs.",
        ),
    ] = None,
    latlon: Annotated[
        list[str] | None,
        Option(
            metavar="LAT,LON",
            help="Two columns of degrees, for kilometres. Repeat it if QUERIES differs.",
        ),
    ] = None,
    shown: Annotated[
        list[str] | None,
        Option("--show", metavar="A,B,...", help="Add these columns, from either table."),
    ] = None,
    save_index: Annotated[
        Path | None,
        Option(metavar="INDEX", help="Save BASE, with its --id and --show, to search it later."),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS|local", help="Search Parquet folders on a Dask cluster."),
    ] = None,
    output: RowsOutput = None,
) -> None:
    """List each query's nearest rows, a line per pair: query, rank, neighbor, distance."""
    is_asking = k is not None or radius is not None
    if not is_asking and (queries or output or not save_index):
        raise ValueError("give --k, --radius or both")
    with printing.progress(f"Reading {base}", not printing.prints_rows_to_terminal(output)) as show:
        from nearkin.files.archives import kind_of
        from nearkin.files.safe_output import check_output
        from nearkin.files.writing import check_table_output, write_table
        from nearkin.workflows.searching import NAMES, Search, SearchOptions

        check_table_output(output, [base, queries, model])
        if save_index:
            check_output(save_index, [base, queries, model, output])
        named = (id_columns or [], latlon or [], shown or [])
        options = SearchOptions(k, radius, metric, scale, roles.options(), *named, model)
        if save_index and base.is_file() and kind_of(base) == "index":
            raise ValueError(f"{base} is an index already")
        if scheduler:
            from nearkin.workflows.cluster_search import pairs_from_cluster

            if save_index:
                raise ValueError("--save-index does not work with --scheduler")
            with pairs_from_cluster(scheduler, base, queries, options, printing.notice) as pieces:
                show("Searching")
                write_table(output, NAMES, pieces)
            return
        search = Search(base, queries, reading.options(), options)
        printing.notice(*search.notices)
        if save_index:
            search.save(save_index)
        if is_asking:
            pieces = printing.reporting(
                search, lambda: show("Searching", search.done / search.count)
            )
            write_table(output, search.names, pieces)

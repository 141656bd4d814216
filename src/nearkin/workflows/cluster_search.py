"""``nearkin search`` on a Dask cluster, over folders of Parquet files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.extras import require
from nearkin.files.cells import is_typed
from nearkin.files.table import Table
from nearkin.files.writing import Piece
from nearkin.search.checks import Array
from nearkin.search.collectors import Neighborhoods
from nearkin.workflows.searching import SearchOptions, as_pairs


def _read(path: Path) -> tuple[Any, Table]:
    """A lazy frame, and an empty table with its columns."""
    import dask.dataframe as dd

    try:
        frame = dd.read_parquet(path.resolve(strict=True).as_posix())
    except pa.ArrowException as error:
        raise ValueError(f"{path} must be a Parquet file or a folder of them: {error}") from None
    if not len(frame.columns):
        raise ValueError(f"{path} has no Parquet files")
    columns = [
        column.combine_chunks()
        for column in pa.Table.from_pandas(frame._meta, preserve_index=False).columns
    ]
    return frame, Table(str(path), list(frame.columns), True, columns, [])


def _points(frame: Any, names: list[str], options: SearchOptions) -> Any:
    points = frame[names].astype(np.float64).to_dask_array()
    return (np.radians(points) if options.latlon else points).compute_chunk_sizes()


def _ids(frame: Any, name: Any) -> Any:
    return frame[name].astype(object).to_dask_array()


def _nearest_pairs(outputs: list[Array]) -> tuple[Neighborhoods, Array]:
    distances, numbers, targets = outputs
    flat = targets.reshape(numbers.size, targets.shape[2])
    return Neighborhoods.of_nearest(distances, numbers), flat


def _nearest(index: Any, points: Any, k: int, has_ids: bool) -> list[Any]:
    from dask import delayed

    from nearkin.dask.answers import Output

    outputs = [
        Output(attrgetter("distances"), (k,), np.float64),
        Output(attrgetter("numbers"), (k,), np.int64),
        Output(attrgetter("targets"), (k, int(has_ids)), object),
    ]
    return list(map(delayed(_nearest_pairs), index.nearest_lazily(points, k, outputs)[0]))


def _pieces(
    client: Any,
    base: Path,
    queries: Path | None,
    options: SearchOptions,
    notice: Callable[..., None],
) -> Iterator[Piece]:
    from dask import compute

    from nearkin.dask.blocks import aligned
    from nearkin.dask.sharded import ShardedIndex

    frame, table = _read(base)
    id_name = table.name(table.find(options.id)) if options.id else None
    names = [
        table.name(position)
        for position in table.find_all([options.latlon] if options.latlon else options.columns)
    ]
    if not names:
        names = [
            name
            for name, column in zip(table.names, table.columns, strict=True)
            if is_typed(column) and name != id_name
        ]
        notice(
            f"searching by {', '.join(names[:20])}{', ...' * (len(names) > 20)}; --columns chooses"
        )
    ids = _ids(frame, id_name) if id_name else None
    index = ShardedIndex(
        _points(frame, names, options), ids, options.metric_name, {}, {"n_jobs": 1}
    )
    asked, asked_table = _read(queries) if queries else (frame, table)
    points = (
        _points(asked, [asked_table.name(asked_table.find(name)) for name in names], options)
        if queries
        else None
    )
    if (options.k or 0) > index.size - (queries is None):
        raise ValueError(
            f"--k is {options.k}, but {base} has only "
            f"{index.size - (queries is None)} rows to offer"
        )
    if options.k:
        results = _nearest(index, points, options.k, ids is not None)
    else:
        results = index.within(points, (options.radius or 0) / options.unit, sort_results=True)[0]
    query_ids = [None] * len(results)
    if id_name in asked.columns:
        query_ids = aligned(
            _ids(asked, id_name),
            (index.blocks.sizes if points is None else points.chunks[0]),
            "ids",
        )
    first, ahead = 0, max(len(client.nthreads()), 1)
    for start in range(0, len(results), ahead):  # a few blocks at a time bound the client's memory
        batch = list(zip(results, query_ids, strict=True))[start : start + ahead]
        for (found, targets), own_ids in compute(*batch):
            owners, ranks, rows, distances = as_pairs(found, options.unit)
            yield [
                first + owners if own_ids is None else own_ids[owners],
                ranks,
                targets[:, 0] if id_name else rows,
                distances,
            ]
            first += len(found.offsets) - 1


@contextmanager
def pairs_from_cluster(
    scheduler: str,
    base: Path,
    queries: Path | None,
    options: SearchOptions,
    notice: Callable[..., None],
) -> Iterator[Iterator[Piece]]:
    """ "local" starts a one-thread worker per core, on loopback and with no dashboard."""
    require("dask", "dask", "distributed")
    from distributed import Client, LocalCluster

    if options.scale != "none":
        raise ValueError("--scale does not work with --scheduler; scale the columns in the files")
    with ExitStack() as stack:
        address: Any = scheduler
        if scheduler == "local":
            quiet = {
                "dashboard_address": None,
                "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            }
            address = stack.enter_context(
                LocalCluster(
                    host="127.0.0.1", threads_per_worker=1, silence_logs=logging.CRITICAL, **quiet
                )
            )
        pieces = _pieces(
            stack.enter_context(Client(address, timeout=20)), base, queries, options, notice
        )
        yield chain([next(pieces)], pieces)  # a mistake stops it before any output

"""``nearkin search`` on a Dask cluster, over folders of Parquet files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table, typed_table
from nearkin.columns.vectors import read_vectors, vector_size
from nearkin.extras import require
from nearkin.files.pieces import Piece
from nearkin.search.collectors import Neighborhoods
from nearkin.workflows import measures
from nearkin.workflows.searching import SearchOptions, as_pairs

_SAMPLED_PARTS, _SAMPLED_ROWS = 4, 5000  # from each, for choosing the columns


def _as_table(source: str, names: list[str], part: Any) -> Table:
    """Some columns of a data frame, with the others left empty."""
    known = pa.Table.from_pandas(part, preserve_index=False)
    empty = pa.nulls(len(known), pa.float64())
    columns = [known[n].combine_chunks() if n in known.column_names else empty for n in names]
    return typed_table(source, names, columns)


def _read(path: Path) -> tuple[Any, Table]:
    """A lazy frame, and a table of its first rows."""
    import dask.dataframe as dd

    try:
        frame = dd.read_parquet(path.resolve(strict=True).as_posix(), index=False)
    except pa.ArrowException as error:
        raise ValueError(f"{path} must be a Parquet file or a folder of them: {error}") from None
    if not len(frame.columns):
        raise ValueError(f"{path} has no Parquet files")
    sample = frame.partitions[:_SAMPLED_PARTS].map_partitions(methodcaller("head", _SAMPLED_ROWS))
    return frame, _as_table(str(path), list(frame.columns), sample.compute())


def _values(reader: NumberReader, position: int) -> Array:
    """A column as (rows, 1) numbers or, if it holds vectors, as their numbers."""
    size = reader.plain(position) is None and vector_size(reader.table.columns[position])
    return read_vectors(reader.table, position, size) if size else reader.read(position)[:, None]


def _part_points(
    source: str, names: list[str], positions: list[int], options: SearchOptions, part: Any
) -> Array:
    reader = NumberReader(table := _as_table(source, names, part), None)
    columns = [_values(reader, position) for position in positions]
    for position, values in zip(positions, columns, strict=True):
        if options.metric != "nan_euclidean" and (is_blank := np.isnan(values).any(axis=1)).any():
            raise ValueError(
                f"{table.where(int(is_blank.argmax()), position)}: the value is missing; "
                "fill it in, or choose other --columns"
            )
    if not options.latlon:
        return np.hstack(columns)
    measures.check_degrees(table, positions, [values[:, 0] for values in columns])
    return np.radians(np.hstack(columns))


def _points(frame: Any, table: Table, positions: list[int], options: SearchOptions) -> Any:
    from dask import delayed

    from nearkin.dask.blocks import joined

    parts = frame[[table.names[p] for p in sorted(set(positions))]].to_delayed()
    points = [
        delayed(
            partial(_part_points, f"{table.source}, part {number}", table.names, positions, options)
        )(part)
        for number, part in enumerate(parts, 1)
    ]
    width = sum(_values(NumberReader(table), position).shape[1] for position in positions)
    return joined(points, (np.nan,) * len(parts), (width,), float).compute_chunk_sizes()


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

    from nearkin.dask.blocks import in_step
    from nearkin.dask.sharded import ShardedIndex

    frame, table = _read(base)
    own = options.for_base()
    id_name = table.name(table.find(own.id)) if own.id else None
    features = own.features(NumberReader(table, None), None)
    if not measures.are_numbers(features):
        raise ValueError("--scheduler measures only numbers; name them with --columns")
    measure, positions = (
        own.measure(table, features),
        features.positions,
    )
    notice(*features.notices, measure.words())
    ids = _ids(frame, id_name) if id_name else None
    rows = _points(frame, table, positions, options)
    index = ShardedIndex(rows, ids, own.metric_name, {}, {"n_jobs": 1})
    asked, asked_table, points = frame, table, None
    if queries:
        asked, asked_table = _read(queries)
        matched = asked_table.find_all(options.latlon[1:] or measure.layout.names)
        points = _points(asked, asked_table, matched, options)
    if (options.k or 0) > index.size - (queries is None):
        raise ValueError(
            f"--k is {options.k}, but {base} has only "
            f"{index.size - (queries is None)} rows to offer"
        )
    if options.k:
        results = _nearest(index, points, options.k, ids is not None)
    else:
        results = index.within(points, (options.radius or 0) / measure.unit, sort_results=True)[0]
    query_ids = [None] * len(results)
    query_id = asked_table.name(asked_table.find(options.ids[1])) if options.ids[1:] else id_name
    if query_id in asked.columns:
        query_ids = in_step(rows if points is None else points, ids=_ids(asked, query_id))[1][0]
    first, ahead = 0, max(len(client.nthreads()), 1)
    for start in range(0, len(results), ahead):  # a few blocks at a time bound the client's memory
        batch = list(zip(results, query_ids, strict=True))[start : start + ahead]
        for (found, targets), own_ids in compute(*batch):
            owners, ranks, rows, distances = as_pairs(found, measure.unit)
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

    if options.scale not in (None, "none"):
        raise ValueError("--scale does not work with --scheduler; scale the columns in the files")
    if options.model or options.show or (options.k and options.radius is not None):
        raise ValueError(
            "--scheduler takes neither --model nor --show, and one of --k and --radius"
        )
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

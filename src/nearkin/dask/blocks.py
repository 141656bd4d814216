"""Dask collections as lists of blocks of whole rows, and back."""

import re
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import LocalCluster, as_completed, futures_of, get_client
from sklearn.utils.validation import validate_data

from nearkin.arrays import Array
from nearkin.search.checks import check_unmasked, check_unrounded

_FAN_IN = 8
_BLOCK_BYTES = 1 << 25
# Names of tasks: shuffles that leave rows in the order of their arrival, and plain reading, in
# which optimising can only leave columns unread.
_UNORDERED = re.compile("diskshuffle-|shuffle-barrier-")
_ORDERED = re.compile("read_parquet|frompandas-|getitem-|drop_by_shallow_copy-")
_MAX_PLACED = 8  # tasks per thread; Dask itself spreads more than that evenly


class Blocks(NamedTuple):
    parts: list[Any]  # delayed arrays or data frames
    sizes: tuple[Any, ...]  # NaN where unknown
    width: int
    dtype: Any


def is_lazy(data: Any) -> bool:
    return isinstance(data, Blocks) or bool(dask.is_dask_collection(data))


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "to_dask_array")


def _known_width(data: Any) -> Any:
    is_unknown = isinstance(data, da.Array) and np.isnan(data.shape[1:]).any()
    return data.copy().compute_chunk_sizes() if is_unknown else data


def _collection(data: Any, name: str) -> Any:
    """A Dask frame, series or array, with whole rows in each block."""
    if not is_lazy(data):
        check_unmasked(data, name)
        values = np.asarray(data)
        if values.dtype.kind == "f" and values.ndim == 2:
            check_unrounded(data, values, name)
        rows = max(_BLOCK_BYTES // max(values[:1].nbytes, 1), 1)
        return da.from_array(values, chunks=(rows, *values.shape[1:]))
    if _is_frame(data) or data.ndim != 2 or data.numblocks[1] == 1:
        return _known_width(data)
    return _known_width(data).rechunk({1: -1})


def empty_like(data: Any) -> Any:
    """No rows, with the same columns and types."""
    if not is_lazy(data):
        return data if hasattr(data, "columns") else np.atleast_1d(data)[:0]
    return data._meta if _is_frame(data) else np.empty((0, *data.shape[1:]), data.dtype)


def check_names(estimator: Any, X: Any, reset: bool) -> None:
    """Note or check the columns' names and number, as the local estimators do."""
    if not isinstance(X, Blocks) and np.ndim(empty := empty_like(_known_width(X))) == 2:
        validate_data(estimator, empty, reset=reset, skip_check_array=True)


def _parts(collection: Any, optimise: bool) -> list[Any]:
    parts = collection.to_delayed(optimize_graph=optimise)
    return list(parts) if _is_frame(collection) else parts.ravel().tolist()


def _sizes(collection: Any, parts: list[Any], must_know: bool) -> tuple[Any, ...]:
    sizes = (np.nan,) * len(parts) if _is_frame(collection) else collection.chunks[0]
    return (
        dask.compute(*map(dask.delayed(len), parts))
        if must_know and np.isnan(sizes).any()
        else sizes
    )


def _as_blocks(collection: Any, parts: list[Any], name: str, needs_sizes: bool) -> Blocks:
    empty = np.asarray(empty_like(collection))
    if empty.ndim != 2:
        raise ValueError(f"{name} must be a 2D array of rows and columns, got {empty.ndim}D")
    return Blocks(parts, _sizes(collection, parts, needs_sizes), empty.shape[1], empty.dtype)


def row_blocks(data: Any, name: str) -> Blocks:
    if isinstance(data, Blocks):
        return data
    collection = _collection(data, name)
    return _as_blocks(collection, _parts(collection, optimise=True), name, needs_sizes=False)


def _task_names(parts: list[Any]) -> set[str]:
    keys = parts[0].__dask_graph__()
    return {str(key[0] if isinstance(key, tuple) else key) for key in keys}


def _stretch(name: str, size: int, pieces: list[slice], parts: list[Any]) -> Array:
    for part in parts:
        check_unmasked(part, name)
    values = concatenated([np.asarray(p)[piece] for p, piece in zip(parts, pieces, strict=True)])
    if len(values) != size:
        raise ValueError(f"{name} has other rows each time that it is computed; persist it first")
    return values


def _recut(
    parts: list[Any], sizes: tuple[int, ...], wanted: tuple[int, ...], name: str
) -> list[Any]:
    """Delayed blocks of these sizes as arrays of the wanted ones, with None for an empty one."""
    if sum(sizes) != sum(wanted):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: X has "
            f"{sum(wanted)}, {name} {sum(sizes)}"
        )
    starts, result = np.cumsum([0, *sizes]), []
    for stop, size in zip(accumulate(wanted), wanted, strict=True):
        used = range(starts.searchsorted(stop - size, "right") - 1, starts.searchsorted(stop))
        pieces = [slice(max(stop - size - starts[i], 0), stop - starts[i]) for i in used]
        cut = partial(_stretch, name, size, pieces)
        result.append(on_all(cut, [parts[i] for i in used]) if size else None)
    return result


def in_step(X: Any, **others: Any) -> tuple[Blocks, list[list[Any]]]:
    """The rows, and for each of ``others`` its values for the same rows, block by block.

    Dask optimises each collection alone, which would give each a shuffle of its own, and some
    shuffles order their rows differently every time. So the collections keep the tasks that they
    share, and any such shuffle must be one of those, and is computed once.
    """
    given = {"X": X, **{name: data for name, data in others.items() if data is not None}}
    collections = {name: _collection(data, name) for name, data in given.items()}
    parts = {name: _parts(one, optimise=False) for name, one in collections.items()}
    tasks = {name: _task_names(some) for name, some in parts.items()}
    shuffles = {name: set(filter(_UNORDERED.match, some)) for name, some in tasks.items()}
    for name, own in shuffles.items():
        if own != shuffles["X"]:
            raise ValueError(
                f"the rows of X and {name} may be in different orders, since they do not come from "
                "the same shuffle or merge. Pass columns of one Dask data frame, or persist that "
                "frame before taking them from it"
            )
    if len(given) == 1 or all(map(_ORDERED.match, set().union(*tasks.values()))):
        parts = {name: _parts(one, optimise=True) for name, one in collections.items()}
    if shuffles["X"]:
        kept = iter(dask.persist(*chain(*parts.values())))
        parts = {name: [next(kept) for _ in some] for name, some in parts.items()}
    blocks = _as_blocks(collections["X"], parts["X"], "X", needs_sizes=True)
    return blocks, [
        _recut(parts[name], _sizes(collections[name], parts[name], True), blocks.sizes, name)
        if name in given
        else [None] * len(blocks.parts)
        for name in others
    ]


def joined(parts: list[Any], sizes: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Any:
    """Delayed blocks as one lazy array."""
    meta = np.empty((0, *shape), dtype)
    return da.concatenate(
        [
            da.from_delayed(part, (size, *shape), meta=meta)
            for part, size in zip(parts, sizes, strict=True)
        ]
    )


def _gathered(function: Callable[..., Any], count: int, *values: Any) -> Any:
    return function(*values[count:], list(values[:count]))


def on_all(function: Callable[..., Any], parts: list[Any], *before: Any) -> Any:
    """A delayed ``function(*before, parts)``. In a list, Dask would let go of persisted parts."""
    return dask.delayed(_gathered)(
        function, len(parts), *parts, *before, dask_key_name=f"{_name(function)}-{uuid.uuid4()}"
    )


def _name(function: Any) -> str:
    return getattr(function, "func", function).__name__


def in_tree(combine: Callable[[list[Any]], Any], parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [
            on_all(combine, parts[first : first + _FAN_IN])
            for first in range(0, len(parts), _FAN_IN)
        ]
    return parts[0]


def _in_turn(function: Callable[[list[Any]], Any], turn: Any, parts: list[Any]) -> Any:
    return function(parts)


def spread(function: Callable[[list[Any]], Any], groups: list[list[Any]]) -> list[Any]:
    """A delayed call for each group, with the workers' threads taking turns to hold the results."""
    threads: list[str] = []
    with suppress(ValueError):  # no cluster
        counts = get_client().nthreads()
        turns = sorted((turn, worker) for worker in counts for turn in range(counts[worker]))
        threads = [worker for _, worker in turns]
    if len(groups) > _MAX_PLACED * len(threads):
        return [on_all(function, group) for group in groups]
    results: list[Any] = []
    for index, group in enumerate(groups):
        # A call that waited in a thread's queue could be stolen, and its result would stay there.
        turn = dask.delayed(id)(results[-len(threads)]) if index >= len(threads) else None
        with dask.annotate(workers=[threads[index % len(threads)]], allow_other_workers=True):
            results.append(on_all(_in_turn, group, function, turn))
    return results


def as_they_finish(parts: list[Any]) -> Iterator[Any]:
    """Start on delayed parts, and give their values in any order, each as soon as it is ready."""
    parts = quietly(dask.persist, *parts)
    if not (futures := futures_of(parts)):
        return iter(dask.compute(*parts))
    client = futures[0].client
    # Going round the scheduler halves the copying, but not every client can reach its workers.
    direct = client.direct_to_workers
    direct = isinstance(client.cluster, LocalCluster) if direct is None else direct
    return (client.gather(future, direct=direct) for future in as_completed(futures))


def quietly(run: Callable[..., Any], *collections: Any) -> Any:
    """Queries travel in the graph on purpose: scattered data would not survive a worker's death."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return run(*collections)


def concatenated(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)

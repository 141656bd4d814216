"""Dask collections as lists of blocks of whole rows, and back."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import LocalCluster, as_completed, futures_of, get_client

from nearkin.search.checks import Array

_FAN_IN = 8
_MOST_PLACED = 8  # tasks per thread; Dask itself spreads more than that evenly


class Blocks(NamedTuple):
    parts: list[Any]  # delayed arrays
    sizes: tuple[Any, ...]  # NaN where unknown
    width: int
    dtype: Any


def is_lazy(data: Any) -> bool:
    return bool(dask.is_dask_collection(data))


def as_array(data: Any) -> Any:
    if hasattr(data, "to_dask_array"):
        return data.to_dask_array()
    if is_lazy(data):
        return data
    values = np.asarray(data)
    return da.from_array(
        values, chunks=(max((32 << 20) // max(values[:1].nbytes, 1), 1), *values.shape[1:])
    )


def row_blocks(data: Any, name: str, needs_sizes: bool = False) -> Blocks:
    array = as_array(data)
    if array.ndim != 2:
        raise ValueError(f"{name} must be a 2D array of rows and columns, got shape {array.shape}")
    if np.isnan(array.shape[1]) or (needs_sizes and np.isnan(array.shape[0])):
        array = array.copy().compute_chunk_sizes()
    array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
    return Blocks(array.to_delayed().ravel().tolist(), array.chunks[0], array.shape[1], array.dtype)


def aligned(values: Any, sizes: tuple[int, ...], name: str) -> list[Any]:
    """One value or row of values for each row, in blocks of these sizes."""
    array = as_array(values)
    array = array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
    if len(array) != sum(sizes):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: X has "
            f"{sum(sizes)}, {name} {len(array)}"
        )
    filled = iter(
        array.rechunk((tuple(filter(None, sizes)), *array.shape[1:])).to_delayed().ravel()
    )
    return [next(filled) if size else None for size in sizes]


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
    if len(groups) > _MOST_PLACED * len(threads):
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

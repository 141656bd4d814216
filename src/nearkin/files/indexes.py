"""Index files: the rows as they are stored, and their numbers. See docs/file-formats.md.

Nothing that a processor chooses is saved. Trees and filters are built again when they are needed.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from nearkin import __version__
from nearkin.arrays import NARROW_TYPES, Array, Matrix
from nearkin.files.archives import Reader, Refusal, Writer, check_memory, reading, require, writing
from nearkin.search import metrics, threads
from nearkin.search.checks import MAX_DENSE_COLUMNS, MAX_SPARSE_COLUMNS, check_count, check_finite
from nearkin.search.index import Index, Snapshot
from nearkin.search.metrics import Metric, Recipe
from nearkin.search.planner import ALGORITHMS, Settings, first_tree
from nearkin.search.segments import Segment, State, joined, new_segment
from nearkin.search.trees import BallTree, KDTree

FORMAT, VERSION = "nearkin index", 1
_CLASSES = {one.__name__: one for one in (KDTree, BallTree, Index)}
_VALUES_AT_ONCE = 1 << 20
_SPARSE_PARTS = ("data", "indices", "indptr")


def _blocks(segments: list[Segment], width: int) -> Iterator[Array]:
    """The live rows, a few at a time, since all of them may not fit in memory."""
    for segment in segments:
        engine, rows = segment.choice.engine, segment.live_rows()
        for block in threads.blocks(len(rows), _VALUES_AT_ONCE // width + 1):
            yield engine.take(rows[block])


def _write_part(archive: Writer, name: str, segments: list[Segment], snapshot: Snapshot) -> None:
    numbers = np.concatenate([segment.numbers_of(segment.live_rows()) for segment in segments])
    archive.array(f"{name}_numbers", numbers)
    if snapshot.is_sparse:
        rows = joined([segment.contents() for segment in segments])[0]
        for field in _SPARSE_PARTS:
            archive.array(f"{name}_{field}", getattr(rows, field))
    elif snapshot.matrix is None:
        shape, dtype = (len(numbers), snapshot.width), segments[0].choice.engine.stored.dtype
        archive.blocks(f"{name}_rows", shape, dtype, _blocks(segments, snapshot.width))


def save(
    index: Index,
    path: str | os.PathLike[str],
    notes: dict[str, Any] | None = None,
    arrays: dict[str, Array] | None = None,
) -> None:
    """``notes`` and ``arrays`` are the command line's, about the table that the rows came from."""
    snapshot = index.snapshot()
    state, recipe = snapshot.state, snapshot.recipe
    parts = [
        list(run) for _, run in groupby(state.segments, lambda s: s.choice.engine.stored.dtype)
    ]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "class": next(name for name, kind in _CLASSES.items() if isinstance(index, kind)),
        "columns": snapshot.width,
        "is_sparse": snapshot.is_sparse,
        "parts": len(parts),
        "next_number": state.next_number,
        "algorithm": state.settings.algorithm,
        "leaf_size": state.settings.leaf_size,
        "metric": recipe._replace(params=sorted(recipe.params))._asdict(),  # type: ignore[arg-type]
        "table": notes,
    }
    with writing(path, "index", manifest) as archive:
        for name, value in recipe.params.items() if recipe.name else ():
            archive.array(f"metric_{name}", value)
        if snapshot.matrix is not None:
            archive.array("matrix", snapshot.matrix)
        for number, segments in enumerate(parts):
            _write_part(archive, f"part{number}", segments, snapshot)
        for name, array in (arrays or {}).items():
            archive.array(name, array)


def _metric(archive: Reader, function: Any, keywords: dict[str, Any]) -> tuple[Metric, Recipe]:
    recipe, width = Recipe(**archive.manifest["metric"]), archive.manifest["columns"]
    if recipe.name is not None:
        if function is not None or keywords:
            raise Refusal(f"has the metric {recipe.name!r}, so load takes no other")
        params = {name: archive.array(f"metric_{name}", "f")[()] for name in recipe.params}
        return metrics.resolve(recipe.name, params, width), recipe._replace(params=params)
    if not callable(function) or sorted(keywords) != recipe.params:
        needed = "".join(f", {name}=..." for name in recipe.params)
        raise Refusal(
            f"has a function as its metric; pass it again: load(path, metric=...{needed})"
        )
    return metrics.resolve(function, keywords, width), recipe._replace(
        params=dict.fromkeys(keywords)
    )


def _dense(
    archive: Reader,
    name: str,
    shape: tuple[int, int],
    settings: Settings,
    mmap: bool,
    total: int = 0,
) -> Array:
    rows = archive.array(name, "fiu", shape, is_mapped=mmap)
    require(rows.dtype in (*NARROW_TYPES, np.float32, np.float64), "type of rows")
    if mmap and (first_tree(settings, rows, total) or settings.metric.definition.check):
        # All of it is about to be read anyway.
        return _dense(archive, name, shape, settings, mmap=False)
    if not mmap:
        check_finite(rows, "it", settings.metric.definition.allows_nan, settings.n_jobs)
        settings.metric.check_values(rows, "it")
        settings.metric.check_stored(rows, "it")
    return rows


def _sparse(archive: Reader, name: str, shape: tuple[int, int], metric: Metric) -> Matrix:
    from scipy.sparse import csr_array

    parts = tuple(archive.array(f"{name}_{field}", "fi") for field in _SPARSE_PARTS)
    return metric.check(csr_array(parts, shape=shape), "it", shape[1])


def read(
    archive: Reader, mmap: bool, n_jobs: int | None, function: Any, keywords: dict[str, Any]
) -> Index:
    manifest = archive.manifest
    width, is_sparse = check_count(manifest["columns"], "columns"), bool(manifest["is_sparse"])
    require(width <= (MAX_SPARSE_COLUMNS if is_sparse else MAX_DENSE_COLUMNS), "width")
    if is_sparse or not mmap:
        check_memory(archive.size)
    metric, recipe = _metric(archive, function, keywords)
    leaf_size = manifest["leaf_size"] and check_count(manifest["leaf_size"], "leaf_size")
    require(manifest["algorithm"] in ALGORITHMS, "algorithm")
    settings, matrix = Settings(metric, manifest["algorithm"], leaf_size, n_jobs), None
    if metric.name == "precomputed":
        matrix = _dense(archive, "matrix", (width, width), settings, mmap=False)
    segments, end = list[Segment](), 0
    for name in (f"part{number}" for number in range(manifest["parts"])):
        numbers = archive.array(f"{name}_numbers", "i").astype(np.int64, copy=False)
        require(numbers[0] >= end and (numbers[1:] > numbers[:-1]).all(), "list of row numbers")
        shape, end = (len(numbers), width), int(numbers[-1]) + 1
        if matrix is not None:
            require(end <= width, "list of row numbers")
            rows = numbers.astype(np.float64)[:, None]
        elif is_sparse:
            rows = _sparse(archive, name, shape, metric)
        else:
            rows = _dense(archive, f"{name}_rows", shape, settings, mmap, end)
        if metric.function is not None and not segments:
            settings = replace(settings, metric=metrics.adapted(metric, rows, *recipe[2:]))
        segments.append(new_segment(settings, rows, numbers, is_own=True))
    next_number = manifest["next_number"]
    require(type(next_number) is int and end <= next_number < 2**62, "next row number")
    state = State(settings, tuple(segments), next_number, sum(one.size for one in segments))
    return _CLASSES[manifest["class"]].restored(Snapshot(state, recipe, width, is_sparse, matrix))


def load(
    path: str | os.PathLike[str],
    mmap: bool,
    n_jobs: int | None,
    function: Any,
    keywords: dict[str, Any],
) -> Index:
    with reading(path, "index", VERSION) as archive:
        return read(archive, mmap, n_jobs, function, keywords)

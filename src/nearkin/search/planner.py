"""Choosing an engine from the data and from how much has been asked of it.

Costs are estimated processor cycles. They come from counting work, never from a clock, so the same
calls always choose the same engines and need the same compiled kernels.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearkin.arrays import NARROW_TYPES, Array, Matrix, is_mapped, is_sparse, widened
from nearkin.kernels.machine.instructions import HAS_BYTE_PRODUCTS
from nearkin.kernels.scan.words import MAX_BYTE_WIDTH
from nearkin.search import costs, trials
from nearkin.search.copying import by_rows, copy_rows
from nearkin.search.engines import axes, inverted
from nearkin.search.engines.axes import AxesEncoder
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.engines.cells import CellEngine
from nearkin.search.engines.encoding import Encoder, shuffled_places
from nearkin.search.engines.partition import Partition
from nearkin.search.engines.scans import FilteredScanEngine, ScanEngine
from nearkin.search.engines.trees import TreeEngine
from nearkin.search.metrics import Metric
from nearkin.search.threads import thread_count

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")
FILTERS = ("none", "float32", "int8", "axes", "cells")

_ALWAYS_TREE_WIDTH = 4  # up to here, no data makes a scan faster
_ALWAYS_TRIED_WIDTH = 11
_MIN_TREE_ROWS = 16
# Small jobs share the exact scan, since any other engine takes seconds to compile on first use.
_MAX_SMALL_INDEX = 255  # rows
_MAX_SMALL_JOB = 5_000_000  # cycles
_SMALL_CALL = 20_000  # counted for each query that comes alone
_MIN_FOR_TRIALS = 100  # queries
_MAX_TRIED_VALUES = 1 << 22  # a tree of more is first tried on a sample
_MAX_COPIED_WIDTH = 32  # for a tree that takes more memory than the rows did
_BEFORE_THE_LIMIT = 1.4  # times as many rows get through while the limit is still falling
_KEEP_BUILT = 1.15  # what is built already stays, unless it is this much slower
_MIN_AXES_WIDTH, _MAX_AXES = 48, 256
_MIN_CELL_ROWS = 16_000
_CELLS_OVER_TREE = 2
_MAX_CELL_SHARE = 0.35  # of the rows left, for cells to beat the other filters


@dataclass(frozen=True)
class Settings:
    metric: Metric
    algorithm: str
    leaf_size: int | None
    n_jobs: int | None
    filter: str | None = None


def _space_width(metric: Metric, rows: Matrix) -> int:
    return metric.space.width(rows.shape[1]) if metric.space else rows.shape[1]


def _fits_bytes(metric: Metric, rows: Array) -> bool:
    has_tile = metric.space is not None and metric.space.norm in ("l2", "dot", "l1")
    return has_tile and rows.shape[1] <= MAX_BYTE_WIDTH


def _is_compact(rows: Array) -> bool:
    """Whether a float32 copy would undo what a narrow type or a mapped file saves."""
    return rows.shape[1] > _MAX_COPIED_WIDTH and (rows.dtype in NARROW_TYPES or is_mapped(rows))


def _fits_cells(metric: Metric) -> bool:
    return metric.space is not None and metric.space.norm == "l2" and not metric.space.has_slacks


def _partition(settings: Settings, rows: Array, encoder: Encoder) -> Partition:
    return Partition(encoder, rows, np.arange(len(rows), dtype=np.int32), settings.n_jobs)


def _tree(settings: Settings, rows: Array, algorithm: str = "kd_tree") -> TreeEngine:
    return TreeEngine(settings.metric, rows, algorithm, settings.leaf_size, settings.n_jobs)


def _filtered(settings: Settings, rows: Array, name: str) -> Engine:
    space = settings.metric.flat_space
    if space is None or name == "none":
        return ScanEngine(settings.metric, rows)
    in_bytes = name != "float32" and _fits_bytes(settings.metric, rows)
    encoder = Encoder.fit(space, rows, in_bytes)
    if name == "cells" and _fits_cells(settings.metric):
        return CellEngine(
            settings.metric, rows, encoder, settings.n_jobs, _partition(settings, rows, encoder)
        )
    if name == "axes" and in_bytes and space.norm == "l2":
        count = min(-(-len(encoder.centre) // 64) * 16, _MAX_AXES)
        workers = thread_count(settings.n_jobs, rows.size)
        encoder = AxesEncoder.on(encoder, axes.leading_axes(encoder, rows, count, workers))
    return FilteredScanEngine(settings.metric, rows, encoder, settings.n_jobs)


def first_tree(settings: Settings, rows: Array, total: int = 0) -> str | None:
    """The kind of tree that is built for new dense rows at once, if any is.

    ``total`` is about how many rows the whole index has.
    """
    metric, algorithm = settings.metric, settings.algorithm
    if metric.periods is not None:
        return "kd_tree" if algorithm != "brute" and metric.fits_kd_tree else None
    if algorithm in ("kd_tree", "ball_tree") and (metric.fits_kd_tree or metric.is_triangular):
        return algorithm
    is_narrow = _space_width(metric, rows) <= _ALWAYS_TREE_WIDTH and len(rows) >= _MIN_TREE_ROWS
    is_narrow = is_narrow and max(total, len(rows)) > _MAX_SMALL_INDEX
    is_free = algorithm == "auto" and settings.filter is None
    return "kd_tree" if is_narrow and is_free and metric.fits_kd_tree else None


def first_engine(settings: Settings, rows: Matrix, is_own: bool, total: int) -> Engine:
    """The engine for new rows, which are copied unless they are the index's own."""
    if is_sparse(rows):
        has_postings = settings.metric.definition.has_postings and settings.filter != "none"
        return (inverted.InvertedEngine if has_postings else ScanEngine)(settings.metric, rows)
    if algorithm := first_tree(settings, rows, total):
        return _tree(settings, rows, algorithm)
    if settings.metric.function is not None and rows.dtype in NARROW_TYPES:
        rows, is_own = widened(rows), True
    own = (by_rows if is_own else copy_rows)(rows, settings.n_jobs)
    return _filtered(settings, own, settings.filter or "none")


def is_open(settings: Settings, engine: Engine) -> bool:
    """Whether more queries could justify another engine."""
    if settings.metric.periods is not None or isinstance(engine, CellEngine):
        return False
    if isinstance(engine, TreeEngine):
        return settings.algorithm == "auto" and engine.tree.width > _ALWAYS_TRIED_WIDTH // 2
    is_dense_scan = isinstance(engine, ScanEngine) and not is_sparse(engine.stored)
    return is_dense_scan and settings.metric.space is not None and settings.filter is None


def review(settings: Settings, engine: Engine, latest: QueryBatch, count: float) -> Engine:
    """The cheapest engine for as many queries again as the ``count`` so far, like the latest."""
    metric, rows, k = settings.metric, engine.stored, latest.k
    assert metric.space is not None
    size, width = len(rows), _space_width(metric, rows)
    in_bytes = HAS_BYTE_PRODUCTS and _fits_bytes(metric, rows)
    scanning = costs.filtered_query(size, width, k, in_bytes)
    filtering = count * scanning + costs.encoding(size, width) + costs.PREPARING
    if isinstance(engine, TreeEngine):
        # Other queries, or a larger k, may no longer suit the tree.
        if (
            filtering > count * scanning * 2
            or trials.Trial(metric, rows, latest).cycles(engine) < 2 * scanning
        ):
            return engine
        return _filtered(
            settings, by_rows(engine.rows(), settings.n_jobs), "int8" if in_bytes else "float32"
        )
    is_filtered = isinstance(engine, FilteredScanEngine)
    exactly = costs.unfiltered_query(metric.definition, rows, k)
    now = count * (scanning if is_filtered else exactly * (1 + 1 / count))
    if not is_filtered:
        now += count * _SMALL_CALL / len(latest.rows)
        if now < _MAX_SMALL_JOB:
            return engine
    trial = trials.Trial(metric, rows, latest)
    in_cells = _cycles_in_cells(settings, trial, count, count * scanning)
    may_be_tree = settings.algorithm == "auto" and metric.fits_kd_tree and not _is_compact(rows)
    if may_be_tree:
        # Cells must beat a tree clearly. Each call also costs them Python that a tree is spared.
        calls = count if len(latest.rows) < _MIN_FOR_TRIALS else count / len(latest.rows)
        best = min(now, filtering, _CELLS_OVER_TREE * in_cells + calls * costs.PREPARING)
        spare = best - costs.tree_build(size, width) - costs.PREPARING / 2
        if costs.tree_query(size, width, k) * count < spare:
            return _tree(settings, rows)
        is_worth_a_trial = spare > best / 2
        if is_worth_a_trial and (tree := _tree_within(settings, trial, spare / count, count)):
            return tree
    if in_cells < min(now, filtering):
        cells = _best_cells(settings, trial, in_bytes)
        # Neighbours may be too close for any filter, which a tree does not mind.
        is_defeated = (cycles := trial.cycles(cells)) * count > _CELLS_OVER_TREE * in_cells
        return (
            may_be_tree and is_defeated and _tree_within(settings, trial, cycles, count)
        ) or cells
    if not is_filtered and now <= filtering:
        return engine
    is_free = not is_filtered and metric.space.norm == "l2" and not _is_compact(rows)
    if is_free and trial.has_far_queries():
        return _filtered(settings, rows, "float32")
    if in_bytes and count >= _MIN_FOR_TRIALS and count * scanning >= costs.MIN_TRIED / 2:
        return _best_filter(settings, engine, trial, count)
    return engine if is_filtered else _filtered(settings, rows, "int8" if in_bytes else "float32")


def _cycles_in_cells(
    settings: Settings, trial: trials.Trial, count: float, scanning: float
) -> float:
    """What making cells and asking so many queries would cost; infinite if they cannot pay."""
    metric, rows = settings.metric, trial.rows
    size, width = len(rows), _space_width(metric, rows)
    building = costs.partitioning(size, width)
    if size < _MIN_CELL_ROWS or scanning < 2 * building or not _fits_cells(metric):
        return np.inf
    in_bytes = HAS_BYTE_PRODUCTS and _fits_bytes(metric, rows)
    if _is_compact(rows) and not in_bytes:
        return np.inf
    assert metric.space is not None
    share = trial.share_in_cells(Encoder.fit(metric.space, rows, in_bytes=False))
    if share > _MAX_CELL_SHARE:
        return np.inf
    return building + count * costs.cell_query(size, int(size * share), width, trial.k, in_bytes)


def _best_cells(settings: Settings, trial: trials.Trial, in_bytes: bool) -> Engine:
    """Cells over the 8-bit filter, unless neighbours are too close for it."""
    metric, rows = settings.metric, trial.rows
    assert metric.space is not None
    encoder = Encoder.fit(metric.space, rows, in_bytes)
    partition = _partition(settings, rows, encoder)
    built = CellEngine(metric, rows, encoder, settings.n_jobs, partition)
    scanned = int(len(rows) * trial.share_left(encoder, partition))
    in_floats = costs.cell_query(len(rows), scanned, encoder.width, trial.k, in_bytes=False)
    if not in_bytes or _is_compact(rows) or trial.cycles(built) <= in_floats * _KEEP_BUILT:
        return built
    return CellEngine(metric, rows, replace(encoder, in_bytes=False), settings.n_jobs, partition)


def _likely_tree_cycles(trial: trials.Trial, width: int, dimension: float) -> float:
    """Rows that fill few dimensions suit a tree, but less so the more columns they lie across."""
    filled = min(dimension, width)
    steps = costs.tree_steps(len(trial.rows), 0.8 * filled + math.log2(width / filled), trial.k)
    return steps * costs.TREE_STEP.at(width)


def _tree_within(
    settings: Settings, trial: trials.Trial, cycles: float, count: float
) -> Engine | None:
    """A kd-tree, if a query in it costs less than this. Cheaper tests come first."""
    rows, width = trial.rows, _space_width(settings.metric, trial.rows)
    assert settings.metric.space is not None
    if width > _MAX_COPIED_WIDTH and not settings.metric.space.is_identity:
        return None
    thinning = rows.size // _MAX_TRIED_VALUES
    if width > _ALWAYS_TRIED_WIDTH:
        if cycles * count < costs.MIN_TRIED * max(width / 32, 1):
            return None
        thinning = max(thinning, 4 * (costs.tree_build(len(rows), width) > cycles * count / 16))
        dimension, copies = trial.crowding()
        cycles += copies * costs.CANDIDATE.at(width)  # a scan measures every tie
        if not copies and _likely_tree_cycles(trial, width, dimension) > cycles:
            return None
    if thinning > 1:
        sample = _tree(settings, rows[shuffled_places(len(rows), len(rows) // thinning)])
        if trial.cycles(sample) * thinning**0.6 > cycles:
            return None
    tree = _tree(settings, rows)
    return tree if trial.cycles(tree) < cycles * _KEEP_BUILT else None


def _best_filter(settings: Settings, engine: Engine, trial: trials.Trial, count: float) -> Engine:
    """Leading axes if they pay; else the 8-bit filter, unless the data defeats it."""
    metric, rows = settings.metric, trial.rows
    assert metric.space is not None
    built = engine if isinstance(engine, FilteredScanEngine) else None
    encoder = built.encoder if built else Encoder.fit(metric.space, rows, in_bytes=True)
    if not encoder.in_bytes or isinstance(encoder, AxesEncoder):
        return engine
    if projecting := _paying_axes(settings, encoder, trial, count, is_encoded=built is not None):
        return FilteredScanEngine(metric, rows, projecting, settings.n_jobs)
    built = built or FilteredScanEngine(metric, rows, encoder, settings.n_jobs)
    cycles = trial.cycles(built)
    if cycles <= costs.filtered_query(len(rows), encoder.width, trial.k, False) * _KEEP_BUILT:
        return built
    floats = _filtered(settings, rows, "float32")
    return floats if trial.cycles(floats) < cycles else built


def _paying_axes(
    settings: Settings, encoder: Encoder, trial: trials.Trial, count: float, is_encoded: bool
) -> Encoder | None:
    size, width = len(trial.rows), encoder.width
    if encoder.space.norm != "l2" or width < _MIN_AXES_WIDTH:
        return None
    most = min(width // 3 // 16 * 16 + 16 * (width < 96), _MAX_AXES)
    finding = (
        4 * axes.sample_size(size, most) * width * most * costs.FLOAT_PRODUCT + most * most * width
    )

    def gain(kept: int, share: float) -> float:
        saved = size * (costs.filtered_pair(width, True) - costs.filtered_pair(kept, True))
        lost = (
            _BEFORE_THE_LIMIT * size * share * costs.CANDIDATE.at(width)
            + width * kept * costs.FLOAT_PRODUCT
        )
        preparing = size * width * kept * costs.FLOAT_PRODUCT + is_encoded * costs.encoding(
            size, width
        )
        return count * (saved - lost) - preparing

    if gain(most // 2, 0) < 12 * finding + 50 * costs.PREPARING:
        return None
    leading = axes.leading_axes(encoder, trial.rows, most, thread_count(settings.n_jobs, finding))
    left = trial.shares_left(encoder, leading)
    best, kept = max((gain(16 * n, share), 16 * n) for n, share in enumerate(left, 1))
    return AxesEncoder.on(encoder, leading[:kept]) if best > 0 else None

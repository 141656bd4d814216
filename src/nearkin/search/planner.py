"""Choosing an engine from the data and from how much has been asked of it.

Costs are estimated processor cycles. They come from counting work, never from a clock, so the same
calls always choose the same engines and need the same compiled kernels.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.machine.instructions import has_byte_products
from nearkin.search import collectors
from nearkin.search.checks import Array, Matrix, is_sparse
from nearkin.search.engines import inverted, scans, trees
from nearkin.search.engines.base import Engine, Request
from nearkin.search.engines.building import build_cycles
from nearkin.search.engines.encoding import Encoder
from nearkin.search.engines.scans import FilteredScanEngine, ScanEngine
from nearkin.search.engines.trees import TreeEngine
from nearkin.search.metrics import Metric

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")
FILTERS = ("none", "float32", "int8", "axes")

_ALWAYS_TREE_WIDTH = 4  # up to here, no data makes a scan faster
_LEAST_TREE_ROWS = 64
_PREPARING_CYCLES = 600_000  # the Python around any preparation
_TRIAL_QUERIES = 10
_SAMPLE_SHARE = 16


@dataclass(frozen=True)
class Settings:
    metric: Metric
    algorithm: str
    leaf_size: int | None
    n_jobs: int | None
    filter: str | None = None


@dataclass(frozen=True)
class Demand:
    """The queries so far, the latest included."""

    count: float
    latest: Request


def _space_width(metric: Metric, rows: Matrix) -> int:
    return 3 if metric.name == "haversine" else rows.shape[1]


def _tree(settings: Settings, rows: Array, algorithm: str = "kd_tree") -> TreeEngine:
    return TreeEngine(settings.metric, rows, algorithm, settings.leaf_size, settings.n_jobs)


def _filtered(settings: Settings, rows: Array, name: str) -> Engine:
    space = settings.metric.space
    if space is None or name == "none":
        return ScanEngine(settings.metric, rows)
    in_bytes = name != "float32" and space.norm in ("l2", "dot")
    encoder = Encoder.fit(space, rows, in_bytes)
    return FilteredScanEngine(settings.metric, rows, encoder, settings.n_jobs)


def first_engine(settings: Settings, rows: Matrix, is_own: bool) -> Engine:
    """The engine for new rows, which are copied unless they are the index's own."""
    metric, algorithm = settings.metric, settings.algorithm
    if is_sparse(rows):
        has_postings = metric.formula in inverted.FORMULAS and settings.filter != "none"
        return (inverted.InvertedEngine if has_postings else ScanEngine)(metric, rows)
    if algorithm in ("kd_tree", "ball_tree") and (metric.fits_kd_tree or metric.is_triangular):
        return _tree(settings, rows, algorithm)
    is_narrow = _space_width(metric, rows) <= _ALWAYS_TREE_WIDTH and len(rows) >= _LEAST_TREE_ROWS
    if algorithm == "auto" and metric.fits_kd_tree and is_narrow and settings.filter is None:
        return _tree(settings, rows)
    own = np.ascontiguousarray(rows) if is_own else np.array(rows, order="C")
    return _filtered(settings, own, settings.filter or "none")


def is_open(settings: Settings, engine: Engine) -> bool:
    """Whether more queries could justify another engine."""
    is_dense_scan = isinstance(engine, ScanEngine) and not is_sparse(engine.stored)
    return is_dense_scan and settings.metric.space is not None and settings.filter is None


def _trial_cycles(engine: Engine, trial: Request) -> float:
    spent: list[float] = []
    if trial.k:
        collectors.nearest(engine, trial._replace(spent=spent, k=min(trial.k, engine.size)))
    else:
        collectors.within(engine, trial._replace(spent=spent), count_only=True)
    return sum(spent) / len(trial.queries)


def _trial(request: Request) -> Request:
    chosen = slice(0, None, -(-len(request.queries) // _TRIAL_QUERIES))
    radii = request.radii if len(request.radii) == 1 else request.radii[chosen].copy()
    k = request.k + (request.k > 0 and len(request.skips) > 0)
    return Request(request.queries[chosen].copy(), k, radii, request.n_jobs)


def review(settings: Settings, engine: Engine, demand: Demand) -> Engine:
    """The engine that is cheapest if as much again is asked as has been so far."""
    metric, rows, count, k = settings.metric, engine.stored, demand.count, demand.latest.k
    assert metric.space is not None
    size, width = len(rows), _space_width(metric, rows)
    in_bytes = has_byte_products() and metric.space.norm in ("l2", "dot")
    scanning = size * scans.tile_cycles(width, in_bytes) + (2 * k + 20) * (width + 120)
    is_filtered = isinstance(engine, FilteredScanEngine)
    now = count * (scanning if is_filtered else size * scans.exact_cycles(metric, rows.shape[1]))
    filtering = count * scanning + scans.encode_cycles(size, width) + _PREPARING_CYCLES
    best = min(now, filtering)
    if settings.algorithm == "auto" and metric.fits_kd_tree:
        building = build_cycles(size, width) + _PREPARING_CYCLES / 2
        at_worst = trees.uniform_steps(size, width, k) * trees.step_cycles(width)
        if building + count * at_worst < best:
            return _tree(settings, rows)
    if is_filtered or now <= filtering:
        return engine
    return _filtered(settings, rows, "int8" if in_bytes else "float32")

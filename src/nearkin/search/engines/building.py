"""Building a tree on several threads: the top first, then its branches, grafted together."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.tree import build as tree_build
from nearkin.kernels.tree.layout import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    LEAF,
    LEAF_LANES,
    START,
    STOP,
    Tree,
    bare_tree,
)
from nearkin.search import costs, threads

_BRANCH_VALUES = 1 << 20  # a branch is built in one call, within the cache
_COPIED_AT_ONCE = 1 << 16
_LEVELS_PER_CALL = 64  # what a deeper tree would hold stays in large leaves
_MAX_GRAFTS = 64


class _Branch(NamedTuple):
    start: int
    stop: int
    slot: tuple[int, int] | None  # the node and child that it hangs from


def _as_columns(points: Array, dtype: np.dtype, workers: int) -> Array:
    count, width = points.shape
    # An odd number of cache lines per column keeps the columns out of each other's cache sets.
    columns = np.empty((width, ((count + LEAF_LANES) // 16 + 1 | 1) * 16), dtype)
    columns[:, count:] = 0
    if points.size <= _COPIED_AT_ONCE:
        columns[:, :count] = points.T
        return columns

    def copy(share: slice) -> None:
        for block in threads.blocks(share.stop, max(_COPIED_AT_ONCE // width, 16), share.start):
            columns[:, block] = points[block].T

    workers = min(workers, 1 + points.size // (4 * _COPIED_AT_ONCE))
    threads.map_threads(copy, threads.shares(count, workers, 8 * _BRANCH_VALUES // width), workers)
    return columns


def _grow(tree: Tree, branch: _Branch, leaf_size: int, levels: int) -> tuple[Array, Array]:
    count = branch.stop - branch.start
    capacity, work = count // leaf_size + 8 if levels > 1 else 1, tree_build.new_workspace(count)
    while True:
        links = np.empty((capacity, 4, FAN_OUT), np.int32)
        bounds = np.empty((capacity, 2 * tree.width, FAN_OUT), tree.points.dtype)
        twig = tree._replace(links=links, bounds=bounds)
        if nodes := tree_build.grow(twig, branch.start, branch.stop, leaf_size, levels, work):
            return links[:nodes], bounds[:nodes]
        capacity *= 2


def cells(tree: Tree, share: slice, cell_size: int) -> Array:
    """Split a range of places further. Returns each new leaf's size at its start, else 0."""
    links, _ = _grow(tree, _Branch(share.start, share.stop, None), cell_size, _LEVELS_PER_CALL)
    sizes = np.zeros(share.stop - share.start, np.uint8)
    tree_build.note_leaf_sizes(links, share.start, sizes)
    return sizes


def build(points: Array, leaf_size: int, n_jobs: int | None, dtype: np.dtype | None = None) -> Tree:
    """A kd-tree over a copy of ``points``."""
    count, width = points.shape
    workers = threads.thread_count(n_jobs, costs.tree_build(count, width, leaf_size) / 3)
    columns = _as_columns(points, dtype or points.dtype, workers)
    rows = np.arange(count + LEAF_LANES, dtype=np.int32)
    tree = bare_tree(columns, rows)
    whole = min(count * 9 // (8 * workers), max(_BRANCH_VALUES // width, 1024))
    if count <= whole:
        links, bounds = _grow(tree, _Branch(0, count, None), leaf_size, _LEVELS_PER_CALL)
        return tree._replace(links=links.copy(), bounds=bounds.copy())

    def grow(grafts: int, branch: _Branch) -> tuple[Array, Array]:
        size = branch.stop - branch.start
        is_last = size <= whole or grafts == _MAX_GRAFTS
        return _grow(tree, branch, leaf_size, _LEVELS_PER_CALL if is_last else 1)

    branches, grown, slots = [_Branch(0, count, None)], list[tuple[Array, Array]](), []
    for grafts in range(_MAX_GRAFTS + 1):
        level = threads.map_threads(partial(grow, grafts), branches, workers)
        waiting, branches = branches, []
        for branch, (links, bounds) in zip(waiting, level, strict=True):
            first = sum(len(earlier) for earlier, _ in grown)
            children = links[:, CHILD]
            children[children > 0] += first
            grown.append((links, bounds))
            if branch.slot is not None:
                slots.append((*branch.slot, first))
            if branch.stop - branch.start > whole:
                is_big = (links[:, STOP] - links[:, START] > 2 * leaf_size) & (children == LEAF)
                for node, child in np.argwhere(is_big).tolist():
                    start, stop = links[node, :2, child].tolist()
                    branches.append(_Branch(start, stop, (first + node, child)))
        if not branches:
            break
        branches.sort(key=lambda branch: branch.start - branch.stop)
    links, bounds = (np.concatenate(arrays) for arrays in zip(*grown, strict=True))
    for node, child, target in slots:
        links[node, CHILD, child] = target
    return tree._replace(links=links, bounds=bounds)


def settle_equal_leaves(tree: Tree, count: int, originals: Array | None) -> None:
    """Put leaves of equal points in row order, and unmark those whose original rows differ."""
    children = tree.links[:, CHILD]
    is_equal = children == EQUAL_LEAF
    if not np.count_nonzero(is_equal):
        return
    children[is_equal] = LEAF
    is_equal &= tree.links[:, STOP] - tree.links[:, START] > LEAF_LANES
    starts, stops = tree.links[:, START][is_equal], tree.links[:, STOP][is_equal]
    if not len(starts):
        return
    tree_build.order_equal_leaves(tree.rows, starts.copy(), stops, np.full(count, -1, np.int32))
    children[is_equal] = EQUAL_LEAF
    if originals is not None:
        ordered = originals[tree.rows[:count]]
        changes = np.append(0, np.cumsum((ordered[1:] != ordered[:-1]).any(axis=1)))
        children[is_equal] = np.where(changes[starts] == changes[stops - 1], EQUAL_LEAF, LEAF)

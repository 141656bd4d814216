"""The traversal of every tree, for every norm and collector.

Each query offers its result set the rows of every leaf within its limit. With a limit in hand, from
a radius or a guess, a **sweep** lists those leaves, or they are picked from the **shortlist** of
the query's cell. With no limit, or too many leaves within it, a **descent** finds its own.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import (
    ResultSets,
    close,
    guess_limit,
    key_limit,
    open_result_set,
)
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import Vector, full, prefetch, prefetch_to_write
from nearkin.kernels.tree import guessing
from nearkin.kernels.tree.bounds import Variant, ball_gaps, box_gaps, leaf_keys, pivot_gaps
from nearkin.kernels.tree.descent import Frontier, descender
from nearkin.kernels.tree.guessing import GUESSER
from nearkin.kernels.tree.layout import LEAF_LANES, Tree
from nearkin.kernels.tree.leaves import leaf_reader
from nearkin.kernels.tree.shortlist import LISTED_SIDES, MAX_LISTED, Shortlist, picker, shortlister
from nearkin.kernels.tree.sweep import MAX_SWEPT, SWEEP_CAPACITY, sweeper

_LOOK_AHEAD = 4  # queries
_SHORTLIST_MARGIN = 1.5  # on the limit of a cell's first query

# The cell whose leaves are on the shortlist.
_CELL = np.dtype([("end", np.int64), ("limit", np.float64), ("leaves", np.int64)], align=True)


class Strategy(NamedTuple):
    """Which short cuts a search may take. None of them changes an answer."""

    may_sweep: bool
    may_guess: bool
    cell_sizes: Span  # uint8: where a cell starts in the order, its size. Empty for no shortlists.


class _Scratch(NamedTuple):
    guesser: Any
    cell: Any
    shortlist: Shortlist
    leaves: Span  # int32
    frontier: Frontier


@inline
def _no_keys(tree: Tree, first: int, point: Span) -> Vector:
    return full(0.0, np.float64, LEAF_LANES)


@inline
def _fetch_upcoming(job: Job, position: int, width: int) -> None:
    order, k = job.queries.order, job.queries.k
    upcoming = order[min(position + _LOOK_AHEAD, len(order) - 1)]
    prefetch(job.queries.points, upcoming * width)
    prefetch_to_write(job.output.distances, upcoming * k)
    prefetch_to_write(job.output.rows, upcoming * k)


@inline
def _open(job: Job, result: Any, query: int, guess: float) -> None:
    slacks = job.queries.slacks
    open_result_set(job, result, query, 1.0, slacks[query] if len(slacks) else 0.0)
    guess_limit(job, result, guess)


@inline
def _finish(job: Job, results: ResultSets, guess: float) -> bool:
    """Write the answer out. Returns False if the guess was too small, and the query must retry."""
    result = results.states[0]
    if result.count < job.queries.k and result.limit == guess and guess < np.inf:
        return False
    settle(job, results, 0, job.queries.k)
    return close(job, results, 0)


@cache
def tree_search(shape: str, variant: Variant) -> Kernel:
    """The search for a tree of "box" or "ball" bounds, or of "pivot" balls."""
    if shape == "pivot":
        gaps_to, keys_of = pivot_gaps, _no_keys
    else:
        gaps_to = box_gaps(variant) if shape == "box" else ball_gaps(variant.norm)
        keys_of = leaf_keys(variant)
    sweep, read = sweeper(gaps_to), leaf_reader(keys_of)
    descend, fill, pick = descender(gaps_to, read), shortlister(variant), picker(variant)

    @inline
    def ensure_shortlist(
        tree: Tree, job: Job, sizes: Span, position: int, limit: float, scratch: _Scratch
    ) -> bool:
        """Fill the shortlist at the start of a cell, and say whether it covers this query."""
        cell, order = scratch.cell, job.queries.order
        if len(sizes) and sizes[position] and position >= cell.end:
            cell.end = min(position + sizes[position], len(order))
            cell.limit = limit * _SHORTLIST_MARGIN
            members = part(order, position, cell.end - position)
            cell.leaves = fill(tree, job, members, cell.limit, scratch.shortlist)
        return position < cell.end and cell.leaves >= 0 and limit <= cell.limit < np.inf

    @inline
    def offer_rows(
        tree: Tree,
        job: Job,
        results: ResultSets,
        strategy: Strategy,
        position: int,
        scratch: _Scratch,
    ) -> tuple[int, int]:
        """Offer every row within the limit. Returns the useful steps, and the wasted ones."""
        query, limit, leaves = results.states[0].query, results.states[0].limit, scratch.leaves
        point, count, steps = part(job.queries.points, query * tree.width, tree.width), -1, 0
        if limit < np.inf and strategy.may_sweep:
            if ensure_shortlist(tree, job, strategy.cell_sizes, position, limit, scratch):
                count = pick(tree, scratch.shortlist, scratch.cell.leaves, point, limit, leaves)
                steps = scratch.cell.leaves >> 2
            else:
                most = min(guessing.max_sweep_steps(scratch.guesser), MAX_SWEPT)
                count, steps = sweep(tree, job, query, point, limit, most, leaves)
        if count < 0:
            return descend(tree, job, results, point, scratch.frontier), steps
        return steps + read(tree, job, results, point, part(leaves, 0, count)), 0

    @kernel
    def search(
        tree: Tree,
        job: Job,
        results: ResultSets,
        strategy: Strategy,
        frontier: Frontier,
        budget: int,
    ) -> tuple[int, int]:
        """Answer queries until ``budget`` steps are spent. Returns how many, and the steps."""
        sides = view(stack_scratch(np.float64, LISTED_SIDES), tree.bounds)
        scratch = _Scratch(
            guesser=stack_scratch(GUESSER, 1)[0],
            cell=stack_scratch(_CELL, 1)[0],
            shortlist=Shortlist(slots=stack_scratch(np.int32, MAX_LISTED), bounds=sides),
            leaves=stack_scratch(np.int32, SWEEP_CAPACITY),
            frontier=frontier,
        )
        result, guesser, order = results.states[0], scratch.guesser, job.queries.order
        guessing.reset(guesser, job.queries.k)
        scratch.cell.end = spent = 0
        for position in range(len(order)):
            _fetch_upcoming(job, position, tree.width)
            guess, query_steps = guessing.propose(guesser, position, strategy.may_guess), 0
            while True:
                _open(job, result, order[position], guess)
                steps, wasted = offer_rows(tree, job, results, strategy, position, scratch)
                # If failed sweeps counted as the query's own, they would soon seem usual.
                query_steps, spent = query_steps + steps, spent + steps + wasted
                if _finish(job, results, guess):
                    break
                guess = guessing.propose_again(guesser, guess)
            needed = key_limit(job.database, result, result.worst)
            guessing.update(guesser, needed, query_steps, job.queries.k == 0)
            if spent >= budget:
                return position + 1, spent
        return len(order), spent

    return search

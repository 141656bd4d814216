"""Guessing how far a query must look, from the nearby queries before it.

A guess lets a query sweep the tree, which is quicker than descending it. A guess that proves too
small, a **miss**, costs time but never the answer: the query is asked again.
"""

import math
from typing import Any

import numpy as np

from nearkin.kernels.machine.compiler import inline

GUESSER = np.dtype(
    [
        ("typical", np.float64),  # the limit that recent queries turned out to need
        ("margin", np.float64),  # a guess is this many times the typical limit
        ("sweep_steps", np.float64),  # the usual cost of a query with a limit from the start
        ("descent_steps", np.float64),  # and of one without
        ("misses", np.int64),  # of the query in hand
        ("is_guessing", np.bool_),  # for the query in hand
    ],
    align=True,
)

_MAX_WIDTH = 5  # in more columns, a slight overestimate adds many leaves, unless k is large
_DESCEND_EVERY = 64  # queries, to check that guessing pays; for distant queries it does not
_DESCENT_STEP_COST = 2.25  # in steps of a sweep
_UNUSUAL = 4  # times the usual steps, at which a sweep gives up
_SECOND_GUESSES = 2
_FORGET = 8.0  # the typical limit drops at once to this many times the latest
# The newest query's weight in each running average.
_LIMIT_WEIGHT, _SWEEP_WEIGHT, _DESCENT_WEIGHT = 1 / 4, 1 / 8, 1 / 4
# These steer the margin until about one guess in twelve is too small.
_MARGIN_AFTER_MISS, _MARGIN_AFTER_HIT = 1.024, 0.998
_MIN_MARGIN, _MAX_MARGIN = 1.02, 4.0


def suits_guessing(width: int, k: int) -> bool:
    return width <= _MAX_WIDTH + k // 16


@inline
def reset(guesser: Any, k: int) -> None:
    guesser.typical, guesser.margin = np.inf, 1 + 2 / math.sqrt(k + 1)
    guesser.sweep_steps, guesser.descent_steps = 16.0, 0.0


@inline
def propose(guesser: Any, position: int, may_guess: bool) -> float:
    """A limit for the next query, or infinity if it should descend."""
    is_paying = guesser.sweep_steps < _DESCENT_STEP_COST * guesser.descent_steps
    guesser.is_guessing = may_guess and position % _DESCEND_EVERY > 0 and is_paying
    guesser.misses = 0
    return guesser.typical * guesser.margin if guesser.is_guessing else np.inf


@inline
def propose_again(guesser: Any, missed: float) -> float:
    guesser.misses += 1
    return missed * guesser.margin * guesser.margin if guesser.misses <= _SECOND_GUESSES else np.inf


@inline
def max_sweep_steps(guesser: Any) -> int:
    return int(_UNUSUAL * guesser.sweep_steps)


@inline
def update(guesser: Any, needed: float, steps: int, has_radius: bool) -> None:
    """Learn from an answered query: the limit that it needed, and the steps that it took."""
    change = _MARGIN_AFTER_HIT if guesser.is_guessing else 1.0
    margin = guesser.margin * (_MARGIN_AFTER_MISS if guesser.misses else change)
    guesser.margin = min(max(margin, _MIN_MARGIN), _MAX_MARGIN)
    typical = guesser.typical + (needed - guesser.typical) * _LIMIT_WEIGHT
    guesser.typical = min(typical, _FORGET * needed) if typical < np.inf else needed
    if guesser.is_guessing or has_radius:
        guesser.sweep_steps += (steps - guesser.sweep_steps) * _SWEEP_WEIGHT
    else:
        weight = _DESCENT_WEIGHT if guesser.descent_steps else 1.0
        guesser.descent_steps += (steps - guesser.descent_steps) * weight
        # Sweeps that once cost too much slowly get another chance.
        guesser.sweep_steps += (guesser.descent_steps - guesser.sweep_steps) / _DESCEND_EVERY

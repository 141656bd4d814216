"""The one vote that all estimators share: from neighbours to classes, probabilities or means."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import NO_FLOATS, NO_INT64, Array
from nearkin.kernels.learn import votes
from nearkin.kernels.learn.votes import Ballots, Mixtures
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import split
from nearkin.sklearn_internals import StrOptions

Weights = str | Callable[[Array], Any] | None

POWERS = {"distance": 1, "inverse_square": 2}
WEIGHT_NAMES = ("uniform", *POWERS, "gaussian")
WEIGHTS_CONSTRAINT = {"weights": [StrOptions(set(WEIGHT_NAMES)), callable, None]}
RADIUS_WEIGHTS_CONSTRAINT = {"weights": [StrOptions({"uniform", *POWERS}), callable, None]}

_SAFELY_INVERTED = 1e-150
ALL_ZERO = (
    "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
    "case if you are using a user-defined function."
)


class Election(NamedTuple):
    winners: Array  # class codes; -1 where nothing has weight
    scores: Array  # (queries, classes), or empty


def _check_not_negative(distances: Array) -> None:
    if (distances < 0).any():
        raise ValueError("weights by distance need distances that are not negative")


def _matches_alone(weights: Array, any_in_query: Callable[[Array], Array]) -> Array:
    """Where a query has infinite weights, as exact matches do, those rows alone vote."""
    is_exact = weights == np.inf
    return np.where(any_in_query(is_exact), is_exact, weights) if is_exact.any() else weights


def _inverse(distances: Array, power: int, any_in_query: Callable[[Array], Array]) -> Array:
    if distances.min(initial=1) > _SAFELY_INVERTED:
        return (1 / distances) ** power
    _check_not_negative(distances)
    with np.errstate(divide="ignore", over="ignore"):
        return _matches_alone(
            np.where(np.isnan(distances), 0, 1 / distances) ** power, any_in_query
        )


def _any_in_row(mask: Array) -> Array:
    return np.asarray(mask.any(axis=1, keepdims=True))


def _gaussian(distances: Array) -> Array:
    _check_not_negative(distances)
    known = np.where(np.isfinite(distances), distances, 0)
    bandwidth = known.max(axis=1, keepdims=True)
    weights = np.exp(-0.5 * (known / np.where(bandwidth > 0, bandwidth, 1)) ** 2)
    return np.where(np.isfinite(distances), weights, 0)


def _checked(weights: Any, shape: tuple[int, ...]) -> Array:
    weights = np.ascontiguousarray(weights, np.float64)
    if weights.shape != shape:
        raise ValueError(f"weights must return an array of shape {shape}, got {weights.shape}")
    if not (weights > -np.inf).all():
        raise ValueError("weights returned NaN, perhaps for a distance of 0")
    return weights


def nearest_ballots(distances: Array, rows: Array, weights: Weights) -> Ballots:
    rows, k = np.ascontiguousarray(rows, np.int64), rows.shape[1]
    if weights is None or weights == "uniform":
        values = NO_FLOATS
    elif callable(weights):
        values = _matches_alone(_checked(weights(distances), rows.shape), _any_in_row)
    elif weights == "gaussian":
        values = _gaussian(distances)
    else:
        values = _inverse(distances, POWERS[weights], _any_in_row)
    return Ballots(rows, np.ascontiguousarray(values, np.float64), NO_INT64, k, k)


def ballots_by_k(distances: Array, rows: Array, weights: Weights) -> Callable[[int], Ballots]:
    """Ballots for any smaller k, from one search."""
    if callable(weights) or weights == "gaussian":
        return lambda k: nearest_ballots(distances[:, :k].copy(), rows[:, :k], weights)
    ballots = nearest_ballots(distances, rows, weights)  # these weights do not depend on k
    return lambda k: ballots._replace(k=k)


def radius_ballots(found: Neighborhoods, weights: Weights) -> Ballots:
    distances, rows, offsets = found
    counts = np.diff(offsets)

    def any_in_query(mask: Array) -> Array:
        before = np.append(0, np.cumsum(mask))
        return np.repeat(np.diff(before[offsets]) > 0, counts)

    if weights is None or weights == "uniform":
        values = NO_FLOATS
    elif callable(weights):
        pieces = weights(split(distances, offsets))
        values = _matches_alone(
            _checked(np.concatenate([NO_FLOATS, *pieces]), rows.shape), any_in_query
        )
    else:
        values = _inverse(distances, POWERS[weights], any_in_query)
    return Ballots(rows, values, offsets.astype(np.int64), 0, 0)


def shares(ballots: Ballots) -> Array:
    """Each of the k places' share of its query's weight."""
    weights = ballots.weights if len(ballots.weights) else np.ones(ballots.rows.shape)
    return weights / weights.sum(axis=1, keepdims=True)


def count(ballots: Ballots) -> int:
    return len(ballots.rows) if ballots.k else len(ballots.offsets) - 1


def _check_weighty(ballots: Ballots, is_undecided: Array) -> None:
    if not ballots.k:
        is_undecided = is_undecided & (np.diff(ballots.offsets) > 0)
    if is_undecided.any():
        raise ValueError(ALL_ZERO)


def _check_decided(ballots: Ballots, class_weights: Array, winners: Array) -> None:
    if not class_weights.all() and (winners < 0).any():
        raise ValueError(
            "class_weight is 0 for all the neighbours of some query; use a small weight instead"
        )
    if len(ballots.weights):
        _check_weighty(ballots, winners < 0)


def elect_mixed(ballots: Ballots, voters: Mixtures, class_weights: Array) -> Election:
    """``elect`` with scores, where each of the ballots' rows is a mixture of classes."""
    winners = np.empty(count(ballots), np.int64)
    tally = np.zeros((len(winners), len(class_weights)))
    votes.elect_mixed(ballots, voters, class_weights, tally, winners)
    _check_decided(ballots, class_weights, winners)
    return Election(winners, tally)


def elect(
    ballots: Ballots,
    labels: Array,
    class_weights: Array,
    ties: str = "lowest",
    scores: bool = False,
) -> Election:
    """``labels`` holds each stored row's class code. Only a query with no neighbours gets -1."""
    winners = np.empty(count(ballots), np.int64)
    tally = np.zeros((len(winners) if scores else 1, len(class_weights)))
    votes.elect(ballots, labels, class_weights, ties == "nearest", tally, winners)
    _check_decided(ballots, class_weights, winners)
    if scores and ties == "nearest":
        # The least nudge makes the winner of a tie the most probable class too.
        tied = np.flatnonzero(tally.argmax(axis=1) != winners)
        tally[tied, winners[tied]] *= 1 + 2.0**-50
    return Election(winners, tally)


def probabilities(scores: Array) -> Array:
    totals = scores.sum(axis=1, keepdims=True)
    return scores / np.where(totals == 0, 1, totals)


def average(ballots: Ballots, values: Array) -> Array:
    """Means of (rows, outputs) float64 values; NaN, with a warning, for no neighbours."""
    means = np.empty((count(ballots), values.shape[1]))
    votes.average(ballots, values, values.shape[1], means)
    if (len(ballots.weights) or not ballots.k) and (is_empty := np.isnan(means[:, 0])).any():
        _check_weighty(ballots, is_empty)
        message = "One or more samples have no neighbors within specified radius; predicting NaN."
        warnings.warn(message, stacklevel=4)
    return means

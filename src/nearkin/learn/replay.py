"""Letting any scikit-learn scorer judge neighbours that have already been found."""

import copy
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearkin.kernels.votes import Ballots
from nearkin.learn.vote import Weights


def _are_equal(one: Any, other: Any) -> bool:
    if issparse(one) and issparse(other):
        return one.shape == other.shape and not (one != other).nnz
    return not (issparse(one) or issparse(other)) and np.array_equal(
        np.asarray(one, float), np.asarray(other, float), equal_nan=True
    )


def replaying(model: Any, X: Any, ballots: Ballots, weights: Weights, are_own: bool = False) -> Any:
    """A twin of a fitted kNN estimator, with the ballots' k, that answers ``X`` from them.

    If the rows ``are_own``, a new search would find each as its own neighbour, and is refused.
    """
    searching = copy.copy(model)
    searching.n_neighbors, searching.weights = ballots.k, weights

    def answer(queries: Any) -> Ballots:
        if queries is X or _are_equal(queries, X):
            return ballots
        if are_own:
            raise ValueError(
                "in leave-one-out, a scorer must predict all of the X that it is given"
            )
        return searching._ballots(queries)

    twin = copy.copy(searching)
    twin._ballots = answer
    return twin

"""Letting any scikit-learn scorer judge neighbours that have already been found."""

import copy
from typing import Any

from nearkin.kernels.votes import Ballots
from nearkin.learn.vote import Weights


def replaying(model: Any, X: Any, ballots: Ballots, weights: Weights) -> Any:
    """A twin of a fitted kNN estimator, with the ballots' k, that answers ``X`` from them."""
    searching = copy.copy(model)
    searching.n_neighbors, searching.weights = ballots.k, weights
    twin = copy.copy(searching)
    twin._ballots = lambda queries: ballots if queries is X else searching._ballots(queries)
    return twin

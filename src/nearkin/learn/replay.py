"""Letting any scikit-learn scorer judge neighbours that have already been found."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from nearkin.kernels.learn.votes import Ballots


def _are_equal(one: Any, other: Any) -> bool:
    if issparse(one) and issparse(other):
        return one.shape == other.shape and not (one != other).nnz
    return not (issparse(one) or issparse(other)) and np.array_equal(
        np.asarray(one, float), np.asarray(other, float), equal_nan=True
    )


class KnownAnswer(NamedTuple):
    """The ballots for some queries, which an estimator uses in place of a search."""

    queries: Any
    ballots: Ballots
    are_own: bool  # if so, a new search would find each row as its own neighbour

    def covers(self, queries: Any) -> bool:
        if queries is self.queries or _are_equal(queries, self.queries):
            return True
        if self.are_own:
            raise ValueError(
                "in leave-one-out, a scorer must predict all of the X that it is given"
            )
        return False

"""Keeping a group's rows from being each other's neighbours while a model is tuned."""

from collections.abc import Iterator

import numpy as np

from nearkin.arrays import Array

FOLDS = 6


def group_folds(groups: Array) -> Array | None:
    """Each row's fold, with groups dealt in the order they first come. None for only one group."""
    _, firsts, codes = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes] % FOLDS if len(firsts) > 1 else None


def fewest_others(folds: Array) -> int:
    """How many rows are outside the largest fold."""
    return len(folds) - int(np.bincount(folds).max())


def apart(folds: Array, anchors: Array) -> Iterator[tuple[Array, Array]]:
    """For each fold: which of the anchors are in it, and the rows of the other folds."""
    for fold in np.unique(folds[anchors]):
        yield np.flatnonzero(folds[anchors] == fold), np.flatnonzero(folds != fold)

"""``save`` and ``load``, for indexes and models. Only models import scikit-learn."""

import os
from typing import Any

from nearkin import forks
from nearkin.files import indexes
from nearkin.files.archives import kind_of
from nearkin.search.index import Index
from nearkin.search.threads import check_n_jobs


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an ``Index``, or a fitted ``AutoKNNClassifier`` or ``AutoKNNRegressor``, to one file.

    The file contains the rows. It is replaced whole or not at all, and whoever has mapped the
    earlier one keeps that.
    """
    if isinstance(model, Index):
        return indexes.save(model, path)
    with forks.postponed:
        from nearkin.files import models
    return models.save(model, path)


def load(
    path: str | os.PathLike[str],
    mmap: bool = False,
    *,
    metric: Any = None,
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Any:
    """Read an index or a model that nearkin saved. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
    mmap : bool, default=False
        Leave an index's dense rows in the file, where processes share them. All else is checked
        for damage, but those rows are not read until a search needs them.
    metric : callable, optional
        An index's metric if that is a function, which a file cannot hold.
    n_jobs : int, optional
        The most threads to use; by default, every core that the process may use.
    **metric_params
        That function's keywords.
    """
    n_jobs, kind = check_n_jobs(n_jobs), kind_of(path)
    if kind == "index":
        return indexes.load(path, mmap, n_jobs, metric, metric_params)
    if kind is None:
        raise ValueError(f"{path} is not a nearkin model file, nor an index file")
    if mmap or metric is not None or metric_params:
        raise ValueError(f"{path} is a model; mmap and metric are for indexes")
    with forks.postponed:
        from nearkin.files import models
    return models.load(path, n_jobs)

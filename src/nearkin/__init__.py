"""Exact nearest-neighbour search and learning.

Names are imported on first use, so that searching never loads scikit-learn and the command line's
help never loads Numba.
"""

from importlib import import_module
from typing import Any

from nearkin import forks, limits  # noqa: F401 (limits registers with threadpoolctl)

__version__ = "0.2.0"

_MODULES = {
    "search.index": ["Index"],
    "search.progress": ["show_progress"],
    "search.trees": ["KDTree", "BallTree"],
    "search.pairwise": ["distance", "pairwise_distances"],
    "learn.unsupervised": [
        "NearestNeighbors",
        "KNeighborsTransformer",
        "RadiusNeighborsTransformer",
        "kneighbors_graph",
        "radius_neighbors_graph",
    ],
    "learn.graphs": ["sort_graph_by_row_values"],
    "learn.outliers": ["LocalOutlierFactor"],
    "learn.imputing": ["KNNImputer"],
    "learn.classifiers": ["KNeighborsClassifier", "RadiusNeighborsClassifier"],
    "learn.choosing_k": ["KNeighborsClassifierCV", "KNeighborsRegressorCV"],
    "learn.adaptive": ["AdaptiveKNNClassifier"],
    "learn.weight_adjusted": ["WeightAdjustedKNNClassifier"],
    "learn.selection": ["NeighborsFeatureSelector"],
    "learn.editing": ["WilsonEditor", "Condenser"],
    "learn.auto.estimators": ["AutoKNNClassifier", "AutoKNNRegressor"],
    "files.saving": ["save", "load"],
    "cluster.kmeans": ["KMeans"],
    "cluster.choosing": ["choose_clusters"],
    "cluster.gmeans": ["GMeans"],
    "textbook.tree": ["TextbookKDTree"],
    "learn.regressors": ["KNeighborsRegressor", "RadiusNeighborsRegressor"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ("spatial", "plot", "dask")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with forks.postponed:
        module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    value = globals()[name] = module if name in _SUBMODULES else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]

"""Estimators for rows that do not fit one machine, on Dask. They need the ``dask`` extra."""

from nearkin.extras import require

require("dask", "dask", "distributed")

from nearkin.dask.kmeans import KMeans
from nearkin.dask.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

__all__ = ["KMeans", "KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

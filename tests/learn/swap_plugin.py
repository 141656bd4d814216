"""A pytest plugin that puts nearkin's classes in scikit-learn's place."""

import re

import pytest
import sklearn.cluster
import sklearn.impute
import sklearn.manifold
import sklearn.neighbors

import nearkin
from nearkin.learn import base

EXCUSED = {
    "test_auto_algorithm": "reads _fit_method",
    "test_neighbors_minkowski_semimetric_algo_warn": "reads _fit_method",
    "test_k_and_radius_neighbors_duplicates": "ties go to the lower row",
    "test_neighbors_validate_parameters": "haversine's width is checked in fit",
    r"test_neighbors_metrics\[.*(haversine|minkowski)\]": "the kd-tree takes haversine and weights",
}


def pytest_configure():
    # Not on import: collecting doctests imports this file, and our own tests need the real classes.
    ours = {name: getattr(nearkin, name) for name in nearkin.__all__}
    for module in (sklearn.neighbors, sklearn.impute):
        for name in set(ours) & set(module.__all__):
            setattr(module, name, ours[name])
    sklearn.neighbors._base.sort_graph_by_row_values = ours["sort_graph_by_row_values"]
    ours["LocalOutlierFactor"]._fit_X = property(base.rows_of)  # which one test reads
    for mixin in ("KNeighborsMixin", "RadiusNeighborsMixin"):
        setattr(sklearn.neighbors._base, mixin, getattr(base, mixin))


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in EXCUSED.items():
            if item.originalname == pattern or re.fullmatch(pattern, item.name):
                item.add_marker(pytest.mark.skip(reason=reason))

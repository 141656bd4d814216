"""A pytest plugin that puts nearkin's trees in SciPy's place."""

import pytest
import scipy.spatial

from nearkin import spatial
from nearkin.spatial.nodes import Node

EXCUSED = {
    "test_query_pairs_eps": "expects eps to add pairs beyond r, where our answer is exact",
    "test_kdtree_weights": "calls the private _build_weights",
    "test_ckdtree_parallel": "expects an error where os.cpu_count() is None; our count has a floor",
    "test_kdtree_attributes": "expects the data itself, where we keep a copy",
}


def pytest_configure():
    # Not on import: collecting doctests imports this file, and our own tests need the real classes.
    scipy.spatial.KDTree, scipy.spatial.cKDTree = spatial.KDTree, spatial.cKDTree
    scipy.spatial._ckdtree.cKDTreeNode = Node


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXCUSED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))

"""scikit-learn's own installed tests, with our classes in place of theirs."""

import sklearn.neighbors

from tests.processes import passes_with_plugin

MODULES = ["test_neighbors", "test_graph", "test_neighbors_pipeline", "test_lof"]


def test_the_oracle_in_this_process_is_scikit_learns_own():
    homes = {getattr(sklearn.neighbors, name).__module__ for name in ("KDTree", "NearestNeighbors")}
    assert all(home.startswith("sklearn.") for home in homes)


def test_scikit_learns_tests_pass_with_our_classes():
    modules = [f"sklearn.neighbors.tests.{name}" for name in MODULES]
    modules += ["sklearn.impute.tests.test_knn", "sklearn.impute.tests.test_common"]
    assert passes_with_plugin("tests.learn.swap_plugin", *modules) > 300

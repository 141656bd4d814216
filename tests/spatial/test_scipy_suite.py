"""SciPy's own installed tests, with our trees in place of theirs."""

from tests.processes import passes_with_plugin


def test_scipys_tests_pass_with_our_trees():
    assert passes_with_plugin("tests.spatial.swap_plugin", "scipy.spatial.tests.test_kdtree") > 220

"""scikit-learn's own installed tests, with our classes in place of theirs."""

import re
import subprocess
import sys
from pathlib import Path

import sklearn.neighbors

MODULES = ["test_neighbors", "test_graph", "test_neighbors_pipeline"]


def test_the_oracle_in_this_process_is_scikit_learns_own():
    homes = {getattr(sklearn.neighbors, name).__module__ for name in ("KDTree", "NearestNeighbors")}
    assert all(home.startswith("sklearn.") for home in homes)


def test_scikit_learns_tests_pass_with_our_classes():
    modules = [f"sklearn.neighbors.tests.{name}" for name in MODULES]
    options = [
        "-p",
        "tests.learn.swap_plugin",
        "-p",
        "no:cacheprovider",
        "-o",
        "addopts=",
        "-q",
        "--tb=short",
    ]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 300

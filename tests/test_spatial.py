import pickle

import numpy as np
import pytest
import scipy.spatial

from nearkin.spatial import KDTree, cKDTree


@pytest.fixture
def trees(rng):
    points = rng.random((60, 3))
    return cKDTree(points, 8), scipy.spatial.KDTree(points, 8)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (0, 3), (4, 2, 3)])
@pytest.mark.parametrize("k", [1, 3, 70, [1], [4, 2, 99]])
@pytest.mark.parametrize(
    "options", [{}, {"p": 1}, {"p": 3, "workers": 2}, {"distance_upper_bound": 0.2}]
)
def test_query_equals_scipys(rng, trees, shape, k, options):
    x = rng.random(shape)
    for ours, theirs in zip(*(tree.query(x, k, **options) for tree in trees), strict=True):
        np.testing.assert_allclose(ours, theirs, strict=True)


def test_the_upper_bound_is_strict_as_in_scipy():
    for kind in (KDTree, scipy.spatial.KDTree):
        assert kind([[0.0], [2.0]]).query([3.0], distance_upper_bound=1) == (np.inf, 2)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (4, 2, 3)])
def test_ball_queries_equal_scipys(rng, trees, shape):
    x, r = rng.random(shape), rng.random(shape[:-1]) / 2
    ours, theirs = (tree.query_ball_point(x, r, p=np.inf, return_sorted=True) for tree in trees)
    assert type(ours) is type(theirs)
    assert ours == theirs if len(shape) == 1 else ours.tolist() == theirs.tolist()
    np.testing.assert_array_equal(
        *(tree.query_ball_point(x, 0.3, return_length=True) for tree in trees)
    )


def test_pairs_and_attributes_equal_scipys(trees):
    ours, theirs = pickle.loads(pickle.dumps(trees[0])), trees[1]
    assert ours.query_pairs(0.2) == theirs.query_pairs(0.2)
    assert ours.query_pairs(0.2, output_type="ndarray").tolist() == sorted(
        map(list, theirs.query_pairs(0.2))
    )
    for name in ("data", "n", "m", "mins", "maxes"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_an_empty_tree_misses():
    tree = KDTree(np.empty((0, 2)))
    assert (tree.query([0, 0]), tree.query_ball_point([0, 0], 1), tree.query_pairs(1)) == (
        (np.inf, 0),
        [],
        set(),
    )


def test_unsupported_arguments_are_refused(trees):
    with pytest.raises(NotImplementedError, match="boxsize"):
        KDTree([[0.5]], boxsize=1)
    with pytest.raises(NotImplementedError, match="eps"):
        trees[0].query([0, 0, 0], eps=0.1)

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


@pytest.mark.parametrize("boxsize", [None, 1.0, [1, 0, 2]])
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_two_trees_equal_scipys(rng, boxsize, p):
    A, B, radii = rng.random((300, 3)), rng.random((400, 3)), [-1, 0, 0.05, 0.2, 0.2, 0.7, 3]
    A[:5] = B[:5]
    ours, theirs = (
        [kind(A, boxsize=boxsize), kind(B, boxsize=boxsize)]
        for kind in (KDTree, scipy.spatial.KDTree)
    )

    def both(method, *arguments, **options):
        return [
            getattr(one, method)(other, *arguments, p=p, **options) for one, other in (ours, theirs)
        ]

    np.testing.assert_equal(*both("query_ball_tree", 0.2))
    for weights in (None, (rng.random(300), None), (rng.random(300), rng.random(400))):
        np.testing.assert_allclose(*both("count_neighbors", radii[1:], weights=weights))
        np.testing.assert_allclose(
            *both("count_neighbors", radii[1:], weights=weights, cumulative=False), atol=1e-7
        )
    assert ours[0].count_neighbors(ours[1], -1) == 0
    for kind in ("dok_matrix", "coo_matrix"):
        found, expected = both("sparse_distance_matrix", 0.2, output_type=kind)
        assert (type(found), found.nnz) == (type(expected), expected.nnz)
        np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-15)
    assert ours[0].query_pairs(0.1, p) == theirs[0].query_pairs(0.1, p)


def test_pykdtrees_inputs():
    tree = KDTree(np.array([0.0, 2, 10]))
    distances, rows = tree.query(
        np.array([3.0, 7]), k=2.0, eps=0.5, distance_upper_bound=None, sqr_dists=True
    )
    assert (distances.tolist(), rows.tolist()) == ([[1, 9], [9, 25]], [[1, 0], [2, 1]])
    assert (tree.leafsize, tree.boxsize, tree.indices.tolist(), tree.size) == (
        10,
        None,
        [0, 1, 2],
        1,
    )

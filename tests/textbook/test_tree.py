import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin import TextbookKDTree
from tests.oracle import KINDS, assert_nearest, make_data, plain_distances

SIX = [(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)]


def recursive_preorder(points, choose, depth=0):
    if not len(points):
        return []
    points, middle = points[points[:, choose(points, depth)].argsort()], len(points) // 2
    sides = (
        recursive_preorder(side, choose, depth + 1)
        for side in (points[:middle], points[middle + 1 :])
    )
    return [tuple(points[middle]), *next(sides), *next(sides)]


def test_the_textbooks_trees():
    other = TextbookKDTree([(2, 3), (5, 7), (9, 6), (4, 5), (6, 4), (7, 2)])
    assert list(other.preorder()) == [(6, 4), (4, 5), (2, 3), (5, 7), (9, 6), (7, 2)]
    tree = TextbookKDTree(SIX)
    assert list(tree.preorder()) == [(7, 2), (5, 4), (2, 3), (4, 7), (9, 6), (8, 1)]
    assert tree.nearest((2.1, 3.1)).distances == pytest.approx(0.1414, abs=1e-4)
    assert tree.nearest((3, 5), 3).indices.tolist() == [0, 1, 3]
    assert tree.nearest((3, 5)).indices.tolist() == [0]


def test_the_steps_of_a_search():
    found = TextbookKDTree(SIX).nearest((2, 4.5))
    assert [(step.action, step.node) for step in found.steps] == [
        ("descend", 5), ("descend", 1), ("descend", 3), ("improve", 3), ("backtrack", 1),
        ("improve", 1), ("descend", 0), ("improve", 0), ("backtrack", 5), ("prune", 5),
    ]  # fmt: skip
    assert found.steps[-1][2:6] == (0, 5, 1.5, (0,))
    assert (found.nodes_visited, found.points.tolist()) == (4, [[2, 3]])


@pytest.mark.parametrize(
    ("axis", "choose"),
    [
        ("cycle", lambda points, depth: depth % 3),
        ("variance", lambda points, _: points.var(axis=0).argmax()),
    ],
)
def test_the_tree_is_the_recursive_one(rng, axis, choose):
    points = rng.random((257, 3))
    assert list(TextbookKDTree(points, axis).preorder()) == recursive_preorder(points, choose)


@settings(max_examples=80)
@given(
    st.integers(0, 2**32),
    st.sampled_from(KINDS),
    st.sampled_from(["cycle", "variance"]),
    st.sampled_from(["exact", "sampled"]),
)
def test_neighbours_match_the_oracle(seed, kind, axis, median):
    rng = np.random.default_rng(seed)
    values = make_data(rng, kind, rng.integers(8, 200), rng.integers(1, 5))
    k = int(rng.integers(1, 7))
    found = TextbookKDTree(values[1:], axis, median).nearest(values[0], k)
    assert_nearest(
        (found.distances[None], found.indices[None]),
        plain_distances(values[:1], values[1:], "euclidean"),
        k,
    )

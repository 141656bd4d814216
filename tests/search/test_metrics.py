import numba
import numpy as np
import pytest
import sklearn.metrics
import sklearn.neighbors
from scipy.sparse import csr_array, csr_matrix

from nearkin import BallTree, Index, KDTree, NearestNeighbors, distance, pairwise_distances
from tests.oracle import assert_nearest, assert_within, make_index, scipy_distances

NAMES = sorted(set().union(*sklearn.neighbors.VALID_METRICS.values()) - {"precomputed", "pyfunc"})
BOOLEAN = [
    "jaccard",
    "dice",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
    "yule",
]
CASES = [(name, {}) for name in NAMES if name not in ("seuclidean", "mahalanobis")] + [
    ("seuclidean", {"V": np.geomspace(1e-3, 50, 12)}),
    ("mahalanobis", {"VI": np.eye(12) + 0.6}),
    ("mahalanobis", {"VI": np.ones((12, 12))}),
    *[("minkowski", {"p": p}) for p in (0.5, 1.2, 1.7, 3, 4.5, 9)],
    *[("minkowski", {"p": p, "w": np.arange(12.0)}) for p in (1, 2, 3, np.inf)],
]


def sample(rng, name):
    values = rng.random((460, 12))
    if name == "haversine":
        return (values[:, :2] - 0.5) * [np.pi, 2 * np.pi]
    if name == "nan_euclidean":
        return np.where(rng.random(values.shape) < 0.1, np.nan, values)
    if name in BOOLEAN:
        return np.column_stack([values > 0.6, np.ones(460)])
    return np.floor(values * 3) if name == "hamming" else values


def reference(Q, X, name, params):
    if name in ("haversine", "nan_euclidean"):
        return sklearn.metrics.pairwise_distances(Q, X, name)
    aliases = {"l1": "cityblock", "l2": "euclidean", "p": "minkowski", "infinity": "chebyshev"}
    return scipy_distances(
        Q, X, {**aliases, "sokalmichener": "rogerstanimoto"}.get(name, name), **params
    )


@pytest.mark.parametrize(("name", "params"), CASES)
def test_every_metric_has_the_usual_values_and_one_answer(rng, name, params):
    X, Q = np.split(sample(rng, name), [400])
    matrix = pairwise_distances(Q, X, name, **params)
    np.testing.assert_allclose(matrix, reference(Q, X, name, params), rtol=1e-9, atol=1e-7)
    assert distance(Q[0], X[1], name, **params) == matrix[0, 1]
    is_singular = "VI" in params and (params["VI"] == 1).all()
    has_kd_tree = name in KDTree.valid_metrics and not is_singular
    for engine in ["auto", "ball_tree", "none", "int8"] + ["kd_tree"] * has_kd_tree:
        index = make_index(X, engine, name, **params)
        assert_nearest(index.query(Q, 7), matrix, 7)
        assert_within(index, Q, matrix, matrix[:, 3])


def test_textbook_cosine():
    assert distance([3, 45, 7, 2], [2, 54, 13, 15], "cosine") == pytest.approx(
        1 - 0.97228, abs=1e-5
    )


def test_rows_with_nothing_in_common_come_last_at_nan():
    distances, rows = Index([[np.nan, 1], [5, np.nan]], "nan_euclidean").query([[1, np.nan]], 2)
    assert rows.tolist() == [[1, 0]]
    np.testing.assert_allclose(distances, [[32**0.5, np.nan]])


def test_precomputed(rng):
    own, others = rng.integers(9, size=(50, 50)).astype(float), rng.random((7, 50))
    index = Index(own, "precomputed")
    assert_nearest(index.query(others, 4), others, 4)
    np.fill_diagonal(own, np.inf)
    assert_nearest(index.query(None, 4), own, 4)


def stretched(x, y, factor=1.0):
    return factor * np.abs(x - y).sum()


@pytest.mark.parametrize("function", [stretched, numba.njit(stretched)])
@pytest.mark.parametrize(("algorithm", "used"), [("auto", "brute"), ("ball_tree", "ball_tree")])
def test_callables(rng, function, algorithm, used):
    X, Q = np.split(rng.integers(30, size=(330, 2)).astype(np.float32), [300])
    index = Index(X, function, algorithm=algorithm, factor=2.0)
    assert_nearest(index.query(Q, 5), 2 * scipy_distances(Q, X, "manhattan"), 5)
    assert index.algorithm_ == used


def test_a_ball_tree_prunes_with_a_callable(rng):
    calls = []
    tree = BallTree(rng.random((3000, 2)), metric=lambda x, y: calls.append(1) or stretched(x, y))
    calls.clear()
    tree.query([[0.5, 0.5]])
    assert len(calls) < 750


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit])
def test_a_callables_failure_reaches_the_caller(wrap):
    def failing(x, y):
        if x[0] < 5:
            raise KeyError("mine")
        return 0.0

    with pytest.raises(KeyError, match="mine"):
        Index([[0], [1]], wrap(failing)).query([[0]])
    with pytest.raises(ValueError, match="NaN"):
        Index([[0], [1]], wrap(lambda x, y: np.nan)).query([[0]])


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit])
def test_a_metrics_arguments_are_those_at_the_time_of_building(wrap):
    weighted, w = wrap(lambda x, y, w: (w * np.abs(x - y)).sum()), np.ones(1)
    first = Index([[1.0]], weighted, w=w)
    assert first.query([[0]])[0].item() == 1
    w *= 2
    assert Index([[1.0]], weighted, w=w).query([[0]])[0].item() == 2
    assert first.query([[0]])[0].item() == 1


@pytest.mark.parametrize(
    ("convert", "function"),
    [
        (csr_matrix, lambda a, b: 1e6 - (a * b.T).toarray().item()),
        (csr_array, lambda a, b: 1e6 - (a * b).sum()),
        (np.uint8, lambda a, b: np.unpackbits(a ^ b).sum()),
        (np.uint8, numba.njit(lambda a, b: (a ^ b).sum())),
        (lambda X: X > 99, lambda a, b: (a & ~b).sum() + (b & ~a).sum()),
    ],
)
def test_a_metric_gets_the_rows_that_scikit_learn_gives_it(rng, convert, function):
    X, Q = (convert(rng.integers(256, size=(count, 6))) for count in (30, 4))
    ours, theirs = (
        kind(metric=function, algorithm="brute").fit(X).kneighbors(Q)[0]
        for kind in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
    )
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(np.sort(pairwise_distances(Q, X, function))[:, :5], theirs)


def test_a_metrics_differences_never_wrap_around():
    assert Index(np.uint8([[16], [3]]), stretched).query(np.uint8([[0]]), 2)[0].tolist() == [
        [3, 16]
    ]

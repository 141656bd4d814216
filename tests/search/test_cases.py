"""Small inputs with known answers, each standing for a kind of fault."""

import numpy as np
import pytest

from tests.oracle import ENGINES, make_index

pytestmark = pytest.mark.parametrize("engine", ENGINES)
SIX_POINTS = [[2, 3], [5, 4], [9, 6], [4, 7], [8, 1], [7, 2]]


@pytest.mark.parametrize(
    ("X", "query", "options", "rows", "distances"),
    [
        ([[-2], [2], [9]], [0], {}, [0], [2]),
        (np.float32([[4096.5], [4096.25]]), [4096], {}, [1, 0], [0.25, 0.5]),
        ([[1700000003], [1700000001]], [1700000000], {}, [1, 0], [1, 3]),
        (np.uint8([[16], [3]]), np.uint8([0]), {}, [1, 0], [3, 16]),
        ([[9, 0], [7, 0]], [0, 0], {"metric": "minkowski", "p": 400}, [1], [7]),
        ([[9, 10], [1, 12]], [0, 0], {"metric": "minkowski", "p": 3}, [0], [1729 ** (1 / 3)]),
        ([[1, 12], [9, 10]], [0, 0], {"metric": "minkowski", "p": 3}, [0], [1729 ** (1 / 3)]),
        ([[0, 0], [1, 3]], [1, 0], {"metric": "cosine"}, [1, 0], [1 - 1 / 10**0.5, 1]),
        ([[0.1] * 3, [1, 2, 4]], [1, 2, 4], {"metric": "correlation"}, [1, 0], [0, 1]),
        ([[3e200, 4e200], [3e-200, 4e-200]], [0, 0], {}, [1, 0], [5e-200, 5e200]),
        (np.float32([[1], [1 + 2**-23]]), [1 + 2**-24 + 2**-40], {}, [1], [2**-24 - 2**-40]),
        (SIX_POINTS, [3, 5], {}, [0, 1, 3], [5**0.5] * 3),
        (SIX_POINTS, [3, 5], {}, [0], [5**0.5]),
    ],
)
def test_known_answers_alone_and_in_a_batch(engine, X, query, options, rows, distances):
    index = make_index(X, engine, **options)
    for count in (1, 600):
        answer = index.query(np.tile(query, (count, 1)), len(rows))
        assert answer[1].tolist() == [rows] * count
        np.testing.assert_allclose(answer[0], [distances] * count, rtol=1e-15)


def test_self_is_left_out_by_row_number(engine):
    assert make_index([[3], [3], [8]], engine).query(None, 1)[1].tolist() == [[1], [0], [0]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_a_stored_row_is_at_exactly_zero(engine, metric, rng):
    X = rng.standard_normal((300, 9)).astype(np.float32)
    assert not make_index(X, engine, metric).query(X, 1)[0].any()


def test_the_reported_distance_is_inside_the_radius(engine):
    index = make_index([[1, 1, 1]], engine)
    radius = index.query([[0, 0, 0]], 1)[0][0, 0]
    assert index.query_radius([[0, 0, 0]], radius)[0].tolist() == [0]
    assert index.query_radius([[0, 0, 0]], np.nextafter(radius, 0))[0].tolist() == []


def test_many_duplicates(engine):
    index = make_index(np.repeat([[0.25], [0.75]], 150_000, axis=0), engine)
    assert index.query([[0.3]], 3)[1].tolist() == [[0, 1, 2]]


def test_no_queries(engine):
    index = make_index(SIX_POINTS, engine)
    assert [(part.shape, part.dtype) for part in index.query(np.empty((0, 2)), 3)] == [
        ((0, 3), np.float64),
        ((0, 3), np.int64),
    ]
    assert index.query_radius(np.empty((0, 2)), 1).shape == (0,)


def test_the_callers_arrays_are_neither_kept_nor_changed(engine):
    X = np.array([[0.0], [10.0]])
    index = make_index(X, engine)
    assert X.tolist() == [[0], [10]]
    X[0] = 99
    index.rows()[0][:] = 99
    assert [part.item() for part in index.query([[1]], 1)] == [1, 0]


def test_the_dating_table(engine, data_folder):
    index = make_index(np.loadtxt(data_folder / "datingTestSet2.txt")[:999, :3], engine)
    query = [[43757, 7.882601, 1.332446]]
    distances, rows = index.query(query, 3)
    assert rows.tolist() == [[461, 575, 15]]
    np.testing.assert_allclose(distances, [[6.49498394, 78.07623758, 84.22125611]])
    assert index.query_radius(query, 100)[0].tolist() == [15, 461, 575]

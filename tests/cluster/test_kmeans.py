import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from nearkin import KMeans
from nearkin.cluster.dense import DenseRows
from nearkin.kernels.machine.instructions import HAS_BYTE_PRODUCTS
from tests.oracle import KINDS, make_data, plain_distances


def plain_lloyd(X, centres, weights, iterations):
    for _ in range(iterations):
        labels = plain_distances(X, centres, "euclidean").argmin(axis=1)
        members = (labels == np.arange(len(centres))[:, None]) * weights
        centres = members @ X / members.sum(axis=1, keepdims=True)
    return centres


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=150)
@given(
    st.integers(0, 2**32),
    st.sampled_from(KINDS),
    st.sampled_from([1, 2, 3, 9, 47, 48, 70]),
    st.sampled_from([1, 3, 17, 70]),
)
def test_bounds_never_change_a_label(seed, kind, columns, clusters):
    rng = np.random.default_rng(seed)
    X = make_data(rng, kind, 900, columns).astype(rng.choice([np.float32, np.float64]))
    model = KMeans(clusters, init=X[:clusters], max_iter=int(rng.choice([1, 2, 5, 30])), tol=0).fit(
        X
    )
    distances = plain_distances(X, model.cluster_centers_, "euclidean")
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(model.predict(csr_array(X)), model.labels_)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize(("columns", "clusters"), [(2, 40), (20, 9), (60, 21)])
def test_the_result_is_plain_lloyds(rng, convert, columns, clusters):
    X, weights = rng.standard_normal((2000, columns)), rng.uniform(0.5, 2, 2000)
    model = KMeans(clusters, init=X[:clusters], max_iter=12, tol=0).fit(
        convert(X), sample_weight=weights
    )
    np.testing.assert_allclose(
        model.cluster_centers_, plain_lloyd(X, X[:clusters], weights, 12), atol=1e-12
    )


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("init", ["k-means++", "random", "one far centre"])
def test_it_agrees_with_scikit_learn(rng, convert, init):
    X = convert(rng.standard_normal((800, 5)))
    init = np.diag([1, 1, 1, 1, 99.0]) if init == "one far centre" else init  # which starts empty
    ours, theirs = (
        kind(5, init=init, random_state=3).fit(X) for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize(("columns", "clusters"), [(3, 30), (60, 30), (60, 200)])
def test_a_seed_gives_one_result_on_any_number_of_threads(rng, columns, clusters):
    X = rng.standard_normal((30_000, columns))
    assert DenseRows(X, 1).run(X[:clusters], np.ones(len(X)))._is_filtered == (
        clusters == 200 and HAS_BYTE_PRODUCTS
    )
    one, many = (KMeans(clusters, random_state=1, max_iter=10, n_jobs=n).fit(X) for n in (1, 5))
    np.testing.assert_array_equal(one.cluster_centers_, many.cluster_centers_)
    assert one.inertia_ == many.inertia_


def test_sparse_rows_get_exact_distances(rng):
    X = csr_array([[1e8], [1e8 + 1]])
    assert KMeans(1).fit(X).transform(X).tolist() == [[0.5], [0.5]]
    assert KMeans(1).fit(csr_array([[1e9, 0], [1e9, 1]])).inertia_ == 0.5
    X = make_data(rng, "zeros", 300, 40) * 1e3
    model = KMeans(7, random_state=0).fit(csr_array(X))
    exact = plain_distances(X, model.cluster_centers_, "euclidean")
    np.testing.assert_array_equal(model.transform(csr_array(X)), exact)
    assert model.inertia_ == -model.score(X)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("size", [1e9, 1e24, 1e140])
@pytest.mark.parametrize("row", [0, 501])
def test_a_huge_outlier_does_not_spoil_the_seeding(rng, convert, size, row):
    X = rng.random((1000, 2))
    others = KMeans(7, max_iter=1, random_state=0).fit(X).inertia_
    X[row] = size
    assert KMeans(8, max_iter=1, random_state=0).fit(convert(X)).inertia_ < 1.25 * others


def test_too_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = KMeans(3, random_state=0).fit([[1], [1], [1], [6], [6]])
    assert model.inertia_ == 0
    assert model.n_iter_ <= 2


def test_cancellation():
    assert (
        KMeans(2, random_state=0).fit(np.float32([[4096], [4096.5], [-4096], [-4096.5]])).inertia_
        == 0.25
    )


def test_a_huge_row_that_passes_through_a_cluster_leaves_no_trace():
    X = np.array([[1.0], [2.0], [1e18], [1.5e18]])
    assert KMeans(2, init=[[0], [2.5e18]]).fit(X).cluster_centers_.tolist() == [[1.5], [1.25e18]]


@pytest.mark.parametrize(("columns", "clusters"), [(2, 64), (30, 7), (130, 70)])
def test_many_blocks_on_more_threads_than_cores_give_plain_lloyds(rng, columns, clusters):
    X = rng.standard_normal((9000, columns))
    model = KMeans(clusters, init=X[:clusters], max_iter=5, tol=0, n_jobs=8).fit(X)
    expected = plain_lloyd(X, X[:clusters], np.ones(len(X)), 5)
    np.testing.assert_allclose(model.cluster_centers_, expected, atol=1e-12)
    np.testing.assert_array_equal(model.predict(np.asfortranarray(X)), model.labels_)


@pytest.mark.parametrize("clusters", [2, 40, 1100])  # the last draws more than eight candidates
def test_seeding_draws_scikit_learns_centres(rng, clusters):
    X = rng.integers(-500, 500, (1300, 3)).astype(float)
    ours, theirs = (
        kind(clusters, max_iter=1, random_state=2).fit(X)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    np.testing.assert_allclose(ours.cluster_centers_[:40], theirs.cluster_centers_[:40], atol=30)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=0.05)


def test_values_whose_squares_overflow_are_refused():
    for X in ([[1.0], [2.0], [1e200]], np.append(np.ones(999), 1e200)[:, None]):
        with pytest.raises(ValueError, match="squares overflow"):
            KMeans(2).fit(X)


def test_accepted_parameters_do_not_excuse_equal_ones_of_another_type():
    KMeans(2).fit([[0], [1]])
    with pytest.raises(ValueError, match="n_clusters"):
        KMeans(2.0).fit([[0], [1]])


@pytest.mark.parametrize("columns", [3, 16, 101])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_is_right_to_the_last_place(rng, columns, dtype):
    X = (rng.standard_normal((300, columns)) + 1000).astype(dtype)
    model = KMeans(37, random_state=0).fit(X)
    X[0] = model.cluster_centers_[5]
    found, exact = model.transform(X), plain_distances(X, model.cluster_centers_, "euclidean")
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, exact.astype(dtype))


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
@pytest.mark.parametrize("centres", [np.ones((2, 2)), np.ones((0, 3)), np.full((2, 3), np.nan)])
def test_centres_set_by_hand_are_checked(rng, method, centres):
    model = KMeans(2).fit(X := rng.random((20, 3)))
    model.cluster_centers_ = centres
    with pytest.raises(ValueError, match="cluster_centers_"):
        getattr(model, method)(X)

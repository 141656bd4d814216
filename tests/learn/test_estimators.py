import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=120)
@given(
    st.integers(0, 2**32),
    st.sampled_from(
        [
            "KNeighborsClassifier",
            "KNeighborsRegressor",
            "RadiusNeighborsClassifier",
            "RadiusNeighborsRegressor",
        ]
    ),
    st.sampled_from(["auto", "kd_tree", "ball_tree", "brute"]),
    st.sampled_from(["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "canberra"]),
    st.sampled_from(["uniform", "distance", np.cosh]),
    st.sampled_from([np.asarray, pd.DataFrame, np.ndarray.tolist, csr_array]),
    st.sampled_from([(), (3,)]),
)
def test_predictions_equal_scikit_learns(seed, name, algorithm, metric, weights, convert, outputs):
    rng = np.random.default_rng(seed)
    X, Q, y = rng.random((70, 3)), rng.random((15, 3)), rng.integers(3, size=(70, *outputs))
    if convert is csr_array or metric in ("cosine", "canberra"):
        algorithm = "brute"
        metric = metric if metric == "cosine" or convert is not csr_array else "l1"
    options = {"algorithm": algorithm, "metric": metric, "weights": weights}
    if name.startswith("Radius"):
        options |= {"radius": 1.4, "weights": "distance" if callable(weights) else weights}
    if name.endswith("Classifier"):
        y = np.array(["ant", "bee", "cat"])[y]
    ours, theirs = (
        getattr(module, name)(**options).fit(convert(X), y)
        for module in (nearkin, sklearn.neighbors)
    )
    for queries in (convert(Q), None):
        if name.endswith("Classifier"):
            np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
            np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
        else:
            np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))


def test_exact_matches_alone_vote():
    assert (
        KNeighborsRegressor(3, weights="distance").fit([[5], [5], [6]], [10, 20, 90]).predict([[5]])
        == 15
    )


@pytest.mark.parametrize(("ties", "winner"), [("lowest", 0), ("nearest", 1)])
def test_a_tied_vote(ties, winner):
    model = KNeighborsClassifier(2, ties=ties).fit([[1], [4]], [1, 0])
    assert model.predict([[0]]) == model.predict_proba([[0]]).argmax() == winner


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_weights_that_are_all_zero_are_an_error(kind):
    with pytest.raises(ValueError, match="zero weights"):
        kind(2, weights=lambda d: np.exp(-1e4 * d)).fit([[1], [4]], [1, 0]).predict([[0]])


def test_an_empty_radius():
    model = nearkin.RadiusNeighborsRegressor(0.6).fit([[0], [1]], [4, 6])
    with pytest.warns(UserWarning, match="no neighbors"):
        np.testing.assert_array_equal(model.predict([[50], [0.5]]), [np.nan, 5])


def test_gaussian_and_class_weights():
    X = [[1], [2], [4], [50]]
    y = [0, 0, 1, 0]
    weights = np.exp(-0.5 * (np.array([1, 2, 4]) / 4) ** 2)
    assert KNeighborsRegressor(3, weights="gaussian").fit(X, y).predict([[0]]) == pytest.approx(
        weights[2] / weights.sum()
    )
    for class_weight in ("balanced", {1: 3}):
        model = KNeighborsClassifier(3, class_weight=class_weight).fit(X, y)
        np.testing.assert_allclose(model.predict_proba([[0]]), [[0.4, 0.6]])


def test_partial_fit_equals_fit(rng):
    X = rng.random((300, 3))
    labels = np.sort(rng.choice(["z", "yy", "xxx"], 300))[::-1]
    amounts = rng.random(300)
    for make, y in (
        (lambda: KNeighborsClassifier(class_weight="balanced"), labels),
        (KNeighborsRegressor, amounts),
    ):
        grown = make()
        for block in np.array_split(np.arange(300), 17):
            grown.partial_fit(X[block], y[block])
        np.testing.assert_array_equal(grown.predict(X + 0.01), make().fit(X, y).predict(X + 0.01))
    declared = KNeighborsClassifier(1, class_weight={1: 3}).partial_fit([[0]], [0], classes=[0, 1])
    assert declared.predict_proba([[0]]).tolist() == [[1, 0]]


def test_a_failed_refit_does_not_mix_two_models():
    model = KNeighborsClassifier(1).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="2 dimensions"):
        model.set_params(metric="haversine").fit([[0], [1]], [1, 0])
    with pytest.raises(ValueError, match="not fitted"):
        model.predict([[0]])


def test_grid_search_in_processes_and_memory_maps(rng, tmp_path):
    X, y = rng.random((200, 3)), rng.integers(2, size=200)
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), kind()),
            {"kneighborsclassifier__n_neighbors": [1, 5]},
            n_jobs=2,
        ).fit(X, y)
        for kind in (KNeighborsClassifier, sklearn.neighbors.KNeighborsClassifier)
    )
    np.testing.assert_array_equal(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    )
    joblib.dump(ours.best_estimator_, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(mapped.predict(X), theirs.predict(X))
    assert mapped[-1].partial_fit(X[:1], y[:1]).n_samples_fit_ == 201


@pytest.mark.parametrize(
    "last",
    [
        DBSCAN(0.15, metric="precomputed"),
        sklearn.neighbors.LocalOutlierFactor(metric="precomputed"),
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0),
    ],
)
def test_the_transformer_feeds_other_estimators(rng, last):
    X, method = rng.random((60, 2)), "fit_transform" if isinstance(last, TSNE) else "fit_predict"
    ours, theirs = (
        getattr(make_pipeline(module.KNeighborsTransformer(n_neighbors=25), last), method)(X)
        for module in (nearkin, sklearn.neighbors)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)

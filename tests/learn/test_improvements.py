import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_classification
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.preprocessing import scale

import nearkin
from nearkin import Condenser, KNeighborsClassifier, KNeighborsClassifierCV, WilsonEditor

X, Y = make_classification(160, 5, n_informative=3, n_classes=3, flip_y=0.1, random_state=0)


@pytest.mark.parametrize(
    ("name", "cv", "scoring", "weights"),
    [
        ("Classifier", 4, None, "uniform"),
        ("Classifier", GroupKFold(3), "balanced_accuracy", "distance"),
        ("Classifier", 3, "roc_auc_ovr", "gaussian"),
        ("Regressor", TimeSeriesSplit(3), None, "distance"),
        ("Regressor", 3, "neg_mean_absolute_error", np.cosh),
    ],
)
def test_cv_scores_are_grid_searchs(name, cv, scoring, weights):
    ks, groups = [1, 2, 5, 12], np.arange(160) % 7 if isinstance(cv, GroupKFold) else None
    ours = getattr(nearkin, f"KNeighbors{name}CV")(ks, weights=weights, cv=cv, scoring=scoring).fit(
        X, Y, groups
    )
    plain = getattr(nearkin, f"KNeighbors{name}")(weights=weights)
    grid = GridSearchCV(plain, {"n_neighbors": ks}, cv=cv, scoring=scoring).fit(X, Y, groups=groups)
    np.testing.assert_array_equal(
        ours.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"]
    )
    np.testing.assert_array_equal(
        ours.predict(X), plain.set_params(n_neighbors=ours.n_neighbors_).fit(X, Y).predict(X)
    )


@pytest.mark.parametrize(
    "scoring", [None, lambda model, X, y: np.mean(model.predict(X.copy()) == y)]
)
def test_the_default_is_leave_one_out(scoring):
    results = KNeighborsClassifierCV(scoring=scoring).fit(X, Y).cv_results_
    assert results["param_n_neighbors"].tolist() == list(range(1, 13))
    for k in (1, 4):
        assert results["mean_test_score"][k - 1] == np.mean(
            cross_val_predict(KNeighborsClassifier(k), X, Y, cv=LeaveOneOut()) == Y
        )


def test_a_k_per_class(rng):
    y = rng.choice(3, 160, p=[0.7, 0.22, 0.08])
    ks = np.maximum(np.ceil(15 * np.bincount(y) / np.bincount(y).max()).astype(int), 3)
    ranked = y[cdist(X + 0.3, X).argsort(axis=1)]
    shares = np.column_stack([(ranked[:, :k] == label).mean(axis=1) for label, k in enumerate(ks)])
    model = nearkin.AdaptiveKNNClassifier(15, min_neighbors=3).fit(X, y)
    np.testing.assert_array_equal(model.predict(X + 0.3), shares.argmax(axis=1))


def test_the_textbook_cases_of_editing():
    assert Condenser("hart").fit(
        np.c_[[0, 1, 10, 11, 12, 20, 21, 22]], list("aabbbccc")
    ).sample_indices_.tolist() == [0, 2, 5]
    with pytest.warns(UserWarning, match="class b is gone"):
        assert WilsonEditor().fit(
            np.c_[[0, 1, 2.1, 3.3, 4.6]], list("aabaa")
        ).sample_indices_.tolist() == [0, 1, 3, 4]


def test_hart_equals_the_plain_loop_despite_ties(rng):
    rows = rng.integers(25, size=(1200, 2))
    y = (rows.sum(axis=1) + rng.integers(3, size=1200)) // 13
    distances = cdist(rows, rows)
    kept = []
    while len(before := list(kept)) >= 0:
        for row in range(1200):
            if row not in kept and (not kept or y[kept[distances[row, kept].argmin()]] != y[row]):
                kept = sorted([*kept, row])
        if kept == before:
            break
    assert Condenser("hart").fit(rows, y).sample_indices_.tolist() == kept


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_fcnn_keeps_enough_to_get_every_row_right(convert):
    rows, labels = Condenser().fit_resample(convert(X), Y)
    assert len(labels) < 100
    assert KNeighborsClassifier(1).fit(rows, labels).score(convert(X), Y) == 1
    assert len(Condenser().fit([[0], [0], [0]], [0, 1, 0]).sample_indices_) == 2


def test_samplers_in_an_imbalanced_learn_pipeline():
    pipeline = (
        pytest.importorskip("imblearn.pipeline")
        .make_pipeline(WilsonEditor(), Condenser(), KNeighborsClassifier(1))
        .fit(X, Y)
    )
    assert (
        pipeline[-1].n_samples_fit_
        == len(pipeline[1].sample_indices_)
        < len(pipeline[0].sample_indices_)
        < 160
    )


@pytest.fixture
def noisy_wine(rng):
    rows, y = load_wine(return_X_y=True)
    return np.c_[scale(rows), np.full(len(y), 0.1), rng.standard_normal((len(y), 40))], y


@pytest.mark.parametrize("metric", ["auto", "cosine", "manhattan"])
def test_learned_weights_win_back_what_noise_loses(noisy_wine, metric):
    model = nearkin.WeightAdjustedKNNClassifier(metric=metric)
    assert (
        cross_val_score(model, *noisy_wine).mean()
        > 0.94
        > cross_val_score(KNeighborsClassifier(), *noisy_wine).mean()
    )
    assert model.fit(*noisy_wine).feature_weights_[13] == 0


def test_learned_weights_on_sparse_rows(rng):
    words = rng.random((400, 60)) < 0.15
    y = words[:, :3].any(axis=1)
    assert (
        cross_val_score(nearkin.WeightAdjustedKNNClassifier(), csr_array(words * 1.0), y).mean()
        > 0.95
    )


def test_the_selector_drops_noise(noisy_wine):
    support = nearkin.NeighborsFeatureSelector().fit(*noisy_wine).get_support()
    assert support[13:].sum() <= 1 < support[:13].sum()


def test_code_that_checks_for_scikit_learns_class_accepts_ours(rng):
    from sklearn import neighbors

    sampler = pytest.importorskip("imblearn.under_sampling").CondensedNearestNeighbour
    X = rng.random((120, 2))
    y = (X[:, 0] > 0.7).astype(int)
    kept = [
        sampler(n_neighbors=module.KNeighborsClassifier(1), random_state=0).fit_resample(X, y)[0]
        for module in (neighbors, nearkin)
    ]
    np.testing.assert_array_equal(*kept)

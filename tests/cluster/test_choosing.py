import numpy as np
import pytest
from scipy.stats import anderson
from sklearn.metrics import davies_bouldin_score, silhouette_score

from benchmarks.clustering import rates
from nearkin import GMeans, choose_clusters
from nearkin.cluster.gmeans import anderson_darling


def test_scores_follow_their_definitions(rng):
    X = np.append(
        rng.standard_normal((300, 3)) + 8 * np.eye(3)[rng.integers(3, size=300)],
        [[40, 0, 0]],
        axis=0,
    )
    choice = choose_clusters(X, range(1, 7), "silhouette")
    table = choice.scores
    assert choice.best == choice.picks["silhouette"] == 1 + np.nanargmax(table["silhouette"])
    for k in range(2, 7):
        labels, sizes = choice.labels[k], np.bincount(choice.labels[k])
        assert table["silhouette"][k - 1] == pytest.approx(silhouette_score(X, labels))
        assert table["davies_bouldin"][k - 1] == pytest.approx(davies_bouldin_score(X, labels))
        variance = ((X - choice.centers[k][labels]) ** 2).sum() / (3 * (301 - k))
        likelihood = (
            sizes @ np.log(sizes / 301) - 301 * 1.5 * np.log(2 * np.pi * variance) - 1.5 * (301 - k)
        )
        assert table["bic"][k - 1] == pytest.approx(-2 * likelihood + 4 * k * np.log(301))
        assert table["aic"][k - 1] == pytest.approx(-2 * likelihood + 8 * k)
    jumps = np.diff(table["inertia"] ** -1.5, prepend=0)
    np.testing.assert_allclose(table["jump"] / table["jump"].max(), jumps / jumps.max())


def test_the_default_and_gmeans_find_separated_clusters():
    found = rates(range(2000, 2030))
    assert found["combined"] >= 0.9
    assert found["GMeans"] >= 0.8


@pytest.mark.parametrize(
    ("X", "best"), [(np.ones((20, 2)), 1), ([[0]], 1), ([[0]] * 9 + [[5]] * 9, 2)]
)
def test_few_distinct_rows(X, best):
    assert choose_clusters(X).best == GMeans().fit(X).n_clusters_ == best


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_statistic_is_scipys(rng):
    values = rng.random(50)
    assert anderson_darling(values) == pytest.approx(
        anderson(values).statistic * (1 + 4 / 50 - 25 / 2500)
    )

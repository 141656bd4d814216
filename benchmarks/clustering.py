"""k-means workloads. Run as a module, it prints how often each method finds the true k."""

from collections import Counter
from functools import partial
from importlib import import_module
from itertools import product

import numpy as np
import sklearn.cluster
import sklearn.metrics
from scipy.spatial.distance import cdist

import nearkin
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import label

ITERATIONS = 20
SHAPES = [
    ("cities", 8),
    ("cities", 256),
    (("uniform", 10**6, 2), 64),
    ("igea", 1024),
    (("clustered", 100_000, 8), 32),
    ("letter", 26),
    ("glove", 64),
    (("gaussian", 100_000, 32), 256),
    ("sift", 8),
    ("sift", 256),
    (("decaying", 100_000, 128), 1024),
    ("mnist", 10),
    ("mnist", 128),
    ("tokens", 1024),
    (("decaying", 50_000, 128), 4096),
]


def load(source):
    return np.ascontiguousarray(
        data.real(source) if isinstance(source, str) else data.generated(*source)
    )


def check_labels(X, model):
    squares = ((X[::97, None].astype(float) - model.cluster_centers_[None, :]) ** 2).sum(axis=2)
    np.testing.assert_allclose(
        squares[np.arange(len(squares)), model.labels_[::97]], squares.min(axis=1)
    )


def iterations(source, clusters):
    X = load(source)
    start = X[np.random.default_rng(0).choice(len(X), clusters, replace=False)]
    options = {"init": start, "n_init": 1, "tol": 0, "max_iter": ITERATIONS}
    # Where Lloyd converges early, faiss too gets only that many iterations.
    count = nearkin.KMeans(clusters, **options).fit(X).n_iter_
    models = {OURS: nearkin.KMeans(clusters, **options)}
    for algorithm in ("lloyd", "elkan"):
        models[f"scikit-learn {algorithm}"] = sklearn.cluster.KMeans(
            clusters, algorithm=algorithm, **options
        )
    if peers.module("scikit-learn-intelex"):
        models["intelex"] = import_module("sklearnex.cluster").KMeans(clusters, **options)
    contenders = {name: Contender(partial(model.fit, X)) for name, model in models.items()}
    if faiss := peers.module("faiss-cpu"):
        model = faiss.Kmeans(
            X.shape[1],
            clusters,
            niter=count,
            max_points_per_centroid=len(X),
            min_points_per_centroid=1,
        )
        contenders["faiss"] = Contender(
            lambda: model.train(X.astype(np.float32), init_centroids=start.astype(np.float32))
        )
    if (superkmeans := peers.module("superkmeans")) and X.shape[1] >= 128 and clusters >= 256:
        # It draws its own first centres from the rows.
        settings = {
            "hierarchical": False,
            "iters": count,
            "sampling_fraction": 1.0,
            "early_termination": False,
        }
        new = partial(
            superkmeans.SuperKMeans, clusters, X.shape[1], max_points_per_cluster=len(X), **settings
        )
        contenders["SuperKMeans"] = Contender(lambda: new().train(X))
    return Case(
        f"{len(X):,} × {X.shape[1]}, K = {clusters}, {count} iterations",
        contenders,
        partial(check_labels, X),
    )


def default_fit(source, clusters):
    X, seeds = load(source), range(2)
    fits = {
        name: lambda kind=kind: [kind(clusters, random_state=seed).fit(X) for seed in seeds]
        for name, kind in ((OURS, nearkin.KMeans), ("scikit-learn", sklearn.cluster.KMeans))
    }

    def check(models):
        check_labels(X, models[0])
        ours, theirs = (
            np.mean([m.inertia_ for m in found]) for found in (models, fits["scikit-learn"]())
        )
        assert ours < 1.01 * theirs, f"inertia {ours} against {theirs}"

    return Case(
        f"{len(X):,} × {X.shape[1]}, K = {clusters}, 2 seeds",
        {n: Contender(f) for n, f in fits.items()},
        check,
    )


def applied(method, source, clusters):
    X = load(source)
    ours = nearkin.KMeans(clusters, max_iter=2, random_state=0).fit(X)
    theirs = sklearn.cluster.KMeans(clusters, init=ours.cluster_centers_, max_iter=1).fit(X)
    theirs.cluster_centers_ = ours.cluster_centers_

    def check(found):
        distances = cdist(X[::97], ours.cluster_centers_)
        expected = distances.argmin(axis=1) if method == "predict" else distances
        np.testing.assert_allclose(found[::97], expected, 1e-6)

    contenders = {
        name: Contender(partial(getattr(model, method), X))
        for name, model in ((OURS, ours), ("scikit-learn", theirs))
    }
    return Case(f"{len(X):,} × {X.shape[1]}, K = {clusters}", contenders, check)


def scikit_learn_scores(X):
    """The costly parts only: the other scores follow from the inertias."""
    for k in range(1, 11):
        fit = sklearn.cluster.KMeans(k, n_init=3 if k > 1 else 1, random_state=0).fit
        labels = fit(X).labels_
        if k > 1:
            sklearn.metrics.silhouette_score(X, labels, sample_size=min(len(X), 10_000))
            sklearn.metrics.davies_bouldin_score(X, labels)
            fit(X[:20_000:2]).predict(X[1:20_000:2])
            fit(X[1:20_000:2]).predict(X[:20_000:2])


def choosing(source):
    X = load(source)

    def check(choice):
        expected = sklearn.metrics.davies_bouldin_score(X.astype(float), choice.labels[3])
        np.testing.assert_allclose(choice.scores["davies_bouldin"][2], expected)

    contenders = {
        OURS: Contender(partial(nearkin.choose_clusters, X)),
        "scikit-learn": Contender(partial(scikit_learn_scores, X)),
    }
    return Case(f"{len(X):,} × {X.shape[1]}, K = 1 to 10", contenders, check)


def workloads():
    for source, clusters in SHAPES:
        yield f"kmeans/lloyd/{label(source)}/K{clusters}", partial(iterations, source, clusters)
    for source, clusters in [SHAPES[index] for index in (0, 4, 5, 6, 9, 11)]:
        yield f"kmeans/fit/{label(source)}/K{clusters}", partial(default_fit, source, clusters)
    for method, (source, clusters) in product(
        ("predict", "transform"), [SHAPES[i] for i in (0, 6, 9, 11)]
    ):
        name = f"kmeans/{method}/{label(source)}/K{clusters}"
        yield name, partial(applied, method, source, clusters)
    for source in (("clustered", 2000, 5), "pendigits"):
        yield f"kmeans/choose/{label(source)}", partial(choosing, source)


def mixture(seed):
    """1 to 10 Gaussians in 2 to 50 columns, with sizes that differ 5-fold and spreads 3-fold.

    Centres are apart by at least 3 to 5 times the sum of their spreads, plus a share of the radii.
    """
    rng = np.random.default_rng(seed)
    count, width = 1 + seed % 10, int(rng.choice([2, 2, 3, 5, 10, 20, 50]))
    spreads, centres = rng.uniform(0.5, 1.5, count), rng.uniform(size=(200, count, width))
    gaps = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=3) / (
        spreads + spreads[:, None]
    )
    gaps = (gaps + 1e9 * np.eye(count)).min(axis=(1, 2))
    chosen = np.argsort(gaps)[rng.integers(100, 200)]
    centres = centres[chosen] / gaps[chosen] * (rng.uniform(3, 5) + width**0.5 / 3)
    members = np.repeat(np.arange(count), rng.integers(60, 300, count))
    return centres[members] + rng.standard_normal((len(members), width)) * spreads[
        members, None
    ], count


def rates(seeds):
    right = Counter()
    for seed in seeds:
        X, count = mixture(seed)
        choice = nearkin.choose_clusters(X)
        picks = {
            "combined": choice.best,
            **choice.picks,
            "GMeans": nearkin.GMeans().fit(X).n_clusters_,
        }
        right.update({method: int(k == count) for method, k in picks.items()})
    return {method: count / len(seeds) for method, count in right.items()}


if __name__ == "__main__":
    print("| method | finds the true K |\n|---|---|")
    for method, rate in rates(range(1000, 1300)).items():  # the rule was set on seeds below 1000
        print(f"| {method} | {rate:.0%} |")

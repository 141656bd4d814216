"""Street scans, large radius results, periodic boxes, and one point at a time."""

from functools import partial

import numpy as np
import scipy.spatial

import nearkin
import nearkin.spatial
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import check_nearest, checked_queries, ours, shape, true_distances

SCIPY = partial(scipy.spatial.cKDTree, balanced_tree=False, compact_nodes=False)


def scans(name):
    """The rows and queries for a real cloud, and a distance that most queries find a row within."""
    if name in ("other-scan", "moved-scan"):
        X = data.real("lidar1")
        return X, data.real("lidar2") if name == "other-scan" else X + np.float32([1, 0, 0]), 1.0
    X, Q = data.rows_and_queries(name, 1 / 3)
    return X, Q, float(np.median(nearkin.Index(X).query(Q[:200], 20)[0][:, -1]))


def nearest(name, k, is_bounded):
    X, Q, reach = scans(name)
    if not is_bounded:
        contenders = {OURS: ours(X, Q, k), **peers.nearest(X, Q, k)}
        return Case(
            shape(X, Q, k), contenders, partial(check_nearest, X, Q, "euclidean"), ("query",)
        )
    contenders = {
        OURS: Contender(
            partial(nearkin.Index, X), lambda index: index.query(Q, k, max_distance=reach)
        ),
        "SciPy": Contender(
            partial(SCIPY, X), lambda tree: tree.query(Q, k, distance_upper_bound=reach, workers=-1)
        ),
    }
    if pykdtree := peers.module("pykdtree"):
        contenders["pykdtree"] = Contender(
            partial(pykdtree.KDTree, X), lambda tree: tree.query(Q, k, distance_upper_bound=reach)
        )
    if peers.module("napf"):  # with no bound, since its rknn_search corrupts memory
        contenders["nanoflann"] = Contender(
            partial(peers.nanoflann, X), lambda tree: tree.knn_search(Q, k)
        )

    def check(answer):
        for query, point in checked_queries(Q):
            truth = np.sort(true_distances(X, point, "euclidean"))[:k]
            np.testing.assert_allclose(answer[0][query], np.where(truth <= reach, truth, np.inf))

    return Case(shape(X, Q, k), contenders, check, ("query",))


def within(radius, as_lists):
    X = data.real("lidar1")
    Q = X if radius < 1 else X[::2]
    contenders = {
        OURS: Contender(
            partial(nearkin.spatial.KDTree, X), lambda tree: tree.query_ball_point(Q, radius)
        )
        if as_lists
        else Contender(partial(nearkin.Index, X), lambda index: index.neighborhoods(Q, radius))
    }
    if as_lists or radius < 0.5:
        contenders["SciPy"] = Contender(
            partial(SCIPY, X), lambda tree: tree.query_ball_point(Q, radius, workers=-1)
        )
    if peers.module("napf") and not as_lists:
        contenders["nanoflann"] = Contender(
            partial(peers.nanoflann, X), lambda tree: tree.radius_search(Q, radius**2, False)
        )

    def check(found):
        for query, point in checked_queries(Q):
            rows = (
                found[query] if as_lists else found.rows[slice(*found.offsets[query : query + 2])]
            )
            np.testing.assert_array_equal(
                rows, np.flatnonzero(true_distances(X, point, "euclidean") <= radius)
            )

    pairs = nearkin.Index(X).query_radius(Q, radius, count_only=True).sum()
    return Case(shape(X, Q, f"{pairs:,} pairs"), contenders, check, ("query",))


def liquid(rows):
    """Points in a periodic unit box, and the radius that holds about 50."""
    return data.generated("uniform", rows, 3), (50 / rows / (4 / 3 * np.pi)) ** (1 / 3)


def pairs(rows):
    X, radius = liquid(rows)
    contenders = {
        OURS: Contender(lambda: nearkin.Index(X, boxsize=1).pairs(radius)),
        "SciPy": Contender(lambda: SCIPY(X, boxsize=1).query_pairs(radius, output_type="ndarray")),
    }
    if vesin := peers.module("vesin"):
        lists = partial(vesin.NeighborList, cutoff=radius, full_list=False)
        contenders["vesin"] = Contender(lambda: lists().compute(X, np.eye(3), True, "ijd"))

    def check(found):
        expected = contenders["SciPy"].build()
        np.testing.assert_array_equal(found[0] * rows + found[1], np.sort(expected @ [rows, 1]))

    return Case(shape(X, X, "about 50"), contenders, check)


def counts(rows, reach):
    X, radius = liquid(rows)
    radii = np.geomspace(0.1, 1, 15) * radius * reach

    def count(tree):
        return tree.count_neighbors(tree, radii, cumulative=False)

    contenders = {
        name: Contender(partial(kind, X, boxsize=1), count)
        for name, kind in ((OURS, nearkin.spatial.KDTree), ("SciPy", SCIPY))
    }
    check = partial(np.testing.assert_array_equal, count(SCIPY(X, boxsize=1)))
    return Case(shape(X, X, "15 radii"), contenders, check, ("query",))


def one_point(method, argument):
    X = data.real("lidar1").astype(float)
    Q = X[::60]

    def ask(tree):
        return [getattr(tree, method)(point, argument) for point in Q]

    def check(found):
        for one, other in zip(found, ask(SCIPY(X)), strict=True):
            np.testing.assert_allclose(
                *((one[0], other[0]) if method == "query" else (one, sorted(other)))
            )

    contenders = {
        OURS: Contender(partial(nearkin.spatial.KDTree, X), ask),
        "SciPy": Contender(partial(SCIPY, X), ask),
    }
    return Case(shape(X, Q, argument), contenders, check, ("query",))


def copies(kind):
    """Against ourselves on ordinary rows."""
    plain = data.generated("gaussian", 20_000, 64)
    X = plain.copy()
    X[np.random.default_rng(1).permutation(len(X))[:10_000]] = X[0] * (kind == "duplicates")
    contenders = {OURS: ours(X, X[:4000], 10), "nearkin, ordinary": ours(plain, plain[:4000], 10)}
    return Case(
        shape(X, X[:4000], 10), contenders, partial(check_nearest, X, X[:4000], "euclidean")
    )


def workloads():
    for name in ("other-scan", "moved-scan", "cities", "igea"):
        for k in (1, 16):
            yield f"spatial/{name}/k{k}", partial(nearest, name, k, False)
            yield f"spatial/{name}/k{k}-bounded", partial(nearest, name, k, True)
    for radius in (0.08, 0.2, 1.2):
        yield f"spatial/radius/{radius}", partial(within, radius, False)
    yield "spatial/radius/lists", partial(within, 0.2, True)
    yield "spatial/liquid/pairs", partial(pairs, 100_000)
    for reach in (1, 3):
        yield f"spatial/liquid/counts-{reach}", partial(counts, 50_000, reach)
    yield "spatial/one/query", partial(one_point, "query", 5)
    yield "spatial/one/ball", partial(one_point, "query_ball_point", 0.2)
    for kind in ("duplicates", "zeros"):
        yield f"spatial/copies/{kind}", partial(copies, kind)

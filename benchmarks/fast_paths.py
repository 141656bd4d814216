"""Time each short cut on and off, on workloads that it serves, and check that answers agree."""

import statistics
import sys

import numpy as np

from benchmarks.harness import Contender, duration, time_turn
from nearkin import Index, KMeans, KNeighborsClassifier
from nearkin.search import fast_paths

ROUNDS = 15


def uniform(rows, columns, seed=0):
    return np.random.default_rng(seed).random((rows, columns))


def search(rows, columns, queries, k, prepared=False, **options):
    X, Q = uniform(rows, columns), uniform(queries, columns, seed=1)
    index = Index(X) if prepared else None
    shape = f"{rows} × {columns}, {queries}, {k}"
    return shape, lambda: (index or Index(X)).query(Q, k, **options)[1]


def beside_a_surface(rows, k):
    """Queries that lie on a sheet, well above the rows' own."""
    X, Q = (uniform(rows, 3, seed) * [1, 1, 0.001] + [0, 0, seed / 20] for seed in (0, 1))
    index = Index(X)
    return f"{rows} × 3, {rows}, {k}", lambda: index.query(Q, k)[1]


def within(rows, radius):
    index = Index(X := uniform(rows, 3))
    return f"{rows} × 3, {rows}, r = {radius}", lambda: index.neighborhoods(X, radius).rows


def half_copies(rows, columns):
    X = uniform(rows, columns)
    X[::2] = X[0]
    index = Index(X).prepare()
    return f"{rows} × {columns}, 2000, 10", lambda: index.query(X[:2000], 10)[1]


def graph(rows, columns):
    index = Index(uniform(rows, columns)).prepare()
    return f"{rows} × {columns}, {rows}, 15", lambda: index.query(None, 15)[1]


def kmeans(rows, columns, k, predicts=False, dimensions=16):
    """The rows fill so many dimensions, and crowd towards the middle."""
    random = np.random.default_rng(0)
    X = random.standard_t(3, (rows, dimensions)) @ random.standard_normal((dimensions, columns))
    model = KMeans(k, init=X[:k], max_iter=50, tol=0).fit(X)
    shape = f"{rows} × {columns}, K = {k}"
    return shape, lambda: model.predict(X) if predicts else model.fit(X).labels_


def small_classifier():
    X, y = uniform(150, 4), np.arange(150) % 3
    return "150 × 4, 50, 5", lambda: KNeighborsClassifier().fit(X, y).predict(X[:50])


WORKLOADS = {
    "sweeps": [lambda: search(200_000, 3, 100_000, 10, prepared=True)],
    "guesses": [lambda: search(200_000, 3, 100_000, 10, prepared=True)],
    "shortlists": [lambda: search(200_000, 3, 200_000, 2, prepared=True)],
    "one_nn": [lambda: search(200_000, 2, 200_000, 1, prepared=True)],
    "packets": [lambda: beside_a_surface(100_000, 16)],
    "joins": [lambda: within(100_000, 0.05)],
    "copies_skipped": [lambda: half_copies(20_000, 64)],
    "self_joins": [lambda: graph(30_000, 384)],
    "one_query": [lambda: search(200_000, 3, 1, 5, prepared=True)],
    "estimates": [lambda: search(3_000, 512, 5, 5)],
    "filtered_kmeans": [lambda: kmeans(20_000, 256, 512)],
    "by_cluster": [lambda: kmeans(100_000, 3, 500, dimensions=2)],
    "indexed_predict": [lambda: kmeans(20_000, 128, 512, predicts=True)],
    "rounds_in_kernel": [lambda: kmeans(3_000, 4, 8)],
    "remembered_parameters": [small_classifier],
    "plain_rows": [small_classifier],
}


def compare(path, work):
    """The median seconds with the short cut and without."""
    times, answers = {True: [], False: []}, []
    for is_taken in (True, False) * ROUNDS:
        with fast_paths.forced(path, is_taken):
            answers.append(work())
            times[is_taken].append(time_turn(Contender(work), 0.1)["total"])
        np.testing.assert_array_equal(answers[-1], answers[0])
    return statistics.median(times[True]), statistics.median(times[False])


def main():
    print("| short cut | rows × columns, queries, k | on | off | gain |\n|---|---|---|---|---|")
    for path in sys.argv[1:] or WORKLOADS:
        for make in WORKLOADS[path]:
            shape, work = make()
            on, off = compare(path, work)
            print(f"| {path} | {shape} | {duration(on)} | {duration(off)} | {off / on:.2f} |")


if __name__ == "__main__":
    main()
